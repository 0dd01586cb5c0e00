"""The changes to a shared model whose end can be seen: an optimizer's step, and load_state_dict."""

from __future__ import annotations

import functools
import zlib

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.tensor import DTensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from huddle._share.gradients import Gradients, is_held
from huddle._share.meeting import Purpose
from huddle._share.window import Weight, Window, weight_of


def watch_updates(model: nn.Module, window: Window) -> None:
    for module in model.modules():
        weights = {name: weight for name, p in module._parameters.items() if (weight := weight_of(p))}
        if weights:
            module._register_load_state_dict_pre_hook(functools.partial(_before_load, window, weights))
    model.register_load_state_dict_post_hook(lambda *_: window.settle(Purpose.END_UPDATE))


def _before_load(
    window: Window,
    weights: dict[str, Weight],
    state: dict[str, object],
    prefix: str,
    options: dict[str, object],
    *_: object,
) -> None:
    """Lets a module load a plain model's tensors too. state is load_state_dict's own copy."""
    keys = {prefix + name: weight for name, weight in weights.items() if prefix + name in state}
    # Each rank loads only its own rows, so a key that some lack would leave a parameter half loaded.
    detail = zlib.crc32(repr(list(keys)).encode())
    misplaced = sum(1 << weight.index for weight in {keys[key] for key in keys if _is_misplaced(state[key], window)})
    misplaced = window.meeting.meet(Purpose.LOAD, detail, misplaced)[0]
    if misplaced:
        raise dist.DistBackendError(
            f"huddle.share: a rank was given another's rows of {window.members(misplaced)[0].name}. A shared model's"
            " state_dict() has only one rank's; save with torch.distributed.checkpoint, or save a full state dict"
        )
    window.begin_change()
    options["assign_to_params_buffers"] = False  # Assigning would take the parameters out of the window.
    for key, weight in keys.items():
        value = state[key]
        if isinstance(value, Tensor) and not isinstance(value, DTensor) and value.shape == weight.whole.shape:
            state[key] = weight.distributed(weight.own_rows(value.detach()).to(weight.origin.rows))


def _is_misplaced(value: object, window: Window) -> bool:
    """Reports whether a value is a DTensor that was saved by another rank, or among another number of them."""
    mesh = value.device_mesh if isinstance(value, DTensor) else window.mesh
    return (mesh.shape, mesh.get_coordinate()) != (window.mesh.shape, window.mesh.get_coordinate())


def _windows(optimizer: Optimizer) -> list[Window]:
    """Returns the windows that an optimizer updates, in an order that is the same on every rank."""
    windows: dict[Window, None] = {}
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if (weight := weight_of(parameter)) is None:
                continue
            if parameter is not weight.sharded:
                raise RuntimeError("huddle.share: this optimizer would train nothing; make it after huddle.share")
            windows[weight.window] = None
    return list(windows)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _before_step(optimizer: Optimizer, *_: object) -> None:
    for window in _windows(optimizer):
        if any(map(is_held, window.weights)):  # The last backward pass was under no_sync.
            with torch.no_grad():
                Gradients(window).finish()


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _after_step(optimizer: Optimizer, *_: object) -> None:
    for window in _windows(optimizer):
        window.begin_change()  # A rank with no gradients has written nothing, and must not get a batch ahead.
        window.settle(Purpose.END_UPDATE)


register_optimizer_step_pre_hook(_before_step)
register_optimizer_step_post_hook(_after_step)
