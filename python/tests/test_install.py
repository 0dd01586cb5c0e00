"""The package as users get it, in interpreters of its own. Building it needs Go and git."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).resolve().parent.parent
EXAMPLE = PACKAGE / "examples" / "train.py"
PIP = ("-m", "pip", "-q", "--no-cache-dir", "--disable-pip-version-check")
OFFLINE = ("--no-build-isolation", "--no-deps", "--no-index")


def python(*args, cwd=None, **env):
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo"} | {name: str(value) for name, value in env.items()}
    result = subprocess.run(
        [sys.executable, *map(str, args)], cwd=cwd, env=env, capture_output=True, text=True, timeout=600
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def torchrun(*args, **more):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    place = "--master-addr", "127.0.0.1", "--master-port", port
    return python("-m", "torch.distributed.run", "--nproc-per-node", 2, *place, *args, **more)


@pytest.fixture(scope="module")
def loss_alone():
    return float(python(EXAMPLE).split()[-1])


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_training_under_torchrun(source, loss_alone, tmp_path):
    site, path = tmp_path / "site", os.environ["PATH"]
    if source == "wheel":
        python(*PIP, "wheel", *OFFLINE, "-w", tmp_path, PACKAGE)
        [wheel] = tmp_path.glob("huddle-*-py3-none-manylinux_*.whl")
        python(*PIP, "install", *OFFLINE, "--target", site, wheel, PATH=(path := ""))  # without Go or a C compiler
    else:
        python(*PIP, "install", *OFFLINE, "--target", site, f"git+file://{PACKAGE.parent}#subdirectory=python")
    assert (site / "huddle" / "libhuddle.so").exists()
    loss = float(torchrun(EXAMPLE, cwd=tmp_path, PYTHONPATH=site, PATH=path).split()[-1])
    assert loss == pytest.approx(loss_alone, abs=1e-5) and loss < 1


ASKS_FOR_GLOO = """
import sys, torch, torch.distributed as dist
assert "libhuddle" not in open("/proc/self/maps").read()
for backend in "cpu:gloo", "gloo", None:
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    assert backend is None or dist.get_backend() == backend
    torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))(torch.ones(1)).backward()
    print(dist.group.WORLD.name(), dist.new_group(backend="gloo").name())
    dist.destroy_process_group()
"""


def test_gloo_is_replaced_on_request():
    assert python("-c", ASKS_FOR_GLOO, HUDDLE_REPLACE_GLOO=1).split() == ["huddle"] * 6
    assert python("-c", ASKS_FOR_GLOO) == python("-c", ASKS_FOR_GLOO, TORCH_DEVICE_BACKEND_AUTOLOAD=0)


LEAVES_WORK_BEHIND = """
import os, subprocess, sys, huddle, torch, torch.distributed as dist
dist.init_process_group("huddle")
assert os.environ["HUDDLE_JOINED"].endswith(f"@{os.getpid()}")
other = dist.new_group()
if dist.get_rank() == 0:
    dist.all_reduce(huddle.empty(4321), async_op=True).get_future()
    dist.irecv(torch.ones(1), 1).get_future()
    dist.all_reduce(torch.ones(3).to_sparse(), group=other, async_op=True)
    dist.recv(torch.ones(1), 1, tag=1)
else:
    while "4321 float32" not in subprocess.check_output([sys.argv[1], "inspect", "-json"], text=True):
        pass
    dist.send(torch.ones(1), 0, tag=1)
    try:
        dist.recv(torch.ones(1), 0)
    except dist.DistBackendError as error:
        print(error)
"""


def test_inspect_sees_calls_that_are_pending_and_exit_ends_them(tmp_path):
    command = tmp_path / "huddle"
    subprocess.run(["go", "build", "-buildvcs=false", "-o", command, "./cmd/huddle"], cwd=PACKAGE.parent, check=True)
    (script := tmp_path / "script.py").write_text(LEAVES_WORK_BEHIND)
    assert "peer lost: rank 0" in torchrun(script, command)
