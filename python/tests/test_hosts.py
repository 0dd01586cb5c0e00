"""Groups that span hosts. Ranks that meet in different directories or networks are on different hosts."""

import itertools
import json
import os
import re
import shutil
import signal
import time
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from cases import MOVING, REDUCING, Setting, check
from test_callbacks import check_callbacks_keep_their_place
from test_failures import check_bad_input, check_bad_messages, check_mismatches, die
from test_groups import check_split_group, members
from test_memory import fork, status
from test_parallel import check_ddp, check_fsdp, check_power_sgd_with_many_buckets
from test_work import (
    check_a_longer_timeout_holds_for_every_call,
    check_a_receive_times_out_only_while_waited_for,
    check_barrier_completes_earlier_calls,
    check_futures_need_no_thread_each,
    check_messages_to_itself,
    check_receives_match_in_order,
    check_tags_and_any_source,
)
from torch.distributed import DistBackendError, ReduceOp
from torch.testing import assert_close

import harness
import huddle
from huddle._groups import spans_hosts

GUARANTEES = json.loads((Path(__file__).parents[2] / "collective/tier/testdata/guarantees.json").read_text())


@pytest.fixture
def run(tmp_path):
    """Runs ranks on the hosts that a string such as "aab" gives."""

    def run(main, layout, **more):
        harness.run(main, len(layout), before=lambda r: os.environ.update(HUDDLE_DIR=str(tmp_path / layout[r])), **more)

    return run


def check_results(rank):
    gloo, size = dist.new_group(backend="gloo"), dist.get_world_size()
    assert spans_hosts(None)
    for case, rows, strided in itertools.product(REDUCING + MOVING, [1, 20_001], [False, True]):
        check(case, gloo, rows=rows, strided=strided, background=strided)
    for case in REDUCING:
        check(case, gloo, dtype=torch.int32, op=ReduceOp.BXOR)
        sums, means = (case(Setting(dist.group.WORLD, op=op)) for op in (ReduceOp.SUM, ReduceOp.AVG))
        assert all(torch.equal(total, size * mean) for total, mean in zip(sums, means, strict=True))
    for case in REDUCING + MOVING:
        case(Setting(dist.group.WORLD, rows=0))


@pytest.mark.parametrize("layout", ["abab", "abc"])
def test_results(run, layout):
    run(check_results, layout)


@pytest.mark.skipif(
    not os.environ.get("HUDDLE_TEST_PRIVILEGED") and (os.geteuid() != 0 or not shutil.which("ip")),
    reason="needs root and iproute2",
)
def test_hosts_that_are_networks():
    with harness.two_hosts() as (a, b):
        harness.run(check_results, 3, hosts=[a, a, b])


def test_one_path_may_name_two_volumes_and_two_paths_one(tmp_path):
    def enter(rank):
        (place := tmp_path / "aab"[rank]).mkdir(exist_ok=True)
        os.chdir(place)
        os.environ["HUDDLE_DIR"] = str(place / "meet") if rank == 1 else "meet"

    def main(rank):
        assert members(rank) == [0, 1, 2] and set(huddle.stats().waited_for) == ({2} if rank == 2 else {0, 1})

    harness.run(main, 3, before=enter)


