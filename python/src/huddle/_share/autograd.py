"""Gives autograd the whole weights where a caller names a shared model's parameters, which are not in the graph."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from huddle._share.window import weight_of

_run: Callable[..., object] = torch.autograd.graph._engine_run_backward


def adapt_autograd() -> None:
    torch.autograd._engine_run_backward = _run_backward  # type: ignore[attr-defined, assignment]


def _run_backward(*args: tuple[Tensor, ...], **options: object) -> object:
    """Is called by both backward and grad. The fifth argument is their inputs."""
    weights = [weight for given in args[4] if (weight := weight_of(given)) and given is weight.sharded]
    if weights and not options["accumulate_grad"]:
        raise RuntimeError(f"huddle.share: autograd.grad cannot return {weights[0].name}'s gradient; call backward")
    wholes = (weight.whole for weight in weights if weight.whole.requires_grad)
    return _run(*args[:4], (*args[4], *wholes), *args[5:], **options)
