"""Trains a small classifier with DistributedDataParallel. The loss is the same for any number of ranks.

python examples/train.py
huddle run -n 3 python examples/train.py --compile
torchrun --standalone --nproc-per-node 2 examples/train.py --backend gloo
"""

import argparse

import torch
import torch.distributed as dist
from torch import nn

STEPS, BATCH, FEATURES, CLASSES = 100, 120, 32, 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--backend", default="huddle")
    parser.add_argument("--compile", action="store_true", help="run the model through torch.compile")
    args = parser.parse_args()

    torch.manual_seed(0)
    teacher = torch.randn(FEATURES, CLASSES)
    model: nn.Module = nn.Sequential(nn.Linear(FEATURES, 64), nn.Tanh(), nn.Linear(64, CLASSES))
    rank, size = 0, 1
    if dist.is_torchelastic_launched():
        dist.init_process_group(args.backend)
        rank, size = dist.get_rank(), dist.get_world_size()
        model = nn.parallel.DistributedDataParallel(model)
    forward = torch.compile(model) if args.compile else model

    def loss_on(x: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(forward(x), (x @ teacher).argmax(1), reduction="sum")

    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for _ in range(STEPS):
        share = torch.randn(BATCH, FEATURES)[rank::size]
        optimizer.zero_grad()
        (loss_on(share) * size / BATCH).backward()  # DistributedDataParallel averages over the ranks.
        optimizer.step()

    with torch.no_grad():
        loss = loss_on(torch.randn(BATCH, FEATURES)) / BATCH
    if rank == 0:
        print(f"loss {loss:.6f}")
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
