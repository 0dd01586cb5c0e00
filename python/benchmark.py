"""Times huddle against Gloo, each in processes of its own, which take turns.

    python benchmark.py [--rounds N] [--seconds S] [CASE ...]

The case "hosts" needs root, to make its network namespaces.
"""

import argparse
import contextlib
import ctypes
import functools
import itertools
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor

import torch
import torch._dynamo  # The optimizers import it. Once, before the ranks are forked, is quicker.
import torch.distributed as dist
from torch import nn
from torch.nn import functional

import benchmark_share
import harness

Step = Callable[[], object]
Case = Callable[[], Step]  # A rank calls it once, in its group.

BACKENDS = "gloo", "huddle"
TURN = 0.02  # seconds


def all_reduce(size: int) -> Case:
    return lambda: functools.partial(dist.all_reduce, torch.zeros(size // 4))


def small_calls() -> Iterator[tuple[str, Case]]:
    one, two, parts = torch.zeros(2), torch.zeros(4), [torch.zeros(2), torch.zeros(2)]
    other = torch.zeros(2)
    yield "barrier", lambda: dist.barrier
    yield "broadcast, 8 B", lambda: lambda: dist.broadcast(one, 0)
    yield "all_gather, 8 B", lambda: lambda: dist.all_gather(parts, one)
    # PyTorch 2.14 renames these, and then warns of the old names.
    gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
    scatter = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor
    yield "all_gather_single, 8 B", lambda: lambda: gather(two, one)
    yield "reduce_scatter_single, 8 B", lambda: lambda: scatter(one, two)
    yield "all_to_all_single, 8 B", lambda: lambda: dist.all_to_all_single(one, other)


def background_calls() -> Iterator[tuple[str, Case]]:
    start = functools.partial(dist.all_reduce, torch.zeros(2), async_op=True)
    yield "all_reduce, 8 B, async, then wait", lambda: lambda: start().wait()
    yield "all_reduce, 8 B, async, through its future", lambda: lambda: start().get_future().wait()


def decode() -> Step:
    """One token through 12 transformer blocks of width 512, split as Megatron does, with 128 tokens cached."""
    width, heads, cached, own = 512, 8 // dist.get_world_size(), 128, 512 // dist.get_world_size()
    shapes = (3 * own, width), (width, own), (4 * own, width), (width, 4 * own)
    blocks = [[torch.randn(shape) / width for shape in shapes] for _ in range(12)]
    caches = [torch.randn(2, heads, cached, own // heads) for _ in blocks]

    @torch.inference_mode()
    def step() -> None:
        x = torch.ones(1, width)
        for (qkv, out, up, down), cache in zip(blocks, caches, strict=True):
            q, *kv = functional.linear(functional.layer_norm(x, [width]), qkv).view(3, heads, 1, -1)
            cache[:, :, -1:] = torch.stack(kv)
            attended = functional.scaled_dot_product_attention(q[None], cache[:1], cache[1:])
            y = functional.linear(attended.view(1, own), out)
            dist.all_reduce(y)
            x = x + y
            y = functional.linear(functional.gelu(functional.linear(functional.layer_norm(x, [width]), up)), down)
            dist.all_reduce(y)
            x = x + y

    return step


def ddp() -> Step:
    """Forward, backward and SGD on 10 layers of 1,000 by 1,000, with a batch of 8 on each rank."""
    layers = [layer for _ in range(10) for layer in (nn.Linear(1000, 1000), nn.ReLU())]
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    batch = torch.randn(8, 1000)

    def step() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return step


def ddp_keeping_pages() -> Step:
    """Is ddp, where malloc does not give the gradients' pages back to the system at each step."""
    trim_threshold, mmap_threshold = -1, -3
    ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
    ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
    return ddp()


def slowest(seconds: float) -> float:
    dist.all_reduce(agreed := torch.tensor(seconds, dtype=torch.float64), dist.ReduceOp.MAX)
    return agreed.item()


def time_calls(step: Step, calls: int) -> list[float]:
    dist.barrier()
    marks = [time.perf_counter()]
    for _ in range(calls):
        step()
        marks.append(time.perf_counter())
    return [end - start for start, end in itertools.pairwise(marks)]


def race(case: Case, turns: int, hosts: Sequence[str]) -> list[float]:
    """Starts a job on each backend, lets them take turns, and returns the median call of each one's slowest rank."""
    size = len(hosts) or 2
    turn_begins = multiprocessing.Barrier(len(BACKENDS) * size)
    medians = multiprocessing.Array("d", len(BACKENDS))

    def job_main(job: int) -> None:
        def own_turns() -> Iterator[None]:
            for owner in itertools.cycle(range(len(BACKENDS))):
                turn_begins.wait(timeout=300)
                if owner == job:
                    yield

        def rank_main(_: int) -> None:
            assert dist.group.WORLD.name() == BACKENDS[job], "unset HUDDLE_REPLACE_GLOO"
            step, own = case(), own_turns()
            next(own)
            calls = max(1, round(TURN / slowest(statistics.median(time_calls(step, 7)))))
            times = [each for _ in itertools.islice(own, turns) for each in time_calls(step, calls)]
            for _ in range(len(BACKENDS) - job):  # until the last job's last turn has ended
                turn_begins.wait(timeout=300)
            medians[job] = slowest(statistics.median(times))

        harness.run(rank_main, size, BACKENDS[job], hosts, seconds=3600)

    harness.fork_ranks(job_main, len(BACKENDS), seconds=3600)
    return list(medians)


SIZES = {"8 B": 8, "16 KiB": 16 << 10, "1 MiB": 1 << 20, "16 MiB": 16 << 20}
CASES = {
    "all_reduce": [(f"all_reduce, {name}", all_reduce(size)) for name, size in SIZES.items()],
    "async": list(background_calls()),
    "small": list(small_calls()),
    "decode": [("tensor-parallel decode step", decode)],
    "ddp": [("DDP step", ddp), ("DDP step, with malloc keeping its pages", ddp_keeping_pages)],
    "hosts": [("all_reduce, 16 MiB, 2 hosts of 2 ranks", all_reduce(16 << 20))],
    "share": [],  # It has ranks and a table of its own.
}


def one_round(names: list[str], turns: int) -> dict[str, list[float]]:
    times = {}
    for name in names:
        with harness.two_hosts() if name == "hosts" else contextlib.nullcontext(()) as hosts:
            times |= {title: race(case, turns, sorted(2 * hosts)) for title, case in CASES[name]}
    return times


def compare(names: list[str], rounds: int, seconds: float) -> None:
    """Prints each backend's median over the rounds, and the range of the rounds' ratios."""
    turns = max(5, round(seconds / (rounds * len(BACKENDS) * TURN)))
    # How many pages a step faults in depends on where its heap's blocks lie, and forked processes
    # would repeat their parent's luck. So each round has an interpreter of its own.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as interpreters:
        results = [interpreters.submit(one_round, names, turns).result() for _ in range(rounds)]
    print("| Case | Gloo, µs | huddle, µs | Ratio | Of single rounds |\n|---|--:|--:|--:|--:|")
    for title in results[0]:
        times = [result[title] for result in results]
        theirs, ours = (statistics.median(backend) * 1e6 for backend in zip(*times, strict=True))
        ratios = [gloo / huddle for gloo, huddle in times]
        print(
            f"| {title} | {theirs:,.1f} | {ours:,.1f} | {theirs / ours:.2f} | {min(ratios):.2f} to {max(ratios):.2f} |"
        )
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--rounds", type=int, default=9, help="each in new processes")
    parser.add_argument("--seconds", type=float, default=3, help="for each row, unless its calls are long")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}")
    if args.rounds < 1:
        parser.error("there must be at least one round")

    names = args.cases or [name for name in CASES if name != "hosts" or os.geteuid() == 0]
    if names != ["share"]:
        compare(names, args.rounds, args.seconds)
    if "share" in names:
        benchmark_share.main()


if __name__ == "__main__":
    main()
