"""Mends the places where PyTorch's Python assumes one of its own backends. Other backends' groups pass through."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, ParamSpec

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from huddle._groups import CPU, NAME, backend_of, carry
from huddle._native import ops

if TYPE_CHECKING:
    from torch._C._distributed_c10d import Backend

P = ParamSpec("P")

# The flight recorder's hook on each group, which records for as long as it is kept, and keeps the group.
_recorders: dict[dist.ProcessGroup, object] = {}


@dataclass
class Replaced:
    """Is passed as a group's options, to say which backend the script asked for."""

    name: str


class _Unlisted(dict[str, object]):
    """Keeps PyTorch 2.10 from noticing this plugin. Given any, it leaves a "cpu:gloo" group with no default backend."""

    def keys(self) -> list[str]:  # type: ignore[override]
        return [name for name in self if name != NAME.upper()]


def install() -> None:
    c10d, backend = dist.distributed_c10d, torch._C._distributed_c10d.Backend
    if not dist.Backend._plugins:
        dist.Backend._plugins = _Unlisted()
    replaces_gloo = os.environ.get("HUDDLE_REPLACE_GLOO") == "1"
    c10d._new_process_group_helper = _making(c10d._new_process_group_helper, replaces_gloo)
    c10d._create_shrunk_process_group = _shrinking(c10d._create_shrunk_process_group)
    dist.ProcessGroup.name = _naming(dist.ProcessGroup.name)
    dist.ProcessGroup.shutdown = _ending(dist.ProcessGroup.shutdown)
    dist.ProcessGroup.abort = _ending(dist.ProcessGroup.abort)
    DistributedDataParallel._get_ddp_logging_data = _logging(DistributedDataParallel._get_ddp_logging_data)  # type: ignore[method-assign]
    if not hasattr(backend, "options"):
        backend.options = property(_options)


def _making(
    make: Callable[P, tuple[dist.ProcessGroup, dist.Store]], replaces_gloo: bool
) -> Callable[P, tuple[dist.ProcessGroup, dist.Store]]:
    """Gives huddle the groups that would have had Gloo alone, if that is asked for.

    They keep the name that they were asked for, since scripts and PyTorch itself branch on it.
    """
    signature = inspect.signature(make)

    @functools.wraps(make)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> tuple[dist.ProcessGroup, dist.Store]:
        world = dist.distributed_c10d._world
        call = signature.bind(*args, **kwargs)
        asked_for = call.arguments["backend"]
        replaces = replaces_gloo and _is_gloo_alone(asked_for)
        if replaces:
            call.arguments.update(backend=NAME, backend_options=Replaced("gloo"))
        group, store = make(*call.args, **call.kwargs)
        if backend_of(group) is not None and group not in world.pg_group_ranks:
            _complete(group)
            if replaces:
                world.pg_map[group] = asked_for, store
                world.pg_backend_config[group] = str(dist.BackendConfig(asked_for))
        return group, store

    return wrapper


def _is_gloo_alone(backend: str) -> bool:
    backends = dist.BackendConfig(backend).get_device_backend_map()
    return set(backends.values()) == {"gloo"} and "cpu" in backends


def _complete(group: dist.ProcessGroup) -> None:
    """Gives a group that has no other backend huddle for its default, and the flight recorder."""
    if all(group._get_backend(device).name() == NAME for device in group._device_types):
        group._set_default_backend(dist.ProcessGroup.BackendType.CUSTOM)
        if recorder := getattr(torch._C._distributed_c10d, "FlightRecorderHook", None):
            _recorders[group] = recorder.attach(group)


def _ending(end: Callable[[dist.ProcessGroup], None]) -> Callable[[dist.ProcessGroup], None]:
    def wrapper(group: dist.ProcessGroup) -> None:
        _recorders.pop(group, None)
        end(group)

    return wrapper


def _shrinking(
    make: Callable[[Backend, list[int], dict[str, object], bool], dist.ProcessGroup],
) -> Callable[[Backend, list[int], dict[str, object], bool], dist.ProcessGroup]:
    """PyTorch would record the new backend as Gloo, and DDP would then read it as one."""

    @functools.wraps(make)
    def wrapper(backend: Backend, ranks: list[int], metadata: dict[str, object], is_world: bool) -> dist.ProcessGroup:
        made = make(backend, ranks, metadata, is_world)
        if backend.name() != NAME:
            return made
        # PyTorch goes on to number the group by this list, from which it took the group's ranks as if they were global.
        ranks[:] = backend.options.global_ranks_in_group or range(backend.size())
        group = dist.ProcessGroup(made.get_group_store(), backend.rank(), backend.size())
        group._register_backend(CPU, dist.ProcessGroup.BackendType.CUSTOM, backend)
        group._set_group_name(made.group_name)
        group._set_group_desc(made.group_desc)
        dist.distributed_c10d._world.pg_backend_config.pop(made, None)
        _complete(group)
        return group

    return wrapper


def _naming(name: Callable[[dist.ProcessGroup], str]) -> Callable[[dist.ProcessGroup], str]:
    """PyTorch calls every plugin's group "custom"."""

    def wrapper(group: dist.ProcessGroup) -> str:
        given = name(group)
        return NAME if given == "custom" and backend_of(group) is not None else given

    return wrapper


def _logging(
    read: Callable[[DistributedDataParallel], dict[str, object]],
) -> Callable[[DistributedDataParallel], dict[str, object]]:
    """DDP's log says "custom" too."""

    @functools.wraps(read)
    def wrapper(model: DistributedDataParallel) -> dict[str, object]:
        data = read(model)
        if data.get("backend_name") == "custom" and backend_of(model.process_group) is not None:
            data["backend_name"] = model.process_group.name()
        return data

    return wrapper


def _options(backend: Backend) -> Backend.Options:
    """Is for PyTorch 2.10, in which only its own backends show Python their options."""
    if backend.name() != NAME or hasattr(backend, "wrapped_pg"):
        raise AttributeError("options")
    milliseconds, name, ranks = ops.options(carry(backend))
    options = backend.Options(NAME, timedelta(milliseconds=milliseconds))
    options.group_name, options.global_ranks_in_group = name, ranks
    return options
