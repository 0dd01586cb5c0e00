#include "queue.hpp"

#include "python.hpp"

namespace huddle {
namespace {

// How long a task is left for its waiter.
constexpr std::chrono::milliseconds head_start{1};

// An idle worker ends after these naps, or after the one in which Python begins to exit.
constexpr std::chrono::milliseconds idle_nap{100};
constexpr int idle_naps = 50;

}  // namespace

// A signal handler runs on the thread of the call that it interrupts, but is no part of it.
bool Queue::holds_turn() const { return holder_ == std::this_thread::get_id() && !in_signal_handler(); }

void Queue::submit(const c10::intrusive_ptr<Task>& task, bool may_take_turn) {
  Lock lock(mutex_);
  if (holds_turn() ? in_placeholder_ : may_take_turn && !holder_ && tasks_.empty()) {
    run(lock, task);
    return;
  }
  if (worker_ != Worker::awake) {
    wake_worker();
  }
  tasks_.push_back(task);
  ++submitted_;
  // A callback may wait for the task in ways that the queue cannot see, and no other thread can run it.
  for (const uint64_t number = submitted_; holds_turn() && submitted_ - tasks_.size() < number;) {
    run_first(lock);
  }
}

bool Queue::is_my_turn() {
  const Lock lock(mutex_);
  return holds_turn();
}

void Queue::hurry() {
  Lock lock(mutex_);
  due_ = submitted_;
  const bool can_begin = !holder_ && !tasks_.empty();
  lock.unlock();
  if (can_begin) {
    changed_.notify_one();
  }
}

bool Queue::help(bool may_take_turn) {
  Lock lock(mutex_);
  // Callbacks are left to the worker, because a waiter's thread may be in any of PyTorch's modes.
  const bool helps = !tasks_.empty() && (holds_turn() || (may_take_turn && !holder_ && !tasks_.front()->has_future()));
  if (helps) {
    run_first(lock);
  }
  return helps;
}

bool Queue::is_busy() {
  const Lock lock(mutex_);
  return holder_ || !tasks_.empty();
}

void Queue::run_first(Lock& lock) {
  c10::intrusive_ptr<Task> task = std::move(tasks_.front());
  tasks_.pop_front();
  const bool outer = std::exchange(in_placeholder_, task->is_placeholder());
  const bool nested = holds_turn();
  run(lock, std::move(task));
  lock.lock();
  if (nested) {
    in_placeholder_ = outer;
  }
}

// Runs a task within the turn, and returns with lock released. Tasks are never run or freed under
// that lock, since both may need the GIL, whose holder may be waiting for the lock.
void Queue::run(Lock& lock, c10::intrusive_ptr<Task> task) {
  const bool takes_turn = !holder_;
  if (takes_turn) {
    holder_ = std::this_thread::get_id();
  }
  lock.unlock();
  task->run();
  if (takes_turn) {
    lock.lock();
    in_placeholder_ = false;
    holder_.reset();
    if (!tasks_.empty()) {
      wake_worker();
    }
    lock.unlock();
  }
  task.reset();
}

void Queue::wake_worker() {
  if (worker_ == Worker::absent) {
    start_thread([self = shared_from_this()] { self->work(); });
  }
  worker_ = Worker::awake;
  changed_.notify_one();
}

void Queue::work() {
  Lock lock(mutex_);
  uint64_t seen = 0;  // of the submitted tasks
  for (;;) {
    if (!holder_ && !tasks_.empty() && submitted_ - tasks_.size() < due_) {
      run_first(lock);
    } else if (seen < submitted_ && !exiting()) {
      // While tasks keep coming the worker looks for them by itself, so that submit need not wake it.
      seen = submitted_;
      changed_.wait_for(lock, head_start);
      due_ = std::max(due_, seen);
    } else if (due_ < submitted_) {
      due_ = submitted_;
    } else if (!tasks_.empty()) {
      changed_.wait(lock);  // for the turn
    } else {
      worker_ = Worker::asleep;
      for (int naps = 0; worker_ == Worker::asleep && naps < idle_naps && !exiting(); ++naps) {
        changed_.wait_for(lock, idle_nap);
      }
      if (worker_ == Worker::asleep) {
        worker_ = Worker::absent;
        return;
      }
    }
  }
}

}  // namespace huddle
