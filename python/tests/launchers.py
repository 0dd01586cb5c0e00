"""Runs scripts as users do: under torchrun, or under the huddle command that pip installed."""

import importlib.util
import os
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

# pip puts the command beside the package under --target, and otherwise with the environment's scripts.
_SITE = Path(importlib.util.find_spec("huddle").origin).parent.parent
HUDDLE = shutil.which("huddle", path=f"{_SITE / 'bin'}:{sysconfig.get_path('scripts')}")

# torchrun leaves a folder of logs behind.
_SCRATCH = tempfile.TemporaryDirectory()


def start(*args, cwd=None, **env):
    """Starts a command with these variables added to the environment. None removes one."""
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "TMPDIR": _SCRATCH.name} | env
    env = {name: str(value) for name, value in env.items() if value is not None}
    pipe = subprocess.PIPE
    return subprocess.Popen(map(str, args), cwd=cwd, env=env, stdout=pipe, stderr=pipe, text=True)


def finish(process, status=0):
    """Returns the standard output and error of a process that must end with this status."""
    try:
        out, err = process.communicate(timeout=300)
    finally:
        process.terminate()
    assert process.returncode == status, out + err
    return re.sub(r"(?m)^\[Gloo\] .*\n", "", out), err  # PyTorch 2.10 announces each group there.


def run(*args, **more):
    return finish(start(*args, **more))[0]


def torchrun(size, python=sys.executable):
    """Returns the start of a command line, to which a script and its arguments are added."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = "--master-addr", "127.0.0.1", "--master-port", free.getsockname()[1]
    return python, "-m", "torch.distributed.run", "--nproc-per-node", size, *place


def huddle_run(size, *flags, python=sys.executable, command=HUDDLE):
    """Is like torchrun."""
    return command, "run", "-n", size, "-prefix=false", *flags, python
