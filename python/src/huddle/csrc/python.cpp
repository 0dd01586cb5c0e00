#include "python.hpp"

#include <ATen/core/dispatch/Dispatcher.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <thread>
#include <utility>

#include "errors.hpp"
#include "huddle.h"

namespace huddle {
namespace {

thread_local bool handling_signals = false;
thread_local std::exception_ptr interruption;

std::atomic<int> running_threads = 0;
std::atomic<bool> python_is_exiting = false;

bool on_main_thread() {
  thread_local const bool is_main = syscall(SYS_gettid) == getpid();
  return is_main;
}

}  // namespace

PlainOperations::PlainOperations()
    : guard_(c10::DispatchKeySet(c10::DispatchKey::BackendSelect),
             c10::default_excluded_set | c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::python_ks) {}

void watch_signals() {
  thread_local bool watching = false;
  if (!std::exchange(watching, true) && on_main_thread()) {
    huddle_set_interrupt([](void*) { return static_cast<int>(poll_signals()); }, nullptr);
  }
}

bool poll_signals() {
  if (on_main_thread() && !handling_signals && !interruption && !exiting()) {
    // Python runs its handlers as soon as it runs any code, so this operator is an empty function.
    static const auto op = c10::Dispatcher::singleton().findSchemaOrThrow("huddle::handle_signals", "");
    const PlainOperations plain;
    handling_signals = true;
    try {
      torch::jit::Stack none;
      op.callBoxed(none);
    } catch (...) {
      interruption = std::current_exception();
    }
    handling_signals = false;
  }
  return interrupted();
}

bool interrupted() { return static_cast<bool>(interruption); }

void rethrow_interruption() {
  if (interruption) {
    std::rethrow_exception(std::exchange(interruption, nullptr));
  }
}

bool in_signal_handler() { return handling_signals; }

void refuse_in_signal_handler() {
  if (handling_signals) {
    fail("a signal handler cannot wait within another call; set a flag, and make this call later");
  }
}

void start_thread(std::function<void()> body) {
  ++running_threads;
  try {
    std::thread([body = std::move(body)]() mutable {
      huddle_set_background(1);
      body();
      body = nullptr;  // What it holds may need the GIL too.
      --running_threads;
    }).detach();
  } catch (...) {
    --running_threads;
    throw;
  }
}

void begin_exit() { python_is_exiting = true; }

bool exiting() { return python_is_exiting; }

bool await_threads(std::chrono::milliseconds limit) {
  constexpr std::chrono::milliseconds nap{1};
  for (; running_threads > 0 && limit.count() > 0; limit -= nap) {
    std::this_thread::sleep_for(nap);
  }
  return running_threads == 0;
}

}  // namespace huddle
