"""Mismatches, bad input, deaths, signals and forks."""

import mmap
import os
import signal
import sys
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.distributed import DistBackendError, ReduceOp
from torch.utils.data import DataLoader

import huddle
from harness import run


def still_works():
    dist.all_reduce(x := torch.ones(1))
    assert x == dist.get_world_size()


def check_mismatches(rank, background=False):
    def fails(call, *args, match):
        with pytest.raises(DistBackendError, match=match):
            if work := call(*args, async_op=background):
                work.wait()
        still_works()

    fails(dist.all_reduce, x := torch.ones(3 + rank), match="rank 0 has .*3 float32.*rank 1 has .*4 float32")
    assert (x == 1).all()
    fails(dist.all_reduce, torch.ones(3, dtype=[torch.half, torch.bfloat16][rank]), match="rank 1 has .*bfloat16")
    fails(dist.all_reduce, torch.ones(3), [ReduceOp.SUM, ReduceOp.MAX][rank], match="rank 1 has .*max")
    fails(dist.broadcast, torch.ones(3), rank, match="root 1")
    fp8 = [torch.float8_e4m3fn, torch.float8_e5m2][rank]
    fails(dist.broadcast, torch.ones(3).to(fp8), 0, match="float8_e5m2")
    lists = [torch.ones(1 + rank), torch.ones(2 - rank)]
    fails(lambda async_op: dist.group.WORLD.allreduce_coalesced(lists), match="rank 1 has .*2 float32, 1 float32")
    mixed = [torch.ones(1), torch.ones(1, dtype=torch.int32)][: 1 + rank]
    fails(lambda async_op: dist.group.WORLD.allreduce_coalesced(mixed), match="rank 1 has .*int32")
    assert mixed[0] == 1
    fails(dist.all_reduce, torch.ones(3).to_sparse() if rank else torch.ones(3), match="sparse")
    fails(dist.all_reduce, torch.ones(3 + rank).to_sparse(), match=r"rank 1 has .*\[4\]")
    fails(dist.all_to_all_single, torch.ones(2), torch.ones(2 + rank), [1, 1], [1 + rank, 1], match="disagree")


@pytest.mark.parametrize("background", [False, True])
def test_mismatches(background):
    run(lambda rank: check_mismatches(rank, background))


def freed():
    x = torch.ones(8)[4:]
    x.untyped_storage().resize_(0)
    return x


BAD_INPUT = {
    "integer type": lambda: dist.all_reduce(torch.ones(4), ReduceOp.BAND),
    "bool has no AVG": lambda: dist.all_reduce(torch.ones(4, dtype=torch.bool), ReduceOp.AVG),
    "scale would be left behind": lambda: dist.broadcast(
        torch.quantize_per_tensor(torch.ones(4), 0.1, 0, torch.qint8), 0
    ),
    "not nested": lambda: dist.all_reduce(torch.nested.nested_tensor([torch.ones(1), torch.ones(3)])),
    "not Mkldnn": lambda: dist.all_reduce(torch.ones(4).to_mkldnn()),
    "not SparseCsr": lambda: dist.all_reduce(torch.ones(2, 2).to_sparse_csr()),
    "not reduced": lambda: dist.all_reduce(torch.ones(4).to(torch.float8_e5m2)),
    "PREMUL_SUM": lambda: dist.all_reduce(torch.ones(4), dist._make_nccl_premul_sum(2.0)),
    "dense tensors": lambda: dist.broadcast(torch.ones(4).to_sparse(), 0),
    "only ReduceOp.SUM": lambda: dist.all_reduce(torch.ones(4).to_sparse(), ReduceOp.MAX),
    "freed": lambda: dist.all_reduce(freed()),
    "no memory of its own": lambda: torch.vmap(dist.all_reduce)(torch.ones(2, 4)),
    "expanded": lambda: dist.all_reduce(torch.ones(1).expand(4)),
    "root 7": lambda: dist.broadcast(torch.ones(4), group_src=7),
    "root 4294967296": lambda: dist.broadcast(torch.ones(4), group_src=1 << 32),
    "3 entries for 2 ranks": lambda: dist.all_gather([torch.ones(4) for _ in range(3)], torch.ones(4)),
    "do not make": lambda: dist.all_gather_into_tensor(torch.ones(7), torch.ones(4)),
    "different dtypes": lambda: dist.all_gather_into_tensor(torch.ones(8, dtype=torch.int32), torch.ones(4)),
    "do not split": lambda: dist.all_to_all_single(torch.ones(4), torch.ones(4), [5, -1], [2, 2]),
    "list of one": lambda: dist.group.WORLD.allreduce([torch.ones(4), torch.ones(4)]).wait(),
    "negative dimension": lambda: huddle.shared_empty([-1]),
}


def check_bad_input(rank):
    for text, call in BAD_INPUT.items():
        with pytest.raises(DistBackendError, match=text if rank else f"rank 1.*{text}"):
            call() if rank else dist.all_reduce(torch.ones(4))
        still_works()


