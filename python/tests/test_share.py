"""Training and evaluation with huddle.share."""

import contextlib
import copy
import dataclasses
import functools
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch._dynamo
import torch.distributed as dist
from sharing import (
    TOKENS,
    Net,
    Pause,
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
    values,
    whole,
)
from torch import nn, optim
from torch.distributed.tensor import DTensor, Shard
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from torch.utils.checkpoint import checkpoint

import huddle

CASES = []
case = in_list(CASES)


@case
def parameters_are_rows_of_one_copy():
    model, plain = pair()
    rank, size = dist.get_rank(), dist.get_world_size()
    assert list(model.state_dict()) == list(plain.state_dict())
    assert model.head.weight is model.embed.weight
    weight = model.encoder[0].weight
    assert isinstance(weight, nn.Parameter) and weight.placements == (Shard(0),)
    assert_close(weight.to_local(), plain.encoder[0].weight.chunk(size)[rank])
    seen = []
    model.encoder[0].register_forward_hook(lambda module, *_: seen.append(module.weight))
    calls = huddle.stats().calls
    assert_close(predict(model), predict(plain))
    assert huddle.stats().calls == calls
    assert type(seen[0]) is nn.Parameter
    assert weight.to_local().data_ptr() == seen[0].chunk(size)[rank].data_ptr()
    assert model.encoder[0].weight is weight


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
        assert whole(clip_grad_norm_(model.parameters(), 0.01, float("inf"), foreach=bool(seed))) > 0.01

    compare(lambda model: train(model, steps=2, backward=backward))


@case
def backward_into_some_parameters():
    def backward(model, seed):
        loss_of(model, seed).backward(inputs=[*model.encoder.parameters(), model.scale])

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
        return predict(model)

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
def evaluation_needs_no_peer():
    model, plain = pair()
    optimizers = sgd(model), sgd(plain)
    for turn in range(dist.get_world_size()):
        train(model, optimizers[0], 1)
        train(plain, optimizers[1], 1)
        if dist.get_rank() == turn:
            for mode in torch.no_grad, torch.inference_mode, contextlib.nullcontext:
                with mode():
                    assert_close(model(torch.arange(TOKENS)), predict(plain))
            x = torch.ones(2, 7, requires_grad=True)  # A gradient for the input alone needs no peer either.
            assert_close(*(torch.autograd.grad(m.encoder(x)[0, 0], x) for m in (model, plain)))
        if turn == 0:
            dist.barrier()
    assert_close(values(model), values(plain))


@case
def evaluation_in_threads():
    model, plain = pair()
    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(predict, [model] * 12):
            assert_close(result, predict(plain))
    assert isinstance(model.scale, DTensor)


@case
def several_forward_passes():
    def backward(model, seed):
        losses = [loss_of(model, seed + extra) for extra in (0, 10, 20)]
        predict(model)
        (losses[0] + losses[1]).backward(retain_graph=True)  # The third has no backward pass.
        losses[0].backward()

    compare(lambda model: train(model, backward=backward))


@case
def submodules_called_directly():
    def backward(model, seed):
        x = model.encoder(batch(model, seed, tokens=False))
        model.gate(model.decoder.forward(x)).square().mean().backward()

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
def freezing_and_thawing():
    def program(model):
        optimizer = sgd(model)
        for frozen in model.encoder, model.decoder:
            model.requires_grad_(True)
            frozen.requires_grad_(False)
            train(model, optimizer, 1)

    compare(program)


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


@case
def two_models_in_one_pass():
    def program(first, second):
        optimizer = optim.SGD([*first.parameters(), *second.parameters()], lr=0.1)
        train(first, optimizer, backward=lambda m, seed: second(m(batch(m, seed))).square().mean().backward())
        return values(first), values(second)

    firsts, seconds = pair(), pair(lambda: nn.Linear(TOKENS, 2))
    assert_close(program(firsts[0], seconds[0]), program(firsts[1], seconds[1]))


