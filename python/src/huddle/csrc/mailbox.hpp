// A group's pending messages.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>

#include "work.hpp"

namespace huddle {

// A send or a receive. Whichever thread first sees that it has ended delivers it and runs its callbacks.
class Message : public Work {
 public:
  using Work::advance;
  using Work::has_waited;
  using Work::sleep;
  using Work::Work;
};

class Mailbox : public std::enable_shared_from_this<Mailbox> {
 public:
  // Keeps a message, and so its tensor, until it has ended, though the caller may drop it.
  void keep(c10::intrusive_ptr<Message> message);

  // Has a thread see the message end. One thread serves them all.
  void attend(c10::intrusive_ptr<Message> message);

  // If this thread serves a mailbox, has another take over, since a callback here is about to wait.
  static void hand_over();
  static bool is_served_here();

  bool is_attended() const { return attendant_ != 0; }

  // Ends the messages of a group that has been closed.
  void sweep();

 private:
  struct Attended {
    c10::intrusive_ptr<Message> message;
    std::chrono::nanoseconds waited{};
  };

  void start_attendant();
  void serve(uint64_t number);

  std::mutex mutex_;
  std::deque<c10::intrusive_ptr<Message>> kept_;
  std::vector<std::shared_ptr<Attended>> attended_;
  uint64_t attendants_ = 0;              // how many have been started
  std::atomic<uint64_t> attendant_ = 0;  // the number of the one on duty, or 0
};

}  // namespace huddle
