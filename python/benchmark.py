"""Times huddle against Gloo, taking turns in the same processes, and prints the medians.

    python benchmark.py [--seconds S] [CASE ...]

The case "hosts" needs root, to make its network namespaces.
"""

import argparse
import ctypes
import functools
import itertools
import os
import statistics
import time
from collections.abc import Callable, Iterator

import torch
import torch._dynamo  # The optimizers import it. Once, before the ranks are forked, is quicker.
import torch.distributed as dist
from torch import nn
from torch.nn import functional

import benchmark_share
import harness

Step = Callable[[], object]
Case = Callable[[dist.ProcessGroup], Step]


def all_reduce(size: int) -> Case:
    def case(group: dist.ProcessGroup) -> Step:
        tensor = torch.zeros(size // 4)
        return lambda: dist.all_reduce(tensor, group=group)

    return case


def small_calls() -> Iterator[tuple[str, Case]]:
    one, two, parts = torch.zeros(2), torch.zeros(4), [torch.zeros(2), torch.zeros(2)]
    other = torch.zeros(2)
    yield "barrier", lambda group: lambda: dist.barrier(group)
    yield "broadcast, 8 B", lambda group: lambda: dist.broadcast(one, 0, group)
    yield "all_gather, 8 B", lambda group: lambda: dist.all_gather(parts, one, group)
    # PyTorch 2.14 renames these, and then warns of the old names.
    gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
    scatter = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor
    yield "all_gather_single, 8 B", lambda group: lambda: gather(two, one, group)
    yield "reduce_scatter_single, 8 B", lambda group: lambda: scatter(one, two, group=group)
    yield "all_to_all_single, 8 B", lambda group: lambda: dist.all_to_all_single(one, other, group=group)


def background_calls() -> Iterator[tuple[str, Case]]:
    start = functools.partial(dist.all_reduce, torch.zeros(2), async_op=True)
    yield "all_reduce, 8 B, async, then wait", lambda group: lambda: start(group=group).wait()
    yield "all_reduce, 8 B, async, through its future", lambda group: lambda: start(group=group).get_future().wait()


def decode(group: dist.ProcessGroup) -> Step:
    """One token through 12 transformer blocks of width 512, split as Megatron does, with 128 tokens cached."""
    width, heads, cached, own = 512, 8 // group.size(), 128, 512 // group.size()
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
            dist.all_reduce(y, group=group)
            x = x + y
            y = functional.linear(functional.gelu(functional.linear(functional.layer_norm(x, [width]), up)), down)
            dist.all_reduce(y, group=group)
            x = x + y

    return step


def ddp(group: dist.ProcessGroup) -> Step:
    """Forward, backward and SGD on 10 layers of 1,000 by 1,000, with a batch of 8 on each rank."""
    layers = [layer for _ in range(10) for layer in (nn.Linear(1000, 1000), nn.ReLU())]
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers), process_group=group)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    batch = torch.randn(8, 1000)

    def step() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return step


def compare(name: str, case: Case, gloo: dist.ProcessGroup, seconds: float) -> None:
    """Gives the two backends turns of about 20 ms, and times each call. A figure is the slowest rank's median."""
    steps = case(gloo), case(dist.group.WORLD)

    def slowest(seconds: float) -> float:
        dist.all_reduce(agreed := torch.tensor(seconds, dtype=torch.float64), dist.ReduceOp.MAX)
        return agreed.item()

    def turn(step: Step, calls: int) -> list[float]:
        dist.barrier()
        marks = [time.perf_counter()]
        for _ in range(calls):
            step()
            marks.append(time.perf_counter())
        return [end - start for start, end in itertools.pairwise(marks)]

    calls = [max(1, round(0.02 / slowest(statistics.median(turn(step, 7))))) for step in steps]
    times: list[list[float]] = [[], []]
    start, turns = time.perf_counter(), 0
    while turns < 15 or slowest(time.perf_counter() - start) < seconds:
        for i, step in enumerate(steps):
            times[i] += turn(step, calls[i])
        turns += 1
    theirs, ours = (slowest(statistics.median(each)) * 1e6 for each in times)
    if dist.get_rank() == 0:
        print(f"| {name} | {theirs:,.1f} | {ours:,.1f} | {theirs / ours:.2f} |", flush=True)


def keep_freed_memory() -> None:
    """Stops malloc from giving back the top of its heap.

    Both backends' tensors share that heap, and whichever lay at its top would be paged in again at every step.
    """
    trim_threshold, mmap_threshold = -1, -3
    ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
    ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)


def main() -> None:
    sizes = {"8 B": 8, "16 KiB": 16 << 10, "1 MiB": 1 << 20, "16 MiB": 16 << 20}
    cases = {
        "all_reduce": [(f"all_reduce, {name}", all_reduce(size)) for name, size in sizes.items()],
        "async": list(background_calls()),
        "small": list(small_calls()),
        "decode": [("tensor-parallel decode step", decode)],
        "ddp": [("DDP step", ddp)],
        "share": [],  # It has ranks and a table of its own.
        "hosts": [("all_reduce, 16 MiB, 2 hosts of 2 ranks", all_reduce(16 << 20))],
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(cases))
    parser.add_argument("--seconds", type=float, default=3, help="for each row")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(cases):
        parser.error(f"there is no case {unknown.pop()}")

    def ranks_main(names: list[str]) -> Callable[[int], None]:
        def rank_main(_: int) -> None:
            keep_freed_memory()
            gloo = dist.new_group(backend="gloo")
            assert gloo.name() == "gloo", "unset HUDDLE_REPLACE_GLOO"
            for name in names:
                for title, case in cases[name]:
                    compare(title, case, gloo, args.seconds)

        return rank_main

    names = args.cases or [name for name in cases if name != "hosts" or os.geteuid() == 0]
    if names != ["share"]:
        print("| Case | Gloo, µs | huddle, µs | Ratio |\n|---|--:|--:|--:|", flush=True)
    harness.run(ranks_main([name for name in names if name != "hosts"]), seconds=3600)
    if "hosts" in names:
        with harness.two_hosts() as (a, b):
            harness.run(ranks_main(["hosts"]), 4, hosts=[a, a, b, b], seconds=3600)
    if "share" in names:
        print(flush=True)
        benchmark_share.main()


if __name__ == "__main__":
    main()