def test_every_dtype_and_operator_gives_what_one_host_does(run):
    def main(rank):
        def values(r, dtype):
            special = [0.0, -0.0, float("nan"), float("inf")] if dtype.is_floating_point else [0, 1, -1, 127]
            column = torch.tensor([special[(i >> 2 * r) & 3] for i in range(16)] + [r + 2])
            return column.to(dtype)

        alone = dist.new_group([0, 1])
        pair = dist.new_group([1, 2])
        integers = [getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
        arithmetic = [ReduceOp.SUM, ReduceOp.PRODUCT, ReduceOp.MIN, ReduceOp.MAX]
        for dtype, op in [
            *itertools.product([torch.half, torch.bfloat16, torch.float, torch.double], [*arithmetic, ReduceOp.AVG]),
            *itertools.product([*integers, torch.bool], [*arithmetic, ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR]),
            *itertools.product([torch.complex64, torch.int8, torch.uint64], [ReduceOp.SUM, ReduceOp.AVG]),
        ]:
            results = []
            for group in alone, pair:
                if dist.get_rank(group) >= 0:
                    dist.all_reduce(x := values(dist.get_rank(group), dtype), op, group)
                    results.append(str(x.tolist()))  # As text, NaNs are equal and the two zeros are not.
            assert len(set(results)) == 1, (dtype, op, results)

    run(main, "aab")


def test_only_the_column_changes(run):
    def main(rank):
        def fresh():
            return torch.full((4, 3), float(rank))

        for call, want in [
            (lambda x: dist.broadcast(x, 1), 1),
            (lambda x: dist.all_reduce(x), 1),
            (lambda x: dist.scatter(x, None if rank else [torch.full([4], 9.0)] * 2), 9),
            (lambda x: dist.all_gather_into_tensor(x, torch.full([2], 9.0)), 9),
            (lambda x: dist.recv(x, 0) if rank else dist.send(x, 1), 0),
        ]:
            call((matrix := fresh())[:, 0])
            assert (matrix[:, 0] == want).all() and (matrix[:, 1:] == rank).all()

    run(main, "ab")


def test_shared_memory_within_each_host(run):
    def main(rank):
        dist.all_reduce(x := huddle.empty(1 << 20).fill_(1))
        assert (x == 4).all() and huddle.stats().bytes >= x.nbytes
        shared = huddle.shared_empty(4)
        shared[rank] = 1
        dist.barrier()
        with pytest.raises(DistBackendError, match="shared memory"):
            dist.all_reduce(shared)
        assert shared.tolist() == ([1, 1, 0, 0] if rank < 2 else [0, 0, 1, 1])
        rows = huddle.shared_empty((2, 4, 4))
        dist.all_to_all_single(rows[1, rank], rows[0, rank].fill_(rank))
        assert rows[1, rank].tolist() == [0, 1, 2, 3]
        within, _ = dist.new_subgroups(2)
        dist.broadcast(x, group_src=0, group=within)
        assert huddle.stats(within).calls == 1 and not spans_hosts(within)

    run(main, "aabb")


@pytest.mark.parametrize(
    "check_layer",
    [
        check_ddp,
        check_fsdp,
        check_power_sgd_with_many_buckets,
        check_callbacks_keep_their_place,
        check_split_group,
        check_barrier_completes_earlier_calls,
        check_a_longer_timeout_holds_for_every_call,
        check_a_receive_times_out_only_while_waited_for,
        check_tags_and_any_source,
        check_receives_match_in_order,
        check_messages_to_itself,
    ],
)
def test_as_on_one_host(run, check_layer):
    run(check_layer, "aab")


@pytest.mark.parametrize("check_errors", [check_bad_input, check_mismatches, check_bad_messages])
def test_errors_as_on_one_host(run, check_errors):
    run(check_errors, "ab")


def test_a_timeout_of_centuries(run):
    def main(rank):
        group = dist.new_group(timeout=timedelta(days=400 * 365))
        time.sleep(0.1 * rank)
        dist.barrier(group)

    run(main, "ab")


def test_futures_of_messages_need_no_thread_each(run):
    run(lambda rank: check_futures_need_no_thread_each(rank, messages=True), "ab")


def test_sends_succeed_though_their_receiver_exits_at_once(run):
    def main(rank):
        works = [(dist.irecv if rank else dist.isend)(x, 1 - rank) for x in torch.ones(100, 1)]
        assert all(work.wait() for work in works)
        if rank:
            die()

    run(main, "ab", killed=[1])


def test_a_child_may_drop_the_last_work_of_a_destroyed_group(run):
    def main(rank):
        group = dist.new_group()
        works = [(dist.irecv if rank else dist.isend)(torch.ones(1), 1 - rank, group)]
        works[0].wait()
        dist.barrier()
        dist.destroy_process_group(group)
        del group
        assert status(fork(lambda: (signal.alarm(30), works.clear()))) == 0

    run(main, "ab")


def test_the_profiler_sees_a_message_once(run):
    def main(rank):
        with torch.profiler.profile() as profile:
            (dist.recv if rank else dist.send)(torch.ones(1), 1 - rank)
        names = [event.name for event in profile.events() if re.fullmatch(r"\w+:(send|recv)", event.name)]
        assert names == ["huddle:recv" if rank else "huddle:send"]

    run(main, "ab")


def test_a_message_within_a_shared_tensor(run):
    def main(rank):
        x, n = huddle.shared_empty(3 << 21, dtype=torch.int32), 1 << 22
        if rank == 0:
            dist.send(torch.arange(n, out=x[:n]), 1)
        if rank == 1:
            dist.recv(x[-n:], 0)
            assert torch.equal(x[-n:], torch.arange(n))
        dist.barrier()

    run(main, "aab")


@pytest.mark.parametrize("how", ["timeout", "abort", "destroy", "exit"])
def test_a_receive_from_any_rank_ends(run, how):
    def main(rank):
        group = dist.new_group()
        work = None if rank else dist.irecv(torch.ones(1), group=group)
        dist.barrier()
        if how == "timeout":
            group.set_timeout(timedelta(seconds=0.1))
        if how == "abort" and rank == 2:
            group.abort()
        if (how == "destroy" and not rank) or (how == "exit" and rank):
            dist.destroy_process_group(group)
        if not rank:
            text = {"timeout": "timed out", "abort": "by global rank 2", "destroy": "closed", "exit": "lost the link"}
            with pytest.raises(DistBackendError, match=text[how]):
                work.wait()
        dist.barrier()

    run(main, "aab")


@pytest.mark.parametrize("victim", [0, 1])
@pytest.mark.parametrize("message", [False, True])
def test_a_death_in_the_middle_of_a_transfer(run, message, victim):
    def main(rank):
        dist.broadcast(pid := torch.tensor(os.getpid()), victim)
        x = torch.full([1 << 24], 1 - rank, dtype=torch.int32)
        work = (dist.irecv if rank else dist.isend)(x, 1 - rank) if message else dist.broadcast(x, 0, async_op=True)
        if rank:
            while not x[0]:
                pass
            os.kill(int(pid), signal.SIGKILL)
        with pytest.raises(DistBackendError, match=f"rank {victim}"):
            work.wait()
            dist.barrier()

    run(main, "ab", killed=[victim])


def call_of(spec):
    """Returns a function that makes a call of the table, and its src and dst."""
    kind, root = spec["kind"], spec.get("root")
    dtype = getattr(torch, spec.get("dtype", "float32"))
    op = getattr(ReduceOp, {"mean": "AVG", "xor": "BXOR"}.get(name := spec.get("op", "sum"), name.upper()))
    src, dst, want = (
        torch.tensor([float(x) if x == "nan" else x for x in spec.get(name, spec.get("dst", []))], dtype=dtype)
        for name in ("src", "dst", "want")
    )

    def on_root(tensor):
        return list(tensor.chunk(4)) if dist.get_rank() == root else None

    calls = {
        "barrier": dist.barrier,
        "allreduce": lambda: dist.all_reduce(dst, op),
        "reduce": lambda: dist.reduce(dst, root, op),
        "broadcast": lambda: dist.broadcast(dst, root),
        "reducescatter": lambda: dist.reduce_scatter_tensor(dst, src, op),
        "allgather": lambda: dist.all_gather_into_tensor(dst, src),
        "gather": lambda: dist.gather(src, on_root(dst), root),
        "scatter": lambda: dist.scatter(dst, on_root(src), root),
        "alltoall": lambda: dist.all_to_all_single(dst, src),
    }
    return calls[kind], src, dst, want


def layout_of(case):
    return "".join(host * count for host, count in zip("abcd", case["hosts"], strict=False))


WORKING = [case for case in GUARANTEES if case["call"].get("error") != "broken"]


@pytest.mark.parametrize("layout", sorted({layout_of(case) for case in WORKING}))
def test_the_guarantees_that_package_tier_has_too(run, layout):
    def main(rank):
        for case in filter(lambda case: layout_of(case) == layout, WORKING):
            spec = case["call"] | case["ranks"][rank]
            call, src, dst, want = call_of(spec)
            before = src.clone()
            if "error" in spec:
                with pytest.raises(DistBackendError, match=r"disagree|bad argument"):
                    call()
            else:
                call()
            if spec.get("same"):
                dist.broadcast(want := dst.clone(), 0)
            assert_close((src, dst), (before, want), rtol=0, atol=0, equal_nan=True, msg=case["name"])
            assert members(rank) == [0, 1, 2, 3]

    run(main, layout)


@pytest.mark.parametrize("case", [case for case in GUARANTEES if case not in WORKING], ids=lambda case: case["name"])
def test_deaths_and_timeouts_reach_every_host(run, tmp_path, case):
    [(odd, does)] = [(rank, spec["does"]) for rank, spec in enumerate(case["ranks"]) if "does" in spec]

    def main(rank):
        told, others = dist.FileStore(str(tmp_path / "told")), [f"told{r}" for r in range(4) if r != odd]
        dist.barrier()
        if does == "stall":
            dist.group.WORLD.set_timeout(timedelta(seconds=2))
        told.set(f"ready{rank}", "")
        told.wait([f"ready{r}" for r in range(4)])
        if rank == odd:
            die() if does == "die" else told.wait(others)
        for call in call_of(case["call"] | case["ranks"][rank])[0], dist.barrier:
            with pytest.raises(DistBackendError, match=f"rank {odd}"):
                call()
        # Nobody may learn of it from a survivor's exit.
        told.set(f"told{rank}", "")
        told.wait(others)

    run(main, layout_of(case), killed=[odd] if does == "die" else [])


def test_a_death_within_a_reduction_and_the_survivors_shrink(run):
    def main(rank):
        x = torch.ones(1 << 20)
        if rank == 3:
            dist.all_reduce(x)
            for _ in range(1000):
                dist.all_reduce(x, async_op=True)
            time.sleep(0.05)
            die()
        with pytest.raises(DistBackendError, match="rank 3"):
            while True:
                dist.all_reduce(x)
        with pytest.raises(DistBackendError, match="spans hosts"):
            huddle.lost_ranks()
        dist.shrink_group([3])
        assert members(rank) == [0, 1, 2]

    run(main, "aabb", killed=[3])
