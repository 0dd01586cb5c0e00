// One collective on dense tensors, and the dtypes that the library knows.
#pragma once

#include <ATen/ATen.h>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "huddle.h"

namespace huddle {

using Tensors = std::vector<at::Tensor>;
using Counts = std::vector<size_t>;
using Timeout = std::chrono::milliseconds;

// Is huddle_call, with tensors for pointers. Each of dsts and srcs is one buffer, as if its
// tensors were joined end to end. They are contiguous, and all have the same dtype.
struct Call {
  huddle_kind kind = HUDDLE_BARRIER;
  Tensors dsts = {};
  Tensors srcs = {};
  std::optional<huddle_op> op = {};
  int root = 0;
  Counts dst_counts = {};
  Counts src_counts = {};
  bool each = false;
  std::string label = {};
  std::string invalid = {};

  // A call with no tensors moves bytes.
  at::ScalarType dtype() const;
};

// Returns the library's type for dtype, if it can reduce it.
std::optional<huddle_type> reducible_type(at::ScalarType dtype);

// Returns a type that moves dtype's elements, whether or not the library can reduce them.
huddle_type movable_type(at::ScalarType dtype);

// Returns the name that Python gives dtype, without "torch.".
std::string name_of(at::ScalarType dtype);

Counts lengths_of(const Tensors& tensors);

// Returns numbers as "[1, 2]".
template <class Numbers>
std::string list_text(const Numbers& numbers) {
  return "[" + c10::Join(", ", numbers) + "]";
}

}  // namespace huddle
