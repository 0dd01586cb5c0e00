// A process group as huddle sees it: who its members are, and what connects them.
#pragma once

#include <atomic>
#include <memory>

#include "comm.hpp"
#include "links.hpp"
#include "mailbox.hpp"
#include "queue.hpp"

namespace huddle {

// The ranks of each host are one job of the library's, from which every later group is made.
struct Member {
  int global_rank = 0;
  int host = 0;
  int origin = 0;  // its rank in its host's job
};

// What a group is made from.
struct Plan {
  std::vector<Member> members;
  int rank = 0;
  std::string path;  // its name, after those of the groups that it came from
  Store store;
  Timeout timeout{};

  // Returns the members that share this rank's host.
  std::vector<Member> neighbours() const;
};

std::vector<int> global_ranks_of(const std::vector<Member>& members);

class Group {
 public:
  // Takes the comm of the members on this host, and connects to any others.
  static std::shared_ptr<Group> make(Plan plan, huddle_comm comm);

  // Lets the threads finish before Python exits. Groups that are idle stay open, for later atexit handlers.
  static void finish_all();

  // Closes the comms that are left when the process exits. The last rank to close writes the job's trace.
  static void close_all();

  const Plan& plan() const { return plan_; }
  int rank() const { return plan_.rank; }
  int size() const { return static_cast<int>(plan_.members.size()); }
  const Comm& comm() const { return comm_; }
  Links* links() const { return links_.get(); }  // null unless the group spans hosts
  Queue& queue() const { return *queue_; }
  Mailbox& mailbox() const { return *mailbox_; }

  Timeout timeout() const { return timeout_; }
  void set_timeout(Timeout timeout);

  // These two need the queue's turn. A limit above 0 replaces the group's timeout.
  void run(const Call& call, Timeout limit) const;
  at::Tensor allocate_window(int64_t bytes);

  // Fails pending and later calls on every rank.
  void abort(const std::string& cause) const;

  // Fails this rank's pending and later calls, and waits for no peer.
  void close() const;

 private:
  Group(Plan plan, huddle_comm comm);

  Plan plan_;
  Comm comm_;
  std::vector<std::vector<int>> ranks_by_host_;
  std::unique_ptr<Links> links_;
  std::shared_ptr<Queue> queue_ = std::make_shared<Queue>();
  std::shared_ptr<Mailbox> mailbox_ = std::make_shared<Mailbox>();
  std::atomic<Timeout> timeout_;
  uint64_t windows_ = 0;
};

}  // namespace huddle
