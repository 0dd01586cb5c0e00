"""A shared model's backward pass."""

import contextlib
import dataclasses
import functools

import pytest
import torch
import torch._dynamo
import torch.distributed as dist
from sharing import (
    TOKENS,
    Net,
    assert_close,
    batch,
    compare,
    gradients,
    in_list,
    is_shared,
    loss_of,
    pair,
    predict,
    run_cases,
    train,
    values,
    whole,
)
from torch import nn, optim
from torch.utils.checkpoint import checkpoint

import huddle

CASES = []
case = in_list(CASES)


@case
def backward_into_some_parameters():
    def backward(model, seed):
        loss_of(model, seed).backward(inputs=[*model.encoder.parameters(), model.scale])

    compare(lambda model: train(model, steps=2, backward=backward))


@case
def several_forward_passes():
    def backward(model, seed):
        losses = [loss_of(model, seed + extra) for extra in (0, 10, 20)]
        predict(model)
        (losses[0] + losses[1]).backward(retain_graph=True)  # The third has no backward pass.
        losses[0].backward()

    compare(lambda model: train(model, backward=backward))


@case
def accumulation():
    def backward(model, seed, syncs):
        for micro, sync in enumerate(syncs):
            quiet = is_shared(model) and not sync
            calls = huddle.stats().calls
            with model.no_sync() if quiet else contextlib.nullcontext():
                if micro == 0:
                    model.unused(batch(model, seed, tokens=False)[:, :3]).square().mean().backward()
                loss_of(model, 10 * seed + micro).backward()
            assert not quiet or huddle.stats().calls == calls

    for syncs in (True, True), (False, False, True), (True, False, True), (True, False):
        compare(lambda model, syncs=syncs: train(model, steps=2, backward=functools.partial(backward, syncs=syncs)))


@case
def a_gradient_that_is_kept_stays_as_it_was():
    def program(model):
        kept = []
        for step in range(3):
            model.zero_grad()
            loss_of(model, step).backward()
            kept += [model.encoder[3].weight.grad, model.gate.weight.grad.detach()]
        return [whole(gradient) for gradient in kept]

    compare(program)


@case
def zero_grad_clears_what_no_sync_kept():
    def program(model):
        with model.no_sync() if is_shared(model) else contextlib.nullcontext():
            loss_of(model, 7).backward()
        train(model)

    compare(program)


class Experts(nn.Module):
    """Uses layers that depend on the data. Each is larger than a round of gradients."""

    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleList(nn.Linear(7, 40_000) for _ in range(4))
        self.shrink = nn.Parameter(torch.tensor(0.5))

    def forward(self, x, route):
        for number in route:
            x = self.experts[number](x).view(len(x), -1, 8).tanh().mean(1)[:, :7]
        return x * self.shrink if 1 in route else x


@case
def ranks_use_different_parameters():
    routes, size = [(0, 1, 2), (2, 0), (0,)], dist.get_world_size()

    def loss(model, rank, seed):
        return model(batch(None, seed, tokens=False)[rank::size][:2], routes[(rank + seed) % 3]).square().mean()

    model, plain = pair(Experts)
    for seed in range(3):
        with model.no_sync() if seed == 1 else contextlib.nullcontext():
            loss(model, dist.get_rank(), seed).backward()
        (sum(loss(plain, rank, seed) for rank in range(size)) / size).backward()
        if seed != 1:
            assert_close(gradients(model), gradients(plain))


@case
def large_gradients_are_freed_and_small_ones_joined():
    model = huddle.share(nn.Sequential(*(nn.Linear(600, 600, bias=False) for _ in range(6))))
    places, kept = [], []

    def watch(layer, *_):
        layer.weight.register_hook(lambda gradient: places.append(gradient.data_ptr()))

    for layer in model:
        layer.register_forward_hook(watch)
    model(torch.ones(1, 600)).sum().backward()
    assert len(places) == 6 and len(set(places)) <= 2

    model = nn.Sequential(*(nn.Linear(600, 600, bias=False) for _ in range(4)))
    for layer in model:  # Memory that something still refers to is not used again.
        layer.weight.register_post_accumulate_grad_hook(lambda p: kept.append((p.grad[0], p.grad[0].clone())))
    huddle.share(model)(torch.ones(1, 600)).sum().backward()
    assert len(kept) == 4 and all(torch.equal(*both) for both in kept)

    model = huddle.share(nn.Sequential(*(nn.Linear(8, 8) for _ in range(50))))
    calls = huddle.stats().calls
    model(torch.ones(1, 8)).sum().backward()
    assert huddle.stats().calls - calls == 2


