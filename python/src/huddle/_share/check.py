"""Finds out, before anything changes, whether the ranks' models can be shared. If not, every rank raises."""

from __future__ import annotations

import itertools
import secrets
from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor, nn

from huddle._share.window import strides, weight_of


@dataclass(frozen=True)
class Report:
    """What one rank tells the others about its model."""

    problem: str | None
    layout: list[str]  # a line for each parameter and buffer
    blank: set[str]  # the parameters that have no values
    number: int  # tells this model's meetings from another's


def agree(model: object, group: dist.ProcessGroup) -> Report:
    """Returns rank 0's report. It is a collective."""
    if not isinstance(model, nn.Module):
        own = Report(f"a {type(model).__name__} is not a torch.nn.Module", [], set(), 0)
    elif problem := next(_problems(model, group.rank()), None):
        own = Report(problem, [], set(), 0)
    else:
        blank = {name for name, parameter in model.named_parameters() if parameter.is_meta}
        own = Report(None, list(_layout(model)), blank, secrets.randbits(32))
    reports = [own] * group.size()
    dist.all_gather_object(reports, own, group)
    for rank, report in enumerate(reports):
        if report.problem:
            raise dist.DistBackendError(f"huddle.share: on rank {rank}, {report.problem}")
    for rank, report in enumerate(reports):
        for first, theirs in itertools.zip_longest(reports[0].layout, report.layout, fillvalue="nothing more"):
            if first != theirs:
                raise dist.DistBackendError(
                    f"huddle.share: models differ: rank 0 has {first}, rank {rank} has {theirs}"
                )
    return reports[0]


def _tensors(model: nn.Module) -> Iterator[tuple[str, Tensor]]:
    yield from model.named_parameters(remove_duplicate=False)
    yield from model.named_buffers(remove_duplicate=False)


def _layout(model: nn.Module) -> Iterator[str]:
    first_names: dict[Tensor, str] = {}
    for name, tensor in _tensors(model):
        first = first_names.setdefault(tensor, name)
        kind = "buffer" if not isinstance(tensor, nn.Parameter) else "parameter" if tensor.requires_grad else "frozen"
        order = ", channels last" if strides(tensor) != strides(torch.empty(tensor.shape, device="meta")) else ""
        tie = f", tied to {first}" if first != name else ""
        yield f"{name} ({kind}, {tensor.dtype}, {list(tensor.shape)}{order}{tie})"


def _problems(model: nn.Module, rank: int) -> Iterator[str]:
    """Yields reasons not to share a model. Each check relies on those before it, so only the first reason counts."""
    for name, tensor in _tensors(model):
        if weight_of(tensor):
            yield f"{name} is shared already"
        if nn.parameter.is_lazy(tensor):
            yield f"{name} has no shape yet; call the model once first"
        if type(tensor) not in (nn.Parameter, Tensor):
            yield f"{name} is a {type(tensor).__name__}, not a plain tensor"
        if tensor.device.type not in ("cpu", "meta") or tensor.layout != torch.strided or tensor.is_quantized:
            yield f"{name} is not a dense tensor on the CPU"
    owners: dict[int, str] = {}
    for name, parameter in model.named_parameters():
        if not parameter.is_meta and parameter.numel() and owners.setdefault(parameter.data_ptr(), name) != name:
            yield f"{name} and {owners[parameter.data_ptr()]} have the same memory; make them one Parameter"
    for name, module in model.named_modules():
        if isinstance(module, nn.parallel.DistributedDataParallel):
            yield "the model has a DistributedDataParallel in it, which huddle.share replaces"
        if isinstance(module, nn.Embedding | nn.EmbeddingBag) and module.max_norm is not None:
            yield f"{name or 'the model'} has max_norm, which changes its weight in the forward pass"
        for key, buffer in module.named_buffers(name, recurse=False):
            if rank == 0 and buffer.is_meta and key.rpartition(".")[2] in module._non_persistent_buffers_set:
                yield f"{key} is on the meta device, and no state dict would fill it; give it values first"
