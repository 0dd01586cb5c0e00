"""A model's weights in shared memory, and when they may be read and written.

The window is in one of two states, which is the same on every rank because only a meeting changes it.

    settled   No rank writes. Any rank may run any pass, and waits for nobody.
    changing  No rank runs a pass. Each may write its own rows.

A rank's first write to a settled window waits until every rank has come to its own first write, and
so has finished reading. Its first pass on a changing window waits until every rank has come to a
pass, and so has finished writing. An optimizer's step and load_state_dict settle the window as they
end, so that what follows them can run on one rank alone.
"""

from __future__ import annotations

import functools
import itertools
import os
import threading
import weakref
from typing import NoReturn

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Replicate, Shard

from huddle._memory import shared_empty
from huddle._share.meeting import Meeting, Purpose
from huddle._share.read_only import increment_version, read_only
from huddle._share.rows import Origin, Rows, gradient_storages

MESH_NAMES = ("huddle.share",)  # These tell a DTensor that comes from a shared model from any other.
_ALIGNMENT = 64  # bytes, as in PyTorch's own allocator

# By the id of each form of a weight's parameter, all of which live as long as it does.
_weights: weakref.WeakValueDictionary[int, Weight] = weakref.WeakValueDictionary()


def weight_of(parameter: object) -> Weight | None:
    return _weights.get(id(parameter))


