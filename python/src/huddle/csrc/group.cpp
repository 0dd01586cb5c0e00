#include "group.hpp"

#include <map>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include "errors.hpp"
#include "hosts.hpp"
#include "memory.hpp"
#include "python.hpp"

namespace huddle {
namespace {

// How long Python's exit waits for pending work, and then for that work to notice that it has failed.
constexpr Timeout exit_grace{2000};

std::mutex every_group_mutex;
std::vector<std::weak_ptr<Group>> every_group;

std::vector<std::shared_ptr<Group>> live_groups() {
  if (forked()) {
    return {};
  }
  const std::scoped_lock lock(every_group_mutex);
  auto groups = c10::fmap(every_group, [](const auto& group) { return group.lock(); });
  std::erase(groups, nullptr);
  return groups;
}

}  // namespace

std::vector<Member> Plan::neighbours() const {
  return c10::filter(members, [&](const Member& member) { return member.host == members[rank].host; });
}

std::vector<int> global_ranks_of(const std::vector<Member>& members) {
  return c10::fmap(members, [](const Member& member) { return member.global_rank; });
}

Group::Group(Plan plan, huddle_comm comm) : plan_(std::move(plan)), comm_(comm, global_ranks_of(plan_.neighbours())) {
  set_timeout(plan_.timeout);
  std::map<int, size_t> numbers;  // of the hosts, in the order of their first members
  for (int rank = 0; rank < size(); ++rank) {
    const size_t number = numbers.try_emplace(plan_.members[rank].host, numbers.size()).first->second;
    ranks_by_host_.resize(numbers.size());
    ranks_by_host_[number].push_back(rank);
  }
  if (ranks_by_host_.size() > 1) {
    // An earlier group of the same name may have left its addresses in the store.
    const std::vector<int> ranks = global_ranks_of(plan_.members);
    const std::string name = c10::str("huddle", plan_.path, list_text(ranks));
    const int64_t use = plan_.store->add(c10::str(name, "/uses by ", rank()), 1);
    const Store store = c10::make_intrusive<c10d::PrefixStore>(c10::str(name, use), plan_.store);
    links_ = std::make_unique<Links>(store, rank(), ranks, plan_.timeout);
  }
}

std::shared_ptr<Group> Group::make(Plan plan, huddle_comm comm) {
  [[maybe_unused]] static const int closes_at_exit = std::atexit(close_all);
  std::shared_ptr<Group> group(new Group(std::move(plan), comm), [](const Group* unused) {
    if (!forked()) {  // In a child, the links would wait for threads that are not there.
      delete unused;
    }
  });
  const std::scoped_lock lock(every_group_mutex);
  std::erase_if(every_group, [](const auto& other) { return other.expired(); });
  every_group.push_back(group);
  return group;
}

void Group::close_all() {
  for (const auto& group : live_groups()) {
    huddle_close(group->comm_.handle());
  }
}

void Group::finish_all() {
  begin_exit();
  if (!forked() && !await_threads(exit_grace)) {
    for (const auto& group : live_groups()) {
      if (group->queue().is_busy() || group->mailbox().is_attended()) {
        group->close();
      }
    }
    await_threads(exit_grace);
  }
}

void Group::set_timeout(Timeout timeout) {
  timeout_ = timeout;
  // A message's time runs only while somebody waits for it, so its work does the timing.
  huddle_set_timeouts(comm_.handle(), seconds_of(timeout), -1);
}

void Group::run(const Call& call, Timeout limit) const {
  drop_copies_for_children();
  if (links_) {
    Hosts(comm_, *links_, ranks_by_host_, rank(), limit > Timeout::zero() ? limit : timeout()).run(call);
  } else {
    comm_.run(call, limit);
  }
}

at::Tensor Group::allocate_window(int64_t bytes) {
  const std::string name = c10::str(plan_.path, list_text(comm_.global_ranks()), ++windows_);
  return huddle::allocate_window(comm_, bytes, std::hash<std::string>()(name));
}

void Group::abort(const std::string& cause) const {
  if (links_) {
    links_->abort(c10::str("aborted by global rank ", plan_.members[rank()].global_rank, ": ", cause));
  }
  huddle_abort(comm_.handle(), cause.c_str());
}

void Group::close() const {
  if (links_) {
    links_->close("the group is closed");
  }
  huddle_close(comm_.handle());
  mailbox_->sweep();
}

}  // namespace huddle
