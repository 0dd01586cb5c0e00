"""Mends DTensor for a shared model's parameters, and for what is computed from them.

It lacks two fused optimizers, loses some writes, and takes one rank's part of a result, such as a sum, for the result.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn

import torch
import torch.distributed as dist
from torch import Tensor
from torch._ops import OpOverload
from torch.distributed.tensor import DTensor, Replicate
from torch.distributed.tensor._op_schema import OpInfo, OpSchema, TupleStrategy
from torch.distributed.tensor._ops import _pointwise_ops
from torch.nn.utils import clip_grad

from huddle._share.rows import Origin, Rows, holds_rows
from huddle._share.window import MESH_NAMES, weight_of

aten = torch.ops.aten

_dispatcher = DTensor._op_dispatcher
_redistribute = _dispatcher.redistribute_local_args
_UNSCALE = aten._amp_foreach_non_finite_check_and_unscale_.default
_unscale_others = _dispatcher._custom_op_handlers[_UNSCALE]
_data = vars(torch._C.TensorBase)["data"]
_get_total_norm: Callable[..., DTensor] = clip_grad._get_total_norm


def adapt_dtensor() -> None:
    _dispatcher.redistribute_local_args = _redistribute_read_only
    DTensor.data = property(_data.__get__, _set_data)
    clip_grad._get_total_norm = _complete_norm
    handlers = _dispatcher._custom_op_handlers
    handlers[_UNSCALE] = _unscale
    for op in aten._local_scalar_dense, aten.item, aten.is_nonzero:  # The last two are seen in inference mode.
        handlers.setdefault(op.default, _item)
    for op in aten._fused_sgd_, aten._fused_adagrad_:
        for overload in op.default, op.tensor_lr:
            handlers.setdefault(overload, _run_locally)
    strategies = _dispatcher.sharding_propagator.op_strategy_funcs
    if linear := getattr(_pointwise_ops, "linear_pointwise_strategy", None):
        strategies.update({op: _reduce_first for op, strategy in strategies.items() if strategy is linear})
        strategies[aten._foreach_mul_.Tensor] = _scale_each


def is_ours(value: object) -> bool:
    return isinstance(value, DTensor) and value.device_mesh.mesh_dim_names == MESH_NAMES


def _item(op: OpOverload, args: tuple[DTensor], kwargs: object) -> object:
    """Is under item, float and bool. It is a collective if each rank has only a part, as of a sum."""
    (tensor,) = args
    return op(gathered(tensor) if is_ours(tensor) else tensor._local_tensor)


def _reduce_first(call: OpSchema) -> object:
    """Plans a sum or a product. PyTorch 2.10 would add a number to every rank's part of a sum, or of a norm."""
    layouts = [argument.strategies[0].output_spec for argument in call.args_strategy]
    if any(each.mesh.mesh_dim_names == MESH_NAMES and each.placements[0].is_partial("sum") for each in layouts):
        return _pointwise_ops.pointwise_strategy(call)
    return _pointwise_ops.linear_pointwise_strategy(call)


def _scale_each(call: OpSchema) -> object:
    """Plans clipping's product. PyTorch 2.10 would scale a gathered copy of a gradient that no_sync has held."""
    tensors, factor = call.args_schema
    if tensors.children[0].mesh.mesh_dim_names != MESH_NAMES:
        return _pointwise_ops.list_pointwise_strategy(call)
    plan = _pointwise_ops.common_pointwise_strategy
    return TupleStrategy([plan([each, factor], each, 0, linearity=2) for each in tensors.children])  # 2 is a product's.


def _complete_norm(*args: object, **kwargs: object) -> DTensor:
    """Is the norm that clip_grad_norm_ returns. Of an infinity norm, DTensor would leave each rank its part."""
    norm = _get_total_norm(*args, **kwargs)
    return norm.redistribute(None, [Replicate()]) if is_ours(norm) and norm.placements[0].is_partial() else norm


def _unscale(op: OpOverload, args: tuple[list[DTensor], Tensor, Tensor], kwargs: object) -> None:
    """Is GradScaler's search for infinities. DTensor would tell no other rank if the first gradient were a scalar."""
    gradients, found, inverse_scale = args
    meshes = dict.fromkeys(gradient.device_mesh for gradient in gradients if is_ours(gradient))
    if not meshes:
        _unscale_others(op, args, kwargs)
        return
    op([getattr(gradient, "_local_tensor", gradient) for gradient in gradients], found, inverse_scale)
    for mesh in meshes:
        dist.all_reduce(found, dist.ReduceOp.MAX, mesh.get_group())


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _set_data(tensor: DTensor, value: Tensor) -> None:
    """DTensor would take the value's shape, and keep its own elements."""
    if (weight := weight_of(tensor)) is None:
        _data.__set__(tensor, value)
        if is_ours(tensor) and isinstance(value, DTensor):
            tensor._local_tensor, tensor._spec = value._local_tensor, value._spec
    elif not _is_same(value, tensor):  # In p.data -= step, it is the same.
        weight.refuse_replacement()


def _is_same(value: Tensor, parameter: DTensor) -> bool:
    if not isinstance(value, DTensor) or value._spec != parameter._spec:
        return False
    rows = value._local_tensor
    return isinstance(rows, Rows) and rows.origin is parameter._local_tensor.origin and rows.is_all_rows()


def gathered(tensor: DTensor) -> Tensor:
    """Is full_tensor for use below autograd, where a tensor that requires a gradient cannot be detached."""
    whole: Tensor = DTensor(tensor._local_tensor, tensor._spec, requires_grad=False).full_tensor()
    return whole


def _redistribute_read_only(call: OpInfo, *args: object, **kwargs: object) -> None:
    """For weight[0] and the like, DTensor gathers a copy and returns a view of that, so a write would be lost."""
    before = list(call.local_args)
    _redistribute(call, *args, **kwargs)
    call.local_args = tuple(
        Rows(new, Origin(new, 0, _refuse_write)) if holds_rows(old) and not holds_rows(new) else new
        for old, new in zip(before, call.local_args, strict=True)
    )


def _refuse_write() -> NoReturn:
    raise RuntimeError(
        "huddle.share: this would change only a gathered copy of a parameter or its gradient. Change to_local(),"
        " or change the parameter's full_tensor() and give that to load_state_dict"
    )


def _run_locally(op: OpOverload, args: tuple[list[Tensor], ...], kwargs: dict[str, object]) -> None:
    """Runs a fused optimizer. args has lists of parameters, gradients and states. That of an unused state is empty."""
    op(*([_local(*pair) for pair in zip(tensors, args[0], strict=False)] for tensors in args), **kwargs)


def _local(tensor: Tensor, parameter: Tensor) -> Tensor:
    if not isinstance(tensor, DTensor):
        return tensor
    if not isinstance(parameter, DTensor) or tensor.placements != parameter.placements:
        raise RuntimeError("a fused optimizer needs each gradient and state to be laid out as its parameter is")
    local: Tensor = tensor._local_tensor
    return local