def test_bad_input_fails_on_every_rank():
    run(check_bad_input)


def test_a_refused_list_changes_none_of_its_tensors():
    def main(rank):
        for op, last in (ReduceOp.BAND, torch.ones(2)), (ReduceOp.SUM, torch.ones(2).to(torch.float8_e5m2)):
            first = torch.tensor([1 + rank])
            with pytest.raises(DistBackendError, match="float"), dist._coalescing_manager():
                dist.all_reduce(first, op)
                dist.all_reduce(last, op)
            assert first == 1 + rank
            dist.distributed_c10d._world.pg_coalesce_state.clear()
            still_works()

    run(main)


def test_quantized_tensors_keep_their_values():
    def main(rank):
        x = torch.quantize_per_tensor(torch.tensor([1.0, 2.0]), 0.5 / (1 + rank), 0, torch.qint8)
        for call in lambda: dist.broadcast(x, 0), lambda: dist.all_gather([x, x.clone()], x):
            with pytest.raises(DistBackendError, match="dequantize"):
                call()
        assert x.dequantize().tolist() == [1, 2]

    run(main)


def check_bad_messages(rank):
    with pytest.raises(DistBackendError, match="tag -1"):
        dist.send(torch.ones(1), 1 - rank, tag=-1)
    with pytest.raises(DistBackendError, match="5 is not a rank"):
        dist.send(torch.ones(1), group_dst=5)
    for length in 3, 100_000:
        wrong = torch.zeros(length - 1), torch.zeros(length, dtype=torch.int32)
        early = [] if rank else [dist.irecv(x, 1) for x in wrong]
        dist.barrier()
        if rank:
            dist.send(torch.ones(length), 0)
            continue
        for work in early + [dist.irecv(x) for x in wrong]:
            with pytest.raises(DistBackendError, match="rank 1"):
                work.wait()
        dist.recv(x := torch.zeros(length), 1)
        assert (x == 1).all() and not any(x.any() for x in wrong)
    still_works()
    with pytest.raises(DistBackendError, match="dense tensors"):
        dist.send(torch.ones(1).to_sparse(), 0) if rank else dist.recv(torch.ones(1), 1)


def test_bad_messages():
    run(check_bad_messages)


@pytest.mark.parametrize("background", [False, True])
def test_read_only_memory(background):
    def main(rank):
        memory = mmap.mmap(-1, 1 << 22, prot=mmap.PROT_READ | (0 if rank else mmap.PROT_WRITE))
        x = torch.frombuffer(memory, dtype=torch.float32)
        with pytest.raises(DistBackendError, match="read-only" if rank else "aborted by rank 1"):
            if work := dist.all_reduce(x, async_op=background):
                work.wait()
            dist.barrier()

    run(main)


@pytest.mark.parametrize("size", [4096, 1 << 22])
def test_receiving_into_read_only_memory(size):
    def main(rank):
        x = torch.frombuffer(mmap.mmap(-1, size, prot=mmap.PROT_READ), dtype=torch.float32)
        with pytest.raises(DistBackendError, match="read-only"):
            dist.recv(x, 0) if rank else dist.send(x, 1)
            dist.barrier()

    run(main)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def test_a_death_names_the_rank_everywhere():
    def main(rank):
        pair = dist.new_group([1, 2])
        dist.barrier()
        if rank == 2:
            die()
        with pytest.raises(RuntimeError, match="rank 2 has died"):
            dist.all_reduce(torch.ones(1), async_op=True).get_future().wait()
        with pytest.raises(DistBackendError, match="rank 2 has died"):
            dist.barrier()
        if rank == 1:
            with pytest.raises(DistBackendError, match="rank 1 here is global rank 2"):
                dist.recv(torch.ones(1), 2, pair)

    run(main, 3, killed=[2])


def test_a_death_fails_ddp():
    def main(rank):
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
        loss = model(torch.ones(2)).sum()
        if rank:
            die()
        with pytest.raises(RuntimeError, match="rank 1 has died"):
            loss.backward()

    run(main, killed=[1])


def test_a_death_fails_new_group():
    def main(rank):
        if rank:
            die()
        with pytest.raises(DistBackendError, match="rank 1 has died"):
            dist.new_group()

    run(main, killed=[1])


def test_survivors_make_a_new_group():
    def main(rank):
        if rank == 2:
            die()
        with pytest.raises(DistBackendError, match="rank 2 has died"):
            dist.barrier()
        time.sleep(2.5 * rank)  # longer than a meeting waits for a rank that it thinks is lost
        dist.all_reduce(x := torch.ones(1), group=dist.new_group([0, 1]))
        assert x == 2

    run(main, 3, killed=[2])


class Stuck(torch.utils.data.Dataset):
    """Keeps a DataLoader's worker alive until a file exists."""

    def __init__(self, path):
        self.path = path

    def __len__(self):
        return 2

    def __getitem__(self, index):
        deadline = time.monotonic() + 100
        while index and not self.path.exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        return os.getpid()


