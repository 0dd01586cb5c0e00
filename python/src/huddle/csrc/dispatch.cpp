// Brings every kind of CPU tensor to the backend.
//
// PyTorch has no kernel for a collective on, say, a quantized tensor. It raises on that rank alone,
// and the peers would wait, or pair their call with its next. Given a conjugated view, it passes the
// backend a copy, and drops the result. For huddle's groups, the kernels here hand such tensors on as
// they are, to be served or refused on every rank. For other groups they do what PyTorch does.
#include <ATen/native/MathBitsFallback.h>
#include <torch/library.h>

#include "backend.hpp"

namespace huddle {
namespace {

using c10::DispatchKey;
using c10::DispatchKeySet;
using torch::jit::Stack;

// Returns the backend of the call's group, if that is huddle or a wrapper of it.
c10::intrusive_ptr<c10d::Backend> huddle_of(const c10::OperatorHandle& op, const Stack& stack) {
  const auto index = op.schema().argumentIndexWithName("process_group");
  const auto arguments = torch::jit::last(stack, op.schema().arguments().size());
  const auto group = arguments.at(index.value_or(0)).toCustomClass<c10d::ProcessGroup>();
  const bool has_cpu = std::ranges::any_of(group->getDeviceTypes(), &c10::Device::is_cpu);
  return has_cpu && group->getBackend(c10::kCPU)->getBackendName() == backend_name ? group->getBackend(c10::kCPU)
                                                                                   : nullptr;
}

void as_dense(const c10::OperatorHandle& op, DispatchKeySet keys, Stack* stack) {
  TORCH_CHECK_NOT_IMPLEMENTED(huddle_of(op, *stack), "Could not run '", op.schema().name(),
                              "' with arguments from the '", keys.highestPriorityTypeId(), "' backend.");
  op.redispatchBoxed(DispatchKeySet(DispatchKey::CPU), stack);
}

// A nested tensor has no sizes, so the flight recorder would raise before the backend saw it.
void as_nested(const c10::OperatorHandle& op, DispatchKeySet keys, Stack* stack) {
  const auto backend = huddle_of(op, *stack);
  if (auto* ours = dynamic_cast<Backend*>(backend.get());
      ours != nullptr && !op.schema().argumentIndexWithName("tag")) {
    submit(ours->group(), {}, {.steps = [](Request&) { fail("this call takes dense tensors, not nested ones"); }});
  }
  as_dense(op, keys, stack);
}

template <DispatchKey bit>
void unresolved(const c10::OperatorHandle& op, DispatchKeySet keys, Stack* stack) {
  struct Resolving final : at::native::MathOpFallback {
    Resolving() : MathOpFallback(bit, toString(bit)) {}
    bool is_bit_set(const at::Tensor& tensor) override { return tensor.key_set().has(bit); }
  };
  if (huddle_of(op, *stack)) {
    op.redispatchBoxed(keys & DispatchKeySet(DispatchKeySet::FULL_AFTER, bit), stack);
  } else {
    Resolving().fallback_impl(op, keys, stack);
  }
}

template <auto kernel>
void fill_gaps(torch::Library& library, DispatchKey key) {
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = name.getNamespace() == "c10d" ? dispatcher.findSchema(name) : std::nullopt;
    if (op && op->schema().argumentIndexWithName("process_group") && !op->hasKernelForDispatchKey(key)) {
      library.impl(name.name.c_str(), torch::dispatch(key, torch::CppFunction::makeFromBoxedFunction<kernel>()));
    }
  }
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(c10d, library) {
  for (const DispatchKey key : {DispatchKey::Meta, DispatchKey::QuantizedCPU, DispatchKey::SparseCPU,
                                DispatchKey::SparseCsrCPU, DispatchKey::MkldnnCPU, DispatchKey::FuncTorchBatched}) {
    fill_gaps<as_dense>(library, key);
  }
  fill_gaps<as_nested>(library, DispatchKey::NestedTensorCPU);
  fill_gaps<as_nested>(library, DispatchKey::AutogradNestedTensor);
  fill_gaps<unresolved<DispatchKey::Conjugate>>(library, DispatchKey::Conjugate);
  fill_gaps<unresolved<DispatchKey::Negative>>(library, DispatchKey::Negative);
}

}  // namespace huddle
