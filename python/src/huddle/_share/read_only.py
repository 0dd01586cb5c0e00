"""The form in which passes see a weight: a plain tensor that refuses each write before it happens.

Every rank computes with the same memory, so a write would race with the others' reads, and be made once by each.
csrc/read_only.cpp stops PyTorch's operators. This module stops the two writers that go round them: NumPy, and
the kernels that torch.compile generates.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterable

import torch
from torch import Tensor

from huddle._native import ops

_names: weakref.WeakKeyDictionary[torch.UntypedStorage, str] = weakref.WeakKeyDictionary()

_numpy = Tensor.numpy
increment_version = torch._C._increment_version


def read_only(tensor: Tensor, name: str) -> Tensor:
    """Returns an alias of the memory of the parameter with this name."""
    alias: Tensor = ops.read_only(tensor, refusal(name))
    _names[alias.untyped_storage()] = name
    return alias


def refusal(name: str) -> str:
    return (
        f"huddle.share: {name} cannot be changed during a pass, or through a reference from a pass or from before"
        " huddle.share. Change the model's parameter between steps, or make it a buffer"
    )


def adapt_writers() -> None:
    Tensor.numpy = _numpy_read_only  # type: ignore[method-assign]
    torch._C._increment_version = _announce_writes


def _name_of(tensor: Tensor) -> str | None:
    return _names.get(tensor.untyped_storage()) if torch._C._has_storage(tensor) else None


@torch.compiler.disable  # type: ignore[untyped-decorator]
@functools.wraps(_numpy)
def _numpy_read_only(tensor: Tensor, *, force: bool = False) -> object:
    array = _numpy(tensor, force=force)
    if _name_of(tensor) is not None:
        array.flags.writeable = False
    return array


def _announce_writes(tensors: Iterable[Tensor]) -> None:
    """Is called with the inputs that a compiled graph changes, before it runs."""
    tensors = list(tensors)
    for tensor in tensors:
        if (name := _name_of(tensor)) is not None:
            raise RuntimeError(refusal(name))
    increment_version(tensors)
