// One of PyTorch's collectives, from its place in the queue to its outputs.
#pragma once

#include <functional>
#include <span>

#include "buffers.hpp"
#include "errors.hpp"
#include "group.hpp"

namespace huddle {

// A collective's steps get one of these in their turn. They prepare their buffers, throwing if an
// argument is bad, and then run one or more calls. If they throw before the first, every rank fails.
class Request : public Buffers {
 public:
  Request(Group& group, Timeout limit) : group_(group), limit_(limit) {}

  int rank() const { return group_.rank(); }
  int size() const { return group_.size(); }
  Group& group() const { return group_; }

  // Returns root, which must be a rank.
  int root(int64_t root) const;

  // Checks all the calls, and then runs them in order.
  void run(std::span<Call> calls);
  void run(Call call) { run(std::span(&call, 1)); }

  // Runs a function whose failure is the peers' too.
  template <class Function>
  void call_library(const Function& function) {
    stage_ = Stage::in_a_call;
    function();
    stage_ = Stage::begun;
  }

  // Does all that steps asks, and delivers the outputs.
  void perform(huddle_kind kind, const std::function<void(Request&)>& steps);

 private:
  void average_integers(Call call);

  Group& group_;
  Timeout limit_;
  enum class Stage : uint8_t { preparing, in_a_call, begun } stage_ = Stage::preparing;
};

struct Collective {
  huddle_kind kind = HUDDLE_BARRIER;  // for a refusal to name
  std::function<void(Request&)> steps;
  Timeout limit = c10d::kUnsetTimeout;  // if above 0, it replaces the group's timeout
  bool blocks = true;
  bool is_placeholder = false;  // see callbacks.hpp
  bool bumps_versions = false;  // of its outputs, for autograd to see that they have changed
};

// Queues a collective. One that blocks has ended when this returns, and its failure is thrown.
c10::intrusive_ptr<c10d::Work> submit(const std::shared_ptr<Group>& group, Facts facts, Collective collective);

// Unwraps a list that once had an entry for each of a process's devices.
template <class T>
const T& only(const std::vector<T>& items) {
  if (items.size() != 1) {
    fail(c10::str("this call takes a list of one, not of ", items.size()));
  }
  return items[0];
}

}  // namespace huddle