@case
def activation_checkpointing():
    for reentrant in False, True:

        class Checkpointed(Net):
            def middle(self, x, reentrant=reentrant):
                for _ in range(2):  # Net.middle reads a parameter outside any module's forward.
                    x = checkpoint(super().middle, x, use_reentrant=reentrant)
                return x

        def from_outside(model, seed, reentrant=reentrant):
            x = batch(model, seed, tokens=False).requires_grad_()
            for part in model.encoder, model.decoder:
                x = checkpoint(part, x, use_reentrant=reentrant)
            x.square().mean().backward()

        compare(lambda model: train(model, steps=2), Checkpointed)
        compare(lambda model: train(model, steps=2, backward=from_outside))


@case
def checkpointing_behind_an_output_of_any_class():
    for slots in False, True:
        output = dataclasses.make_dataclass("Output", ["logits"], slots=slots)

        class Boxed(nn.Linear):
            def forward(self, x, output=output):
                return output([checkpoint(lambda x: (x @ self.weight.T).tanh(), x, use_reentrant=False)])

        def backward(model, seed):
            model(batch(model, seed, tokens=False)).logits[0].square().mean().backward()

        compare(lambda model: train(model, steps=2, backward=backward), lambda make=Boxed: make(7, 4))


@case
def penalties():
    def backward(model, seed):
        x = batch(model, seed, tokens=False).requires_grad_()
        (slope,) = torch.autograd.grad(model.encoder(x).sin().sum(), x, create_graph=True)
        sizes = model.encoder[0].weight.square().sum(), model.encoder[3].bias.sum()
        (slope.square().mean() + sum(map(whole, sizes))).backward()

    def twice(model, seed):
        with model.no_sync() if is_shared(model) else contextlib.nullcontext():
            backward(model, seed)
        backward(model, seed + 10)

    compare(lambda model: train(model, steps=2, backward=backward))
    compare(lambda model: train(model, steps=2, backward=twice))


@case
def two_models_in_one_pass():
    def program(first, second):
        optimizer = optim.SGD([*first.parameters(), *second.parameters()], lr=0.1)
        train(first, optimizer, backward=lambda m, seed: second(m(batch(m, seed))).square().mean().backward())
        return values(first), values(second)

    firsts, seconds = pair(), pair(lambda: nn.Linear(TOKENS, 2))
    assert_close(program(firsts[0], seconds[0]), program(firsts[1], seconds[1]))


@case
def low_precision():
    """The mean of the ranks' gradients is taken in float32 and rounded once."""
    size = dist.get_world_size()
    for dtype, autocast in (torch.bfloat16, False), (torch.float32, True):
        model, plain = pair(lambda dtype=dtype: Net().to(dtype))

        def backward(model, x, autocast=autocast):
            with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
                output = model(x)
            assert output.dtype == torch.bfloat16
            output.float().square().mean().backward()

        def mean_backward(plain, seed, backward=backward):
            each = []
            for rank in range(size):
                backward(plain, batch(plain, seed)[rank::size])
                each.append(gradients(plain))
                plain.zero_grad()
            for name, p in plain.named_parameters():
                if each[0][name] is not None:
                    p.grad = (sum(one[name].float() for one in each) / size).to(p.dtype)

        # A step of 1/4 is exact, so it cannot matter which elements are updated with vector instructions.
        train(model, optim.SGD(model.parameters(), 0.25), 2, lambda m, seed, run=backward: run(m, batch(m, seed)))
        train(plain, optim.SGD(plain.parameters(), 0.25), 2, mean_backward)
        assert_close(values(model), values(plain), rtol=0, atol=0)


@pytest.mark.parametrize("size", [2, 3])
def test_gradients(size):
    run_cases(CASES, size)
