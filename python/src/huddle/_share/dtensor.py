"""Mends two gaps in DTensor: the fused optimizers that it lacks, and the writes that it loses."""

from __future__ import annotations

from typing import TYPE_CHECKING, NoReturn

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.distributed.tensor import DTensor

from huddle._share.rows import Origin, Rows, holds_rows

if TYPE_CHECKING:
    from torch.distributed.tensor._op_schema import OpInfo

_redistribute = DTensor._op_dispatcher.redistribute_local_args


def adapt_dtensor() -> None:
    DTensor._op_dispatcher.redistribute_local_args = _redistribute_read_only
    for op in torch.ops.aten._fused_sgd_, torch.ops.aten._fused_adagrad_:
        for overload in op.default, op.tensor_lr:
            DTensor._op_dispatcher._custom_op_handlers.setdefault(overload, _run_locally)


def _redistribute_read_only(call: OpInfo, *args: object, **kwargs: object) -> None:
    """For weight[0] and the like, DTensor gathers a copy and returns a view of that, so a write would be lost."""
    before = list(call.local_args)
    _redistribute(call, *args, **kwargs)
    call.local_args = tuple(
        Rows(new, Origin(new, 0, new.shape, _refuse_write)) if holds_rows(old) and not holds_rows(new) else new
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
