// The order of a group's collectives.
//
// One thread at a time holds the turn. It runs a task, and then the callbacks of that task's future.
// The collectives that a placeholder's callback makes run at once, ahead of the queue: see callbacks.hpp.
// Those of any other callback run within the turn too, but after the tasks that are queued.
//
// A worker thread runs the tasks that nobody waits for. A waiter runs the others itself, which saves
// waking the worker and being woken by it.
#pragma once

#include <c10/util/intrusive_ptr.h>

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "work.hpp"

namespace huddle {

class Task : public Work {
 public:
  using Work::Work;

  // Runs the collective and ends the work, which runs its callbacks.
  virtual void run() noexcept = 0;

  virtual bool is_placeholder() const = 0;
};

class Queue : public std::enable_shared_from_this<Queue> {
 public:
  // Runs the task now if the caller holds the turn, or if it may take it and nothing is queued.
  // Otherwise queues it, and a waiter has a moment to come for it before the worker does.
  void submit(const c10::intrusive_ptr<Task>& task, bool may_take_turn);

  // Has the worker begin without waiting for a waiter.
  void hurry();

  // Runs the first task if the caller holds the turn, or if it may take it, and reports whether it did.
  bool help(bool may_take_turn);

  bool is_my_turn();

  // Reports whether a task is running or queued.
  bool is_busy();

 private:
  using Lock = std::unique_lock<std::mutex>;
  enum class Worker : uint8_t { absent, asleep, awake };

  bool holds_turn() const;
  void run(Lock& lock, c10::intrusive_ptr<Task> task);
  void run_first(Lock& lock);
  void wake_worker();
  void work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<c10::intrusive_ptr<Task>> tasks_;
  std::optional<std::thread::id> holder_;  // of the turn
  bool in_placeholder_ = false;            // whether the latest task that the holder took from the queue is one
  Worker worker_ = Worker::absent;
  uint64_t submitted_ = 0;  // how many tasks have ever been queued
  uint64_t due_ = 0;        // how many of those the worker may run
};

}  // namespace huddle
