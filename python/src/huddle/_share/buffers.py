"""A shared model's buffers. Each rank has its own, and rank 0's are copied over the others', as in DDP."""

from __future__ import annotations

from collections.abc import Iterable

import torch
import torch.distributed as dist
from torch import Tensor, nn


def by_dtype(tensors: Iterable[Tensor]) -> list[list[Tensor]]:
    groups: dict[torch.dtype, list[Tensor]] = {}
    for tensor in tensors:
        groups.setdefault(tensor.dtype, []).append(tensor)
    return list(groups.values())


class Buffers:
    def __init__(self, model: nn.Module, group: dist.ProcessGroup) -> None:
        self._group = group
        self._tables = [module._buffers for module in model.modules()]

    def __bool__(self) -> bool:
        return any(buffer is not None for table in self._tables for buffer in table.values())

    def materialize(self) -> None:
        """Gives memory to the buffers that are on the meta device."""
        made: dict[Tensor, Tensor] = {}  # Tied buffers stay tied.
        for table in self._tables:
            for name, buffer in table.items():
                if buffer is not None and buffer.is_meta:
                    table[name] = made.setdefault(buffer, torch.zeros_like(buffer, device="cpu"))

    def broadcast(self) -> None:
        # Writing through data leaves the versions alone: a graph that has yet to run backward may hold a buffer.
        current = dict.fromkeys(buffer for table in self._tables for buffer in table.values() if buffer is not None)
        for buffers in by_dtype(buffer.data for buffer in current):
            flat = torch.cat([buffer.reshape(-1) for buffer in buffers])
            dist.broadcast(flat, group=self._group, group_src=0)
            if self._group.rank() != 0:
                for buffer, values in zip(buffers, flat.split([buffer.numel() for buffer in buffers]), strict=True):
                    values = values.view(buffer.shape)
                    if not torch.equal(buffer, values):  # A constant one may be expanded, and so not writable.
                        buffer.copy_(values)
