"""Runs a function on several ranks, for the tests and the benchmark.

The ranks are forked, which is much quicker than importing torch again. So this process must
never make a group itself.
"""

import contextlib
import multiprocessing
import multiprocessing.connection
import os
import secrets
import subprocess
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta

import torch
import torch.distributed as dist

from huddle import _build

LINK = "wire"  # the interface that joins the hosts


def fork_ranks(main: Callable[[int], None], size: int, seconds: float = 60, killed: Sequence[int] = ()) -> None:
    """Calls main with each rank, and raises unless all succeed but those that are to be killed."""

    def child(rank: int) -> None:
        torch.set_num_threads(1)
        main(rank)

    _build.build(_build.cache())  # before the clock starts
    ranks = [multiprocessing.get_context("fork").Process(target=child, args=(rank,)) for rank in range(size)]
    for rank in ranks:
        rank.start()
    deadline = time.monotonic() + seconds
    try:
        while any(rank.is_alive() for rank in ranks):
            if time.monotonic() > deadline:
                raise TimeoutError(f"ranks {[r for r in range(size) if ranks[r].is_alive()]} have not ended")
            multiprocessing.connection.wait([rank.sentinel for rank in ranks if rank.is_alive()], 0.1)
    finally:
        for rank in ranks:
            rank.kill()
            rank.join()
    codes = [rank.exitcode for rank in ranks]
    if codes != [-9 if rank in killed else 0 for rank in range(size)]:
        raise RuntimeError(f"the ranks ended with {codes}")


def run(
    main: Callable[[int], None],
    size: int = 2,
    backend: str | None = "huddle",
    hosts: Sequence[str] = (),
    seconds: float = 60,
    killed: Sequence[int] = (),
    before: Callable[[int], object] = lambda rank: None,
) -> None:
    """Is fork_ranks within a process group. hosts, if given, has each rank's network namespace.

    Each rank calls before ahead of making the group.
    """

    def rank_main(rank: int) -> None:
        os.environ["GLOO_SOCKET_IFNAME"] = LINK if hosts else "lo"
        if hosts:
            with open(f"/run/netns/{hosts[rank]}") as namespace:
                os.setns(namespace, os.CLONE_NEWNET)
        before(rank)
        # The timeout is longer than the harness's, so that an error in a test is never one of these.
        timeout = timedelta(seconds=2 * seconds)
        dist.init_process_group(backend, f"file://{directory}/store", timeout, size, rank)
        # Gloo fails a rank that is still connecting if its peer exits.
        store = dist.distributed_c10d._get_default_store()
        store.set(f"connected/{rank}", "")
        store.wait([f"connected/{peer}" for peer in range(size)])
        try:
            main(rank)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        if dist.is_initialized():
            dist.destroy_process_group()

    with tempfile.TemporaryDirectory() as directory:
        fork_ranks(rank_main, size, seconds, killed)


@contextlib.contextmanager
def two_hosts() -> Iterator[tuple[str, str]]:
    """Makes two network namespaces that reach only each other, and yields their names. It needs root."""

    def ip(command: str) -> None:
        subprocess.run(["ip", *command.split()], check=True)

    a, b = (f"huddle-{secrets.token_hex(4)}" for _ in range(2))
    with contextlib.ExitStack() as undo:
        for name in a, b:
            ip(f"netns add {name}")
            undo.callback(ip, f"netns delete {name}")
        ip(f"-n {a} link add {LINK} type veth peer name {LINK} netns {b}")
        for number, name in enumerate((a, b), 1):
            ip(f"-n {name} address add 192.0.2.{number}/24 dev {LINK}")
            ip(f"-n {name} link set {LINK} up")
            ip(f"-n {name} link set lo up")
        yield a, b
