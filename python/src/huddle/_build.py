"""Compiles the C++ backend. One binary serves one build of PyTorch, which pip's isolated build cannot see."""

import fcntl
import functools
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import torch

PACKAGE = Path(__file__).resolve().parent
LIBRARY = PACKAGE / "libhuddle.so"
SOURCES = PACKAGE / "csrc"


def cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "huddle")


def _torch_library() -> Path:
    return Path(torch.__file__).with_name("lib").joinpath("libtorch_cpu.so").resolve()


def flags() -> list[str]:
    """Returns what a compiler or a linter needs to read the sources."""
    # A wheel has PyTorch's headers inside it. conda has them in its prefix. Either way they are beside lib.
    headers = _torch_library().parent.with_name("include")
    abi = int(torch.compiled_with_cxx11_abi())
    system = [] if headers == Path("/usr/include") else ["-isystem", str(headers)]
    return ["-std=c++20", f"-D_GLIBCXX_USE_CXX11_ABI={abi}", "-DUSE_DISTRIBUTED", *system, "-I", str(SOURCES)]


def unit() -> str:
    """Returns all the sources as one unit, since most of the time goes on reading PyTorch's headers."""
    return "".join(f"#include <{source.name}>\n" for source in sorted(SOURCES.glob("*.cpp")))


@functools.cache
def _name() -> str:
    build = torch.__version__, torch.version.git_version, _torch_library().stat().st_size, platform.machine()
    digest = hashlib.sha256(repr(build).encode())
    for source in [Path(__file__), *sorted(SOURCES.glob("*.[ch]*"))]:
        digest.update(source.read_bytes())
    return f"backend-{torch.__version__}-{digest.hexdigest()[:16]}.so"


def find() -> Path | None:
    """Returns the binary for this PyTorch, if there is one yet."""
    return next((path for folder in (PACKAGE / "prebuilt", cache()) if os.path.exists(path := folder / _name())), None)


def build(folder: Path) -> Path:
    """Returns the binary in folder. Of the processes that find none there, one compiles it and the rest wait."""
    binary = folder / _name()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with open(binary.with_suffix(".lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not binary.exists():
                _compile(binary.with_suffix(".partial")).rename(binary)
    except OSError as failure:
        advice = "set XDG_CACHE_HOME to a folder that can be written"
        raise RuntimeError(f"huddle cannot compile its backend into {folder}: {failure}; {advice}") from None
    return binary


def _compile(output: Path) -> Path:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    if not shutil.which(compiler[0]):
        raise RuntimeError(
            f"huddle compiles its backend once for each build of PyTorch, and there is no {compiler[0]}. "
            "Install g++, or set CXX to a C++20 compiler; or, on a machine that has one and the same PyTorch, "
            f"run `python -m huddle.build DIR`, and copy DIR to {PACKAGE / 'prebuilt'}"
        )
    print(f"huddle: compiling the backend for PyTorch {torch.__version__}; this is done once", file=sys.stderr)
    # The libraries are loaded before the backend is, so it needs their names and not their paths.
    libraries = [f"-L{_torch_library().parent}", "-ltorch_cpu", "-lc10", f"-L{PACKAGE}", "-lhuddle"]
    options = ["-O1", "-DNDEBUG", "-shared", "-fPIC", "-pthread", "-fvisibility-inlines-hidden", "-s", "-w"]
    command = [*compiler, *flags(), *options, "-x", "c++", "-", "-o", str(output), *libraries]
    done = subprocess.run(command, input=unit(), capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise RuntimeError(f"huddle could not compile its backend:\n{shlex.join(command)}\n{done.stderr[:4000]}")
    return output
