// The calls of a Backend. Each only queues its collective, and so has the same place on every rank.
#include <ATen/record_function.h>

#include <algorithm>

#include "backend.hpp"
#include "collectives.hpp"

namespace huddle {
namespace {

using c10d::OpType;
using WorkPtr = Backend::WorkPtr;

Tensors flattened(const Backend::Lists& lists) {
  Tensors all;
  for (const Tensors& list : lists) {
    all.insert(all.end(), list.begin(), list.end());
  }
  return all;
}

// Meta and fake tensors have no elements to move.
bool are_meta(const Tensors& tensors) {
  return std::ranges::all_of(tensors, [](const at::Tensor& tensor) { return tensor.defined() && tensor.is_meta(); });
}

template <class Options>
Collective collective(huddle_kind kind, const Options& opts, const std::function<void(Request&)>& steps) {
  return {.kind = kind, .steps = steps, .limit = opts.timeout, .blocks = !opts.asyncOp};
}

// Gloo fills the outputs of these collectives with PyTorch's own copy, which autograd notices.
Collective noticed(Collective collective) {
  collective.bumps_versions = true;
  return collective;
}

}  // namespace

Facts Backend::facts(OpType type, const char* event, const Tensors& inputs, const Tensors& outputs) {
  Facts facts{.rank = getRank(), .type = type, .sequence = ++sequence_, .outputs = outputs};
  if (at::hasCallbacks()) {
    facts.title = role_.title + ":" + event;
    facts.inputs = inputs;
  }
  return facts;
}

WorkPtr Backend::start(OpType type, const char* event, const Tensors& inputs, const Tensors& outputs,
                       Collective collective) {
  if (inputs.size() + outputs.size() > 0 && are_meta(inputs) && are_meta(outputs)) {
    return ended_work(outputs);
  }
  return submit(group(), facts(type, event, inputs, outputs), std::move(collective));
}

WorkPtr Backend::start(OpType type, const char* event, const Tensors& tensors, Envelope envelope) {
  if (!tensors.empty() && are_meta(tensors)) {
    return ended_work(tensors);
  }
  return start_message(group(), facts(type, event, tensors, envelope.sends ? Tensors() : tensors), tensors, envelope);
}

WorkPtr Backend::barrier(const c10d::BarrierOptions& opts) {
  return start(OpType::BARRIER, "barrier", {}, {}, collective(HUDDLE_BARRIER, opts, [](Request& r) { r.run(Call()); }));
}

// Every barrier names all the ranks that are absent.
void Backend::monitoredBarrier(const c10d::BarrierOptions& opts, bool /*wait_all_ranks*/) {
  c10d::BarrierOptions blocking = opts;
  blocking.asyncOp = false;
  blocking.timeout = opts.timeout == Timeout::zero() ? Timeout(1) : opts.timeout;
  barrier(blocking);
}

WorkPtr Backend::broadcast(Tensors& tensors, const c10d::BroadcastOptions& opts) {
  const auto steps = [tensors, root = opts.rootRank](Request& r) { collectives::broadcast(r, tensors, root); };
  return start(OpType::BROADCAST, "broadcast", tensors, tensors, collective(HUDDLE_BROADCAST, opts, steps));
}

WorkPtr Backend::allreduce(Tensors& tensors, const c10d::AllreduceOptions& opts) {
  const auto steps = [tensors, op = opts.reduceOp.op_](Request& r) { collectives::all_reduce(r, tensors, op); };
  const char* event = !tensors.empty() && tensors[0].is_sparse() ? "sparse_all_reduce" : "all_reduce";
  return start(OpType::ALLREDUCE, event, tensors, tensors, collective(HUDDLE_ALLREDUCE, opts, steps));
}

WorkPtr Backend::allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& opts) {
  const auto steps = [tensors, op = opts.reduceOp.op_](Request& r) {
    collectives::all_reduce_coalesced(r, tensors, op);
  };
  return start(OpType::ALLREDUCE_COALESCED, "all_reduce", tensors, tensors,
               noticed(collective(HUDDLE_ALLREDUCE, opts, steps)));
}

WorkPtr Backend::reduce(Tensors& tensors, const c10d::ReduceOptions& opts) {
  const auto steps = [tensors, op = opts.reduceOp.op_, root = opts.rootRank](Request& r) {
    collectives::reduce(r, tensors, op, root);
  };
  return start(OpType::REDUCE, "reduce", tensors, tensors, collective(HUDDLE_REDUCE, opts, steps));
}

WorkPtr Backend::allgather(Lists& outputs, Tensors& inputs, const c10d::AllgatherOptions& opts) {
  const auto steps = [outputs, inputs](Request& r) { collectives::all_gather(r, outputs, inputs); };
  return start(OpType::ALLGATHER, "all_gather", inputs, flattened(outputs),
               noticed(collective(HUDDLE_ALLGATHER, opts, steps)));
}

