// PyTorch's collectives as calls of the library. Each throws if its arguments are bad.
#pragma once

#include "request.hpp"

namespace huddle::collectives {

using Op = c10d::ReduceOp::RedOpType;
using Lists = std::vector<Tensors>;
using Splits = std::vector<int64_t>;

void broadcast(Request& r, const Tensors& tensors, int64_t root);
void all_reduce(Request& r, const Tensors& tensors, Op op);
void all_reduce_coalesced(Request& r, const Tensors& tensors, Op op);
void reduce(Request& r, const Tensors& tensors, Op op, int64_t root);

void all_gather(Request& r, const Lists& outputs, const Tensors& inputs);
void all_gather_coalesced(Request& r, const Lists& outputs, const Tensors& inputs);
void all_gather_into(Request& r, const Tensors& outputs, const Tensors& inputs);
void gather(Request& r, const Lists& outputs, const Tensors& inputs, int64_t root);
void gather_into(Request& r, const at::Tensor& output, const at::Tensor& input, int64_t root);

void scatter(Request& r, const Tensors& outputs, const Lists& inputs, int64_t root);
void reduce_scatter(Request& r, const Tensors& outputs, const Lists& inputs, Op op);
void reduce_scatter_from(Request& r, const Tensors& outputs, const Tensors& inputs, Op op);

void all_to_all(Request& r, const Tensors& outputs, const Tensors& inputs);
void all_to_all_single(Request& r, const at::Tensor& output, const at::Tensor& input, const Splits& output_splits,
                       const Splits& input_splits);

}  // namespace huddle::collectives
