"""Changing a shared model's weights, with optimizers and by hand."""

import contextlib
import functools

import pytest
import torch
import torch._dynamo
import torch.distributed as dist
from sharing import (
    Net,
    assert_close,
    batch,
    compare,
    dawdle,
    gradients,
    in_list,
    is_shared,
    loss_of,
    pair,
    predict,
    run_cases,
    sgd,
    train,
    whole,
)
from torch import nn, optim
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial
from torch.nn.utils import clip_grad_norm_, clip_grad_value_

CASES = []
case = in_list(CASES)


@case
def optimizers():
    kinds = [functools.partial(optim.SGD, momentum=0.9, nesterov=True), optim.AdamW, optim.Adagrad]
    makers = [functools.partial(kind, **{how: True}) for kind in kinds for how in ("foreach", "fused")]
    makers += [optim.AdamW, functools.partial(optim.Adam, amsgrad=True), optim.Adagrad, optim.RMSprop, optim.Adamax]
    makers += [optim.NAdam, optim.RAdam, optim.Adadelta]
    makers += [functools.partial(optim.SGD, fused=True), functools.partial(optim.Adam, fused=True, amsgrad=True)]
    for make in makers:
        compare(lambda model, make=make: train(model, make(model.parameters(), lr=0.01, weight_decay=0.1), 2))


@case
def groups_schedules_and_clipping():
    def program(model):
        matrices = [p for p in model.parameters() if p.dim() > 1]
        others = [p for p in model.parameters() if p.dim() <= 1]
        optimizer = optim.AdamW([{"params": matrices}, {"params": others, "lr": 0.03, "weight_decay": 0}], lr=0.01)
        schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, 4)
        norms = []
        for step, foreach in enumerate((None, True, False)):
            optimizer.zero_grad(set_to_none=step != 1)
            loss_of(model, step).backward()
            norms.append(whole(clip_grad_norm_(model.parameters(), 0.05, foreach=foreach)))
            clip_grad_value_(model.parameters(), 0.01)
            optimizer.step()
            schedule.step()
        assert min(norms) > 0.05
        return norms, gradients(model)

    compare(program)


@case
def clipping_by_the_largest_element():
    def backward(model, seed):
        loss_of(model, seed).backward()
        norm = clip_grad_norm_(model.parameters(), 0.01, float("inf"), foreach=bool(seed))
        assert dist.get_rank() or norm.item() > 0.01  # Reading it needs no peer.

    compare(lambda model: train(model, steps=2, backward=backward))


@case
def clipping_what_no_sync_kept():
    def backward(model, seed):
        if seed:  # Then only some of the gradients are kept whole.
            loss_of(model, seed).backward()
        with model.no_sync() if is_shared(model) else contextlib.nullcontext():
            model.encoder(batch(model, seed, tokens=False)).sin().mean().backward()
        assert clip_grad_norm_(model.parameters(), 0.01).item() > 0.01

    compare(lambda model: train(model, steps=2, backward=backward))


@case
def closures():
    def program(model):
        optimizer = sgd(model)
        for step in range(2):
            optimizer.step(lambda step=step: (optimizer.zero_grad(), loss_of(model, step).backward()))

    compare(program)


@case
def changes_in_place():
    """Each way to write comes straight after a pass and straight before one, with no other collective between."""

    def local(p):
        rows = p.to_local() if isinstance(p, DTensor) else p
        if rows.numel():  # So ranks make different numbers of writes.
            rows.view(-1).mul_(1.1)

    changes = [
        lambda p: p.mul_(0.9),
        lambda p: p.data.clamp_(-0.5, 0.5),
        lambda p: p.copy_(p.sin()),
        lambda p: torch.add(p, 0.01, out=p),
        lambda p: torch._foreach_add_([p], 0.02),
        local,
    ]

    def program(model):
        results = []
        for change in changes:
            for _ in range(1 + dist.get_rank()):
                result = predict(model)
            results.append(result)
            with torch.no_grad():
                for p in model.parameters():
                    dawdle()
                    change(p)
        for step in range(2):  # an optimizer written by hand
            model.zero_grad()
            loss_of(model, step).backward()
            for p in model.parameters():
                if p.grad is not None:
                    dawdle()
                    p.data.add_(p.grad, alpha=-0.1)
        return results, predict(model)

    compare(program)


