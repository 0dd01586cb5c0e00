"""A shared model's one copy of the weights, and evaluation with it."""

import contextlib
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
    assert_close,
    batch,
    compare,
    in_list,
    pair,
    predict,
    run_cases,
    sgd,
    train,
    values,
)
from torch import nn
from torch.distributed.tensor import DTensor, Shard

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


@pytest.mark.parametrize("size", [2, 3])
def test_one_copy(size):
    run_cases(CASES, size)