WorkPtr Backend::allgather_coalesced(Lists& outputs, Tensors& inputs, const c10d::AllgatherOptions& opts) {
  const auto steps = [outputs, inputs](Request& r) { collectives::all_gather_coalesced(r, outputs, inputs); };
  return start(OpType::ALLGATHER_COALESCED, "all_gather", inputs, flattened(outputs),
               noticed(collective(HUDDLE_ALLGATHER, opts, steps)));
}

WorkPtr Backend::_allgather_base(at::Tensor& output, at::Tensor& input, const c10d::AllgatherOptions& opts) {
  Tensors outputs{output};
  Tensors inputs{input};
  return allgather_into_tensor_coalesced(outputs, inputs, opts);
}

WorkPtr Backend::allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                 const c10d::AllgatherOptions& opts) {
  const auto steps = [outputs, inputs](Request& r) { collectives::all_gather_into(r, outputs, inputs); };
  return start(OpType::_ALLGATHER_BASE, "all_gather", inputs, outputs,
               noticed(collective(HUDDLE_ALLGATHER, opts, steps)));
}

WorkPtr Backend::gather(Lists& outputs, Tensors& inputs, const c10d::GatherOptions& opts) {
  const auto steps = [outputs, inputs, root = opts.rootRank](Request& r) {
    collectives::gather(r, outputs, inputs, root);
  };
  return start(OpType::GATHER, "gather", inputs, flattened(outputs), noticed(collective(HUDDLE_GATHER, opts, steps)));
}

WorkPtr Backend::gather_into_tensor(at::Tensor& output, at::Tensor& input, const c10d::GatherOptions& opts) {
  const auto steps = [output, input, root = opts.rootRank](Request& r) {
    collectives::gather_into(r, output, input, root);
  };
  return start(OpType::GATHER, "gather", {input}, opts.rootRank == getRank() ? Tensors{output} : Tensors(),
               noticed(collective(HUDDLE_GATHER, opts, steps)));
}

WorkPtr Backend::scatter(Tensors& outputs, Lists& inputs, const c10d::ScatterOptions& opts) {
  const auto steps = [outputs, inputs, root = opts.rootRank](Request& r) {
    collectives::scatter(r, outputs, inputs, root);
  };
  return start(OpType::SCATTER, "scatter", flattened(inputs), outputs, collective(HUDDLE_SCATTER, opts, steps));
}

WorkPtr Backend::reduce_scatter(Tensors& outputs, Lists& inputs, const c10d::ReduceScatterOptions& opts) {
  const auto steps = [outputs, inputs, op = opts.reduceOp.op_](Request& r) {
    collectives::reduce_scatter(r, outputs, inputs, op);
  };
  return start(OpType::REDUCE_SCATTER, "reduce_scatter", flattened(inputs), outputs,
               noticed(collective(HUDDLE_REDUCE_SCATTER, opts, steps)));
}

WorkPtr Backend::_reduce_scatter_base(at::Tensor& output, at::Tensor& input, const c10d::ReduceScatterOptions& opts) {
  Tensors outputs{output};
  Tensors inputs{input};
  return reduce_scatter_tensor_coalesced(outputs, inputs, opts);
}

WorkPtr Backend::reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                 const c10d::ReduceScatterOptions& opts) {
  const auto steps = [outputs, inputs, op = opts.reduceOp.op_](Request& r) {
    collectives::reduce_scatter_from(r, outputs, inputs, op);
  };
  return start(OpType::_REDUCE_SCATTER_BASE, "reduce_scatter", inputs, outputs,
               noticed(collective(HUDDLE_REDUCE_SCATTER, opts, steps)));
}

WorkPtr Backend::alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& opts) {
  const auto steps = [outputs, inputs](Request& r) { collectives::all_to_all(r, outputs, inputs); };
  return start(OpType::ALLTOALL, "all_to_all", inputs, outputs, noticed(collective(HUDDLE_ALLTOALL, opts, steps)));
}

WorkPtr Backend::alltoall_base(at::Tensor& output, at::Tensor& input, std::vector<int64_t>& output_splits,
                               std::vector<int64_t>& input_splits, const c10d::AllToAllOptions& opts) {
  const auto steps = [=](Request& r) { collectives::all_to_all_single(r, output, input, output_splits, input_splits); };
  return start(OpType::ALLTOALL_BASE, "all_to_all", {input}, {output}, collective(HUDDLE_ALLTOALL, opts, steps));
}

WorkPtr Backend::send(Tensors& tensors, int peer, int tag) {
  return start(OpType::SEND, "send", tensors, {.sends = true, .peer = peer, .tag = tag});
}

WorkPtr Backend::recv(Tensors& tensors, int peer, int tag) {
  return start(OpType::RECV, "recv", tensors, {.sends = false, .peer = peer, .tag = tag});
}

WorkPtr Backend::recvAnysource(Tensors& tensors, int tag) {
  return start(OpType::RECVANYSOURCE, "recvAnySource", tensors, {.sends = false, .peer = std::nullopt, .tag = tag});
}

}  // namespace huddle
