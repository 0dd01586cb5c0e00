"""Trains a convolutional network on Fashion-MNIST, with one copy of the weights for all the ranks.

huddle run -n 2 python examples/share.py
huddle run -n 2 python examples/share.py --ddp
"""

import argparse
import gzip
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn

import huddle

BATCH = 120  # over all the ranks


def load(folder: Path, part: str) -> tuple[Tensor, Tensor]:
    def read(name: str, header: int) -> Tensor:
        data = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(data), dtype=torch.uint8, offset=header)

    return read("images-idx3", 16).view(-1, 1, 28, 28), read("labels-idx1", 8).long()


def network() -> nn.Module:
    def block(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(2), nn.BatchNorm2d(outputs), nn.ReLU()
        )

    head = nn.Flatten(), nn.Linear(32 * 7 * 7, 512), nn.ReLU(), nn.Linear(512, 10)
    return nn.Sequential(block(1, 16), block(16, 32), *head).to(memory_format=torch.channels_last)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--ddp", action="store_true", help="use DistributedDataParallel instead")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist", help="has the four .gz files")
    args = parser.parse_args()
    if not args.data.is_dir():
        parser.error(f"there is no {args.data}; install Debian's dataset-fashion-mnist, or give --data")
    images, labels = load(args.data, "train")
    test_images, test_labels = load(args.data, "t10k")

    dist.init_process_group("huddle")
    rank, size = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)  # so that the ranks shuffle alike
    model = nn.parallel.DistributedDataParallel(network()) if args.ddp else huddle.share(network())
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=args.epochs * len(images) // BATCH)

    for epoch in range(1, args.epochs + 1):
        start = time.perf_counter()
        model.train()
        for batch in torch.randperm(len(images)).split(BATCH):
            own = batch[rank::size]
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[own] / 255), labels[own]).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()

        model.eval()
        with torch.no_grad():
            guesses = torch.cat([model(some / 255).argmax(1) for some in test_images[rank::size].split(500)])
        right = (guesses == test_labels[rank::size]).sum()
        dist.all_reduce(right)
        if rank == 0:
            print(f"epoch {epoch}: test accuracy {right / len(test_labels):.2%}, {time.perf_counter() - start:.1f} s")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
