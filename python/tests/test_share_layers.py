"""Sharing models whose layers reach their weights and buffers in different ways."""

import copy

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
    in_list,
    pair,
    run_cases,
    train,
    values,
)
from torch import nn, optim
from torch.nn.utils import prune

import huddle

CASES = []
case = in_list(CASES)


@case
def submodules_called_directly():
    def backward(model, seed):
        x = model.encoder(batch(model, seed, tokens=False))
        model.gate(model.decoder.forward(x)).square().mean().backward()

    compare(lambda model: train(model, backward=backward))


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
def hooks_that_compute_the_weight():
    """They run before forward, so on the layer that is called they come before the pass would otherwise start."""

    def backward(model, seed):
        layer = model[0] if isinstance(model, nn.Sequential) else model
        layer(batch(model, seed, tokens=False)).square().mean().backward()

    for make in (
        lambda: nn.utils.spectral_norm(nn.Linear(7, 5)),
        lambda: nn.Sequential(prune.l1_unstructured(nn.Linear(7, 5), "weight", 0.3)),
    ):
        compare(lambda model: train(model, steps=2, backward=backward), make)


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

    model, plain = pair(lambda: nn.utils.spectral_norm(nn.Linear(3, 2)))
    model.compile(backend="eager")
    assert_close(model(torch.ones(3)), plain(torch.ones(3)))


@pytest.mark.parametrize("size", [2, 3])
def test_layers(size):
    run_cases(CASES, size)
