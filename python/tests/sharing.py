"""Compares huddle.share with one process that has the whole batch, in float64, with random delays on each rank.

Many cases run in each set of ranks, which is much quicker than a set for each.
"""

import functools
import random
import time

import torch
import torch._dynamo  # Ranks are forked, so what is imported here is imported once.
import torch.distributed as dist
from torch import nn, optim
from torch.distributed.tensor import DTensor
from torch.nn import functional

import huddle
from harness import run

BATCH = 12
TOKENS = 11

assert_close = functools.partial(torch.testing.assert_close, rtol=1e-9, atol=1e-11)
delays = random.Random()


def dawdle(*_):
    if delays.random() < 0.3:
        time.sleep(delays.random() * 0.004)


def run_cases(cases, size):
    def main(rank):
        torch.set_default_dtype(torch.float64)
        delays.seed(rank)
        for case in cases:
            case()

    run(main, size)


def in_list(cases):
    return lambda case: cases.append(case) or case


class Pause(nn.Module):
    """Lets ranks drift apart in the middle of both passes."""

    def forward(self, x):
        if not torch.compiler.is_compiling():
            dawdle()
            if x.requires_grad:
                x.register_hook(dawdle)
        return x


class Net(nn.Module):
    """Has tied, frozen, scalar and unused parameters, uneven rows, fewer rows than ranks, and one large weight."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(TOKENS, 7)
        self.encoder = nn.Sequential(nn.Linear(7, 131), Pause(), nn.Tanh(), nn.Linear(131, 127), nn.LayerNorm(127))
        self.decoder = nn.Sequential(nn.Linear(127, 7), Pause(), nn.Tanh())
        self.head = nn.Linear(7, TOKENS, bias=False)
        self.head.weight = self.embed.weight
        self.gate = nn.Linear(7, 1)
        self.scale = nn.Parameter(torch.tensor(0.7))
        self.unused = nn.Linear(3, 2)
        self.decoder[0].bias.requires_grad_(False)

    def middle(self, x):
        return self.decoder(self.encoder(x)) * self.scale

    def forward(self, tokens):
        x = self.middle(self.embed(tokens))
        return self.head(x) * self.gate(x).sigmoid()


def pair(make=Net):
    """Returns a shared model, and the plain one that it must follow. Only rank 0 starts with the right values."""
    torch.manual_seed(dist.get_rank())
    model = huddle.share(make())
    torch.manual_seed(0)
    return model, make()


def is_shared(model):
    return hasattr(model, "no_sync")


def batch(model, seed, tokens=True):
    """Returns this rank's part of a batch, or all of it for a plain model."""
    generator = torch.Generator().manual_seed(seed)
    x = torch.randint(TOKENS, (BATCH,), generator=generator) if tokens else torch.randn(BATCH, 7, generator=generator)
    return x[dist.get_rank() :: dist.get_world_size()] if is_shared(model) else x


def loss_of(model, seed):
    x = batch(model, seed)
    return functional.cross_entropy(model(x), (x * 3 + 1) % TOKENS)


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def values(model):
    return {name: whole(tensor) for name, tensor in model.state_dict().items()}


def gradients(model):
    return {name: None if p.grad is None else whole(p.grad) for name, p in model.named_parameters()}


def sgd(model):
    return optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=0.01)


def train(model, optimizer=None, steps=3, backward=lambda model, seed: loss_of(model, seed).backward()):
    optimizer = optimizer or sgd(model)
    for step in range(steps):
        optimizer.zero_grad()
        dawdle()
        backward(model, step)
        dawdle()
        optimizer.step()
        dawdle()


@torch.no_grad()
def predict(model):
    return model(torch.arange(TOKENS))


def compare(program, make=Net):
    """Runs a program on a shared model and a plain one, which must return the same and end up the same."""
    model, plain = pair(make)
    assert_close(program(model), program(plain))
    assert_close(values(model), values(plain))
