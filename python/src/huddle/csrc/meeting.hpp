// Making groups: by joining a job, or from a group that already has the members.
#pragma once

#include "group.hpp"

namespace huddle {

// Returns text that is the same for the processes that can share memory.
std::string this_host();

// Returns text that no other call returns.
std::string unique_text();

// Returns a plan whose members' hosts are still to be found. With no global ranks, they are 0 to size - 1.
Plan plan_job(Store store, int rank, int size, const std::vector<int64_t>& global_ranks, Timeout timeout);

// Joins a new job, whose ranks meet through the plan's store. A host's job is called name if all
// its ranks give that, and otherwise by a name that they choose.
std::shared_ptr<Group> meet(Plan plan, const std::string& name);

// Is meet, for ranks that know each other's hosts.
std::shared_ptr<Group> join(Plan plan, const std::vector<std::string>& hosts, const std::string& name);

// Returns the plan of a group of some of parent's ranks, one of which is this rank.
Plan plan_part(const Group& parent, const std::vector<int>& ranks, const std::string& name, Store store,
               Timeout timeout);

// Makes that group. Only its members call this, and parent may be broken.
std::shared_ptr<Group> make_part(const Group& parent, Plan plan);

// The ranks that are left of a group, as all of them have agreed.
class Survivors {
 public:
  Survivors() = default;
  ~Survivors() { close(); }
  Survivors(const Survivors&) = delete;
  Survivors& operator=(const Survivors&) = delete;

  // If any more of group's ranks are gone, breaks it and the groups made from it, and waits for all
  // the others to do the same. Returns the ranks that are gone.
  std::vector<int> agree(const Group& group);

  // Makes the group that plan describes, which is group without the excluded ranks.
  std::shared_ptr<Group> shrink(const Group& group, const std::vector<int>& excluded, Plan plan);

  void close() { huddle_close(comm_.exchange(nullptr)); }

 private:
  std::atomic<huddle_comm> comm_ = nullptr;
  std::vector<int> lost_;  // the ranks that comm_ lacks
};

}  // namespace huddle