class Mixed(nn.Module):
    """Has layers that reach their weights in unusual ways, and weights of several types."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(TOKENS, 8, sparse=True)
        self.lstm = nn.LSTM(8, 8)
        self.attend = nn.TransformerEncoderLayer(8, 2, 16, dropout=0)
        self.conv = nn.Conv2d(2, 2, 3, padding=1, bias=False).to(memory_format=torch.channels_last)
        self.head = nn.utils.parametrizations.weight_norm(nn.Linear(8, TOKENS))
        self.phases = nn.Parameter(torch.randn(1100, 8, dtype=torch.complex128))
        self.order = nn.Parameter(torch.randperm(8), requires_grad=False)
        self.nothing = nn.Parameter(torch.empty(0, 3))
        self.references = [self.embed.weight]
        self.head.bias.register_hook(lambda gradient: gradient * 2)

    def forward(self, tokens):
        x = self.attend(self.lstm(self.embed(tokens)[None])[0])[0, :, self.order]
        x = self.conv(x.view(-1, 2, 2, 2)).flatten(1) * self.phases.mean(0).abs() + self.nothing.sum()
        return self.head(x) + x @ self.references[0].T


@case
def unusual_layers():
    compare(train, Mixed)


@case
def channels_last():
    def make():
        layers = nn.Conv2d(7, 64, 1), nn.Conv2d(64, 65, 3, padding=1), nn.Conv2d(65, 1, 3, padding=1)
        return nn.Sequential(*layers).to(memory_format=torch.channels_last)

    def backward(model, seed):
        model(batch(model, seed, tokens=False)[..., None, None].repeat(1, 1, 2, 2)).square().mean().backward()

    def program(model):
        train(model, optim.AdamW(model.parameters(), fused=True), 2, backward)
        return model[1].weight.stride()

    compare(program, make)


@case
def buffers_follow_ddp():
    def make():
        return nn.Sequential(nn.Linear(7, 5), nn.BatchNorm1d(5), Pause(), nn.Linear(5, 2))

    def backward(model, seed):
        with model.no_sync():
            model(batch(model, seed + 10, tokens=False)).square().mean().backward()
        model(batch(model, seed, tokens=False)).sin().mean().backward()

    def two_passes(model, seed):  # Every rank has the whole batch, and so the statistics that one process has.
        (model(batch(None, seed, tokens=False)) * model(batch(None, seed + 20, tokens=False))).mean().backward()

    compare(lambda model: train(model, backward=two_passes), make)

    model, plain = pair(make)
    ddp = nn.parallel.DistributedDataParallel(plain)
    for each in model, plain:
        each[1].running_mean += dist.get_rank() + 1
    train(model, backward=backward)
    train(ddp, backward=backward)
    x = batch(None, 0, tokens=False)
    with torch.no_grad():
        expected = ddp.eval()(x)
        if dist.get_rank() == 1:  # DDP needs every rank for this.
            assert_close(model.eval()(x), expected)
    assert_close(values(model), values(plain))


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


@case
def subgroups():
    groups = [dist.new_group(ranks) for ranks in ([0], list(range(1, dist.get_world_size())))]
    which = min(dist.get_rank(), 1)
    group = groups[which]
    torch.manual_seed(dist.get_rank())
    model = huddle.share(Net(), group)
    torch.manual_seed(which)
    plain = Net()
    train(model, backward=lambda m, seed: m(batch(None, seed)[group.rank() :: group.size()]).square().mean().backward())
    train(plain, backward=lambda m, seed: m(batch(None, seed)).square().mean().backward())
    assert_close(values(model), values(plain))


@case
def conversions_that_change_nothing():
    compare(lambda model: train(model.to("cpu").double().cpu()))


@case
def a_dropped_model_is_freed():
    model, _ = pair()
    train(model)
    rows = weakref.ref(model.embed.weight.to_local().untyped_storage())
    assert rows() is not None
    del model
    gc.collect()
    assert rows() is None


@case
def compilation():
    def check(order, make):
        graphs = []

        def backend(graph, inputs):
            graphs.append(graph)
            return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

        torch._dynamo.reset()
        torch.manual_seed(0)
        plain = make()
        model = order(copy.deepcopy(plain), backend)
        train(model)
        train(plain)
        assert_close(list(values(model).values()), list(values(plain).values()))
        assert len(graphs) == 1

    def small():
        return nn.Sequential(nn.Embedding(TOKENS, 5), nn.Tanh(), nn.Linear(5, TOKENS))

    check(lambda model, backend: torch.compile(huddle.share(model), backend=backend), Net)
    check(lambda model, backend: huddle.share(torch.compile(model, backend=backend, fullgraph=True)), small)
    check(lambda model, backend: huddle.share(model).compile(backend=backend) or model, small)


@pytest.mark.parametrize("size", [2, 3])
def test_training(size):
    run_cases(CASES, size)
