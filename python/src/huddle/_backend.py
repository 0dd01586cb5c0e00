"""Makes the backend known to PyTorch, and makes one for each group."""

from __future__ import annotations

import atexit
import os
import warnings
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import torch
import torch.distributed as dist

from huddle import _adapt, _build, _native, _rendezvous
from huddle._groups import CPU, NAME, backend_of, carry
from huddle._native import ops

if TYPE_CHECKING:
    from torch._C._distributed_c10d import Backend, _DistributedBackendOptions


def register() -> None:
    """Is called by `import torch`, which must succeed whatever happens here."""
    if not dist.is_available():
        return
    try:
        _adapt.install()
        # Given a GPU's tensor, the backend can refuse it on every rank. PyTorch would raise on one.
        dist.Backend.register_backend(NAME, _create, extended_api=True, devices=["cpu", "cuda"])
        _rendezvous.register()
        atexit.register(_native.finish)
    except Exception as failure:
        warnings.warn(f"huddle cannot serve PyTorch {torch.__version__}: {failure!r}", stacklevel=1)


def _create(options: _DistributedBackendOptions, asked_for: object) -> Backend:
    store, rank, size = options.store, options.group_rank, options.group_size
    if not _native.loaded():
        _native.load(_build.find() or _compile(store, rank))
    ops.refuse_if_forked()

    carrier = dist.ProcessGroup(store, rank, size)
    title = asked_for.name if isinstance(asked_for, _adapt.Replaced) else NAME
    milliseconds = options.timeout // timedelta(milliseconds=1)
    members = options.global_ranks_in_group
    if members and (found := _parent(members)):
        ops.join_part(carrier.boxed(), *found, options.group_id, title, milliseconds)
    else:
        name = _launchers_name(rank, size) if not dist.is_initialized() or size == dist.get_world_size() else ""
        how = "join" if name and not members and _rendezvous.carries_on(size) else "meet"
        how = "defer" if getattr(options, "enable_reconfigure", False) else how
        ops.join_job(carrier.boxed(), members, name, title, milliseconds, how)
        _native.inherit_claim()

    # DDP takes its buckets from the backend only on this condition, which would change a GPU's backend too.
    if not torch.accelerator.device_count():
        os.environ.setdefault("DDP_DISABLE_COMM_MEM", "0")
    return carrier._get_backend(CPU)


def _compile(store: dist.Store, rank: int) -> Path:
    store.set(compiling := f"huddle/compiling/{rank}", "")  # The peers' timeout does not run meanwhile.
    try:
        return _build.build(_build.cache())
    finally:
        store.delete_key(compiling)


def _parent(members: list[int]) -> tuple[torch.ScriptObject, list[int]] | None:
    """Returns the oldest group of huddle's that has all these global ranks, and their ranks in it."""
    for group, ranks in dist.distributed_c10d._world.pg_group_ranks.items():
        if (backend := backend_of(group)) is None:
            continue
        if group is dist.group.WORLD:
            return carry(backend), members
        if ranks.keys() >= set(members):
            return carry(backend), [ranks[member] for member in members]
    return None


def _launchers_name(rank: int, size: int) -> str:
    """Returns the name that `huddle run` gave the job, if this rank has the same place in that."""
    is_the_job = (os.environ.get("HUDDLE_RANK"), os.environ.get("HUDDLE_SIZE")) == (str(rank), str(size))
    return os.environ.get("HUDDLE_NAME", "") if is_the_job else ""
