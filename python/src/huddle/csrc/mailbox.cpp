#include "mailbox.hpp"

#include "python.hpp"

namespace huddle {
namespace {

thread_local Mailbox* served_here = nullptr;  // until this thread hands over

// An attendant looks at about this many messages for each millisecond that it waits.
constexpr int64_t looks_a_millisecond = 100;

}  // namespace

void Mailbox::keep(c10::intrusive_ptr<Message> message) {
  // Looking at the two oldest for each new one outruns a caller who never waits.
  for (int looks = 0; looks < 2; ++looks) {
    std::unique_lock lock(mutex_);
    if (kept_.empty()) {
      break;
    }
    c10::intrusive_ptr<Message> oldest = std::move(kept_.front());
    kept_.pop_front();
    lock.unlock();
    const bool dropped = oldest.use_count() == 1 && !oldest->has_future();
    if (!(dropped ? oldest->isCompleted() : oldest->sleep(Timeout::zero()))) {
      lock.lock();
      kept_.push_back(std::move(oldest));
    }
  }
  const std::scoped_lock lock(mutex_);
  kept_.push_back(std::move(message));
}

void Mailbox::attend(c10::intrusive_ptr<Message> message) {
  const std::scoped_lock lock(mutex_);
  if (attendant_ == 0) {
    start_attendant();
  }
  attended_.push_back(std::make_shared<Attended>(Attended{.message = std::move(message)}));
}

void Mailbox::hand_over() {
  if (Mailbox* const mailbox = std::exchange(served_here, nullptr)) {
    const std::scoped_lock lock(mailbox->mutex_);
    mailbox->start_attendant();
  }
}

bool Mailbox::is_served_here() { return served_here != nullptr; }

void Mailbox::start_attendant() {
  start_thread([self = shared_from_this(), number = ++attendants_] { self->serve(number); });
  attendant_ = attendants_;
}

// The library cannot add a work to a wait in progress. So this waits briefly for the newest message, and then looks at
// all.
void Mailbox::serve(uint64_t number) {
  served_here = this;
  for (;;) {
    decltype(attended_) all;  // It also keeps the ended messages from being freed under the lock.
    {
      const std::scoped_lock lock(mutex_);
      if (attendant_ != number) {
        return;
      }
      all = attended_;
      std::erase_if(attended_, [](const auto& each) { return each->message->sleep(Timeout::zero()); });
      if (attended_.empty()) {
        attendant_ = 0;
        served_here = nullptr;
        return;
      }
    }
    const Timeout span(1 + (std::ssize(all) / looks_a_millisecond));
    const auto start = std::chrono::steady_clock::now();
    all.back()->message->advance(span, false);
    const auto waited = std::min<std::chrono::nanoseconds>(std::chrono::steady_clock::now() - start, span + wait_slice);
    for (const auto& each : all) {
      if (attendant_ == number && !each->message->isCompleted()) {
        each->waited += waited;
        each->message->has_waited(std::chrono::floor<Timeout>(each->waited));
      }
    }
  }
}

void Mailbox::sweep() {
  std::unique_lock lock(mutex_);
  const auto all = std::exchange(kept_, {});
  lock.unlock();
  for (const auto& message : all) {
    while (!message->advance(wait_slice, false) && !in_signal_handler()) {
    }
  }
}

}  // namespace huddle
