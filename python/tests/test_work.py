"""Messages, and calls in the background."""

import gc
import os
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor, as_completed
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

from harness import run


def check_tags_and_any_source(rank):
    if rank:
        works = [dist.isend(torch.full([100_000], 10 * rank + tag), 0, tag=tag) for tag in (1, 2)]
        assert all(work.wait() for work in works)
        return
    x = torch.empty(100_000, 2, dtype=torch.int64)[:, 0]
    for tag in 2, 1:
        sources = []
        for _ in range(2):
            sources.append(dist.recv(x, tag=tag))
            assert (x == 10 * sources[-1] + tag).all()
        assert sorted(sources) == [1, 2]


def check_receives_match_in_order(rank):
    xs = torch.full((5, 2), -1)
    works = [] if rank else [dist.irecv(x, source) for x, source in zip(xs, [2, None, 2, None, 2], strict=True)]
    if rank == 2:  # These end though nobody waits for the receives.
        for values in [0, 0], [1], [], [3, 3], [4, 4]:
            dist.send(torch.tensor(values, dtype=torch.int64), 0)
    dist.barrier()
    assert all(work.wait() for work in works)
    assert rank or xs.tolist() == [[0, 0], [1, -1], [-1, -1], [3, 3], [4, 4]]


def check_messages_to_itself(rank):
    world, x = dist.group.WORLD, torch.arange(100_000)
    early = world.recv_anysource([first := torch.zeros_like(x)], 0)
    sends = [world.send([values], rank, 0) for values in (x, -x)]
    with pytest.raises(dist.DistBackendError, match=f"rank {rank}"):
        world.recv([torch.zeros(1)], rank, 0).wait()
    world.recv([second := torch.zeros_like(x)], rank, 0).wait()
    assert all(work.wait() for work in [early, *sends]) and early._source_rank() == rank
    assert torch.equal(first, x) and torch.equal(second, -x)
    dist.barrier()


@pytest.mark.parametrize("check", [check_tags_and_any_source, check_receives_match_in_order, check_messages_to_itself])
def test_messages(check):
    run(check, 3)


def test_batch_isend_irecv():
    def main(rank):
        left, right = (rank - 1) % 3, (rank + 1) % 3
        xs = [torch.empty(500_000) for _ in range(3)]
        receives = [dist.P2POp(dist.irecv, x, left) for x in xs]
        sends = [dist.P2POp(dist.isend, torch.full_like(x, 10 * rank + i), right) for i, x in enumerate(xs)]
        for work in dist.batch_isend_irecv(receives + sends):
            work.wait()
        assert all((x == 10 * left + i).all() for i, x in enumerate(xs))

    run(main, 3)


def test_object_messages():
    def main(rank):
        if rank:
            dist.send_object_list(["a", {1: 2}], 0)
        else:
            assert dist.recv_object_list(got := [None, None], 1) == 1 and got == ["a", {1: 2}]

    run(main)


def test_wait_with_a_timeout_leaves_the_call_going():
    def main(rank):
        x = torch.ones(1)
        if rank:
            dist.recv(torch.empty(1), 0)
            dist.all_reduce(x)
        else:
            work = dist.all_reduce(x, async_op=True)
            with pytest.raises(dist.DistBackendError, match="timed out"):
                work.wait(timedelta(milliseconds=80))
            assert not work.is_completed() and not work.get_future().done()
            dist.send(torch.empty(1), 1)
            assert work.wait() and work.is_completed() and work.get_future().value()[0] is x
        assert x == 2

    run(main)


def check_barrier_completes_earlier_calls(rank):
    xs = torch.ones(1 << 20), torch.ones(4, 2)[:, 0]
    for x in xs:
        dist.all_reduce(x, async_op=True)
    dist.barrier()
    assert all((x == dist.get_world_size()).all() for x in xs)


def test_a_barrier_completes_earlier_calls():
    run(check_barrier_completes_earlier_calls)


def test_groups_called_in_opposite_orders():
    def main(rank):
        groups, xs = [dist.new_group(), dist.new_group()], [torch.ones(1), torch.full([1], 2.0)]
        works = [dist.all_reduce(xs[i], group=groups[i], async_op=True) for i in (rank, 1 - rank)]
        assert all(work.wait() for work in works) and xs == [2, 4]

    run(main)


def test_dropped_works_keep_their_tensors_until_they_end():
    def main(rank):
        if rank:
            dist.recv(torch.empty(1), 0)
        x = torch.ones(1 << 20)
        held = weakref.ref(x)
        work = dist.all_reduce(x, async_op=True)
        if rank:
            assert work.wait() and (x == 2).all()
        del x, work
        if not rank:
            gc.collect()
            assert held() is not None
            dist.send(torch.empty(1), 1)
        dist.barrier()
        dist.barrier(async_op=True).wait()
        assert held() is None

    run(main)


