// A comm of the library: the ranks of a group that share this host.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "call.hpp"

namespace huddle {

// Returns a timeout as the library takes it. In PyTorch, 0 means none.
double seconds_of(Timeout timeout);

// Throws this thread's latest failure unless status is HUDDLE_OK. Its text numbers ranks within the
// comm, so the global ranks of those at fault are added.
void check(huddle_status status, const std::vector<int>& global_ranks);

class Comm {
 public:
  Comm(huddle_comm handle, std::vector<int> global_ranks) : handle_(handle), global_ranks_(std::move(global_ranks)) {}
  ~Comm() { huddle_close(handle_); }
  Comm(const Comm&) = delete;
  Comm& operator=(const Comm&) = delete;

  huddle_comm handle() const { return handle_; }
  const std::vector<int>& global_ranks() const { return global_ranks_; }
  void check(huddle_status status) const { huddle::check(status, global_ranks_); }

  // A limit above 0 bounds the whole call, in place of the comm's timeout.
  void run(const Call& call, Timeout limit) const;

 private:
  huddle_comm handle_;
  std::vector<int> global_ranks_;
};

}  // namespace huddle
