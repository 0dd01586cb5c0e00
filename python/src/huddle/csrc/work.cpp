#include "work.hpp"

#include <ATen/record_function.h>

#include "errors.hpp"
#include "mailbox.hpp"
#include "python.hpp"

namespace huddle {
namespace {

class EndedWork final : public Work {
 public:
  explicit EndedWork(Facts facts) : Work(std::move(facts)) { end(nullptr); }
  int sourceRank() const override { return 0; }

 private:
  bool advance(Timeout /*span*/, bool /*patient*/) override { return true; }
  void attend() override {}
  void break_group(const std::string& /*cause*/) override {}
};

}  // namespace

c10::intrusive_ptr<c10d::Work> ended_work(Tensors outputs) {
  return c10::make_intrusive<EndedWork>(Facts{.outputs = std::move(outputs)});
}

Work::Work(Facts facts)
    : c10d::Work(facts.rank, facts.type, facts.title.empty() ? nullptr : facts.title.c_str(), facts.inputs),
      sequence_(facts.sequence),
      outputs_(std::move(facts.outputs)) {}

bool Work::has_future() const {
  const std::scoped_lock lock(mutex_);
  return future_.defined();
}

void Work::settle(c10::ivalue::Future& future) const {
  if (error_) {
    future.setError(error_);
  } else {
    future.markCompleted(outputs_);
  }
}

void Work::end(std::exception_ptr error) {
  std::unique_lock lock(mutex_);
  ended_ = true;
  error_ = std::move(error);
  const auto future = future_;
  lock.unlock();
  if (future) {
    settle(*future);
  } else {
    finish(error_);
  }
}

c10::intrusive_ptr<c10::ivalue::Future> Work::getFuture() {
  refuse_if_forked();
  std::unique_lock lock(mutex_);
  if (future_) {
    return future_;
  }
  future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
  if (ended_) {
    settle(*future_);
    return future_;
  }
  // As the first callback, this lets waiters go once the future has its value, and before the caller's callbacks run.
  future_->addCallback([this](c10::ivalue::Future&) { finish(error_); });
  lock.unlock();
  attend();
  return future_;
}

bool Work::sleep(Timeout span) {
  std::unique_lock lock(mutex_);
  if (!ended_ && span > Timeout::zero()) {
    cv_.wait_for(lock, span, [&] { return completed_; });
  }
  cv_.wait(lock, [&] { return completed_ || !ended_; });
  return completed_;
}

bool Work::isCompleted() {
  refuse_if_forked();
  return sleep(Timeout::zero()) || advance(Timeout::zero(), false);
}

// Time is counted in slices and not by the clock, so that time during which the process was stopped does not count.
void Work::await(Timeout timeout) {
  refuse_if_forked();
  const auto give_up_if = [&](bool handler_raised) {
    if (handler_raised) {
      break_group("interrupted by a signal");
      rethrow_interruption();
    }
  };
  if (sleep(Timeout::zero())) {
    give_up_if(interrupted());
    return;
  }
  RECORD_USER_SCOPE("huddle:wait");
  watch_signals();
  const bool patient = timeout <= Timeout::zero();
  for (Timeout waited{};;) {
    const Timeout span =
        in_signal_handler() ? Timeout::zero() : std::min(wait_slice, patient ? wait_slice : timeout - waited);
    const bool ended = advance(span, patient && !in_signal_handler());
    give_up_if(ended ? interrupted() : poll_signals());
    if (ended) {
      return;
    }
    refuse_in_signal_handler();
    Mailbox::hand_over();  // This may be a message's callback, waiting for what another's would do.
    waited += span;
    if (patient) {
      has_waited(waited);
    } else if (waited >= timeout) {
      fail(c10::str("wait timed out after ", timeout.count(),
                    " ms; the call goes on, and `huddle inspect` shows what it waits for"));
    }
  }
}

bool Work::wait(Timeout timeout) {
  await(timeout);
  if (error_) {
    std::rethrow_exception(error_);
  }
  synchronize();
  return true;
}

std::vector<at::Tensor> Work::result() {
  wait(kNoTimeout);
  return outputs_;
}

}  // namespace huddle
