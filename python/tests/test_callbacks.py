"""Futures' callbacks that make calls, or wait."""

import random
import time

import pytest
import torch
import torch.distributed as dist
from torch.utils._python_dispatch import TorchDispatchMode

from harness import run


def start(x):
    return dist.all_reduce(x, async_op=True).get_future()


def check_callbacks_keep_their_place(rank):
    """All ranks run one random program, with different pauses. Calls that paired wrongly would give other sums."""
    program, pauses = random.Random(0), random.Random(rank)
    for _ in range(30):
        xs = torch.arange(1.0, 13)[:, None].clone()
        futures, ends = [start(xs[0])], []
        for x in xs[1:]:
            time.sleep(pauses.choice([0, 0, 0, 0.002]))
            earlier = program.choice(futures)
            match program.randrange(5):
                case 0 | 1:
                    futures.append(start(x))
                case 2:
                    futures.append(earlier.then(lambda _, x=x: dist.all_reduce(x)))
                case 3:
                    futures.append(earlier.then(lambda _, x=x: start(x).wait()))
                case 4:
                    ends.append(end := torch.futures.Future())
                    earlier.add_done_callback(lambda _, x=x, end=end: end.set_result(dist.all_reduce(x)))
        torch.futures.wait_all(futures + ends)
        assert torch.equal(xs[:, 0], torch.arange(1.0, 13) * dist.get_world_size())


def test_callbacks_keep_their_place():
    run(check_callbacks_keep_their_place, 3)


def test_a_callback_may_wait_for_another_call():
    def main(rank):
        def again(future):
            return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

        if rank:
            dist.recv(torch.empty(1), 0)
        future = dist.all_reduce(torch.ones(1), async_op=True).get_future().then(again)
        if not rank:
            dist.send(torch.empty(1), 1)
        assert future.wait() == 4

    run(main)


@pytest.mark.parametrize("how", ["collectives", "messages", "first collected", "second collected", "both collected"])
def test_a_callback_may_wait_for_a_later_future(how):
    def main(rank):
        other, xs = dist.new_group(), torch.ones(2, 1)
        if rank:
            dist.barrier(other)
            for x in xs:
                dist.send(2 * x, 0) if how == "messages" else dist.all_reduce(x)
                time.sleep(0.1)
            return
        first, second = (dist.irecv(x, 1).get_future() if how == "messages" else start(x) for x in xs)
        first = torch.futures.collect_all([first]) if how.startswith(("first", "both")) else first
        second = torch.futures.collect_all([second]) if how.startswith(("second", "both")) else second
        total = first.then(lambda _: second.wait() and xs.sum())
        dist.barrier(other)
        assert total.wait() == 4

    run(main)


@pytest.mark.parametrize("what", ["a later call", "a later call's callback", "another group"])
def test_a_callback_that_waits_stays_ahead_of_the_next_call(what):
    def main(rank):
        other, xs = dist.new_group(), torch.tensor([[1.0], [10.0], [100.0], [1000.0]])

        def meet(_=None):
            return dist.barrier(other, async_op=True).get_future().wait()

        if rank:
            meet()
            for x in xs[:2]:
                start(x)
            if what != "a later call":
                time.sleep(0.1)
                meet()
            for x in xs[2:]:
                dist.all_reduce(x)
        else:
            if what == "another group":
                first, second = (torch.futures.collect_all([start(x)]) for x in xs[:2])
                first = first.then(lambda _: (meet(), dist.all_reduce(xs[2])))
                last = second.then(lambda _: dist.all_reduce(xs[3]))
            else:
                first = start(xs[0]).then(lambda _: second.wait() and dist.all_reduce(xs[2]))
                second, last = start(xs[1]), start(xs[3])
            if what == "a later call's callback":
                torch.futures.collect_all([second]).then(meet)
            meet()
            torch.futures.wait_all([first, last])
        assert xs.flatten().tolist() == [2, 20, 200, 2000]

    run(main)


@pytest.mark.parametrize("call", ["barrier", "message"])
def test_a_messages_callback_may_wait_for_what_anothers_does(call):
    def main(rank):
        x, other, begun = torch.ones(1), dist.new_group(), torch.futures.Future()
        last = (lambda: (dist.send if rank else dist.recv)(x, 1 - rank, tag=4)) if call == "message" else dist.barrier
        if rank:
            for tag in 1, 2:
                dist.barrier(other)
                dist.send(x, 0, tag=tag)
            dist.recv(x, 0, tag=3)
            last()
            return
        first, second = (dist.irecv(x.clone(), 1, tag=tag).get_future() for tag in (1, 2))
        ends = [first.then(lambda _: begun.set_result(None) or last()), second.then(lambda _: dist.send(x, 1, tag=3))]
        dist.barrier(other)
        begun.wait()
        dist.barrier(other)
        torch.futures.wait_all(ends)

    run(main)


def test_attaching_a_callback_is_no_operation_to_a_tracer_or_a_mode():
    class Refuses(TorchDispatchMode):
        def __torch_dispatch__(self, operator, *_):
            raise AssertionError(operator)

    def main(rank):
        other, ends = dist.new_group(), []
        if rank:
            dist.barrier(other)
        futures = start(torch.ones(1)), (own := torch.futures.Future())

        def attach(x):
            ends.extend(future.then(lambda _: 1) for future in futures)
            return x

        with Refuses():
            attach(None)
        torch.jit.trace(attach, torch.ones(1), check_trace=False)
        own.set_result(None)
        if not rank:
            dist.barrier(other)
        assert torch.futures.wait_all(ends) == [1] * 4

    run(main)


def test_another_futures_callback_calls_in_gloos_order():
    def main(rank):
        other, (a, b, c) = dist.new_group(), torch.tensor([[1.0], [10.0], [100.0]])
        if rank:
            dist.barrier(other)
        first, _ = start(a), start(b)
        if rank:
            first.wait()
        last = torch.futures.collect_all([first]).then(lambda _: start(c).wait())
        if not rank:
            dist.barrier(other)
        last.wait()
        assert (a, b, c) == (2, 20, 200)

    run(main)


def test_destroying_a_group_lets_its_callbacks_finish():
    def main(rank):
        group, x = dist.new_group(), torch.ones(1)

        def again(_):
            time.sleep(0.1)
            group.allreduce([x]).wait()

        if rank:
            dist.barrier()
        future = dist.all_reduce(x, group=group, async_op=True).get_future().then(again)
        if not rank:
            dist.barrier()
        dist.destroy_process_group(group)
        future.wait()
        assert x == 4

    run(main)


def test_a_callback_that_destroys_its_group_lets_later_calls_finish():
    def main(rank):
        group, xs = dist.new_group(), torch.ones(2, 1)
        if rank:
            dist.barrier()
        first = dist.all_reduce(xs[0], group=group, async_op=True).get_future()
        first = first if rank else first.then(lambda _: dist.destroy_process_group(group))
        second = dist.all_reduce(xs[1], group=group, async_op=True).get_future()
        if not rank:
            dist.barrier()
        torch.futures.wait_all([first, second])
        assert (xs == 2).all()

    run(main)


def test_a_failure_reaches_the_callback_and_its_future():
    def main(rank):
        time.sleep(0.1 * rank)
        with pytest.raises(RuntimeError, match="disagree"):
            start(torch.ones(1 + rank)).then(lambda done: done.value()).wait()

    run(main)
