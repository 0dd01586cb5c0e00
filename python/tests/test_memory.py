"""huddle.empty, huddle.shared_empty and huddle.stats."""

import itertools
import os
from datetime import timedelta
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks

import huddle
from harness import run


def mapped(address):
    with open("/proc/self/maps") as maps:
        return any(line.startswith(f"{address:x}-") and "memfd" in line for line in maps)


def fork(check, *args):
    """Starts a child that succeeds if check returns something true."""
    if (child := os.fork()) == 0:
        try:
            os._exit(not check(*args))
        finally:
            os._exit(1)
    return child


def status(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def test_empty_needs_no_staging():
    def main(rank):
        x = huddle.empty((1 << 10, 1 << 10), dtype=torch.bfloat16)
        assert x.shape == (1 << 10, 1 << 10) and x.dtype == torch.bfloat16 and not x.any()
        dist.all_reduce(x.fill_(rank + 1)[1:])
        assert (x[1:] == 3).all() and (x[0] == rank + 1).all()
        stats = huddle.stats()
        assert (stats.path, stats.calls, stats.bytes, stats.staged_bytes) == ("direct", 1, x[1:].nbytes, 0)
        dist.all_reduce(x.clone())
        assert huddle.stats().path == "staged" and huddle.stats().staged_bytes > 0
        assert huddle.empty((0, 3)).shape == (0, 3) and huddle.empty(()).shape == ()

    run(main)


def test_memory_lasts_as_long_as_a_view():
    def main(rank):
        x = huddle.empty(1 << 20).fill_(7)
        address, view = x.data_ptr(), x[5:]
        del x
        dist.destroy_process_group()
        assert mapped(address) and (view == 7).all()
        del view
        assert not mapped(address)

    run(main)


def test_resizing_moves_a_tensor_to_ordinary_memory():
    def main(rank):
        x = huddle.empty(2).fill_(7)
        address = x.data_ptr()
        assert x.resize_(5000)[:2].tolist() == [7, 7] and not mapped(address)
        with pytest.raises(RuntimeError, match="not resizable"):
            huddle.shared_empty(2).resize_(5000)

    run(main, 1)


def test_too_much_memory():
    def main(rank):
        with pytest.raises(dist.DistBackendError, match="alloc"):
            huddle.empty(1 << 50)

    run(main, 1)


def test_shared_empty():
    def main(rank):
        weights = huddle.shared_empty((3, 1000), dtype=torch.int32)
        weights[rank] = rank + 1
        dist.barrier()
        assert weights.sum(1).tolist() == [1000, 2000, 3000]
        with pytest.raises(dist.DistBackendError, match=r"rank 2 has .*\[3, 2\]"):
            huddle.shared_empty((3, 2) if rank == 2 else (2, 3))

    run(main, 3)


def test_a_child_keeps_the_values_that_its_parent_drops():
    def main(rank):
        for make in huddle.empty, huddle.shared_empty:
            x = make(1 << 20).fill_(7)
            address, (dropped, tell) = x.data_ptr(), os.pipe()
            if (child := os.fork()) == 0:
                os.read(dropped, 1)
                os._exit(int(x.min()))
            del x
            os.write(tell, b"x")
            assert status(child) == 7
            huddle.empty(1)  # The memory goes back at the next chance.
            assert not mapped(address)

    run(main, 1)


def test_a_shared_tensor_is_not_moved_for_a_worker():
    def main(rank):
        x = huddle.shared_empty(4)
        for strategy in torch.multiprocessing.get_all_sharing_strategies():
            torch.multiprocessing.set_sharing_strategy(strategy)
            for move in ForkingPickler.dumps, torch.Tensor.share_memory_:
                for tensor in x, x[1:], torch.nn.Parameter(x):
                    with pytest.raises(dist.DistBackendError, match="send a clone"):
                        move(tensor)
        x[rank] = 1
        dist.barrier()
        assert x.tolist() == [1, 1, 0, 0]

    run(main)


def test_every_group_knows_a_shared_tensor():
    def main(rank):
        other = dist.new_group()
        x = huddle.shared_empty((3, 100_000), group=dist.new_group())
        x[rank] = 1
        dist.barrier()
        for group, same in itertools.product([None, other], [x, x[0], x[0, :2], x[:, 0], x[0, ::2]]):
            with pytest.raises(dist.DistBackendError, match=r"overlaps|shared_empty"):
                dist.all_reduce(same, group=group)
        assert (x == 1).all()
        dist.barrier()
        dist.all_reduce(x[rank], group=other)
        dist.barrier()
        dist.all_gather_into_tensor(got := torch.zeros(3), x[0, :1], other)
        assert (x == 3).all() and (got == 3).all()

    run(main, 3)


def test_memory_of_one_group_needs_no_staging_in_another():
    def main(rank):
        pair = dist.new_group([0, 2])
        if rank != 1:
            dist.all_reduce(x := huddle.empty(1 << 20).fill_(1), group=pair)
            assert (x == 2).all() and huddle.stats(pair).path == "direct"

    run(main, 3)


def test_ddp_keeps_its_buckets_in_shared_memory():
    def main(rank):
        for group, shared in (None, True), (dist.new_group(backend="gloo"), False):
            buckets = []

            def hook(group, bucket, buckets=buckets):
                buckets.append(bucket.buffer())
                return default_hooks.allreduce_hook(group, bucket)

            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(500, 500), process_group=group)
            model.register_comm_hook(group, hook)
            for _ in range(3):  # It makes them again after the first step.
                model(torch.ones(500)).sum().backward()
            assert [mapped(bucket.data_ptr()) for bucket in buckets] == [shared] * 3

    run(main)


