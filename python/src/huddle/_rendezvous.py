"""Under `huddle run`, gives PyTorch a store that no rank hosts, so that any rank may die.

The launcher holds an empty file in memory for each attempt. HUDDLE_STORE is a path to it, and its name has the
MASTER_PORT that it stands for. Any other port gets PyTorch's own store, as does a torchrun inside `huddle run`.
"""

import importlib
import os
from datetime import timedelta

import torch.distributed as dist


def register() -> None:
    """Takes over the store behind env:// and tcp://, if `huddle run` started this process."""
    if not os.environ.get("HUDDLE_STORE"):
        return
    module = importlib.import_module("torch.distributed.rendezvous")  # A function hides it in its package.
    over_tcp = module._create_c10d_store

    def create(host: str, port: int, rank: int, size: int, timeout: timedelta, use_libuv: bool = True) -> dist.Store:
        if host in ("127.0.0.1", "localhost") and _stands_for(str(port)):
            return _open(rank, size, timeout)
        return over_tcp(host, port, rank, size, timeout, use_libuv)

    module._create_c10d_store = create  # type: ignore[attr-defined]


def carries_on(size: int) -> bool:
    """Reports whether a world of this size is the job of a `huddle run -min`, whose ranks may die before they meet."""
    env = os.environ
    is_the_job = _stands_for(env.get("MASTER_PORT", "")) and env.get("HUDDLE_SIZE") == str(size)
    return is_the_job and env.get("HUDDLE_MIN", str(size)) != str(size)


def _stands_for(port: str) -> bool:
    try:
        return os.readlink(os.environ.get("HUDDLE_STORE", "")) == f"/memfd:store-{port} (deleted)"
    except OSError:  # This process has a /proc of its own, or no such launcher.
        return False


def _open(rank: int, size: int, timeout: timedelta) -> dist.Store:
    """Returns keys that no earlier world has used, as a new server would. PyTorch names each world's groups alike."""
    store = dist.FileStore(os.environ["HUDDLE_STORE"])
    store.set_timeout(timeout)
    world = store.add(f"worlds of {size}/{rank}", 1)
    return dist.PrefixStore(f"world {world} of {size}", store)
