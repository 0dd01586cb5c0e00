// Gloo as the transport of a group that spans hosts. Only its sends and receives are used, because
// a transfer that fails then says which rank it was with.
#pragma once

#include <mutex>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "courier.hpp"

namespace huddle {

using Store = c10::intrusive_ptr<c10d::Store>;

class Links {
 public:
  // Transfers that are all under way together. The tensors are contiguous, and empty ones are skipped.
  class Round {
   public:
    Round(Links& links, Timeout timeout) : links_(links), timeout_(timeout) {}
    void send(const at::Tensor& src, int peer);
    void receive(const at::Tensor& dst, int peer);
    void finish();

   private:
    struct Transfer {
      c10::intrusive_ptr<c10d::Work> work;
      int peer = 0;
    };
    Transfer post(bool sends, const at::Tensor& tensor, int peer, int tag);
    void wait(const Transfer& transfer);

    Links& links_;
    Timeout timeout_;
    std::vector<Transfer> trailers_;
    std::vector<Transfer> receipts_;
    std::vector<Transfer> rest_;
  };

  // Connects to every rank of the group, each of which does the same.
  Links(const Store& store, int rank, std::vector<int> global_ranks, Timeout timeout);

  // Carries the caller's own messages, on links apart from the rounds'.
  Courier& courier() { return courier_; }

  // Closes every link, which fails what the peers are waiting for. They learn the first cause that
  // any rank gave, through the store, and that is what this returns.
  std::string abort(const std::string& cause);

  // Closes every link, and tells nobody why.
  void close(const std::string& cause);

  // Throws once the links are closed.
  void check() const;

  // Is abort, for when the link to a peer has failed.
  std::string lose(int peer, const std::exception& error);

  // Closes every link if one has been lost because a rank aborted.
  void heed_aborts();

 private:
  std::string cause() const;  // of their closing

  Store store_;
  int rank_;
  std::vector<int> global_ranks_;
  c10::intrusive_ptr<c10d::Backend> rounds_;
  Courier courier_;
  mutable std::mutex mutex_;
  std::string cause_;
};

// Returns a view of a contiguous tensor's bytes.
at::Tensor bytes_of(const at::Tensor& tensor);

}  // namespace huddle
