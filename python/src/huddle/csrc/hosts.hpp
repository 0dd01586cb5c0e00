// The collectives of a group that spans hosts: shared memory within each host, and Gloo between them.
#pragma once

#include "comm.hpp"
#include "links.hpp"

namespace huddle {

class Hosts {
 public:
  // ranks_by_host has each host's ranks of the group, in order. comm has those of this host.
  Hosts(const Comm& comm, Links& links, std::vector<std::vector<int>> ranks_by_host, int rank, Timeout timeout);

  // Compares the call on every rank, and runs it if they agree. Any other failure breaks the group everywhere.
  void run(const Call& call);

 private:
  std::string compare(const Call& call);
  at::Tensor gather_records(const at::Tensor& own);
  void move(const Call& call);
  void broadcast(const Call& call);
  void exchange(const Call& call);
  void reduce(const Call& call);
  at::Tensor reduce_across_hosts(const at::Tensor& partial, huddle_op op, at::ScalarType dtype);

  int host_of(int rank) const;
  int place_of(int rank) const;  // among its host's ranks

  const Comm& comm_;
  Links& links_;
  std::vector<std::vector<int>> ranks_by_host_;
  int rank_;
  int size_ = 0;
  Timeout timeout_;
};

}  // namespace huddle
