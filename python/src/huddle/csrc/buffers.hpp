// The caller's tensors as dense buffers, which is all that the library takes.
#pragma once

#include <utility>

#include "call.hpp"

namespace huddle {

// The buffers of one call or message. A contiguous tensor is used where it lies. Any other gets a
// stand-in, which deliver copies back.
class Buffers {
 public:
  // These return a contiguous tensor with the same elements, and throw if there can be none.
  static at::Tensor read(const at::Tensor& tensor);
  static Tensors read(const Tensors& tensors);
  at::Tensor write(const at::Tensor& tensor);
  Tensors write(const Tensors& tensors);

  // Returns dsts, or stand-ins if they overlap srcs or each other. Gloo allows that, and the library does not.
  Tensors apart(Tensors dsts, const Tensors& srcs);

  // Reports whether an output that lies in a window has a stand-in.
  bool copies_to_window() const;

  void deliver() const;

 private:
  std::vector<std::pair<at::Tensor, at::Tensor>> copies_;  // an output and its stand-in
};

}  // namespace huddle
