// What Python calls: torch.ops.huddle.*. An operator cannot take a backend, so each takes a
// ProcessGroup that has been made to carry one.
#include <torch/library.h>

#include "backend.hpp"
#include "memory.hpp"
#include "python.hpp"

namespace huddle {
namespace {

using Carrier = c10::intrusive_ptr<c10d::ProcessGroup>;
using Integers = std::vector<int64_t>;

Backend& backend_of(const Carrier& carrier) { return dynamic_cast<Backend&>(*carrier->getBackend(c10::kCPU)); }

void carry(const Carrier& carrier, const c10::intrusive_ptr<Backend>& backend) {
  carrier->setBackend(c10::kCPU, c10d::ProcessGroup::CUSTOM, backend);
}

Integers widened(const std::vector<int>& numbers) { return {numbers.begin(), numbers.end()}; }

// Puts on carrier the backend of a new job, with carrier's store, rank and size. how is "meet"; or "join",
// for ranks that are known to share a host; or "defer", to have no members until reconfigure.
void join_job(const Carrier& carrier, const Integers& global_ranks, const std::string& name, const std::string& title,
              int64_t milliseconds, const std::string& how) {
  refuse_if_forked();
  const Plan plan =
      plan_job(carrier->getStore(), carrier->getRank(), carrier->getSize(), global_ranks, Timeout(milliseconds));
  const Backend::Role role{.title = title, .is_world = global_ranks.empty()};
  std::shared_ptr<Group> group;
  if (how != "defer") {
    group = how == "meet" ? meet(plan, name) : join(plan, std::vector<std::string>(plan.members.size()), name);
  }
  carry(carrier, c10::make_intrusive<Backend>(plan, group, role));
}

// Puts on carrier the backend of a group of some of parent's ranks.
void join_part(const Carrier& carrier, const Carrier& parent, const Integers& ranks, const std::string& name,
               const std::string& title, int64_t milliseconds) {
  const auto whole = backend_of(parent).group();
  Plan plan = plan_part(*whole, {ranks.begin(), ranks.end()}, name, carrier->getStore(), Timeout(milliseconds));
  carry(carrier, c10::make_intrusive<Backend>(make_part(*whole, std::move(plan)), Backend::Role{.title = title}));
}

// Returns the group's timeout in milliseconds, its name, and its global ranks unless it is the world.
std::tuple<int64_t, std::string, Integers> options(const Carrier& carrier) {
  const auto options = backend_of(carrier).getBackendOptions();
  const auto& ranks = options->global_ranks_in_group;
  return {options->timeout.count(), options->group_name, {ranks.begin(), ranks.end()}};
}

bool spans_hosts(const Carrier& carrier) { return backend_of(carrier).group()->links() != nullptr; }

Integers lost_ranks(const Carrier& carrier) { return widened(backend_of(carrier).lost_ranks()); }

at::Tensor empty(const Carrier& carrier, int64_t bytes) {
  const PlainOperations plain;
  return allocate(backend_of(carrier).group()->comm(), bytes);
}

// Is a collective. The ranks must agree on the label, and bytes below 0 make it this rank's refusal.
at::Tensor shared_empty(const Carrier& carrier, int64_t bytes, const std::string& label) {
  const auto window = std::make_shared<at::Tensor>();
  const auto steps = [=](Request& r) {
    if (bytes < 0) {
      fail(label);
    }
    r.run({.label = label});
    r.call_library([&] { *window = r.group().allocate_window(bytes); });
  };
  submit(backend_of(carrier).group(), {}, {.steps = steps});
  return *window;
}

// Returns huddle_stats's counts and path, its time, the global ranks on this host, and the time for each.
std::tuple<Integers, double, Integers, std::vector<double>> stats(const Carrier& carrier) {
  const auto group = backend_of(carrier).group();
  const Comm& comm = group->comm();
  huddle_stats counts{};
  counts.struct_size = sizeof counts;
  comm.check(huddle_get_stats(comm.handle(), &counts));
  std::vector<double> waited_for(comm.global_ranks().size());
  comm.check(huddle_waited_for(comm.handle(), waited_for.data(), waited_for.size()));
  return {{counts.calls, counts.bytes, counts.staged_bytes, counts.path},
          counts.waited,
          widened(comm.global_ranks()),
          waited_for};
}

}  // namespace

TORCH_LIBRARY(huddle, library) {
  library.def("join_job", join_job);
  library.def("join_part", join_part);
  library.def("options", options);
  library.def("spans_hosts", spans_hosts);
  library.def("lost_ranks", lost_ranks);
  library.def("empty", empty);
  library.def("shared_empty", shared_empty);
  library.def("stats", stats);
  library.def("refuse_if_forked", refuse_if_forked);
  library.def("finish", Group::finish_all);

  // Python implements these.
  library.def("handle_signals() -> ()");
  library.def("add_gloo(__torch__.torch.classes.c10d.ProcessGroup carrier, int milliseconds) -> ()");
}

}  // namespace huddle
