#include "call.hpp"

#include "errors.hpp"

namespace huddle {

at::ScalarType Call::dtype() const {
  const Tensors& some = dsts.empty() ? srcs : dsts;
  return some.empty() ? at::kByte : some.front().scalar_type();
}

std::optional<huddle_type> reducible_type(at::ScalarType dtype) {
  switch (dtype) {
    case at::kChar: return HUDDLE_INT8;
    case at::kShort: return HUDDLE_INT16;
    case at::kInt: return HUDDLE_INT32;
    case at::kLong: return HUDDLE_INT64;
    case at::kByte: return HUDDLE_UINT8;
    case at::kUInt16: return HUDDLE_UINT16;
    case at::kUInt32: return HUDDLE_UINT32;
    case at::kUInt64: return HUDDLE_UINT64;
    case at::kHalf: return HUDDLE_FLOAT16;
    case at::kBFloat16: return HUDDLE_BFLOAT16;
    case at::kFloat: return HUDDLE_FLOAT32;
    case at::kDouble: return HUDDLE_FLOAT64;
    case at::kBool: return HUDDLE_BOOL;
    case at::kComplexFloat: return HUDDLE_COMPLEX64;
    case at::kComplexDouble: return HUDDLE_COMPLEX128;
    default: return std::nullopt;
  }
}

huddle_type movable_type(at::ScalarType dtype) {
  if (const auto type = reducible_type(dtype)) {
    return *type;
  }
  switch (c10::elementSize(dtype)) {
    case 1: return HUDDLE_UINT8;
    case 2: return HUDDLE_UINT16;
    case 4: return HUDDLE_UINT32;
    case 8: return HUDDLE_UINT64;
    default: fail("huddle cannot move " + name_of(dtype));
  }
}

std::string name_of(at::ScalarType dtype) { return std::string(c10::getDtypeNames(dtype).first); }

Counts lengths_of(const Tensors& tensors) {
  Counts lengths;
  lengths.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors) {
    lengths.push_back(tensor.numel());
  }
  return lengths;
}

}  // namespace huddle
