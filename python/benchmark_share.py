"""Times a training step under huddle.share and its alternatives, and measures the ranks' memory.

    python benchmark_share.py

The model is 24 times Linear(1024, 1024) and LayerNorm, with fused AdamW and a batch of 8 on each of two ranks.
"""

import multiprocessing
import re
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import torch._dynamo  # The optimizers import it. Once, before the ranks are forked, is quicker.
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel
from torch.optim import AdamW, Optimizer

import harness
import huddle

LAYERS, WIDTH, BATCH = 24, 1024, 8
ROUNDS, WARM_UP, STEPS = 3, 3, 10

Setup = Callable[[nn.Module], tuple[nn.Module, Optimizer]]


def ddp(model: nn.Module) -> tuple[nn.Module, Optimizer]:
    return DistributedDataParallel(model), AdamW(model.parameters(), fused=True)


def zero(model: nn.Module) -> tuple[nn.Module, Optimizer]:
    return DistributedDataParallel(model), ZeroRedundancyOptimizer(model.parameters(), AdamW, fused=True)


def fsdp2(model: nn.Module) -> tuple[nn.Module, Optimizer]:
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for module in *model.children(), model:
        fully_shard(module, mesh=mesh)
    return model, AdamW(model.parameters(), fused=True)


def share(model: nn.Module) -> tuple[nn.Module, Optimizer]:
    return huddle.share(model), AdamW(model.parameters(), fused=True)


WAYS: dict[str, tuple[str, Setup]] = {
    "DDP on Gloo": ("gloo", ddp),
    "DDP on huddle": ("huddle", ddp),
    "ZeRO on Gloo": ("gloo", zero),
    "ZeRO on huddle": ("huddle", zero),
    "FSDP2 on Gloo": ("gloo", fsdp2),
    "FSDP2 on huddle": ("huddle", fsdp2),
    "huddle.share": ("huddle", share),
}


@dataclass(frozen=True)
class Result:
    milliseconds: float  # the slowest rank's median step
    mebibytes: float  # the sum of the ranks' PSS
    loss: float


def memory() -> float:
    """Returns the ranks' proportional set size in MiB, which counts a page that they share once."""
    dist.barrier()
    (kibibytes,) = re.findall(r"^Pss: +(\d+)", Path("/proc/self/smaps_rollup").read_text(), re.MULTILINE)
    dist.all_reduce(total := torch.tensor(int(kibibytes) / 1024))
    return total.item()


def measure(backend: str, setup: Setup) -> Result:
    """Trains in new processes, so that no other way's memory counts."""
    results = multiprocessing.SimpleQueue()

    def rank_main(rank: int) -> None:
        assert dist.group.WORLD.name() == backend, "unset HUDDLE_REPLACE_GLOO"
        torch.manual_seed(0)
        blocks = (nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH)) for _ in range(LAYERS))
        model, optimizer = setup(nn.Sequential(*blocks))
        inputs, targets = torch.randn(dist.get_world_size(), 2, BATCH, WIDTH)[rank]

        def step(probe: Callable[[], object] = lambda: None) -> torch.Tensor:
            optimizer.zero_grad()
            loss = nn.functional.mse_loss(model(inputs), targets)
            loss.backward()
            probe()
            optimizer.step()
            probe()
            return loss

        times, sizes = [], []
        for _ in range(WARM_UP + STEPS):
            start = time.perf_counter()
            step()
            times.append(time.perf_counter() - start)
        loss = step(lambda: sizes.append(memory()))
        dist.all_reduce(slowest := torch.tensor(statistics.median(times[WARM_UP:]) * 1e3), dist.ReduceOp.MAX)
        if rank == 0:
            results.put(Result(slowest.item(), max(sizes), loss.item()))

    harness.run(rank_main, backend=backend, seconds=600)
    return results.get()


def main() -> None:
    """Gives each way a turn in each round, and prints the medians. The losses show that all do the same work."""
    rounds = [[measure(*way) for way in WAYS.values()] for _ in range(ROUNDS)]
    times = [statistics.median(result.milliseconds for result in way) for way in zip(*rounds, strict=True)]
    sizes = [statistics.median(result.mebibytes for result in way) for way in zip(*rounds, strict=True)]
    print("| Way | Step, ms | Speed | Memory, MiB | Of DDP's | Loss |\n|---|--:|--:|--:|--:|--:|")
    for name, step, size, result in zip(WAYS, times, sizes, rounds[0], strict=True):
        print(
            f"| {name} | {step:.0f} | {times[0] / step:.2f} | {size:,.0f} | {size / sizes[0]:.0%} | {result.loss:.3f} |"
        )


if __name__ == "__main__":
    main()
