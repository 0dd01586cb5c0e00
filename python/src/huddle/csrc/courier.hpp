// The caller's messages in a group that spans hosts.
//
// Gloo ends a process whose receive is too short, knows no dtypes, cannot be polled, and never fails a
// receive from any rank. So a send is matched with its receive here, before Gloo is given the receive:
//
//   sender     posts an offer, which describes the message, and the data, under a tag of its own
//   receiver   matches the offer with a receive, takes the data, and posts a receipt
//
// For each peer that this rank has dealt with, one thread reads the offers and receipts, and one takes the
// data. They own no tensor of the caller's, and so never need the GIL.
#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <map>
#include <mutex>
#include <thread>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "call.hpp"

namespace huddle {

// The outcome of a message whose peer cannot be reached.
struct LinkLost : std::runtime_error {
  LinkLost(int peer, const std::string& text) : std::runtime_error(text), peer(peer) {}
  int peer;
};

class Courier {
 public:
  // Has the message's source once it has ended. Until then, the caller keeps the tensor.
  using Outcome = std::shared_future<int>;

  Courier(c10::intrusive_ptr<c10d::Backend> gloo, std::vector<int> global_ranks);
  ~Courier();
  Courier(const Courier&) = delete;
  Courier& operator=(const Courier&) = delete;

  // The tensors are contiguous. A receive that does not fit its message fails, and leaves that queued.
  Outcome send(const at::Tensor& src, int peer, int tag);
  Outcome receive(const at::Tensor& dst, std::optional<int> peer, int tag);

  // Reports whether a link has been lost since it was last asked.
  bool has_lost_a_link() { return lost_a_link_.exchange(false); }

  // Fails pending and later messages.
  void close();

  c10d::Backend& gloo() const { return *gloo_; }

 private:
  using WorkPtr = c10::intrusive_ptr<c10d::Work>;
  using Lock = std::unique_lock<std::mutex>;

  // An offer, or the receipt for one.
  struct Notice {
    int64_t bytes = 0;
    int id = 0;  // of the send, and Gloo's tag for its data
    int tag = 0;
    int dtype = 0;
    int is_receipt = 0;
  };
  struct Send {
    Notice offer;
    void* data = nullptr;
    std::vector<WorkPtr> posted;
    std::promise<int> outcome;
  };
  struct Receive {
    at::ScalarType dtype{};
    int64_t bytes = 0;
    void* data = nullptr;
    WorkPtr posted = {};
    std::promise<int> outcome = {};
  };
  struct Offer {
    Notice notice;
    int source = 0;
  };
  struct Peer {
    std::map<int, Send> sends;  // by id
    std::deque<std::pair<Notice, Receive>> matched;
    std::condition_variable changed;
    std::thread reader;
    std::thread taker;
    WorkPtr reading;  // what the two threads wait for
    WorkPtr taking;
    std::exception_ptr lost;
  };
  // A tag, a source or any_rank, and a place in the order of arrival.
  using Key = std::tuple<int, int, uint64_t>;
  static constexpr int any_rank = -1;

  // These need the mutex.
  void listen(int peer);
  void arrive(const Offer& offer);
  bool match(const Offer& offer, Receive& receive);
  void end_send(int peer, int id);
  void lose(int peer, const std::string& why);
  std::exception_ptr loss_of(int source) const;
  void wait(Lock& lock, WorkPtr& waited, WorkPtr work, int peer);
  WorkPtr post(bool sends, void* data, int64_t bytes, int peer, int tag);

  // The threads' bodies.
  void read_notices(int peer);
  void take_data(int peer);

  c10::intrusive_ptr<c10d::Backend> gloo_;
  std::vector<int> global_ranks_;
  int rank_;
  std::mutex mutex_;
  std::vector<Peer> peers_;
  std::map<Key, Offer> offers_;  // each under its source, and again under any_rank
  std::map<Key, Receive> receives_;
  uint64_t arrivals_ = 0;
  int last_id_ = 0;
  std::atomic<bool> lost_a_link_ = false;
};

// Gloo has no wait without a limit.
inline constexpr Timeout forever = std::chrono::years(100);

// A tag that no transfer has.
inline constexpr int unused_tag = std::numeric_limits<int>::max();

}  // namespace huddle
