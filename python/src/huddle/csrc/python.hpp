// Living inside a Python process: its signal handlers, its exit, and the modes of its threads.
// The backend includes no Python header. It reaches Python through operators that _native.py implements.
#pragma once

#include <c10/core/impl/LocalDispatchKeySet.h>

#include <chrono>
#include <functional>

namespace huddle {

// While one of these lives, tensor operations on this thread bypass autograd, autocast, tracing and Python's modes.
class PlainOperations {
 public:
  PlainOperations();

 private:
  c10::impl::ForceDispatchKeyGuard guard_;
};

// On the main thread, makes the library's waits call poll_signals. Elsewhere it does nothing.
void watch_signals();

// On the main thread, runs Python's pending signal handlers, and reports whether one has raised.
bool poll_signals();

// Reports whether a handler has raised, and rethrow_interruption has yet to pass that on.
bool interrupted();

// Throws what a handler raised, if one did.
void rethrow_interruption();

// Throws if the caller is a signal handler that poll_signals is running. The call that the
// handler interrupted may hold the very turn that another wait would need.
void refuse_in_signal_handler();

bool in_signal_handler();

// Runs body on a thread of its own. Such threads take the GIL, to free tensors and to run
// callbacks, so they must end before Python does.
void start_thread(std::function<void()> body);

// Makes exiting() true: idle threads then end, and callers run their own collectives.
void begin_exit();
bool exiting();

// Waits for the threads of start_thread to end, and reports whether all have.
bool await_threads(std::chrono::milliseconds limit);

}  // namespace huddle