def test_a_child_has_its_own_copy_of_buckets_and_of_empty():
    def main(rank):
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 1), gradient_as_bucket_view=True)
        model(torch.ones(3)).backward()
        tensors = model.module.weight.grad, huddle.empty(1), huddle.empty(5000)
        window = huddle.shared_empty(1)

        def hold(value):
            return all((x == value).all() for x in tensors)

        def child(value):
            os.read(changed, 1)
            assert hold(value)
            for x in (*tensors, window):
                x.fill_(-value)
            assert status(fork(lambda: hold(-value))) == 0
            return True

        (changed, tell), children = os.pipe(), []
        for value in 1, 2, 2, 3:
            for x in tensors:
                x.fill_(value)
            children.append(fork(child, value))
            if value == 2:
                dist.barrier()
        os.write(tell, b"1234")
        assert [status(child) for child in children] == [0] * 4 and hold(3) and window < 0

    run(main, 1)


def test_children_share_one_copy_which_the_parent_gives_up():
    def anonymous_mib(process):
        """Divides each page among the processes that have it."""
        with open(f"/proc/{process}/smaps_rollup") as counts:
            return next(int(line.split()[1]) for line in counts if line.startswith("Pss_Anon")) >> 10

    def main(rank):
        x, (ended, end) = huddle.empty(64 << 20, dtype=torch.uint8).fill_(1), os.pipe()
        before = anonymous_mib("self")
        children = [fork(os.read, ended, 1) for _ in range(4)]
        first, *_, last = map(anonymous_mib, children)
        os.write(end, b"1234")
        assert [status(child) for child in children] == [0] * 4 and max(first, last) < before + 32
        with_copy = anonymous_mib("self")
        dist.barrier()
        assert anonymous_mib("self") < with_copy - 32 and x.all()

    run(main, 1)


def test_stats_name_the_rank_that_is_late():
    def main(rank):
        pair = dist.new_group([1, 2])
        if rank == 1:
            work = dist.barrier(pair, async_op=True)
            with pytest.raises(dist.DistBackendError, match="timed out"):
                work.wait(timedelta(milliseconds=300))
            dist.send(torch.ones(1), 2)
            work.wait()
            stats = huddle.stats(pair)
            assert stats.waited > 0 and stats.waited_for[1] == 0 and stats.waited_for[2] > 0
        if rank == 2:
            dist.recv(torch.ones(1), 1)
            dist.barrier(pair)

    run(main, 3)


def test_another_backend():
    def main(rank):
        assert dist.group.WORLD.name() == "gloo"
        with pytest.raises(dist.DistBackendError, match="whose backend is huddle"):
            huddle.empty(1)

    run(main, backend="gloo")