@case
def random_changes_draw_as_one_process_does():
    def program(model):
        torch.manual_seed(5)
        with torch.no_grad():
            for p in model.parameters():
                nn.init.uniform_(p, -0.3, 0.3)
                p.add_(torch.randn_like(p), alpha=0.1)
            model.encoder[0].reset_parameters()
            nn.init.trunc_normal_(model.embed.weight, std=0.2)
            nn.init.normal_(model.decoder[0].weight, std=0.1, generator=torch.Generator().manual_seed(6))
            model.encoder[3].weight.copy_(nn.functional.dropout(model.encoder[3].weight))
        loss_of(model, 0).backward()
        for gradient in model.embed.weight.grad, model.scale.grad:
            gradient.add_(torch.randn_like(gradient)).add_(torch.empty_like(gradient).exponential_())
        return predict(model), gradients(model), whole(torch.empty_like(model.embed.weight).cauchy_())

    compare(program)
    other = DTensor.from_local(torch.ones(2), init_device_mesh("cpu", (dist.get_world_size(),)), [Partial()])
    with pytest.raises(RuntimeError, match="exponential_"):  # as it does without a shared model
        other.exponential_()


@case
def assignments_to_data():
    def program(model):
        loss_of(model, 0).backward()
        for p in model.embed.weight, model.scale:
            p.grad.data = p.grad.data * 2
            p.data -= 0.1 * p.grad
        return predict(model)

    compare(program)


@case
def numbers_are_of_the_whole_parameter():
    def program(model):
        loss_of(model, 0).backward()
        p, norm = model.embed.weight, clip_grad_norm_(model.parameters(), 0.05)
        alone = (norm.item(), model.scale.item()) if dist.get_rank() == 0 else ()  # These need no peer.
        largest, total = whole(p).max().item(), p.grad.sum()
        with torch.inference_mode():
            total = total.item()
        sums = (p.sum() + 1).item(), (p.norm() + p.grad.norm()).item()
        return alone, total, sums, float(p.detach().min()), bool((p == largest).any())

    compare(program)


@case
def gradient_scaler():
    def program(model):
        optimizer, scaler = sgd(model), torch.amp.GradScaler("cpu")
        for step in range(3):
            optimizer.zero_grad()
            overflows = step == 1 and (dist.get_rank() == 1 or not is_shared(model))
            bias = model.gate(torch.zeros(7)).sum()  # Its one row is rank 0's.
            scaler.scale(loss_of(model, step) + bias * (torch.inf if overflows else 0)).backward()
            scaler.step(optimizer)
            scaler.update()
        return scaler.get_scale()

    compare(program)


@case
def an_average_of_the_weights():
    def program(model, average):
        optimizer = sgd(model)
        for _ in range(2):
            train(model, optimizer, 1)
            with torch.no_grad():
                torch._foreach_lerp_(list(average.parameters()), list(model.parameters()), 0.1)
        return predict(average)

    assert_close(*map(program, pair(), pair()))


@case
def freezing_and_thawing():
    def program(model):
        optimizer = sgd(model)
        for frozen in model.encoder, model.decoder:
            model.requires_grad_(True)
            frozen.requires_grad_(False)
            train(model, optimizer, 1)

    compare(program)


@case
def freezing_through_the_whole_weight():
    class Freezing(Net):
        def __init__(self):
            super().__init__()
            self.references, self.due = [self.gate.weight], [self.encoder]

        def forward(self, tokens):
            if self.due:
                self.due.pop().requires_grad_(False)
            return super().forward(tokens)

    def program(model):
        model.references[0].requires_grad = False
        train(model, steps=2)
        return [p.requires_grad for p in model.parameters()]

    compare(program, Freezing)


@case
def two_optimizers_take_turns():
    """As in a GAN, one part changes between another's forward and backward passes."""

    def program(model):
        first, second = sgd(model.encoder), sgd(model.decoder)
        for step in range(2):
            made = model.encoder(batch(model, step, tokens=False))
            second.zero_grad()
            model.decoder(made.detach()).square().mean().backward()
            second.step()
            first.zero_grad()
            model.decoder(made).sin().mean().backward()
            first.step()

    compare(program)


@pytest.mark.parametrize("size", [2, 3])
def test_updates(size):
    run_cases(CASES, size)
