#include "links.hpp"

#include <thread>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include "errors.hpp"
#include "python.hpp"

namespace huddle {
namespace {

constexpr int data_tag = 0;
constexpr int receipt_tag = 1;

// A longer transfer ends with a trailer, which is answered with a receipt, and the two ranks wait for those.
// When a link closes, Gloo does not wake the waiter for a transfer that has begun. It also resets the connection,
// which loses what is still in the sender's kernel, so a rank that finished and exited would fail a slower peer.
constexpr size_t unconfirmed_bytes = 4096;

// How long a rank that has lost a link lets the other end say why it closed it.
constexpr Timeout time_to_explain{200};

// To Gloo, a timeout of 0 has passed already, and so has one that overflows its clock.
Timeout within_gloos_range(Timeout timeout) { return timeout > Timeout::zero() ? std::min(timeout, forever) : forever; }

// PyTorch does not always ship Gloo's headers, so Python makes the backend.
c10::intrusive_ptr<c10d::Backend> connect(const Store& store, const std::string& name, int rank, size_t size,
                                          Timeout timeout) {
  static const auto op = c10::Dispatcher::singleton().findSchemaOrThrow("huddle::add_gloo", "");
  const PlainOperations plain;
  const auto carrier = c10::make_intrusive<c10d::ProcessGroup>(c10::make_intrusive<c10d::PrefixStore>(name, store),
                                                               rank, static_cast<int>(size));
  torch::jit::Stack arguments{carrier, within_gloos_range(timeout).count()};
  op.callBoxed(arguments);
  return carrier->getBackend(c10::kCPU);
}

// Gloo has no abort, but it closes all its connections when any wait times out.
void disconnect(c10d::Backend& gloo) {
  for (int peer = 0; peer < gloo.getSize(); ++peer) {
    try {
      if (peer != gloo.getRank()) {
        Tensors never{at::empty({1}, at::kByte)};
        gloo.recv(never, peer, unused_tag)->wait(Timeout(1));
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it timed out, or the link was closed already
    }
  }
}

}  // namespace

at::Tensor bytes_of(const at::Tensor& tensor) {
  const auto itemsize = static_cast<int64_t>(tensor.itemsize());
  return at::empty({0}, at::kByte)
      .set_(tensor.storage(), tensor.numel() > 0 ? tensor.storage_offset() * itemsize : 0, {tensor.numel() * itemsize});
}

Links::Links(const Store& store, int rank, std::vector<int> global_ranks, Timeout timeout)
    : store_(store),
      rank_(rank),
      global_ranks_(std::move(global_ranks)),
      rounds_(connect(store, "rounds", rank, global_ranks_.size(), timeout)),
      courier_(connect(store, "messages", rank, global_ranks_.size(), timeout), global_ranks_) {}

Links::Round::Transfer Links::Round::post(bool sends, const at::Tensor& tensor, int peer, int tag) {
  Tensors bytes{bytes_of(tensor)};
  try {
    auto work = sends ? links_.rounds_->send(bytes, peer, tag) : links_.rounds_->recv(bytes, peer, tag);
    return {.work = std::move(work), .peer = peer};
  } catch (const std::exception& error) {
    fail(links_.lose(peer, error));
  }
}

void Links::Round::send(const at::Tensor& src, int peer) {
  if (src.numel() > 0) {
    rest_.push_back(post(true, src, peer, data_tag));
  }
  if (src.nbytes() > unconfirmed_bytes) {
    rest_.push_back(post(true, at::zeros({1}, at::kByte), peer, data_tag));
    receipts_.push_back(post(false, at::empty({1}, at::kByte), peer, receipt_tag));
  }
}

void Links::Round::receive(const at::Tensor& dst, int peer) {
  if (dst.numel() > 0) {
    rest_.push_back(post(false, dst, peer, data_tag));
  }
  if (dst.nbytes() > unconfirmed_bytes) {
    trailers_.push_back(post(false, at::empty({1}, at::kByte), peer, data_tag));
  }
}

void Links::Round::finish() {
  for (const Transfer& trailer : trailers_) {
    wait(trailer);
    rest_.push_back(post(true, at::zeros({1}, at::kByte), trailer.peer, receipt_tag));
  }
  for (const auto* transfers : {&receipts_, &rest_}) {
    for (const Transfer& transfer : *transfers) {
      wait(transfer);
    }
  }
}

void Links::Round::wait(const Transfer& transfer) {
  const Timeout limit = within_gloos_range(timeout_);
  const auto start = std::chrono::steady_clock::now();
  try {
    transfer.work->wait(limit);
  } catch (const std::exception& error) {
    if (std::chrono::steady_clock::now() - start < limit) {
      fail(links_.lose(transfer.peer, error));
    }
    fail(links_.abort(c10::str("global rank ", links_.global_ranks_[transfer.peer], " has not arrived after ",
                               std::chrono::duration<double>(limit).count(), "s")));
  }
}

std::string Links::lose(int peer, const std::exception& error) {
  if (cause().empty()) {
    std::this_thread::sleep_for(time_to_explain);
  }
  return abort(c10::str("lost the link to global rank ", global_ranks_[peer], ": ", describe(error)));
}

void Links::heed_aborts() {
  try {
    if (courier_.has_lost_a_link() && store_->check({"cause"})) {
      close(store_->get_to_str("cause"));
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the store may have died with its rank
  }
}

std::string Links::abort(const std::string& cause) {
  std::string first = this->cause();
  if (!first.empty()) {
    return first;
  }
  first = cause;
  try {
    first = store_->compareSet("cause", "", cause);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the store may have died with its rank
  }
  close(first);
  return first;
}

void Links::close(const std::string& cause) {
  {
    const std::scoped_lock lock(mutex_);
    if (!cause_.empty()) {
      return;
    }
    cause_ = cause;
  }
  const PlainOperations plain;
  disconnect(*rounds_);
  disconnect(courier_.gloo());
  courier_.close();
}

void Links::check() const {
  if (const std::string why = cause(); !why.empty()) {
    fail(why);
  }
}

std::string Links::cause() const {
  const std::scoped_lock lock(mutex_);
  return cause_;
}

}  // namespace huddle