class Weight:
    """One parameter, in the form that passes see and the form that everything else does."""

    def __init__(self, window: Window, name: str, given: nn.Parameter, place: Tensor, blank: bool) -> None:
        self.window, self.name, self.given = window, name, given
        self._place = place
        self._read_only = read_only(place, name)
        self.whole = whole = _moved(given, self._read_only)
        self.index = len(window.weights)
        self.blank = blank and place.numel() > 0  # whether this rank's rows have yet to be given values
        # Rows are dealt as Shard(0) deals them, so the last ranks may have few or none.
        rows, meeting = len(whole) if whole.dim() else 0, window.meeting
        self.bounds = [min(rank * -(-rows // meeting.size), rows) for rank in range(meeting.size + 1)]
        own = self.own_rows(place)
        own = _carve(place, int(own.storage_offset()) * own.itemsize, own, own.stride())
        # A scalar in the window is rank 0's to write. The others follow in copies.
        if not whole.dim() and meeting.rank:
            own = own.clone()
        self.origin = Origin(own, self.bounds[meeting.rank], functools.partial(window.before_write, self))
        placement = Shard(0) if whole.dim() else Replicate()
        like = DTensor.from_local(own, window.mesh, [placement], shape=whole.shape, stride=whole.stride())
        self._spec = like._spec
        self.sharded: DTensor = nn.Parameter(self.distributed(Rows(own, self.origin)), whole.requires_grad)
        vars(self.sharded).update(vars(whole))
        self._storage = self.sharded.untyped_storage()
        self._room: Tensor | None = None
        self._trains = whole.requires_grad
        _weights[id(given)] = _weights[id(whole)] = _weights[id(self.sharded)] = self

    def own_rows(self, whole: Tensor) -> Tensor:
        """Returns a view of this rank's part of a tensor of the parameter's shape. Of a scalar, that is all."""
        rank = self.window.meeting.rank
        return whole[self.bounds[rank] : self.bounds[rank + 1]] if whole.dim() else whole

    def distributed(self, rows: Tensor) -> DTensor:
        """Is DTensor.from_local with the parameter's layout, at a tenth of the cost."""
        return DTensor(rows, self._spec, requires_grad=False)

    def room_for_gradient(self) -> Tensor:
        """Returns memory for this rank's rows of a gradient: the last one's, unless something still refers to that.

        Allocating anew in each pass, between whole gradients that are soon freed, would fragment the heap.
        """
        # The two users that do not count are the tensor that is kept here, and its storage's Python object.
        if self._room is None or torch._C._storage_Use_Count(self._room.untyped_storage()._cdata) > 2:
            self._room = torch.empty_like(self.origin.rows)
            gradient_storages.add(self._room.untyped_storage())
        room = self._room.detach()
        return room if room.numel() else Rows(room, Origin(room, 0, lambda: None))  # for their norms

    def match_freezing(self) -> None:
        """Freezes or thaws both forms, if either has been."""
        if self._trains != self.whole.requires_grad or self._trains != self.sharded.requires_grad:
            self._trains = self.whole.requires_grad = self.sharded.requires_grad = not self._trains

    def restore_whole(self) -> bool:
        """Undoes an assignment to whole.data, or the like, and reports whether there was one."""
        if self.whole.is_set_to(self._read_only) and self.whole.data_ptr() == self._place.data_ptr():
            return False
        with torch.inference_mode(False):
            self.whole.data = self._read_only = read_only(self._place, self.name)
        return True

    def is_in_window(self) -> bool:
        local = self.sharded._local_tensor
        return (
            isinstance(local, Rows) and local.origin is self.origin and self.sharded.untyped_storage() is self._storage
        )

    def refuse_replacement(self) -> NoReturn:
        raise RuntimeError(
            f"huddle.share: {self.name} is no longer shared if it is replaced or converted."
            " Do that before huddle.share, and afterwards change it in place, as with copy_"
        )


class Window:
    def __init__(self, meeting: Meeting, parameters: dict[str, nn.Parameter], blank: set[str]) -> None:
        """Moves rank 0's parameters into shared memory. It is a collective. blank names those that have no values."""
        self.meeting = meeting
        self.weights: list[Weight] = []
        self.changing = False
        self.passes = 0  # that are running on this rank
        self.lock = threading.RLock()  # Threads may run passes side by side.
        self._pid = os.getpid()

        sizes = [-(-p.nbytes // _ALIGNMENT) * _ALIGNMENT for p in parameters.values()]
        starts = [0, *itertools.accumulate(sizes)]
        memory = shared_empty(starts[-1], dtype=torch.uint8, group=meeting.group)
        places = [_carve(memory, start, p, strides(p)) for p, start in zip(parameters.values(), starts, strict=False)]
        for parameter, place in zip(parameters.values(), places, strict=True):
            if meeting.rank == 0 and not parameter.is_meta:
                parameter.data = place.copy_(parameter.detach())  # One at a time, so that rank 0 never has two copies.
        meeting.meet(Purpose.SHARE)

        self.mesh = DeviceMesh.from_group(meeting.group, "cpu", mesh_dim_names=MESH_NAMES)
        for (name, parameter), place in zip(parameters.items(), places, strict=True):
            self.weights.append(Weight(self, name, parameter, place, name in blank))
        self._scalars = [weight for weight in self.weights if meeting.rank and not weight.whole.dim()]
        self._blank = self._own_blanks()

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError(
            "huddle.share: a shared model cannot be copied or pickled; copy it first, or use its state dict"
        )

    def before_write(self, weight: Weight) -> None:
        self.begin_change()
        weight.blank = False
        # A graph that saved the old values then fails in its backward pass, as it does in one process.
        increment_version([weight.whole])

    def begin_change(self) -> None:
        with self.lock:
            if self.passes:
                raise RuntimeError("huddle.share: weights cannot change during a forward or backward pass")
            if not self.changing:
                self.meeting.meet(Purpose.CHANGE)
                self.changing = True

    def settle(self, purpose: Purpose) -> None:
        with self.lock:
            if self.changing:
                self._blank, _ = self.meeting.meet(purpose, members=self._own_blanks())
                self.changing = False
                for weight in self._scalars:
                    weight.origin.rows.copy_(weight.whole.data)

    def before_read(self) -> None:
        """Returns once the weights are complete. They stay as they are until this rank writes."""
        if os.getpid() != self._pid:
            raise RuntimeError("huddle.share: a forked child cannot use the model, as the ranks would not wait for it")
        self.settle(Purpose.USE)
        if self._blank:
            name = self.members(self._blank)[0].name
            raise dist.DistBackendError(
                f"huddle.share: {name} was on the meta device, and has no values yet; load or initialize it"
            )

    def members(self, bits: int) -> list[Weight]:
        return [self.weights[index] for index, bit in enumerate(reversed(f"{bits:b}")) if bit == "1"]

    def _own_blanks(self) -> int:
        return sum(1 << w.index for w in self.weights if w.blank and (w.origin.rows.numel() or not self.changing))


def strides(parameter: Tensor) -> tuple[int, ...]:
    """Returns a parameter's strides in the window. They keep channels last, where a rank's rows are still one block."""
    order = {4: torch.channels_last, 5: torch.channels_last_3d}.get(parameter.dim(), torch.contiguous_format)
    if parameter.is_contiguous() or not parameter.is_contiguous(memory_format=order):
        order = torch.contiguous_format
    return torch.empty(parameter.shape, device="meta", memory_format=order).stride()


def _carve(memory: Tensor, start: int, like: Tensor, stride: tuple[int, ...]) -> Tensor:
    """Returns a tensor at a byte offset in memory, with a storage of its own that holds nothing else.

    So nothing takes two weights for aliases, and what saves a rank's rows by their storage reads no other rank's.
    """
    storage = memory.untyped_storage()[start : start + like.nbytes]
    return torch.empty(0, dtype=like.dtype, device="cpu").set_(storage, 0, like.shape, stride)


def _moved(parameter: nn.Parameter, place: Tensor) -> nn.Parameter:
    """Keeps the parameter's identity where PyTorch allows, and with it the hooks and references that the model has."""
    if parameter.is_meta:
        moved = nn.Parameter(place, parameter.requires_grad)
        vars(moved).update(vars(parameter))
        moved._backward_hooks = parameter._backward_hooks
        moved._post_accumulate_grad_hooks = parameter._post_accumulate_grad_hooks
        return moved
    parameter.data, parameter.grad = place, None
    return parameter
