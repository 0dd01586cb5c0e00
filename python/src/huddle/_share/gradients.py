"""Averages a shared model's gradients while the backward pass runs, and leaves each rank its own rows.

Gradients go in rounds. A rank comes to a round when enough of them wait, or its pass has ended. The round
reduces every gradient that any rank has, with zeros from the others, and adds the result to the
parameter's. So ranks may use different parameters, in any order and more than once, and none needs
to hold a gradient for longer than a round. Rounds go on until every rank's pass has ended.

Under no_sync there are no rounds. A parameter's grad is then held: it is a DTensor that stands for the mean
of the ranks' whole gradients. So zero_grad clears it, and it has the right value for whatever reads it.
"""

from __future__ import annotations

import itertools

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Replicate

from huddle._native import ops
from huddle._share.buffers import by_dtype
from huddle._share.meeting import Purpose
from huddle._share.rows import gradient_storages
from huddle._share.window import Weight, Window

_ROUND = 2 << 20  # bytes of waiting gradients that start a round, while they are still in the cache
_SMALL = 128 << 10  # bytes, below which a gradient is reduced together with others

_HELD = (Partial("avg"),)


class Gradients:
    """The gradients of one backward pass."""

    def __init__(self, window: Window) -> None:
        self._window = window
        self._waiting: dict[Weight, Tensor] = {}
        self._bytes = 0
        self._rounds = 0

    def hold(self, weight: Weight, gradient: Tensor) -> None:
        """Adds to a parameter's gradient without communication."""
        if is_held(weight):
            weight.sharded.grad._local_tensor.add_(gradient)
            if gradient.nbytes >= _SMALL:
                ops.recycle(gradient)
        else:
            gradient_storages.add(gradient.untyped_storage())
            weight.sharded.grad = DTensor.from_local(_absorb(weight, gradient), weight.sharded.device_mesh, _HELD)

    def add(self, weight: Weight, gradient: Tensor) -> None:
        if weight in self._waiting:
            self._waiting[weight].add_(gradient)
            return
        self._waiting[weight] = gradient
        self._bytes += gradient.nbytes
        if self._bytes >= _ROUND:
            self._round(more=True)

    def reached_any(self) -> bool:
        """Reports whether add was called. A pass that reached no parameter is this rank's own."""
        return bool(self._waiting or self._rounds)

    def finish(self) -> None:
        """Reduces what waits, and what is held."""
        while self._round(more=False):
            pass

    def _round(self, more: bool) -> bool:
        """Returns whether another round follows."""
        window, waiting, meeting = self._window, self._waiting, self._window.meeting
        own = {*waiting, *([] if more else filter(is_held, window.weights))}
        # The round's number tells a rank that has left a failed pass from one that is still in it.
        members, more = meeting.meet(Purpose.REDUCE, self._rounds, sum(1 << weight.index for weight in own), more)
        self._waiting, self._bytes = {}, 0
        self._rounds += 1
        small: dict[Tensor, Weight] = {}
        for weight in window.members(members):
            gradient = waiting.pop(weight) if weight in waiting else torch.zeros_like(weight.whole)
            # Some ranks may hold a scalar's gradient while others have a copy of an earlier mean.
            if is_held(weight) or not gradient.dim():
                _absorb(weight, gradient)
            if gradient.nbytes < _SMALL:
                small[gradient] = weight
            else:
                rows = weight.room_for_gradient()
                parts = [_real(gradient[start:end]) for start, end in itertools.pairwise(weight.bounds)]
                dist.reduce_scatter(_real(rows), parts, dist.ReduceOp.AVG, meeting.group)
                _deliver(weight, rows)
                ops.recycle(gradient)
        for gradients in by_dtype(small):
            flat = torch.cat([gradient.reshape(-1) for gradient in gradients])
            dist.all_reduce(flat, dist.ReduceOp.AVG, meeting.group)
            for gradient, mean in zip(gradients, flat.split([g.numel() for g in gradients]), strict=True):
                weight = small[gradient]
                _deliver(weight, weight.room_for_gradient().copy_(weight.own_rows(mean.view(gradient.shape))))
        return more


def is_held(weight: Weight) -> bool:
    gradient = weight.sharded.grad
    return isinstance(gradient, DTensor) and gradient.placements == _HELD


def fit_penalty(weight: Weight, gradient: DTensor) -> DTensor:
    """Lays out a gradient that reached the DTensor itself, not through a pass, so that autograd can add it to grad."""
    return gradient.redistribute(None, [Replicate()] if is_held(weight) else weight.sharded.placements)


def _absorb(weight: Weight, gradient: Tensor) -> Tensor:
    """Clears a parameter's grad, and adds to this rank's whole gradient what puts that much into the ranks' mean."""
    if is_held(weight):
        gradient.add_(weight.sharded.grad._local_tensor)
    elif weight.sharded.grad is not None:
        weight.own_rows(gradient).add_(_own_rows(weight), alpha=weight.window.meeting.size if gradient.dim() else 1)
    weight.sharded.grad = None
    return gradient


def _deliver(weight: Weight, rows: Tensor) -> None:
    weight.sharded.grad = weight.distributed(rows if weight.sharded.grad is None else _own_rows(weight).add_(rows))


def _own_rows(weight: Weight) -> Tensor:
    """Returns this rank's rows of a parameter's grad. A penalty on the DTensor may have left it in another layout."""
    gradient, placements = weight.sharded.grad, weight.sharded.placements
    rows: Tensor = (
        gradient if gradient.placements == placements else gradient.redistribute(None, placements)
    )._local_tensor
    return rows


def _real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor
