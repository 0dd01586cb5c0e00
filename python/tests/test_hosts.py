"""Groups that span two hosts, which are network namespaces."""

import gc
import itertools
import os
import shutil

import pytest
import torch
import torch.distributed as dist
from cases import MOVING, REDUCING, Setting, check
from test_failures import die
from test_parallel import check_ddp, check_fsdp
from test_work import check_barrier_completes_earlier_calls
from torch.distributed import DistBackendError, ReduceOp

import harness
import huddle


@pytest.fixture(scope="module")
def run():
    """Runs ranks on the hosts that a string such as "aab" gives."""
    if not os.environ.get("HUDDLE_TEST_PRIVILEGED") and (os.geteuid() != 0 or not shutil.which("ip")):
        pytest.skip("needs root and iproute2")
    with harness.two_hosts() as names:

        def run(main, layout, **more):
            harness.run(main, len(layout), hosts=[names["ab".index(host)] for host in layout], **more)

        yield run


@pytest.mark.parametrize("layout", ["abab", "aab"])
def test_results(run, layout):
    def main(rank):
        gloo = dist.new_group(backend="gloo")
        for case, rows, strided in itertools.product(REDUCING, [1, 70_001], [False, True]):
            check(case, gloo, rows=rows, strided=strided, background=strided)
        for case in MOVING:
            check(case, gloo)
        for case in REDUCING:
            check(case, gloo, dtype=torch.int32, op=ReduceOp.BXOR)
            sums, means = (case(Setting(dist.group.WORLD, op=op)) for op in (ReduceOp.SUM, ReduceOp.AVG))
            assert all(torch.equal(total, len(layout) * mean) for total, mean in zip(sums, means, strict=True))
        dist.recv(torch.ones(1), 0) if rank == 1 else dist.send(torch.ones(1), 1) if rank == 0 else None
        dist.barrier()

    run(main, layout)


def test_shared_memory_within_each_host(run):
    def main(rank):
        dist.all_reduce(x := huddle.empty(1 << 20).fill_(1))
        assert (x == 4).all() and huddle.stats().bytes >= x.nbytes
        shared = huddle.shared_empty(4)
        shared[rank] = 1
        dist.barrier()
        assert shared.tolist() == ([1, 1, 0, 0] if rank < 2 else [0, 0, 1, 1])
        within, _ = dist.new_subgroups(2)
        dist.broadcast(x, group_src=0, group=within)
        assert huddle.stats(within).calls == 1

    run(main, "aabb")


@pytest.mark.parametrize("check_layer", [check_ddp, check_fsdp, check_barrier_completes_earlier_calls])
def test_layers(run, check_layer):
    run(check_layer, "aab")


def test_mismatches_reach_every_host(run):
    def main(rank):
        for odd, x, match in [
            ([2], torch.ones(5), "rank 2 has .* 5 torch.float32"),
            ([1], torch.ones(5), "rank 1 has .* 5 torch.float32"),
            ([1], torch.ones(4, device="meta"), "only CPU tensors"),
        ]:
            with pytest.raises(DistBackendError, match=match):
                dist.all_reduce(x if rank in odd else torch.ones(4))
            dist.all_reduce(x := torch.ones(4))
            assert (x == 3).all()
        with pytest.raises(DistBackendError, match="complex"):
            dist.group.WORLD.allreduce(torch.ones(1, dtype=torch.complex64), ReduceOp.PRODUCT).wait()
        shards = [torch.ones(1) for _ in range(99)] + [torch.ones(1, dtype=torch.int32 if rank == 2 else torch.float32)]
        with pytest.raises(DistBackendError, match="hosts disagree"), dist._coalescing_manager():
            for shard in shards:
                dist.reduce_scatter_tensor(shard, shard.repeat(3))

    run(main, "aab")


@pytest.mark.parametrize("after", [None, "_reports", "_agree"])
def test_a_death_reaches_every_host(run, tmp_path, after):
    def main(rank):
        dist.all_reduce(torch.ones(4))
        told = dist.FileStore(str(tmp_path / "told"))
        told.set(f"ready{rank}", "")
        if rank == 3:
            told.wait([f"ready{r}" for r in range(3)])
            step = getattr(dist.group.WORLD, after) if after else die()
            setattr(dist.group.WORLD, after, lambda *args: (step(*args), die()))
        gc.disable()
        with pytest.raises(DistBackendError, match="global rank [23]" if after else "global rank 3"):
            dist.all_reduce(torch.ones(1 << 20))
        # Nobody may learn of it from a survivor's exit, or its collector.
        told.set(f"told{rank}", "")
        told.wait([f"told{r}" for r in range(3)])

    run(main, "aabb", killed=[3])
