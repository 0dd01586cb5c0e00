"""The collective in which the ranks of a shared model say what they are about to do.

It is a barrier that fails on every rank unless all have the same purpose. It runs in the user's own
group, so a rank that is in some other collective is a mismatch, and not a deadlock.
"""

from __future__ import annotations

import enum
import struct

import torch
import torch.distributed as dist

_ENTRY = struct.Struct("<IIII")  # the model's number, a Purpose, a detail, and whether the rank has more to do


class Purpose(enum.Enum):
    SHARE = enum.auto()
    CHANGE = enum.auto()
    LOAD = enum.auto()
    END_UPDATE = enum.auto()
    USE = enum.auto()
    BUFFERS = enum.auto()
    REDUCE = enum.auto()


_UNEVEN = "Every rank must make the same backward passes and the same changes to the weights."
# What a rank with each purpose is doing, and the rule that was probably broken if its peers are not.
_TEXTS = {
    Purpose.SHARE: ("is sharing the model", "Every rank must call huddle.share."),
    Purpose.CHANGE: ("is about to change the weights", _UNEVEN),
    Purpose.LOAD: ("is loading a state dict", "Every rank must call load_state_dict, with the same keys."),
    Purpose.END_UPDATE: ("has finished an optimizer's step or a load", _UNEVEN),
    Purpose.USE: (
        "is about to use weights that were changed in place",
        "After such a change, every rank must call the model before its next collective.",
    ),
    Purpose.BUFFERS: (
        "is copying rank 0's buffers for a training pass",
        "A pass on some ranks only needs model.eval() or torch.no_grad().",
    ),
    Purpose.REDUCE: ("is averaging gradients", _UNEVEN),
}


class Meeting:
    """One rank's side of a model's meetings. Each can carry a set of the model's parameters, as the bits of an int."""

    def __init__(self, group: dist.ProcessGroup, model: int, parameters: int) -> None:
        self.group = group
        self.rank: int = group.rank()
        self.size: int = group.size()
        self._model = model
        self._entries = self.size * _ENTRY.size
        self._bytes = bytearray(self._entries + (parameters + 7) // 8)
        self._tensor = torch.frombuffer(self._bytes, dtype=torch.uint8)

    def meet(self, purpose: Purpose, detail: int = 0, members: int = 0, more: bool = False) -> tuple[int, bool]:
        """Waits for every rank to come with the same purpose and detail.

        It returns the union of their members, and whether any has more.
        """
        data, split = self._bytes, self._entries
        data[:] = bytes(split) + members.to_bytes(len(data) - split, "little")
        _ENTRY.pack_into(data, self.rank * _ENTRY.size, self._model, purpose.value, detail, more)
        try:
            dist.all_reduce(self._tensor, dist.ReduceOp.BOR, self.group)
        except dist.DistBackendError as error:
            doing, rule = _TEXTS[purpose]
            advice = f". {rule}" if "disagree" in str(error) else ""
            raise dist.DistBackendError(f"huddle.share: rank {self.rank} {doing}, but: {error}{advice}") from None
        entries = list(_ENTRY.iter_unpack(data[:split]))
        for rank, entry in enumerate(entries):
            if entry[:3] != (self._model, purpose.value, detail):
                raise dist.DistBackendError(self._disagreement(purpose, rank, entry[0], entry[1]))
        return int.from_bytes(data[split:], "little"), any(entry[3] for entry in entries)

    def _disagreement(self, purpose: Purpose, rank: int, model: int, their_purpose: int) -> str:
        doing, rule = _TEXTS[purpose]
        if model != self._model:
            theirs = "is working on another model"
        elif their_purpose != purpose.value:
            theirs = _TEXTS[Purpose(their_purpose)][0]
        else:
            theirs = "has other keys" if purpose is Purpose.LOAD else "is in another backward pass"
        return f"huddle.share: ranks disagree: rank {self.rank} {doing}, but rank {rank} {theirs}. {rule}"
