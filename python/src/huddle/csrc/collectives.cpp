#include "collectives.hpp"

#include <algorithm>
#include <numeric>

namespace huddle::collectives {
namespace {

huddle_op operator_of(Op op) {
  switch (op) {
    case Op::SUM: return HUDDLE_SUM;
    case Op::AVG: return HUDDLE_MEAN;
    case Op::PRODUCT: return HUDDLE_PRODUCT;
    case Op::MIN: return HUDDLE_MIN;
    case Op::MAX: return HUDDLE_MAX;
    case Op::BAND: return HUDDLE_AND;
    case Op::BOR: return HUDDLE_OR;
    case Op::BXOR: return HUDDLE_XOR;
    default: fail(op == Op::PREMUL_SUM ? "huddle has no operator PREMUL_SUM" : "huddle has no such operator");
  }
}

template <class T>
const std::vector<T>& one_for_each_rank(const Request& r, const std::vector<T>& items) {
  if (std::ssize(items) != r.size()) {
    fail(c10::str("the list has ", items.size(), " entries for ", r.size(), " ranks"));
  }
  return items;  // NOLINT(bugprone-return-const-ref-from-parameter): the collective owns the list
}

void check_whole(const Request& r, const at::Tensor& whole, const at::Tensor& shard) {
  if (whole.numel() != r.size() * shard.numel()) {
    fail(c10::str(r.size(), " ranks of ", shard.numel(), " elements do not make a tensor of ", whole.numel()));
  }
}

// Returns the lengths of the ranks' shards if they differ, and otherwise nothing.
Counts uneven_counts(const Request& r, const Tensors& shards, const at::Tensor& own) {
  Counts counts = lengths_of(shards);
  if (shards[r.rank()].numel() != own.numel()) {
    fail(c10::str("the list has tensors of ", list_text(counts), " elements, but this rank's has ", own.numel()));
  }
  return std::ranges::count(counts, counts[0]) == r.size() ? Counts() : counts;
}

void check_even(const Request& r, const Tensors& shards, const at::Tensor& own) {
  if (!uneven_counts(r, shards, own).empty()) {
    fail(c10::str("the list has tensors of ", list_text(lengths_of(shards)), " elements, not all of ", own.numel()));
  }
}

// Reports whether shard is exactly this rank's part of whole, which is one tensor or one for each rank.
bool in_place(const Request& r, const Tensors& whole, const at::Tensor& shard) {
  const bool listed = whole.size() > 1;
  const auto start = reinterpret_cast<uintptr_t>(whole[listed ? r.rank() : 0].const_data_ptr());
  return reinterpret_cast<uintptr_t>(shard.const_data_ptr()) == start + (listed ? 0 : r.rank() * shard.nbytes());
}

Call gathering(Request& r, huddle_kind kind, const Tensors& whole, const at::Tensor& shard) {
  return {
      .kind = kind, .dsts = r.apart(whole, in_place(r, whole, shard) ? Tensors() : Tensors{shard}), .srcs = {shard}};
}

Call scattering(Request& r, huddle_kind kind, const at::Tensor& shard, const Tensors& whole) {
  Tensors others = whole;
  if (in_place(r, whole, shard)) {
    others.erase(others.begin() + (whole.size() > 1 ? r.rank() : 0));
  }
  return {.kind = kind, .dsts = r.apart({shard}, others), .srcs = whole};
}

// Checks the pairs of a coalesced call, and returns srcs without those whose pair is in place.
Tensors not_in_place(const Request& r, const Tensors& srcs, const Tensors& wholes, const Tensors& shards) {
  if (wholes.size() != shards.size()) {
    fail("the lists of outputs and inputs differ in length");
  }
  Tensors rest;
  for (size_t i = 0; i < srcs.size(); ++i) {
    check_whole(r, wholes[i], shards[i]);
    if (!in_place(r, {wholes[i]}, shards[i])) {
      rest.push_back(srcs[i]);
    }
  }
  return rest;
}

std::string lengths_and_dtypes(const Tensors& tensors) {
  std::string text;
  for (const at::Tensor& tensor : tensors) {
    text += (text.empty() ? "" : ", ") + std::to_string(tensor.numel()) + " " + name_of(tensor.scalar_type());
  }
  return text;
}

// Runs a coalesced call as one call for each run of pairs that have the same dtype. The first
// call's label makes the ranks agree on the whole list before any of it is sent.
void run_by_dtype(Request& r, const Call& all) {
  if (all.dsts.empty()) {
    fail("the list of tensors is empty");
  }
  std::vector<Call> calls;
  for (size_t i = 0; i < all.dsts.size(); ++i) {
    if (calls.empty() || all.dsts[i].scalar_type() != calls.back().dtype()) {
      calls.push_back({.kind = all.kind, .op = all.op});
    }
    calls.back().dsts.push_back(all.dsts[i]);
    calls.back().srcs.push_back(all.srcs[i]);
    calls.back().each = all.each && calls.back().dsts.size() > 1;
  }
  if (calls.size() > 1 || (!all.each && all.dsts.size() > 1)) {
    calls[0].label = lengths_and_dtypes(all.srcs);
  }
  r.run(calls);
}

// Gathers every rank's entries, and adds up those with the same index.
void sparse_all_reduce(Request& r, const at::Tensor& tensor, Op op) {
  if (op != Op::SUM || !tensor.is_cpu()) {
    fail("a sparse allreduce takes only ReduceOp.SUM, and only CPU tensors");
  }
  const at::Tensor own = tensor.coalesce();
  const at::Tensor entries = at::empty({r.size()}, at::kLong);
  r.run({.kind = HUDDLE_ALLGATHER,
         .dsts = {entries},
         .srcs = {at::full({1}, own._nnz(), at::kLong)},
         .label = c10::str("sparse allreduce of ", name_of(own.scalar_type()), " ", own.sizes(), ", ", own.sparse_dim(),
                           " sparse")});
  const auto gather_rows = [&](const at::Tensor& rows) {
    std::vector<int64_t> shape = rows.sizes().vec();
    shape[0] = entries.sum().item<int64_t>();
    at::Tensor whole = rows.new_empty(shape);
    all_gather(r, {whole.split_with_sizes({entries.const_data_ptr<int64_t>(), static_cast<size_t>(r.size())})}, {rows});
    return whole;
  };
  const at::Tensor indices = gather_rows(own._indices().t()).t();
  const at::Tensor values = gather_rows(own._values());
  tensor.copy_(at::_sparse_coo_tensor_unsafe(indices, values, own.sizes(), own.options()).coalesce());
}

// Turns splits, which are in rows, into elements. No splits means equal ones.
Counts counts_of(const Request& r, const at::Tensor& tensor, const Splits& splits) {
  const int64_t rows = tensor.size(0);
  if (splits.empty() && rows % r.size() != 0) {
    fail(c10::str(rows, " rows do not split evenly among ", r.size(), " ranks"));
  }
  const Splits given = splits.empty() ? Splits(r.size(), rows / r.size()) : one_for_each_rank(r, splits);
  const auto [least, most] = std::ranges::minmax(given);
  if (least < 0 || most > rows || std::reduce(given.begin(), given.end()) != rows) {
    fail(c10::str(rows, " rows do not split into ", list_text(given)));
  }
  const int64_t row = rows > 0 ? tensor.numel() / rows : 0;
  return c10::fmap(given, [row](int64_t split) { return static_cast<size_t>(split * row); });
}

}  // namespace

void broadcast(Request& r, const Tensors& tensors, int64_t root) {
  const at::Tensor buffer = r.rank() == root ? Request::read(only(tensors)) : r.write(only(tensors));
  r.run({.kind = HUDDLE_BROADCAST, .dsts = {buffer}, .root = r.root(root)});
}

void all_reduce(Request& r, const Tensors& tensors, Op op) {
  if (only(tensors).is_sparse()) {
    sparse_all_reduce(r, tensors[0], op);
    return;
  }
  const at::Tensor buffer = r.write(tensors[0]);
  r.run({.kind = HUDDLE_ALLREDUCE, .dsts = {buffer}, .srcs = {buffer}, .op = operator_of(op)});
}

void all_reduce_coalesced(Request& r, const Tensors& tensors, Op op) {
  const Tensors buffers = r.apart(r.write(tensors), {});
  run_by_dtype(r, {.kind = HUDDLE_ALLREDUCE, .dsts = buffers, .srcs = buffers, .op = operator_of(op)});
}

void reduce(Request& r, const Tensors& tensors, Op op, int64_t root) {
  const bool takes = r.rank() == root;
  const Tensors buffer{takes ? r.write(only(tensors)) : Request::read(only(tensors))};
  r.run({.kind = HUDDLE_REDUCE,
         .dsts = takes ? buffer : Tensors(),
         .srcs = buffer,
         .op = operator_of(op),
         .root = r.root(root)});
}

void all_gather(Request& r, const Lists& outputs, const Tensors& inputs) {
  const Tensors whole = r.write(one_for_each_rank(r, only(outputs)));
  const at::Tensor shard = Request::read(only(inputs));
  Call call = gathering(r, HUDDLE_ALLGATHER, whole, shard);
  call.dst_counts = uneven_counts(r, whole, shard);
  r.run(std::move(call));
}

void all_gather_coalesced(Request& r, const Lists& outputs, const Tensors& inputs) {
  const Tensors srcs = Request::read(inputs);
  Tensors dsts;
  for (const Tensors& of_rank : one_for_each_rank(r, outputs)) {
    const Tensors written = r.write(of_rank);
    if (lengths_of(written) != lengths_of(srcs)) {
      fail("each rank's list of outputs must have the sizes of the inputs");
    }
    dsts.insert(dsts.end(), written.begin(), written.end());
  }
  r.run({.kind = HUDDLE_ALLGATHER, .dsts = r.apart(dsts, srcs), .srcs = srcs, .label = lengths_and_dtypes(srcs)});
}

void all_gather_into(Request& r, const Tensors& outputs, const Tensors& inputs) {
  const Tensors wholes = r.write(outputs);
  const Tensors shards = Request::read(inputs);
  const Tensors dsts = r.apart(wholes, not_in_place(r, shards, wholes, shards));
  run_by_dtype(r, {.kind = HUDDLE_ALLGATHER, .dsts = dsts, .srcs = shards, .each = true});
}

void gather(Request& r, const Lists& outputs, const Tensors& inputs, int64_t root) {
  const at::Tensor shard = Request::read(only(inputs));
  Call call{.kind = HUDDLE_GATHER, .srcs = {shard}};
  if (r.rank() == root) {
    const Tensors whole = r.write(one_for_each_rank(r, only(outputs)));
    check_even(r, whole, shard);
    call = gathering(r, HUDDLE_GATHER, whole, shard);
  }
  call.root = r.root(root);
  r.run(std::move(call));
}

void gather_into(Request& r, const at::Tensor& output, const at::Tensor& input, int64_t root) {
  Lists outputs;
  if (r.rank() == root) {
    const at::Tensor whole = r.write(output);
    check_whole(r, whole, input);
    outputs.push_back(whole.view({-1}).tensor_split(r.size()));
  }
  gather(r, outputs, {input}, root);
}

void scatter(Request& r, const Tensors& outputs, const Lists& inputs, int64_t root) {
  const at::Tensor shard = r.write(only(outputs));
  Call call{.kind = HUDDLE_SCATTER, .dsts = {shard}};
  if (r.rank() == root) {
    const Tensors whole = Request::read(one_for_each_rank(r, only(inputs)));
    check_even(r, whole, shard);
    call = scattering(r, HUDDLE_SCATTER, shard, whole);
  }
  call.root = r.root(root);
  r.run(std::move(call));
}

void reduce_scatter(Request& r, const Tensors& outputs, const Lists& inputs, Op op) {
  const Tensors whole = Request::read(one_for_each_rank(r, only(inputs)));
  const at::Tensor shard = r.write(only(outputs));
  Call call = scattering(r, HUDDLE_REDUCE_SCATTER, shard, whole);
  call.op = operator_of(op);
  call.src_counts = uneven_counts(r, whole, shard);
  r.run(std::move(call));
}

void reduce_scatter_from(Request& r, const Tensors& outputs, const Tensors& inputs, Op op) {
  const Tensors shards = r.write(outputs);
  const Tensors wholes = Request::read(inputs);
  const Tensors dsts = r.apart(shards, not_in_place(r, wholes, wholes, shards));
  run_by_dtype(r, {.kind = HUDDLE_REDUCE_SCATTER, .dsts = dsts, .srcs = wholes, .op = operator_of(op), .each = true});
}

void all_to_all(Request& r, const Tensors& outputs, const Tensors& inputs) {
  const Tensors dsts = r.write(one_for_each_rank(r, outputs));
  const Tensors srcs = Request::read(one_for_each_rank(r, inputs));
  r.run({.kind = HUDDLE_ALLTOALL,
         .dsts = r.apart(dsts, srcs),
         .srcs = srcs,
         .dst_counts = lengths_of(dsts),
         .src_counts = lengths_of(srcs)});
}

// It always gives counts, because PyTorch lets some ranks give splits and others none.
void all_to_all_single(Request& r, const at::Tensor& output, const at::Tensor& input, const Splits& output_splits,
                       const Splits& input_splits) {
  const at::Tensor dst = r.write(output);
  const at::Tensor src = Request::read(input);
  r.run({.kind = HUDDLE_ALLTOALL,
         .dsts = r.apart({dst}, {src}),
         .srcs = {src},
         .dst_counts = counts_of(r, dst, output_splits),
         .src_counts = counts_of(r, src, input_splits)});
}

}  // namespace huddle::collectives
