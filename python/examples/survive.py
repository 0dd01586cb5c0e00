"""Trains on after a rank dies, and reaches the loss that train.py does.

huddle run -n 3 -min 1 python examples/survive.py --kill 0@40
"""

import argparse
import os
import signal

import torch
import torch.distributed as dist
from torch import nn

import huddle

STEPS, BATCH, FEATURES, CLASSES = 100, 120, 32, 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kill", action="append", default=[], metavar="RANK@STEP", help="have that rank kill itself")
    args = parser.parse_args()

    torch.manual_seed(0)
    teacher = torch.randn(FEATURES, CLASSES)
    model = nn.Sequential(nn.Linear(FEATURES, 64), nn.Tanh(), nn.Linear(64, CLASSES))
    batches = [torch.randn(BATCH, FEATURES) for _ in range(STEPS + 1)]
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    done = 0

    def loss_on(module: nn.Module, x: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(module(x), (x @ teacher).argmax(1), reduction="sum") / BATCH

    def train() -> None:
        nonlocal done
        # A call that failed here may have succeeded on another survivor, so all take up rank 0's state.
        state = [done, model.state_dict(), optimizer.state_dict()]
        dist.broadcast_object_list(state, 0)
        done = state[0]
        model.load_state_dict(state[1])
        optimizer.load_state_dict(state[2])

        parallel = nn.parallel.DistributedDataParallel(model, init_sync=False)
        rank, size = dist.get_rank(), dist.get_world_size()
        while done < STEPS:
            if f"{os.environ['RANK']}@{done}" in args.kill:
                os.kill(os.getpid(), signal.SIGKILL)
            optimizer.zero_grad()
            (loss_on(parallel, batches[done][rank::size]) * size).backward()
            optimizer.step()
            done += 1
        dist.barrier()

    dist.init_process_group("huddle")
    while True:
        try:
            train()
            break
        except RuntimeError:
            if not (lost := huddle.lost_ranks()):
                raise
        dist.shrink_group(lost)
        if dist.get_rank() == 0:
            print(f"lost ranks {lost} after {done} steps; going on with {dist.get_world_size()}")

    if dist.get_rank() == 0:
        print(f"loss {loss_on(model, batches[STEPS]):.6f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