def test_a_death_is_noticed_while_workers_live(tmp_path):
    def main(rank):
        batches = iter(
            DataLoader(Stuck(tmp_path / "noticed"), num_workers=rank, multiprocessing_context="fork" if rank else None)
        )
        dist.broadcast(worker := next(batches).clone(), 1)
        if rank:
            die()
        with pytest.raises(DistBackendError, match="rank 1 has died"):
            dist.barrier()
        with open(f"/proc/{worker.item()}/stat") as stat:
            assert stat.read().rpartition(") ")[2][0] in "RSD"
        (tmp_path / "noticed").touch()

    run(main, seconds=60, killed=[1])


def test_a_forked_child_is_refused_and_harmless():
    def main(rank):
        shared = huddle.empty(1 << 20).fill_(1)
        if rank == 0 and (child := os.fork()) == 0:
            refused = 0
            for call in dist.barrier, dist.new_group, lambda: dist.isend(shared, 1 - rank), lambda: huddle.empty(1):
                try:
                    call()
                except DistBackendError as error:
                    refused += "forked" in str(error)
            del shared
            dist.destroy_process_group()
            os._exit(refused)
        assert rank or os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 4
        dist.all_reduce(shared)
        assert (shared == 2).all()
        dist.new_group()

    run(main)


BLOCKED = {
    "collective": lambda: dist.all_reduce(torch.ones(1)),
    "behind another": lambda: (dist.barrier(async_op=True), dist.barrier()),
    "wait": lambda: dist.barrier(async_op=True).wait(),
    "wait for a large call": lambda: dist.all_reduce(torch.ones(1 << 20), async_op=True).wait(),
    "recv beside another": lambda: (dist.irecv(torch.ones(1), 1, tag=1), dist.recv(torch.ones(1), 1)),
    "recv": lambda: dist.recv(torch.ones(1), 1),
    "send": lambda: dist.send(torch.ones(1 << 22), 1),
}


def signal_when_blocked(handler):
    """Signals until one arrives while the main thread is inside the library, and gives that one to handler."""

    def handle(number, frame):
        if frame.f_code.co_filename.endswith("_native.py"):
            signal.setitimer(signal.ITIMER_REAL, 0)
            handler(number, frame)

    signal.signal(signal.SIGALRM, handle)
    signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)


@pytest.mark.parametrize("name", BLOCKED)
def test_ctrl_c(name):
    def main(rank):
        other = dist.new_group()
        if not rank:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
            with pytest.raises(KeyboardInterrupt):
                BLOCKED[name]()
        dist.barrier(other)
        with pytest.raises(DistBackendError, match=r"[Ii]nterrupt"):
            dist.all_reduce(torch.ones(1))

    run(main)


def test_a_handler_that_returns_leaves_the_call_going():
    def main(rank):
        if rank:
            dist.recv(torch.ones(1), 0)
        else:
            signal.signal(signal.SIGALRM, lambda *_: dist.send(torch.ones(1), 1))
            signal.setitimer(signal.ITIMER_REAL, 0.2)
        still_works()

    run(main)


@pytest.mark.parametrize("name", ["collective", "wait", "wait for a large call", "recv"])
def test_a_handler_may_destroy_the_group_but_not_wait(name):
    def main(rank):
        def leave(*_):
            for call in dist.barrier, lambda: dist.recv(torch.ones(1), 1):
                with pytest.raises(DistBackendError, match="handler cannot"):
                    call()
            dist.destroy_process_group()
            sys.exit()

        if rank:
            with pytest.raises(DistBackendError, match="rank 0"):
                dist.recv(torch.ones(1), 0)
        else:
            signal_when_blocked(leave)
            with pytest.raises(SystemExit):
                BLOCKED[name]()

    run(main)


@pytest.mark.parametrize("how", ["group", "barrier"])
def test_timeouts_name_the_absent_ranks(how):
    def main(rank):
        short = timedelta(milliseconds=100)
        group = dist.new_group()
        if how == "group":
            group.set_timeout(short)
        if not rank:
            with pytest.raises(DistBackendError, match="ranks 1 and 2 have not arrived"):
                dist.barrier(group) if how == "group" else group.monitored_barrier(short)
        dist.barrier()

    run(main, 3)


def test_a_peers_timeout_names_the_absent_rank_globally():
    def main(rank):
        group = dist.new_group([1, 2, 3])
        if rank == 1:
            group.set_timeout(timedelta(milliseconds=100))
            with pytest.raises(DistBackendError, match="not arrived"):
                dist.barrier(group)
        elif rank == 3:
            with pytest.raises(DistBackendError, match="rank 1 here is global rank 2"):
                dist.barrier(group)
        dist.barrier()

    run(main, 4)


def test_calls_after_destroy():
    def main(rank):
        group = dist.new_group()
        pending = dist.irecv(torch.ones(1), 1 - rank, group)
        dist.destroy_process_group(group)
        with pytest.raises(DistBackendError, match="closed"):
            pending.wait()
        with pytest.raises(DistBackendError, match="closed"):
            group.barrier().wait()
        still_works()

    run(main)
