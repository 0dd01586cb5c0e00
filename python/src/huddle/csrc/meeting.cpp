#include "meeting.hpp"

#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <random>

#include "errors.hpp"
#include "python.hpp"

namespace huddle {
namespace {

// The most that a rank's compiling of the backend adds to its peers' timeout.
constexpr Timeout time_to_compile = std::chrono::minutes(15);

const char* meeting_directory() {
  const char* directory = std::getenv("HUDDLE_DIR");  // NOLINT(concurrency-mt-unsafe): there is no other way
  return directory != nullptr && *directory != '\0' ? directory : nullptr;
}

// Is check, for a wait that a signal handler may have ended.
void check_wait(huddle_status status, const std::vector<int>& global_ranks) {
  rethrow_interruption();
  check(status, global_ranks);
}

std::vector<int> lost_members(huddle_comm comm) {
  std::vector<int> lost(std::max(huddle_size(comm), 0));
  lost.resize(huddle_lost(comm, lost.data(), lost.size()));
  return lost;
}

// Tells every rank's text to every other. The store's own wait cannot be interrupted, and does not say who is absent.
std::vector<std::string> share_texts(const Plan& plan, const std::string& own) {
  const Store& store = plan.store;
  store->set(c10::str("huddle/host/", plan.rank), own);
  std::vector<std::string> texts;
  Timeout waited{};
  Timeout excused{};
  while (texts.size() < plan.members.size()) {
    const std::string key = c10::str("huddle/host/", texts.size());
    if (store->check({key})) {
      texts.push_back(store->get_to_str(key));
      continue;
    }
    const Timeout nap = std::clamp((waited + excused) / 8, Timeout(1), wait_slice);
    std::this_thread::sleep_for(nap);
    poll_signals();
    rethrow_interruption();
    const bool compiles = excused < time_to_compile && store->check({c10::str("huddle/compiling/", texts.size())});
    (compiles ? excused : waited) += nap;
    if (plan.timeout > Timeout::zero() && waited >= plan.timeout) {
      fail(c10::str("global rank ", plan.members[texts.size()].global_rank, " has not joined the group after ",
                    seconds_of(plan.timeout), "s"));
    }
  }
  return texts;
}

}  // namespace

std::string this_host() {
  std::string kernel;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> kernel;
  // Containers that share a volume may mount it anywhere, and two volumes may be mounted at one path.
  const char* directory = meeting_directory();
  if (directory != nullptr) {
    std::filesystem::create_directories(directory);
  }
  struct stat place{};
  stat(directory != nullptr ? directory : "/proc/self/ns/net", &place);
  // Machines restored from one snapshot differ only in their names, but so do those containers.
  utsname machine{};
  uname(&machine);
  return c10::str(kernel, " ", geteuid(), " ", place.st_dev, " ", place.st_ino, " ",
                  directory != nullptr ? "" : machine.nodename);
}

std::string unique_text() {
  std::random_device random;
  return c10::str(std::hex, random(), random());
}

Plan plan_job(Store store, int rank, int size, const std::vector<int64_t>& global_ranks, Timeout timeout) {
  Plan plan{.members = {}, .rank = rank, .path = "", .store = std::move(store), .timeout = timeout};
  for (int member = 0; member < size; ++member) {
    plan.members.push_back({.global_rank = global_ranks.empty() ? member : static_cast<int>(global_ranks.at(member))});
  }
  return plan;
}

std::shared_ptr<Group> meet(Plan plan, const std::string& name) {
  const auto texts = share_texts(plan, this_host() + "\n" + name);
  const auto hosts = c10::fmap(texts, [](const std::string& text) { return text.substr(0, text.find('\n')); });
  const bool named =
      !name.empty() && std::ranges::count(texts, texts[plan.rank]) == std::ranges::count(hosts, hosts[plan.rank]);
  const std::string key = c10::str("huddle/name/", std::ranges::find(hosts, hosts[plan.rank]) - hosts.begin());
  const std::string agreed = named ? name : plan.store->compareSet(key, "", "torch-" + unique_text());
  return join(std::move(plan), hosts, agreed);
}

std::shared_ptr<Group> join(Plan plan, const std::vector<std::string>& hosts, const std::string& name) {
  for (auto host = hosts.begin(); host != hosts.end(); ++host) {
    Member& member = plan.members[host - hosts.begin()];
    member.host = static_cast<int>(std::ranges::find(hosts, *host) - hosts.begin());
    member.origin = static_cast<int>(std::count(hosts.begin(), host, *host));
  }
  const std::vector<int> neighbours = global_ranks_of(plan.neighbours());
  const huddle_config config{.struct_size = sizeof config,
                             .name = name.c_str(),
                             .rank = plan.members[plan.rank].origin,
                             .size = static_cast<int>(neighbours.size()),
                             .timeout = seconds_of(plan.timeout),
                             .dir = meeting_directory()};
  huddle_comm comm = nullptr;
  watch_signals();
  check_wait(huddle_join(&config, &comm), neighbours);
  return Group::make(std::move(plan), comm);
}

Plan plan_part(const Group& parent, const std::vector<int>& ranks, const std::string& name, Store store,
               Timeout timeout) {
  Plan plan{
      .members = {}, .rank = 0, .path = parent.plan().path + "/" + name, .store = std::move(store), .timeout = timeout};
  for (const int rank : ranks) {
    if (rank < 0 || rank >= parent.size()) {
      fail(c10::str(rank, " is not a rank from 0 to ", parent.size() - 1));
    }
    plan.members.push_back(parent.plan().members[rank]);
  }
  plan.rank = static_cast<int>(std::ranges::find(ranks, parent.rank()) - ranks.begin());
  return plan;
}

std::shared_ptr<Group> make_part(const Group& parent, Plan plan) {
  refuse_in_signal_handler();
  const std::vector<Member> neighbours = plan.neighbours();
  const std::vector<int> origins = c10::fmap(neighbours, [](const Member& member) { return member.origin; });
  huddle_comm comm = nullptr;
  watch_signals();
  check_wait(huddle_group(parent.comm().handle(), origins.data(), origins.size(), plan.path.c_str(),
                          seconds_of(plan.timeout), &comm),
             global_ranks_of(neighbours));
  return Group::make(std::move(plan), comm);
}

std::vector<int> Survivors::agree(const Group& group) {
  if (group.links() != nullptr) {
    fail("the survivors of a group that spans hosts cannot agree on who is lost; pass shrink_group the ranks yourself");
  }
  huddle_comm latest = comm_ != nullptr ? comm_.load() : group.comm().handle();
  if (latest == group.comm().handle()) {
    lost_.clear();
  }
  if (lost_members(latest).empty()) {
    return lost_;
  }
  refuse_in_signal_handler();
  huddle_comm left = nullptr;
  watch_signals();
  check_wait(huddle_shrink(latest, &left), {});
  huddle_close(comm_.exchange(left));
  lost_.clear();
  for (int rank = 0, survivor = 0; rank < group.size(); ++rank) {
    if (huddle_origin(left, survivor) == group.plan().members[rank].origin) {
      ++survivor;
    } else {
      lost_.push_back(rank);
    }
  }
  return lost_;
}

std::shared_ptr<Group> Survivors::shrink(const Group& group, const std::vector<int>& excluded, Plan plan) {
  // Some survivors may be in agree already, and they wait for the rest. A live rank that is excluded would never come.
  if (group.links() == nullptr && (lost_ != excluded || comm_ == nullptr) &&
      std::ranges::includes(lost_members(group.comm().handle()), excluded)) {
    agree(group);
  }
  // Taking the agreed comm cannot fail, so no further death can leave some survivors here and others in the new group.
  return lost_ == excluded && comm_ != nullptr ? Group::make(std::move(plan), comm_.exchange(nullptr))
                                               : make_part(group, std::move(plan));
}

}  // namespace huddle
