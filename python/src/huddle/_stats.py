"""What a group's collectives have cost."""

from __future__ import annotations

from dataclasses import dataclass

import torch.distributed as dist

from huddle._groups import carrier_of
from huddle._native import ops


@dataclass(frozen=True, kw_only=True)
class Stats:
    """The collectives that this rank has completed in one group, with the ranks on its host."""

    calls: int
    bytes: int  # in the larger of each call's two buffers
    staged_bytes: int  # that it copied into staging memory
    path: str  # how the last one moved its data: "inline", "staged" or "direct"
    waited: float  # seconds spent waiting for peers, in messages too
    waited_for: dict[int, float]  # by global rank: the seconds that it waited with that one last to arrive


def stats(group: dist.ProcessGroup | None = None) -> Stats:
    """Returns the counts so far."""
    carrier = carrier_of(group)
    (calls, moved, staged, path), waited, ranks, waited_for = ops.stats(carrier)
    return Stats(
        calls=calls,
        bytes=moved,
        staged_bytes=staged,
        path=("", "inline", "staged", "direct")[path],
        waited=waited,
        waited_for=dict(zip(ranks, waited_for, strict=True)),
    )
