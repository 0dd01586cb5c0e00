#include "request.hpp"

#include <algorithm>
#include <span>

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

template <class Integer>
void divide_as(const at::Tensor& tensor, int size) {
  using Wide = std::conditional_t<std::is_signed_v<Integer>, int64_t, uint64_t>;
  for (Integer& sum : std::span(static_cast<Integer*>(tensor.data_ptr()), tensor.numel())) {
    sum = static_cast<Integer>(static_cast<Wide>(sum) / static_cast<Wide>(size));
  }
}

// Divides integers toward zero. PyTorch's own division lacks most unsigned types.
void divide(const at::Tensor& tensor, int size) {
  switch (tensor.scalar_type()) {
    case at::kByte: divide_as<uint8_t>(tensor, size); break;
    case at::kUInt16: divide_as<uint16_t>(tensor, size); break;
    case at::kUInt32: divide_as<uint32_t>(tensor, size); break;
    case at::kUInt64: divide_as<uint64_t>(tensor, size); break;
    default: tensor.div_(size, "trunc");
  }
}

class CollectiveTask final : public Task {
 public:
  CollectiveTask(Facts facts, std::shared_ptr<Group> group, Collective collective)
      : Task(std::move(facts)), group_(std::move(group)), collective_(std::move(collective)) {}

  // A wait for Gloo cannot look at Python's signals, so across hosts only the worker takes the turn.
  bool caller_may_take_turn() const { return group_->links() == nullptr || exiting(); }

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
  if (size() > 1 && (copies_to_window() || std::any_of(calls.begin() + 1, calls.end(), writes_window))) {
    fail("an output in shared_empty's memory must be contiguous, apart from the inputs, and in a call of one dtype");
  }
  std::ranges::for_each(calls, check_dtype);

  for (Call& call : calls) {
    const at::ScalarType dtype = call.dtype();
    const bool divides = call.op == HUDDLE_MEAN && at::isIntegralType(dtype, /*includeBool=*/false);
    if (divides) {
      call.op = HUDDLE_SUM;
      call.label += "(for AVG)";
    } else if (!reducible_type(dtype) || (dtype == at::kBool && call.op >= HUDDLE_AND)) {
      call.label += name_of(dtype);  // The library is given another type.
    }
    call_library([&] { group_.run(call, limit_); });
    for (size_t i = 0; divides && i < call.dsts.size(); ++i) {
      divide(call.dsts[i], size());
    }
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
