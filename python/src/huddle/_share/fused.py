"""Teaches DTensor the fused optimizers that it lacks. They are element-wise, so each rank runs its own part."""

from __future__ import annotations

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.distributed.tensor import DTensor


def register_fused() -> None:
    for op in torch.ops.aten._fused_sgd_, torch.ops.aten._fused_adagrad_:
        for overload in op.default, op.tensor_lr:
            DTensor._op_dispatcher._custom_op_handlers.setdefault(overload, _run_locally)


def _run_locally(op: OpOverload, args: tuple[list[Tensor], ...], kwargs: dict[str, object]) -> None:
    """args has lists of parameters, gradients and states, in the same order. That of an unused state is empty."""
    op(*([_local(*pair) for pair in zip(tensors, args[0], strict=False)] for tensors in args), **kwargs)


def _local(tensor: Tensor, parameter: Tensor) -> Tensor:
    if not isinstance(tensor, DTensor):
        return tensor
    if not isinstance(parameter, DTensor) or tensor.placements != parameter.placements:
        raise RuntimeError("a fused optimizer needs each gradient and state to be laid out as its parameter is")
    local: Tensor = tensor._local_tensor
    return local
