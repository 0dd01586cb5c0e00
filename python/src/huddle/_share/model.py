"""Turns each rank's model into its side of one shared model."""

from __future__ import annotations

import torch
import torch.distributed as dist
from torch import Tensor, nn

from huddle._groups import spans_hosts
from huddle._share.autograd import adapt_autograd
from huddle._share.buffers import Buffers
from huddle._share.check import agree
from huddle._share.draws import adapt_draws
from huddle._share.dtensor import adapt_dtensor
from huddle._share.meeting import Meeting
from huddle._share.passes import Passes
from huddle._share.read_only import adapt_writers
from huddle._share.updates import watch_updates
from huddle._share.window import Weight, Window


def convert(model: nn.Module, group: dist.ProcessGroup | None) -> None:
    if spans_hosts(group):
        raise dist.DistBackendError("huddle.share: the group spans hosts, which cannot share memory; use DDP or FSDP2")
    group = dist.group.WORLD if group is None else group
    # The caller may still be in the context that it built or loaded its model in.
    with torch.device("cpu"), torch.inference_mode(False), torch.no_grad():
        report = agree(model, group)
        parameters = dict(model.named_parameters())
        window = Window(Meeting(group, report.number, len(parameters)), parameters, report.blank)
        buffers = Buffers(model, group)
        buffers.materialize()
        buffers.broadcast()
        weights: dict[Tensor, Weight] = dict(zip(parameters.values(), window.weights, strict=True))
        Passes(model, window, buffers, weights)
        watch_updates(model, window)
    adapt_autograd()
    adapt_dtensor()
    adapt_draws()
    adapt_writers()
