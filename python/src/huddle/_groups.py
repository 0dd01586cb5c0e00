"""Finds huddle's backend in a process group, and asks it about the group."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
import torch.distributed as dist

from huddle._native import ops

if TYPE_CHECKING:
    from torch._C._distributed_c10d import Backend

NAME = "huddle"
CPU = torch.device("cpu")


def backend_of(group: object) -> Backend | None:
    """Returns the group's backend for the CPU, if that is huddle."""
    if not isinstance(group, dist.ProcessGroup) or CPU not in group._device_types:
        return None
    backend = group._get_backend(CPU)
    backend = getattr(backend, "wrapped_pg", backend)  # TORCH_DISTRIBUTED_DEBUG=DETAIL wraps it.
    return backend if type(backend) is torch._C._distributed_c10d.Backend and backend.name() == NAME else None


def carry(backend: Backend) -> torch.ScriptObject:
    """Returns a backend in the form that the operators take."""
    carrier = dist.ProcessGroup(backend.rank(), backend.size())
    carrier._register_backend(CPU, dist.ProcessGroup.BackendType.CUSTOM, backend)
    boxed: torch.ScriptObject = carrier.boxed()
    return boxed


def carrier_of(group: dist.ProcessGroup | None) -> torch.ScriptObject:
    backend = backend_of(dist.distributed_c10d._get_default_group() if group is None else group)
    if backend is None:
        raise dist.DistBackendError("this needs a group that the rank belongs to, and whose backend is huddle")
    return carry(backend)


def spans_hosts(group: dist.ProcessGroup | None) -> bool:
    carrier = carrier_of(group)
    return bool(ops.spans_hosts(carrier))


def lost_ranks(group: dist.ProcessGroup | None = None) -> list[int]:
    """Returns the ranks of the group that have died or left it, in its own numbering, for ``dist.shrink_group``.

    If there are none it returns at once, and changes nothing. Otherwise it breaks the group and those made from
    it, which fails the calls that other survivors are waiting in. It then waits until each has called this or
    ``shrink_group``, and all get the same list.
    """
    carrier = carrier_of(group)
    return list(ops.lost_ranks(carrier))
