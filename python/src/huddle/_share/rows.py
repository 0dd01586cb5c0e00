"""The local part of a shared parameter's DTensor: a tensor that reports each write before it happens.

Optimizers, initializers and checkpoints all reach a rank's rows through PyTorch's dispatcher, whether
they start from the DTensor, its data or to_local(). So that is the one place to hold a write back.
"""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch._ops import OpOverload

if TYPE_CHECKING:
    from torch.distributed.checkpoint import ChunkStorageMetadata


_NORMS = torch.ops.aten.linalg_vector_norm.default, torch.ops.aten._foreach_norm.Scalar

# The memory of this rank's parts of gradients, which are plain tensors for speed.
gradient_storages: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()


@dataclass(frozen=True, eq=False)
class Origin:
    """What a parameter's rows and all their views have in common."""

    rows: Tensor
    first_row: int
    before_write: Callable[[], None]

    def __deepcopy__(self, memo: object) -> None:
        """A copy of the rows is not shared. A checkpoint's async_save copies a tensor's attributes with it."""


class Rows(Tensor):
    """An operation that writes to it calls origin.before_write first. Views are Rows too; other results are plain."""

    plain: Tensor
    origin: Origin

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls: type[Rows], plain: Tensor, origin: Origin) -> Rows:
        rows = Tensor._make_subclass(cls, plain)
        rows.plain, rows.origin = plain, origin
        return rows

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, op: OpOverload, types: object, args: Sequence[object] = (), kwargs: dict[str, object] | None = None
    ) -> object:
        kwargs = kwargs or {}
        for index, name in _written_arguments(op):
            written = args[index] if index < len(args) else kwargs.get(name)
            for tensor in written if isinstance(written, list | tuple) else [written]:
                if isinstance(tensor, Rows):
                    if torch.Tag.inplace_view in op.tags:
                        raise RuntimeError(f"huddle.share: {op} would change the shape or memory of a shared parameter")
                    tensor.origin.before_write()
        if op in _NORMS and len(args) == 2 and args[1] == math.inf:
            args = [_zero_if_empty(args[0]), math.inf]
        result = op(*map(_unwrap, args), **{name: _unwrap(value) for name, value in kwargs.items()})
        if op.is_view and isinstance(base := args[0], Rows):
            return Rows(result, base.origin) if isinstance(result, Tensor) else [Rows(t, base.origin) for t in result]
        return result  # For an operation in place, PyTorch returns the caller's own tensor.

    def is_all_rows(self) -> bool:
        rows = self.origin.rows
        return (self.plain.shape, self.plain.stride()) == (rows.shape, rows.stride())

    def __create_chunk_list__(self) -> list[ChunkStorageMetadata]:
        """Is called when torch.distributed.checkpoint plans a load, also on a rank that will have no rows to write."""
        from torch.distributed.checkpoint import ChunkStorageMetadata

        if not self.is_all_rows():
            raise RuntimeError("huddle.share: a checkpoint loads into a shared parameter itself, not a view of it")
        self.origin.before_write()
        offsets = [self.origin.first_row if dim == 0 else 0 for dim in range(self.dim())]
        return [ChunkStorageMetadata(torch.Size(offsets), self.shape)]

    # Whatever leaves PyTorch's dispatcher is a copy, or cannot be written.

    def __reduce_ex__(self, protocol: object) -> object:  # type: ignore[override]
        return self.plain.clone().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.plain.clone()

    def __repr__(self, *, tensor_contents: object = None) -> str:  # type: ignore[override]
        return repr(self.plain)

    def tolist(self) -> object:  # type: ignore[override]
        return self.plain.tolist()

    def numpy(self, *, force: bool = False) -> object:  # type: ignore[override]
        array = self.plain.numpy(force=force)
        array.flags.writeable = False
        return array


def holds_rows(value: object) -> bool:
    """Reports whether a value is a rank's rows of a parameter or of its gradient, or a view of them."""
    if type(value) is Tensor and torch._C._has_storage(value):
        return value.untyped_storage() in gradient_storages
    return isinstance(value, Rows)


def _zero_if_empty(value: object) -> object:
    """Gives a rank with no rows something to take an infinity norm of."""
    if isinstance(value, list | tuple):
        return [_zero_if_empty(item) for item in value]
    return value.plain.new_zeros(1) if isinstance(value, Rows) and not value.numel() else value


@functools.cache
def _written_arguments(op: OpOverload) -> list[tuple[int, str]]:
    arguments = list(enumerate(op._schema.arguments))
    if op.namespace == "c10d":  # The schemas of collectives do not say that they write to their first argument.
        return [(index, argument.name) for index, argument in arguments[:1] if op.name() != "c10d::send"]
    return [(index, argument.name) for index, argument in arguments if argument.is_write]


def _unwrap(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_unwrap(item) for item in value]
    return value.plain if isinstance(value, Rows) else value
