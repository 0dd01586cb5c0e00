"""The backend in interpreters of their own: its first use, their exit, and the example that outlives a rank."""

import sys
from pathlib import Path

import pytest
from launchers import huddle_run, run

from huddle import _build

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"

SUMS_AT_EXIT = """
import atexit

def last_metric(when):
    dist.all_reduce(x := torch.ones(1))
    dist.all_reduce(x, async_op=True).get_future().wait()
    peer = 1 - dist.get_rank()
    for work in dist.isend(x, peer), dist.irecv(got := torch.zeros(1), peer):
        work.wait()
    print(f"{when}:{got.item():.0f}")

atexit.register(last_metric, "before-torch")
import torch, torch.distributed as dist
atexit.register(last_metric, "before-group")
dist.init_process_group("huddle")
dist.all_reduce(torch.ones(1 << 20), async_op=True).get_future().then(lambda _: print("pending"))
"""


def test_exit_handlers_find_the_group_open():
    words = run(*huddle_run(2), "-c", SUMS_AT_EXIT).split()
    assert sorted(words) == sorted(2 * ["before-torch:4", "before-group:4", "pending"])


ONE_RANK_COMPILES = """
import datetime, os, sys, torch, torch.distributed as dist
store = dist.FileStore(sys.argv[1] + "/store")
rank = int(os.environ["RANK"])
if rank:
    os.environ.update(XDG_CACHE_HOME=sys.argv[1], CXX=sys.argv[1] + "/compiler")
store.set(str(rank), ""), store.wait(["0", "1"])
dist.init_process_group("huddle", store=store, rank=rank, world_size=2, timeout=datetime.timedelta(seconds=3))
dist.all_reduce(x := torch.ones(1))
print(int(x))
"""


def test_compiling_does_not_count_against_a_peers_timeout(tmp_path):
    binary, compiler = _build.build(_build.cache()), tmp_path / "compiler"
    compiler.write_text(f'#!/bin/sh\nwhile [ "$1" != -o ]; do shift; done\nsleep 5\ncp {binary} "$2"\n')
    compiler.chmod(0o755)
    assert run(*huddle_run(2), "-c", ONE_RANK_COMPILES, tmp_path).split() == ["2", "2"]
    assert (tmp_path / "huddle" / binary.name).exists()


def test_the_example_trains_on_after_two_deaths():
    alone = run(sys.executable, EXAMPLES / "train.py")
    out = run(*huddle_run(3, "-min", 1), EXAMPLES / "survive.py", "--kill", "0@40", "--kill", "2@70")
    assert "lost ranks [0]" in out and "lost ranks [1]" in out
    assert float(out.split()[-1]) == pytest.approx(float(alone.split()[-1]), abs=1e-5)
