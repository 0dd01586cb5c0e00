#include "courier.hpp"

#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>

#include <array>
#include <cstring>

#include "errors.hpp"

namespace huddle {
namespace {

constexpr int notice_tag = 0;

// How many receives of notices are kept posted. Without one, a notice would wait for a round trip.
constexpr size_t notices_ahead = 16;

class FailedTransfer final : public c10d::Work {
 public:
  explicit FailedTransfer(std::exception_ptr error) { finish(std::move(error)); }
  void abort() override {}
};

// Returns the oldest entry with this tag and source, or the end.
template <class Map>
auto oldest(Map& entries, int tag, int source) {
  const auto found = entries.lower_bound({tag, source, 0});
  return found != entries.lower_bound({tag, source + 1, 0}) ? found : entries.end();
}

}  // namespace

Courier::Courier(c10::intrusive_ptr<c10d::Backend> gloo, std::vector<int> global_ranks)
    : gloo_(std::move(gloo)),
      global_ranks_(std::move(global_ranks)),
      rank_(gloo_->getRank()),
      peers_(global_ranks_.size()) {}

Courier::~Courier() {
  close();
  for (Peer& peer : peers_) {
    for (std::thread* thread : {&peer.reader, &peer.taker}) {
      if (thread->joinable()) {
        thread->join();
      }
    }
  }
}

Courier::Outcome Courier::send(const at::Tensor& src, int peer, int tag) {
  const Lock lock(mutex_);
  listen(peer);
  auto& sends = peers_[peer].sends;
  do {
    last_id_ = (last_id_ % (unused_tag - 1)) + 1;
  } while (sends.contains(last_id_));
  Send& send = sends[last_id_];
  send.offer = {.bytes = static_cast<int64_t>(src.nbytes()),
                .id = last_id_,
                .tag = tag,
                .dtype = static_cast<int>(src.scalar_type())};
  send.data = const_cast<void*>(src.const_data_ptr());
  Outcome outcome = send.outcome.get_future();
  if (peers_[peer].lost) {
    end_send(peer, last_id_);
  } else if (peer == rank_) {
    arrive({.notice = send.offer, .source = rank_});
  } else {
    send.posted = {post(true, &send.offer, sizeof send.offer, peer, notice_tag),
                   post(true, send.data, send.offer.bytes, peer, last_id_)};
  }
  return outcome;
}

Courier::Outcome Courier::receive(const at::Tensor& dst, std::optional<int> peer, int tag) {
  const int source = peer.value_or(any_rank);
  Receive receive{.dtype = dst.scalar_type(), .bytes = static_cast<int64_t>(dst.nbytes()), .data = dst.data_ptr()};
  Outcome outcome = receive.outcome.get_future();
  const Lock lock(mutex_);
  for (int each = peer.value_or(0); each <= peer.value_or(gloo_->getSize() - 1); ++each) {
    listen(each);
  }
  if (const auto found = oldest(offers_, tag, source); found != offers_.end()) {
    const uint64_t place = std::get<2>(found->first);
    const Offer offer = found->second;
    if (match(offer, receive)) {
      offers_.erase({tag, offer.source, place});
      offers_.erase({tag, any_rank, place});
    }
  } else if (const auto loss = loss_of(source)) {
    receive.outcome.set_exception(loss);
  } else {
    receives_.emplace(Key{tag, source, ++arrivals_}, std::move(receive));
  }
  return outcome;
}

void Courier::close() {
  const Lock lock(mutex_);
  for (int peer = 0; peer < std::ssize(peers_); ++peer) {
    lose(peer, "the group is closed");
  }
}

void Courier::listen(int peer) {
  Peer& link = peers_[peer];
  if (peer != rank_ && !link.lost && !link.reader.joinable()) {
    link.reader = std::thread([this, peer] { read_notices(peer); });
  }
}

// Gives an offer to the oldest receive that it fits, or queues it.
void Courier::arrive(const Offer& offer) {
  const int tag = offer.notice.tag;
  for (;;) {
    auto first = oldest(receives_, tag, offer.source);
    const auto any = oldest(receives_, tag, any_rank);
    if (first == receives_.end() || (any != receives_.end() && std::get<2>(any->first) < std::get<2>(first->first))) {
      first = any;
    }
    if (first == receives_.end()) {
      break;
    }
    if (match(offer, receives_.extract(first).mapped())) {
      return;
    }
  }
  ++arrivals_;
  offers_[{tag, offer.source, arrivals_}] = offer;
  offers_[{tag, any_rank, arrivals_}] = offer;
}

// Sees to it that the receive ends, and reports whether it takes the message.
bool Courier::match(const Offer& offer, Receive& receive) {
  const Notice& notice = offer.notice;
  const auto dtype = static_cast<at::ScalarType>(notice.dtype);
  Peer& link = peers_[offer.source];
  try {
    if (dtype != receive.dtype || notice.bytes > receive.bytes) {
      fail(c10::str("global rank ", global_ranks_[offer.source], " sent ", notice.bytes / c10::elementSize(dtype), " ",
                    name_of(dtype), " with tag ", notice.tag, " to a receive of ",
                    receive.bytes / c10::elementSize(receive.dtype), " ", name_of(receive.dtype),
                    "; the message is still queued"));
    }
    if (offer.source != rank_ && !link.taker.joinable()) {
      link.taker = std::thread([this, peer = offer.source] { take_data(peer); });
    }
  } catch (const std::exception&) {
    receive.outcome.set_exception(std::current_exception());
    return false;
  }
  if (offer.source != rank_) {
    receive.posted = post(false, receive.data, notice.bytes, offer.source, notice.id);
    link.matched.emplace_back(notice, std::move(receive));
    link.changed.notify_one();
    return true;
  }
  if (notice.bytes > 0) {
    std::memmove(receive.data, link.sends.at(notice.id).data, notice.bytes);
  }
  receive.outcome.set_value(rank_);
  end_send(rank_, notice.id);
  return true;
}

void Courier::end_send(int peer, int id) {
  Peer& link = peers_[peer];
  auto send = link.sends.extract(id);
  send.mapped().posted.clear();  // Gloo lets go of the data.
  if (link.lost) {
    send.mapped().outcome.set_exception(link.lost);
  } else {
    send.mapped().outcome.set_value(rank_);
  }
}

// Fails the messages that need the peer.
void Courier::lose(int peer, const std::string& why) {
  Peer& link = peers_[peer];
  if (link.lost) {
    return;
  }
  link.lost = std::make_exception_ptr(LinkLost(peer, why));
  lost_a_link_ = true;
  link.changed.notify_one();
  // When a link closes, Gloo does not wake the waiter for a transfer that has begun.
  for (const WorkPtr& work : {link.reading, link.taking}) {
    if (work) {
      work->abort();
    }
  }
  while (!link.sends.empty()) {
    end_send(peer, link.sends.begin()->first);
  }
  std::erase_if(offers_, [peer](const auto& offer) { return offer.second.source == peer; });
  const bool is_last = static_cast<bool>(loss_of(any_rank));
  for (auto receive = receives_.begin(); receive != receives_.end();) {
    const int source = std::get<1>(receive->first);
    if (source == peer || (source == any_rank && is_last)) {
      receives_.extract(receive++).mapped().outcome.set_exception(link.lost);
    } else {
      ++receive;
    }
  }
}

// Returns why a receive from source cannot end, if it cannot. One from any rank needs any one peer.
std::exception_ptr Courier::loss_of(int source) const {
  if (source != any_rank) {
    return peers_[source].lost;
  }
  for (int peer = 0; peer < std::ssize(peers_); ++peer) {
    if (peer != rank_ && !peers_[peer].lost) {
      return nullptr;
    }
  }
  return peers_[rank_ == 0 ? 1 : 0].lost;
}

// If the link is lost, only a wait for the work says so. The notices that came before the loss are read first.
Courier::WorkPtr Courier::post(bool sends, void* data, int64_t bytes, int peer, int tag) {
  const at::DisableRecordFunctionGuard unprofiled;  // The profiler would never see Gloo's event end.
  Tensors tensors{at::from_blob(data, {bytes}, at::kByte)};
  try {
    return sends ? gloo_->send(tensors, peer, tag) : gloo_->recv(tensors, peer, tag);
  } catch (const std::exception&) {
    return c10::make_intrusive<FailedTransfer>(std::current_exception());
  }
}

// Waits for a transfer with the lock released, and throws if the link is lost first. It shows the work in waited.
void Courier::wait(Lock& lock, WorkPtr& waited, WorkPtr work, int peer) {
  if (!peers_[peer].lost) {
    waited = std::move(work);
    lock.unlock();
    const auto relocks = c10::make_scope_exit([&] {
      lock.lock();
      waited.reset();
    });
    if (waited->wait(forever)) {
      return;
    }
  }
  std::rethrow_exception(peers_[peer].lost);
}

void Courier::read_notices(int peer) {
  Peer& link = peers_[peer];
  Lock lock(mutex_);
  std::array<Notice, notices_ahead> notices;
  std::array<WorkPtr, notices_ahead> posted;
  const auto expect = [&](size_t i) { posted[i] = post(false, &notices[i], sizeof(Notice), peer, notice_tag); };
  try {
    for (size_t i = 0; i < notices_ahead; ++i) {
      expect(i);
    }
    for (size_t i = 0;; i = (i + 1) % notices_ahead) {
      wait(lock, link.reading, std::move(posted[i]), peer);
      if (link.lost) {
        return;
      }
      const Notice notice = notices[i];
      expect(i);
      if (notice.is_receipt != 0) {
        end_send(peer, notice.id);
      } else {
        arrive({.notice = notice, .source = peer});
      }
    }
  } catch (const std::exception& error) {
    lose(peer, describe(error));
  }
}

void Courier::take_data(int peer) {
  Peer& link = peers_[peer];
  Lock lock(mutex_);
  for (;;) {
    link.changed.wait(lock, [&] { return link.lost || !link.matched.empty(); });
    if (link.matched.empty()) {
      return;
    }
    auto [notice, receive] = std::move(link.matched.front());
    link.matched.pop_front();
    try {
      wait(lock, link.taking, std::move(receive.posted), peer);
      // The receipt goes first, since this process may exit as soon as the receive has ended.
      notice.is_receipt = 1;
      wait(lock, link.taking, post(true, &notice, sizeof notice, peer, notice_tag), peer);
    } catch (const std::exception& error) {
      if (notice.is_receipt == 0) {
        receive.outcome.set_exception(std::make_exception_ptr(LinkLost(peer, describe(error))));
        continue;
      }
    }
    receive.outcome.set_value(peer);
  }
}

}  // namespace huddle
