#include "callbacks.hpp"

#include <torch/csrc/jit/runtime/operator.h>
#include <torch/library.h>

#include <unordered_map>

#include "request.hpp"

namespace huddle {
namespace {

struct Futures {
  std::mutex mutex;
  std::unordered_map<const Future*, std::weak_ptr<Group>> groups;

  // It is never destroyed, because works may outlive static objects.
  static Futures& all() {
    static auto* const instance = new Futures;
    return *instance;
  }
};

std::shared_ptr<Group> group_of(const Future& future) {
  if (forked()) {
    return nullptr;
  }
  const std::scoped_lock lock(Futures::all().mutex);
  const auto found = Futures::all().groups.find(&future);
  return found != Futures::all().groups.end() ? found->second.lock() : nullptr;
}

// Queues a placeholder in the group that a future belongs to, and returns the placeholder's future. It
// returns None for any other future, and within that group's own callbacks, which have their place already.
void placeholder(torch::jit::Stack& stack) {
  const auto group = group_of(*torch::jit::pop(stack).toFuture());
  if (!group || group->queue().is_my_turn()) {
    stack.emplace_back();
    return;
  }
  stack.emplace_back(
      submit(group, {}, {.steps = [](Request&) {}, .blocks = false, .is_placeholder = true})->getFuture());
}

// Is called before a thread waits for a future, which may be one that only this thread would end.
void before_wait(torch::jit::Stack& stack) {
  const auto future = torch::jit::pop(stack).toFuture();
  Mailbox::hand_over();
  const auto group = group_of(*future);
  while (group && !future->completed() && group->queue().help(false)) {
  }
}

}  // namespace

void remember_future(const Future& future, const std::shared_ptr<Group>& group) {
  const std::scoped_lock lock(Futures::all().mutex);
  Futures::all().groups[&future] = group;
}

void forget_future(const Future& future) {
  if (!forked()) {
    const std::scoped_lock lock(Futures::all().mutex);
    Futures::all().groups.erase(&future);
  }
}

// These go round the dispatcher, so that tracers and modes do not see them.
TORCH_LIBRARY_FRAGMENT(huddle, /*library*/) {
  const auto define = [](const char* schema, torch::jit::Operation body) {
    torch::jit::registerOperator({std::string(schema), std::move(body), c10::AliasAnalysisKind::CONSERVATIVE});
  };
  define("huddle::placeholder(Future(Tensor[]) future) -> Future(Tensor[])?", placeholder);
  define("huddle::before_wait(Future(Tensor[]) future) -> ()", before_wait);
}

}  // namespace huddle
