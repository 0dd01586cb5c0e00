"""Tensors in the job's shared memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

import torch
import torch.distributed as dist

from huddle._groups import carrier_of
from huddle._native import ops


def empty(
    shape: int | Sequence[int], *, dtype: torch.dtype | None = None, group: dist.ProcessGroup | None = None
) -> torch.Tensor:
    """Returns a tensor that the job's ranks on this host reach directly.

    Collectives on it, or on its contiguous views, skip staging where that is faster. The call is not a
    collective. The memory starts as zeros, and lasts as long as the tensor or any view of it.
    """
    carrier = carrier_of(group)
    like = torch.empty(shape, dtype=dtype, device="meta")
    return _shaped(ops.empty(carrier, like.nbytes).untyped_storage(), like)


def shared_empty(
    shape: int | Sequence[int], *, dtype: torch.dtype | None = None, group: dist.ProcessGroup | None = None
) -> torch.Tensor:
    """Returns a tensor whose memory is the same for all the group's ranks on this host.

    Every rank calls it, with the same shape and dtype. The memory starts as zeros. What one rank
    writes before a collective, the others can read after it.
    """
    carrier = carrier_of(group)
    try:
        like = torch.empty(shape, dtype=dtype, device="meta")
        size, label = like.nbytes, f"shared_empty of {like.dtype} {list(like.shape)}"
    except Exception as problem:
        size, label = -1, str(problem) or type(problem).__name__  # This fails on every rank.
    storage = ops.shared_empty(carrier, size, label).untyped_storage()
    if size:
        storage._share_fd_cpu_ = storage._share_filename_cpu_ = _refuse_to_move
    return _shaped(storage, like)


def _refuse_to_move(*_: object) -> NoReturn:
    """Stands in for the methods with which torch.multiprocessing moves a storage into memory of its own."""
    raise dist.DistBackendError(
        "torch.multiprocessing would move this tensor out of the memory that the ranks share; "
        "send a clone, or let a forked worker inherit it"
    )


def _shaped(storage: torch.UntypedStorage, like: torch.Tensor) -> torch.Tensor:
    return torch.empty(0, dtype=like.dtype, device="cpu").set_(storage, 0, like.shape, like.stride())
