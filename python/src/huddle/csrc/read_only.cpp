// Read-only tensors, which are how a shared model's passes see its weights.
//
// The mark is on the storage, so every alias has it: a view, detach(), and data, which has a version
// counter of its own. Every call passes the dispatcher's BackendSelect key, in any thread and any mode,
// and only factories have a kernel there. Each of PyTorch's operators that writes gets one, which looks for the mark.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

#include <algorithm>
#include <mutex>
#include <string>
#include <vector>

namespace huddle {
namespace {

// The context of a read-only storage's pointer. Its deleter is the mark.
struct ReadOnly {
  c10::Storage memory;
  std::string refusal;

  static void destroy(void* context) { delete static_cast<ReadOnly*>(context); }
};

void refuse_read_only(const c10::IValue& value) {
  if (value.isList()) {
    std::ranges::for_each(value.toListRef(), refuse_read_only);
  } else if (value.isTensor() && value.toTensor().has_storage()) {
    const c10::DataPtr& pointer = value.toTensor().storage().unsafeGetStorageImpl()->_mutable_data_ptr_no_checks();
    const auto* const mark = pointer.cast_context<ReadOnly>(ReadOnly::destroy);
    TORCH_CHECK(mark == nullptr, mark->refusal);
  }
}

// Returns the positions of the arguments whose elements an operator may change.
std::vector<size_t> written_arguments(const c10::OperatorHandle& op) {
  const std::string& name = op.schema().name();
  if (op.hasTag(at::Tag::inplace_view) || name == "c10d::send") {
    return {};
  }
  if (name.starts_with("c10d::")) {  // The schemas of collectives do not say that they write.
    return {0};
  }
  if (!name.starts_with("aten::")) {  // A program may define its own again, with other arguments.
    return {};
  }
  std::vector<size_t> written;
  const auto& arguments = op.schema().arguments();
  for (size_t i = 0; i < arguments.size(); ++i) {
    const bool declared = arguments[i].alias_info() != nullptr && arguments[i].alias_info()->isWrite();
    // Nor do those of batch norm.
    const bool statistic = name.ends_with("batch_norm") && arguments[i].name().starts_with("running_");
    if (declared || statistic) {
      written.push_back(i);
    }
  }
  return written;
}

class WriteCheck final : public c10::OperatorKernel {
 public:
  WriteCheck(const c10::FunctionSchema& schema, std::vector<size_t> written) : written_(std::move(written)) {
    if (schema.name().ends_with("batch_norm")) {
      training_ = schema.argumentIndexWithName("training");
    }
  }

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) const {
    const auto arguments = torch::jit::last(stack, op.schema().arguments().size());
    if (!training_ || arguments[*training_].toBool()) {
      for (const size_t i : written_) {
        refuse_read_only(arguments[i]);
      }
    }
    op.redispatchBoxed(keys.remove(c10::DispatchKey::BackendSelect), stack);
  }

 private:
  std::vector<size_t> written_;
  std::optional<int> training_;  // the position of the flag without which batch norm only reads
};

// Reports whether an operator is made of others, which will be checked. That is half of those that write, and in a
// forked rank each registration costs a copy of some pages of the dispatcher's table.
bool only_calls_others(const c10::OperatorHandle& op) {
  return !op.hasKernelForDispatchKey(c10::DispatchKey::CPU) &&
         (op.hasTag(at::Tag::generated) || op.schema().name().starts_with("aten::_foreach_") ||
          op.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd));
}

// Gives a WriteCheck to each operator that needs one. The registrations last as long as the process.
void check_writes() {
  auto& dispatcher = c10::Dispatcher::singleton();
  static auto* const registrations = new std::vector<c10::RegistrationHandleRAII>;
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    if (!op || op->hasKernelForDispatchKey(c10::DispatchKey::BackendSelect) || only_calls_others(*op)) {
      continue;
    }
    if (auto written = written_arguments(*op); !written.empty()) {
      auto check =
          c10::KernelFunction::makeFromBoxedFunctor(std::make_unique<WriteCheck>(op->schema(), std::move(written)));
      registrations->push_back(dispatcher.registerImpl(name, c10::DispatchKey::BackendSelect, std::move(check),
                                                       std::nullopt, nullptr, "huddle.share"));
    }
  }
}

// Returns an alias of a tensor. An operator that would write to it, or to an alias of it, raises refusal.
at::Tensor read_only(const at::Tensor& tensor, std::string refusal) {
  static std::once_flag once;
  std::call_once(once, check_writes);
  const c10::Storage& memory = tensor.storage();
  c10::DataPtr pointer(memory.mutable_data(), new ReadOnly{memory, std::move(refusal)}, ReadOnly::destroy, c10::kCPU);
  const c10::Storage storage({}, memory.nbytes(), std::move(pointer));
  return at::empty({0}, tensor.options()).set_(storage, tensor.storage_offset(), tensor.sizes(), tensor.strides());
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(huddle, library) { library.def("read_only", read_only); }

}  // namespace huddle
