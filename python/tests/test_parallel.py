"""PyTorch's layers on top of a group, against the same model in one process."""

import copy
import random
import time

import pytest
import torch
import torch._dynamo
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.distributed.checkpoint as checkpoint
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.testing import assert_close

from harness import run


def new_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 4))


def train(model, rank=0, size=1, batch=lambda: torch.randn(12, 8)):
    torch.manual_seed(1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(4):
        optimizer.zero_grad()
        model(batch()[rank::size]).square().mean().backward()
        optimizer.step()
    return [p.full_tensor() if isinstance(p, DTensor) else p for p in model.parameters()]


def check_ddp(rank):
    model = nn.parallel.DistributedDataParallel(new_model(), bucket_cap_mb=1e-4, find_unused_parameters=True)
    assert_close(train(model, rank, dist.get_world_size()), train(new_model()))


def check_fsdp(rank):
    model, mesh = new_model(), init_device_mesh("cpu", (dist.get_world_size(),))
    for module in model[0], model[2], model:
        fully_shard(module, mesh=mesh)
    assert_close(train(model, rank, mesh.size()), train(new_model()))


def test_ddp():
    run(check_ddp, 3)


@pytest.mark.parametrize("views", [False, True])
def test_ddp_with_complex_parameters(views):
    def main(rank):
        gradients = []
        for group in None, dist.new_group(backend="gloo"):
            torch.manual_seed(rank)
            layer = nn.Linear(3, 2, dtype=torch.complex64)
            model = nn.parallel.DistributedDataParallel(layer, process_group=group, gradient_as_bucket_view=views)
            for _ in range(3):
                model(torch.randn(3, dtype=torch.complex64)).abs().sum().backward()
            gradients.append([p.grad for p in layer.parameters()])
        assert_close(*gradients)

    run(main)


def power_sgd(model, group):
    state = powerSGD_hook.PowerSGDState(group, start_powerSGD_iter=2, min_compression_rate=0.1)
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)


HOOKS = {
    "power_sgd": power_sgd,
    "built_in_fp16": lambda model, _: model._register_builtin_comm_hook(dist.BuiltinCommHookType.FP16_COMPRESS),
    "built_in_sum": lambda model, _: model._register_builtin_comm_hook(dist.BuiltinCommHookType.ALLREDUCE),
    "fp16": lambda model, group: model.register_comm_hook(group, default_hooks.fp16_compress_hook),
}


@pytest.mark.parametrize("name", HOOKS)
def test_ddp_hooks_give_gloos_weights(name):
    def main(rank):
        weights = []
        for group in dist.new_group(backend="gloo"), dist.group.WORLD:
            model = nn.parallel.DistributedDataParallel(new_model(), process_group=group)
            HOOKS[name](model, group)
            weights.append(train(model, rank, 2))
        assert_close(*weights)

    run(main)


def check_power_sgd_with_many_buckets(rank):
    """Its callbacks make collectives, which must keep one order however late each rank is. Gloo's do not."""
    torch.manual_seed(0)
    layers, delays = nn.Sequential(*(nn.Linear(8, 8) for _ in range(6))), random.Random(rank)
    for layer in layers:
        layer.weight.register_hook(lambda _: time.sleep(delays.choice([0, 0, 0.003])))
    model = nn.parallel.DistributedDataParallel(layers, bucket_cap_mb=1e-4)
    power_sgd(model, None)
    for _ in range(4):
        weights = nn.utils.parameters_to_vector(train(model, rank, dist.get_world_size())).detach()
    dist.broadcast(first := weights.clone(), 0)
    assert torch.equal(weights, first) and weights.isfinite().all()


def test_power_sgd_with_many_buckets():
    run(check_power_sgd_with_many_buckets, 3)


def test_ddp_with_sparse_gradients():
    def main(rank):
        torch.manual_seed(0)
        alone = nn.Embedding(20, 4, sparse=True)
        model = nn.parallel.DistributedDataParallel(copy.deepcopy(alone))

        def batch():
            return torch.randint(20, (12,))

        assert_close(train(model, rank, 2, batch), train(alone, batch=batch))

    run(main)


def test_fsdp():
    run(check_fsdp, 3)


def test_tensor_parallel_within_fsdp():
    def main(rank):
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
        model = parallelize_module(new_model(), mesh["tensor"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
        fully_shard(model, mesh=mesh["data"])
        assert_close(train(model, mesh["data"].get_local_rank(), 2), train(new_model()))

    run(main, 4)


def test_redistribution():
    def main(rank):
        mesh, whole = init_device_mesh("cpu", (3,)), torch.arange(35.0).view(5, 7)
        x = distribute_tensor(whole + rank, mesh, [Shard(0)])
        assert torch.equal(x.redistribute(mesh, [Shard(1)]).redistribute(mesh, [Replicate()]).to_local(), whole)

    run(main, 3)


def test_functional_collectives():
    def main(rank):
        world, x = dist.group.WORLD, torch.arange(4.0) + rank
        total = 2 * torch.arange(4.0) + 1
        assert torch.equal(functional.all_reduce(x, "avg", world), total / 2)
        assert torch.equal(functional.broadcast(x, 1, world), torch.arange(4.0) + 1)
        assert functional.all_gather_tensor(x[:1], 0, world).tolist() == [0, 1]
        assert torch.equal(functional.reduce_scatter_tensor(x, "sum", 0, world), total.chunk(2)[rank])
        assert functional.all_to_all_single(x, None, None, world).tolist() == [[0, 1, 1, 2], [2, 3, 3, 4]][rank]
        assert all(torch.equal(y, total) for y in functional.all_reduce_coalesced([x, x], "sum", world))
        gathered = functional.all_gather_into_tensor_coalesced([x[:1], x[1:3]], world)
        assert [y.tolist() for y in gathered] == [[0, 1], [1, 2, 2, 3]]
        dist.all_reduce(pending := functional.all_reduce(x, "sum", world))
        assert torch.equal(pending, 2 * total)

        def traced(x):
            dist.all_reduce(y := x + 0)
            return y

        assert torch.equal(torch.compile(traced, backend="aot_eager", fullgraph=True)(x), total)

    run(main)


@pytest.mark.parametrize("background", [False, True])
def test_checkpoints(tmp_path, background):
    def main(rank):
        mesh, whole = init_device_mesh("cpu", (2,)), torch.arange(24.0).view(4, 6)
        state = {"x": distribute_tensor(whole, mesh, [Shard(0)])}
        if background:
            checkpoint.async_save(state, checkpoint_id=tmp_path).result()
        else:
            checkpoint.save(state, checkpoint_id=tmp_path)
        loaded = {"x": distribute_tensor(torch.zeros(4, 6), mesh, [Shard(1)])}
        checkpoint.load(loaded, checkpoint_id=tmp_path)
        assert torch.equal(loaded["x"].full_tensor(), whole)

    run(main)
