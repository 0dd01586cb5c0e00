// huddle as a c10d::Backend. It overrides the methods' older names, to which newer PyTorch forwards.
#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "meeting.hpp"
#include "messages.hpp"
#include "request.hpp"

namespace huddle {

inline constexpr const char* backend_name = "huddle";

class Backend final : public c10d::Backend {
 public:
  using WorkPtr = c10::intrusive_ptr<c10d::Work>;
  using BackendPtr = c10::intrusive_ptr<c10d::Backend>;
  using Lists = std::vector<Tensors>;

  struct Role {
    std::string title;      // what the script asked for, which names the profiler's events
    bool is_world = false;  // whether its ranks are the global ranks
  };

  // With no group, the backend can only be reconfigured.
  Backend(const Plan& plan, std::shared_ptr<Group> group, Role role);
  Backend(const std::shared_ptr<Group>& group, Role role) : Backend(group->plan(), group, std::move(role)) {}

  std::shared_ptr<Group> group() const;
  std::vector<int> lost_ranks() { return survivors_.agree(*group()); }

  // The calls, in backend_calls.cpp.
  WorkPtr barrier(const c10d::BarrierOptions& opts) override;
  void monitoredBarrier(const c10d::BarrierOptions& opts, bool wait_all_ranks) override;
  WorkPtr broadcast(Tensors& tensors, const c10d::BroadcastOptions& opts) override;
  WorkPtr allreduce(Tensors& tensors, const c10d::AllreduceOptions& opts) override;
  WorkPtr allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& opts) override {
    return allreduce(tensors, opts);
  }
  WorkPtr allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& opts) override;
  WorkPtr reduce(Tensors& tensors, const c10d::ReduceOptions& opts) override;
  WorkPtr allgather(Lists& outputs, Tensors& inputs, const c10d::AllgatherOptions& opts) override;
  WorkPtr allgather_coalesced(Lists& outputs, Tensors& inputs, const c10d::AllgatherOptions& opts) override;
  WorkPtr _allgather_base(at::Tensor& output, at::Tensor& input, const c10d::AllgatherOptions& opts) override;
  WorkPtr allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                          const c10d::AllgatherOptions& opts) override;
  WorkPtr gather(Lists& outputs, Tensors& inputs, const c10d::GatherOptions& opts) override;
  // Only newer PyTorch has a method for this to override.
  // NOLINTNEXTLINE(modernize-use-override,clang-diagnostic-inconsistent-missing-override)
  WorkPtr gather_into_tensor(at::Tensor& output, at::Tensor& input, const c10d::GatherOptions& opts);
  WorkPtr scatter(Tensors& outputs, Lists& inputs, const c10d::ScatterOptions& opts) override;
  WorkPtr reduce_scatter(Tensors& outputs, Lists& inputs, const c10d::ReduceScatterOptions& opts) override;
  WorkPtr _reduce_scatter_base(at::Tensor& output, at::Tensor& input, const c10d::ReduceScatterOptions& opts) override;
  WorkPtr reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                          const c10d::ReduceScatterOptions& opts) override;
  WorkPtr alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& opts) override;
  WorkPtr alltoall_base(at::Tensor& output, at::Tensor& input, std::vector<int64_t>& output_splits,
                        std::vector<int64_t>& input_splits, const c10d::AllToAllOptions& opts) override;
  WorkPtr send(Tensors& tensors, int peer, int tag) override;
  WorkPtr recv(Tensors& tensors, int peer, int tag) override;
  WorkPtr recvAnysource(Tensors& tensors, int tag) override;

  // The group's life, in backend.cpp.
  const std::string getBackendName() const override { return backend_name; }  // NOLINT(readability-const-return-type)
  c10::intrusive_ptr<Options> getBackendOptions() override;
  void setTimeout(Timeout timeout) override;
  void setSequenceNumberForGroup() override {}
  uint64_t getSequenceNumberForGroup() override { return sequence_; }
  c10d::ErrorType getError() override { return c10d::ErrorType::SUCCESS; }
  void enableCollectivesTiming() override {}
  void abort() override;
  void shutdown() override;

  bool supportsTensorAlloc(c10::DeviceIndex device) override { return device < 0; }
  at::Tensor allocateTensor(long count, at::TensorOptions options) override;

  bool supportsSplitting() const override { return true; }
  BackendPtr split(const Store& store, const std::vector<int>& ranks, const c10::intrusive_ptr<Options>& opts) override;
  BackendPtr merge(const Store& store, const c10::intrusive_ptr<Options>& opts, const int& rank,
                   const int& size) override;
  bool supportsShrinking() const override { return true; }
  BackendPtr shrink(const std::vector<int64_t>& excluded, int flags, const c10::intrusive_ptr<Options>& opts) override;

#ifdef C10D_BACKEND_HAS_RECONFIGURE
  bool supportsReconfigure() const override { return true; }
  c10d::ReconfigureHandle get_reconfigure_handle() const override;
  WorkPtr reconfigure(const c10d::ReconfigureOptions& opts) override;
#endif

 private:
  Facts facts(c10d::OpType type, const char* event, const Tensors& inputs, const Tensors& outputs);
  WorkPtr start(c10d::OpType type, const char* event, const Tensors& inputs, const Tensors& outputs,
                Collective collective);
  WorkPtr start(c10d::OpType type, const char* event, const Tensors& tensors, Envelope envelope);
  std::shared_ptr<Group> group_or_null() const;
  void close();

  Role role_;
  Store store_;
  std::string identity_;  // which no other backend has
  std::atomic<Timeout> timeout_;
  std::atomic<uint64_t> sequence_ = 0;
  Survivors survivors_;
  mutable std::mutex mutex_;
  std::shared_ptr<Group> group_;
};

}  // namespace huddle
