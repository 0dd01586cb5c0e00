// The life of a Backend: its making, its options, its parts and its end.
#include "backend.hpp"

#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <iomanip>

#include "memory.hpp"
#include "python.hpp"

namespace huddle {
namespace {

constexpr int shrink_abort = 1;  // torch.distributed.SHRINK_ABORT

}  // namespace

Backend::Backend(const Plan& plan, std::shared_ptr<Group> group, Role role)
    : c10d::Backend(plan.rank, static_cast<int>(plan.members.size())),
      role_(std::move(role)),
      store_(plan.store),
      identity_(c10::str(std::setfill('0'), std::setw(6), plan.rank, "-", unique_text())),
      timeout_(plan.timeout),
      group_(std::move(group)) {
  init();
}

std::shared_ptr<Group> Backend::group_or_null() const {
  const std::scoped_lock lock(mutex_);
  return group_;
}

std::shared_ptr<Group> Backend::group() const {
  refuse_if_forked();
  std::shared_ptr<Group> group = group_or_null();
  if (!group) {
    fail("the group has no members until it is reconfigured");
  }
  return group;
}

// It returns a copy, because split_group changes the options that it gets.
c10::intrusive_ptr<c10d::Backend::Options> Backend::getBackendOptions() {
  auto options = c10::make_intrusive<Options>(backend_name, timeout_);
  options->group_name = getGroupUid();
  if (const auto group = group_or_null(); group && !role_.is_world) {
    const std::vector<int> ranks = global_ranks_of(group->plan().members);
    options->global_ranks_in_group.assign(ranks.begin(), ranks.end());
  }
  return options;
}

void Backend::setTimeout(Timeout timeout) {
  refuse_if_forked();
  timeout_ = timeout;
  if (const auto group = group_or_null()) {
    group->set_timeout(timeout);
  }
}

at::Tensor Backend::allocateTensor(long count, at::TensorOptions options) {
  at::Tensor bucket;
  if (!options.device().is_cpu() || c10::impl::TorchDispatchModeTLS::get_mode(c10::impl::TorchDispatchModeKey::FAKE)) {
    bucket = at::empty({count}, options);
  } else {
    const PlainOperations plain;
    const at::Tensor bytes = allocate(group()->comm(), count * static_cast<int64_t>(options.dtype().itemsize()));
    bucket = at::empty({0}, options).set_(bytes.storage(), 0, {count});
  }
  // DDP takes a complex bucket for a row of real numbers, but makes that view only of the buckets that it allocates.
  return bucket.is_complex() ? at::view_as_real(bucket).view({-1}) : bucket;
}

void Backend::close() {
  survivors_.close();
  if (const auto group = group_or_null()) {
    group->close();
  }
}

void Backend::abort() {
  if (forked()) {
    return;
  }
  if (const auto group = group_or_null()) {
    group->abort("the process group was aborted");
  }
  close();
}

void Backend::shutdown() {
  if (forked()) {
    return;
  }
  const auto closes = c10::make_scope_exit([this] { close(); });
  // The peers may need the collectives that have been started, and those that their callbacks make.
  if (const auto group = group_or_null(); group && !in_signal_handler() && group->queue().is_busy()) {
    while (group->queue().help(false)) {  // Within a callback, the empty task would go ahead of them.
    }
    submit(group, {}, {.steps = [](Request&) {}});
  }
}

Backend::BackendPtr Backend::split(const Store& store, const std::vector<int>& ranks,
                                   const c10::intrusive_ptr<Options>& opts) {
  if (std::ranges::find(ranks, getRank()) == ranks.end()) {
    return nullptr;
  }
  const auto parent = group();
  return c10::make_intrusive<Backend>(
      make_part(*parent, plan_part(*parent, ranks, opts->group_name, store, opts->timeout)),
      Role{.title = role_.title});
}

Backend::BackendPtr Backend::merge(const Store& store, const c10::intrusive_ptr<Options>& opts, const int& rank,
                                   const int& size) {
  refuse_if_forked();
  return c10::make_intrusive<Backend>(meet(plan_job(store, rank, size, {}, opts->timeout), ""),
                                      Role{.title = role_.title});
}

Backend::BackendPtr Backend::shrink(const std::vector<int64_t>& excluded, int flags,
                                    const c10::intrusive_ptr<Options>& opts) {
  const auto parent = group();
  if (flags == shrink_abort) {
    parent->abort("the process group is being shrunk");
  }
  std::vector<int> gone;
  std::vector<int> staying;
  for (int rank = 0; rank < parent->size(); ++rank) {
    (std::ranges::find(excluded, rank) == excluded.end() ? staying : gone).push_back(rank);
  }
  if (std::ranges::binary_search(gone, parent->rank())) {
    fail("a rank that is excluded takes no part in shrinking");
  }
  Plan plan = plan_part(*parent, staying, "without " + list_text(gone), store_, opts ? opts->timeout : timeout_.load());
  for (int rank = 0; role_.is_world && rank < std::ssize(staying); ++rank) {
    plan.members[rank].global_rank = rank;
  }
  return c10::make_intrusive<Backend>(survivors_.shrink(*parent, gone, std::move(plan)), role_);
}

#ifdef C10D_BACKEND_HAS_RECONFIGURE

// A handle is the backend's identity, a space, and its host.
c10d::ReconfigureHandle Backend::get_reconfigure_handle() const { return identity_ + " " + this_host(); }

// The new members may come from any job, so they make a new one.
Backend::WorkPtr Backend::reconfigure(const c10d::ReconfigureOptions& opts) {
  refuse_if_forked();
  auto handles = std::visit([](const auto& given) { return std::vector(given.begin(), given.end()); }, opts.handles);
  if (!std::holds_alternative<decltype(handles)>(opts.handles)) {
    std::ranges::sort(handles);
  }
  const auto own = std::ranges::find(handles, get_reconfigure_handle());
  if (own == handles.end() || std::unordered_set(handles.begin(), handles.end()).size() < handles.size()) {
    fail("the handles to reconfigure with must all differ, and this rank's must be one of them");
  }
  const auto hosts = c10::fmap(handles, [](const std::string& handle) { return handle.substr(handle.find(' ') + 1); });
  Plan plan = plan_job(store_, static_cast<int>(own - handles.begin()), static_cast<int>(handles.size()), {},
                       opts.timeout.value_or(timeout_));
  plan.path = c10::str("/reconfigured ", opts.uuid);
  const size_t name = std::hash<std::string>()(c10::str(opts.uuid, list_text(handles)));
  auto fresh = join(std::move(plan), hosts, c10::str("torch-", std::hex, name));
  fresh->set_timeout(timeout_);

  close();
  rank_ = fresh->rank();
  size_ = fresh->size();
  sequence_ = 0;
  {
    const std::scoped_lock lock(mutex_);
    group_.swap(fresh);
  }
  return ended_work({});
}

#endif

}  // namespace huddle
