#include "buffers.hpp"

#include <ATen/MemoryOverlap.h>

#include <algorithm>

#include "errors.hpp"
#include "memory.hpp"

namespace huddle {
namespace {

void check_dense(const at::Tensor& tensor) {
  if (!tensor.defined()) {
    fail("a tensor is None");
  }
  if (!tensor.is_cpu()) {
    fail(c10::str("the tensor is on ", tensor.device(), ", and huddle takes only CPU tensors"));
  }
  if (tensor.is_nested()) {
    fail("this call takes dense tensors, not nested ones");
  }
  if (tensor.layout() != at::kStrided) {
    fail(c10::str("this call takes dense tensors, not ", tensor.layout(), " ones"));
  }
  if (tensor.is_quantized()) {
    fail("a quantized tensor's scale would be left behind; pass its int_repr(), or dequantize it");
  }
  if (tensor.numel() == 0) {
    return;
  }
  const size_t needed =
      at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize(), tensor.storage_offset());
  if (!tensor.has_storage() || tensor.storage().data() == nullptr || tensor.storage().nbytes() < needed) {
    fail("the tensor has no memory of its own, or its storage has been freed or shrunk");
  }
}

// Reports whether a written tensor shares memory with any other.
bool collide(const Tensors& written, const Tensors& read) {
  struct Span {
    uintptr_t start;
    uintptr_t end;
    bool writes;
  };
  c10::SmallVector<Span, 8> spans;
  for (const Tensors* side : {&written, &read}) {
    for (const at::Tensor& tensor : *side) {
      if (tensor.numel() > 0) {
        const auto start = reinterpret_cast<uintptr_t>(tensor.const_data_ptr());
        spans.push_back({start, start + tensor.nbytes(), side == &written});
      }
    }
  }
  std::ranges::sort(spans, {}, &Span::start);
  uintptr_t end = 0;
  uintptr_t written_end = 0;
  for (const Span& span : spans) {
    if (span.start < (span.writes ? end : written_end)) {
      return true;
    }
    end = std::max(end, span.end);
    written_end = span.writes ? span.end : written_end;
  }
  return false;
}

}  // namespace

at::Tensor Buffers::read(const at::Tensor& tensor) {
  check_dense(tensor);
  if (tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg()) {
    return tensor;
  }
  return at::empty(tensor.sizes(), tensor.scalar_type()).copy_(tensor);
}

Tensors Buffers::read(const Tensors& tensors) {
  return c10::fmap(tensors, [](const at::Tensor& tensor) { return read(tensor); });
}

at::Tensor Buffers::write(const at::Tensor& tensor) {
  at::Tensor dense = read(tensor);
  if (!dense.is_same(tensor)) {
    if (at::has_internal_overlap(tensor) == at::MemOverlap::Yes) {
      fail("an output cannot be an expanded tensor, whose elements share memory");
    }
    copies_.emplace_back(tensor, dense);
  }
  return dense;
}

Tensors Buffers::write(const Tensors& tensors) {
  return c10::fmap(tensors, [this](const at::Tensor& tensor) { return write(tensor); });
}

Tensors Buffers::apart(Tensors dsts, const Tensors& srcs) {
  if (dsts.size() + srcs.size() < 2 || !collide(dsts, srcs)) {
    return dsts;
  }
  // These copies go first, since a dst may itself be a stand-in.
  decltype(copies_) first;
  for (at::Tensor& dst : dsts) {
    first.emplace_back(dst, dst.clone());
    dst = first.back().second;
  }
  copies_.insert(copies_.begin(), first.begin(), first.end());
  return dsts;
}

bool Buffers::copies_to_window() const {
  return std::ranges::any_of(copies_, [](const auto& copy) { return window_address(copy.first).has_value(); });
}

void Buffers::deliver() const {
  for (const auto& [output, stand_in] : copies_) {
    output.copy_(stand_in);
  }
}

}  // namespace huddle