def test_destroying_a_group_finishes_its_calls():
    def main(rank):
        other = dist.new_group()
        x = torch.full([1 << 20], rank)
        if rank:
            dist.barrier()
            dist.broadcast(x, 0, other)
            assert (x == 0).all()
        else:
            dist.broadcast(x, 0, other, async_op=True)
            dist.barrier()
            dist.destroy_process_group(other)

    run(main)


def test_other_threads_run_during_a_call():
    def main(rank):
        if rank:
            dist.recv(torch.empty(1), 0)
        else:
            threading.Timer(0.3, dist.send, (torch.empty(1), 1)).start()
        dist.barrier()

    run(main)


def test_threads_take_turns():
    def main(rank):
        sums = []

        def calls():
            for _ in range(200):
                dist.all_reduce(x := torch.ones(1))
                sums.append(x.item())

        threads = [threading.Thread(target=calls) for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert sums == [2] * 600

    run(main)


def test_threads_start_work_at_once():
    def main(rank):
        def messages(tag):
            for i in range(500):
                x = torch.tensor([i * rank])
                (dist.isend if rank else dist.irecv)(x, 1 - rank, tag=tag).wait()
                assert x == i

        sys.setswitchinterval(1e-6)
        threads = ThreadPoolExecutor(3)
        for future in as_completed([threads.submit(messages, tag) for tag in range(3)]):
            future.result()

    run(main)


def check_futures_need_no_thread_each(rank, messages):
    def start(x):
        return dist.irecv(x, 1) if messages else dist.all_reduce(x, async_op=True)

    xs, other = torch.ones(1000, 1), dist.new_group()
    if rank:
        dist.barrier(other)
        for x in xs:
            dist.send(2 * x, 0) if messages else dist.all_reduce(x)
        return
    before = len(os.listdir("/proc/self/task"))
    futures = [start(x).get_future().then(lambda done: done.value()[0].item()) for x in xs]
    assert len(os.listdir("/proc/self/task")) < before + 10 and not any(future.done() for future in futures)
    dist.barrier(other)
    assert torch.futures.wait_all(futures) == [2] * 1000


@pytest.mark.parametrize("messages", [False, True])
def test_futures_need_no_thread_each(messages):
    run(lambda rank: check_futures_need_no_thread_each(rank, messages))


def check_a_receive_times_out_only_while_waited_for(rank):
    last, short = dist.get_world_size() - 1, dist.new_group()
    short.set_timeout(timedelta(seconds=0.3))
    work = dist.irecv(x := torch.zeros(1), last, short) if rank == 0 else None
    if rank == 0:
        time.sleep(0.7)
        assert not work.is_completed()
    dist.barrier()
    if rank == last:
        short.set_timeout(timedelta(seconds=60))
        dist.send(torch.ones(1), 0, short)
    dist.barrier()
    if rank == 0:
        assert work.wait() and x == 1
        with pytest.raises(dist.DistBackendError, match=f"receive from global rank {last} with tag 0 timed out"):
            dist.recv(x, last, short)
    dist.barrier()


def check_a_longer_timeout_holds_for_every_call(rank):
    last, group = dist.get_world_size() - 1, dist.new_group()
    set_timeout = getattr(dist, "set_timeout", None) or (lambda timeout, group: group.set_timeout(timeout))
    set_timeout(timedelta(seconds=0.1), group)
    set_timeout(timedelta(seconds=60), group)
    for call in (
        lambda x: dist.all_reduce(x, group=group),
        lambda x: dist.all_reduce(x, group=group, async_op=True).get_future().wait(),
        lambda x: dist.all_reduce(x.to_sparse(), group=group),
        lambda x: dist.barrier(group),
        lambda x: dist.send(x, 0, group) if rank == last else rank or dist.recv(x, last, group),
        lambda x: dist.recv(x, 0, group) if rank == last else rank or dist.send(x, last, group),
    ):
        time.sleep(0.25 * (rank == last))
        call(torch.ones(1 << 18))
    set_timeout(timedelta(seconds=0.1), group)
    if rank != last:
        with pytest.raises(dist.DistBackendError, match="not arrived"):
            dist.all_reduce(torch.ones(1), group=group)
    dist.barrier()


@pytest.mark.parametrize(
    "check", [check_a_receive_times_out_only_while_waited_for, check_a_longer_timeout_holds_for_every_call]
)
def test_timeouts(check):
    run(check)


def test_profiler_sees_the_calls():
    def main(rank):
        with torch.profiler.profile(record_shapes=True) as profile:
            dist.all_reduce(torch.ones(2, 3))
            dist.broadcast(torch.ones(5), 0, async_op=True).wait()
            (dist.send if rank else dist.recv)(torch.ones(7), 1 - rank)
        shapes = {event.name: event.input_shapes for event in profile.events()}
        assert shapes["huddle:all_reduce"] == [[2, 3]] and shapes["huddle:broadcast"] == [[5]]
        assert shapes["huddle:send" if rank else "huddle:recv"] == [[7]] and "huddle:wait" in shapes

    run(main)
