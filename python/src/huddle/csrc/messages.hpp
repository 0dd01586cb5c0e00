// Sends and receives.
#pragma once

#include "group.hpp"

namespace huddle {

struct Envelope {
  bool sends = false;
  std::optional<int> peer;  // absent for a receive from any rank
  int tag = 0;
};

c10::intrusive_ptr<c10d::Work> start_message(const std::shared_ptr<Group>& group, Facts facts, const Tensors& tensors,
                                             Envelope envelope);

}  // namespace huddle
