"""Random operations on a shared model's DTensors, which draw what one process would.

On the CPU, DTensor draws for each rank's part alone, so one seed gives all the parts the same numbers. It also
uses the default generator, whichever it was given.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.distributed.tensor import DTensor, Replicate

from huddle._share.dtensor import aten, gathered, is_ours

if TYPE_CHECKING:
    from torch.distributed.tensor._op_schema import OpInfo

_dispatcher = DTensor._op_dispatcher
_run_slowly = _dispatcher._dispatch_get_local_results_slow_path


def adapt_draws() -> None:
    _dispatcher._dispatch_get_local_results_slow_path = _run_slowly_or_draw
    for op in aten.cauchy_, aten.exponential_, aten.geometric_, aten.log_normal_:
        _dispatcher._custom_op_handlers.setdefault(op.default, _fill)


def _run_slowly_or_draw(op: OpOverload, args: tuple[DTensor, ...], call: OpInfo) -> object:
    if op in _dispatcher._random_ops and is_ours(args[0]):
        return _draw(op, args, call.local_kwargs)
    return _run_slowly(op, args, call)


def _fill(op: OpOverload, args: tuple[DTensor, ...], kwargs: dict[str, object]) -> DTensor:
    """Runs a random fill that DTensor does not know to be random."""
    if is_ours(args[0]):
        _draw(op, args, kwargs)
    else:
        _dispatcher.sharding_propagator.propagate(_dispatcher.unwrap_to_op_info(op, args, kwargs))  # It may refuse.
        op(args[0]._local_tensor, *args[1:], **kwargs)
    return args[0]


def _draw(op: OpOverload, args: tuple[DTensor, ...], kwargs: dict[str, object]) -> object:
    """Runs a random operation on the whole tensor, and returns this rank's part."""
    tensor, in_place = args[0], op._schema.is_mutable
    if tensor.placements[0].is_partial():
        raise RuntimeError(f"huddle.share: {op} needs a tensor that is not a partial result; use its full_tensor()")
    if in_place or op._schema.name.endswith("_like"):  # Only its layout matters.
        like = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")
        drawn = op(torch.empty_like(like, device="cpu"), *args[1:], **kwargs)
    else:
        drawn = op(gathered(tensor), *args[1:], **kwargs)

    def own_part(whole: Tensor) -> Tensor:
        copies = DTensor.from_local(whole, tensor.device_mesh, [Replicate()])
        part: Tensor = copies.redistribute(None, tensor.placements)._local_tensor
        return part

    if in_place:
        return tensor._local_tensor.copy_(own_part(drawn))
    return tuple(map(own_part, drawn)) if isinstance(drawn, tuple) else own_part(drawn)
