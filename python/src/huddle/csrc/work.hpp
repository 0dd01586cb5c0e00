// What a call returns: its outcome, its future, and the wait for it.
#pragma once

#include <torch/csrc/distributed/c10d/Work.hpp>

#include "call.hpp"

namespace huddle {

// What the profiler and the caller are told of a call.
struct Facts {
  int rank = 0;
  c10d::OpType type = c10d::OpType::UNKNOWN;
  uint64_t sequence = 0;
  std::string title = {};  // of the profiler's event; empty when nothing is profiling
  std::optional<Tensors> inputs = {};
  Tensors outputs = {};
};

class Work : public c10d::Work {
 public:
  explicit Work(Facts facts);

  bool isCompleted() override;
  std::vector<at::Tensor> result() override;
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;
  uint64_t getSequencenumber() const override { return sequence_; }
  void abort() override { break_group("a call was aborted"); }

  // When timeout runs out, this throws and the call goes on. When a signal handler raises, as for
  // Ctrl-C, it breaks the group and throws what the handler raised.
  bool wait(Timeout timeout) override;

  bool has_future() const;

 protected:
  // Records the outcome, and runs the future's callbacks. It is called once.
  void end(std::exception_ptr error);

  // Sleeps until the work has ended or span has passed, and reports whether it has ended.
  bool sleep(Timeout span);

  const Tensors& outputs() const { return outputs_; }

  // Does what it can for the work, for about span, and reports whether it has ended. Only a patient
  // caller may be kept for longer.
  virtual bool advance(Timeout span, bool patient) = 0;

  // Sees to it that the work ends though nobody waits for it.
  virtual void attend() = 0;

  // Is told how long a wait with no timeout has lasted.
  virtual void has_waited(Timeout /*total*/) {}

  virtual void break_group(const std::string& cause) = 0;

 private:
  void await(Timeout timeout);
  void settle(c10::ivalue::Future& future) const;

  uint64_t sequence_;
  Tensors outputs_;
  c10::intrusive_ptr<c10::ivalue::Future> future_;
  bool ended_ = false;
  std::exception_ptr error_;
};

// Returns a work that has succeeded.
c10::intrusive_ptr<c10d::Work> ended_work(Tensors outputs);

// How long a wait goes between looks at Python's signals.
inline constexpr Timeout wait_slice{50};

}  // namespace huddle
