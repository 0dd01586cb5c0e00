#include "request.hpp"

#include <algorithm>
#include <span>

#include "callbacks.hpp"
#include "memory.hpp"
#include "python.hpp"

namespace huddle {
namespace {

// A background collective with outputs this long is worth waking the worker for at once.
constexpr int64_t urgent_elements = 16384;

// Checks what the library would, because a later call's refusal would come after the first had changed its outputs.
void check_dtype(const Call& call) {
  const at::ScalarType dtype = call.dtype();
  for (const Tensors* side : {&call.dsts, &call.srcs}) {
    for (const at::Tensor& tensor : *side) {
      if (tensor.scalar_type() != dtype) {
        fail("the tensors have different dtypes, " + name_of(dtype) + " and " + name_of(tensor.scalar_type()));
      }
    }
  }
  movable_type(dtype);
  if (!call.op) {
    return;
  }
  if (!reducible_type(dtype)) {
    fail(name_of(dtype) + " can be moved but not reduced");
  }
  if (*call.op >= HUDDLE_AND && !at::isIntegralType(dtype, /*includeBool=*/true)) {
    fail("a bitwise operator needs an integer type, not " + name_of(dtype));
  }
  if (*call.op > HUDDLE_MEAN && at::isComplexType(dtype)) {
    fail("complex numbers have only SUM and AVG");
  }
  if (*call.op == HUDDLE_MEAN && dtype == at::kBool) {
    fail("bool has no AVG");
  }
}

bool averages_integers(const Call& call) {
  return call.op == HUDDLE_MEAN && at::isIntegralType(call.dtype(), /*includeBool=*/false);
}

class CollectiveTask final : public Task {
 public:
  CollectiveTask(Facts facts, std::shared_ptr<Group> group, Collective collective)
      : Task(std::move(facts)), group_(std::move(group)), collective_(std::move(collective)) {}

  ~CollectiveTask() override {
    if (const Future* future = remembered_) {
      forget_future(*future);
    }
  }

  c10::intrusive_ptr<Future> getFuture() override {
    auto future = Task::getFuture();
    if (remembered_.exchange(future.get()) == nullptr) {
      remember_future(*future, group_);
    }
    return future;
  }

  bool is_placeholder() const override { return collective_.is_placeholder; }

  // A wait for Gloo cannot look at Python's signals, so across hosts only the worker takes the turn.
  // Nor does a mailbox's attendant take it, which could not then hand over.
  bool caller_may_take_turn() const { return (group_->links() == nullptr && !Mailbox::is_served_here()) || exiting(); }

  // NOLINTNEXTLINE(bugprone-exception-escape): a future catches what its callbacks throw
  void run() noexcept override {
    std::exception_ptr error;
    try {
      const PlainOperations plain;
      Request(*group_, collective_.limit).perform(collective_.kind, collective_.steps);
      for (const at::Tensor& output : outputs()) {
        if (collective_.bumps_versions && !output.is_inference()) {
          output.unsafeGetTensorImpl()->bump_version();
        }
      }
    } catch (...) {
      error = std::current_exception();
    }
    end(error);
    collective_.steps = nullptr;  // It holds the inputs.
  }

 private:
  bool advance(Timeout span, bool patient) override {
    while (patient && !interrupted() && group_->queue().help(caller_may_take_turn())) {
      if (sleep(Timeout::zero())) {
        return true;
      }
    }
    attend();
    return sleep(span);
  }

  void attend() override { group_->queue().hurry(); }
  void break_group(const std::string& cause) override { group_->abort(cause); }

  std::shared_ptr<Group> group_;
  Collective collective_;
  std::atomic<const Future*> remembered_ = nullptr;
};

}  // namespace

int Request::root(int64_t root) const {
  if (root < 0 || root >= size()) {
    fail(c10::str("root ", root, " is not a rank from 0 to ", size() - 1));
  }
  return static_cast<int>(root);
}

void Request::run(std::span<Call> calls) {
  // The library refuses an output that is another rank's buffer too, but it never sees one that is
  // copied to afterwards, and it sees a later call's too late.
  const auto writes_window = [](const Call& call) {
    return std::ranges::any_of(call.dsts, [](const at::Tensor& dst) { return window_address(dst).has_value(); });
  };
  const bool checked_late = std::any_of(calls.begin() + 1, calls.end(), writes_window) ||
                            (averages_integers(calls[0]) && writes_window(calls[0]));
  if (size() > 1 && (copies_to_window() || checked_late)) {
    fail(
        "an output in shared_empty's memory must be contiguous, apart from the inputs, "
        "in a call of one dtype, and no AVG of integers");
  }
  std::ranges::for_each(calls, check_dtype);

  for (Call& call : calls) {
    const at::ScalarType dtype = call.dtype();
    if (averages_integers(call)) {
      average_integers(call);
      continue;
    }
    if (!reducible_type(dtype) || (dtype == at::kBool && call.op >= HUDDLE_AND)) {
      call.label += name_of(dtype);  // The library is given another type.
    }
    call_library([&] { group_.run(call, limit_); });
  }
}

// Adds in 64 bits, so that narrower sums do not wrap, and divides toward zero.
void Request::average_integers(Call call) {
  const at::ScalarType dtype = call.dtype();
  const Tensors outputs = call.dsts;
  call.op = HUDDLE_SUM;
  call.label += "(for AVG of " + name_of(dtype) + ")";
  call.srcs = c10::fmap(call.srcs, [](const at::Tensor& src) { return src.to(at::kLong); });
  call.dsts = c10::fmap(outputs, [](const at::Tensor& dst) { return at::empty(dst.sizes(), at::kLong); });
  call_library([&] { group_.run(call, limit_); });
  for (size_t i = 0; i < outputs.size(); ++i) {
    for (int64_t& sum : std::span(call.dsts[i].data_ptr<int64_t>(), outputs[i].numel())) {
      sum = dtype == at::kUInt64 ? static_cast<int64_t>(static_cast<uint64_t>(sum) / size()) : sum / size();
    }
    outputs[i].copy_(call.dsts[i]);
  }
}

void Request::perform(huddle_kind kind, const std::function<void(Request&)>& steps) {
  try {
    steps(*this);
    deliver();
  } catch (const std::exception& error) {
    if (stage_ == Stage::in_a_call) {
      throw;
    }
    if (stage_ == Stage::preparing) {
      group_.run({.kind = kind, .invalid = describe(error)}, limit_);
    }
    // The peers have gone on, and this rank's next call would pair with the wrong one of theirs.
    group_.abort(describe(error));
    fail(describe(error));
  }
}

c10::intrusive_ptr<c10d::Work> submit(const std::shared_ptr<Group>& group, Facts facts, Collective collective) {
  const bool blocks = collective.blocks || exiting();
  if (blocks) {
    refuse_in_signal_handler();
    watch_signals();
  }
  const bool urgent = !blocks && std::ranges::any_of(facts.outputs, [](const at::Tensor& output) {
    return output.numel() >= urgent_elements;
  });
  const auto task = c10::make_intrusive<CollectiveTask>(std::move(facts), group, std::move(collective));
  group->queue().submit(task, blocks && task->caller_may_take_turn());
  if (blocks) {
    task->wait(kNoTimeout);
  } else if (urgent) {
    group->queue().hurry();
  }
  return task;
}

}  // namespace huddle
