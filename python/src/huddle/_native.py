"""Loads the C++ backend, whose operators are torch.ops.huddle.*, and implements the two that it calls."""

import ctypes
import os
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from huddle import _build, _callbacks

ops = torch.ops.huddle
_loaded: list[torch.library.Library] = []


def loaded() -> bool:
    return bool(_loaded)


def load(binary: Path) -> None:
    """Waits until a group is made, because Go does not survive fork, and launchers fork after importing torch."""
    ctypes.CDLL(str(_build.LIBRARY))
    torch.ops.load_library(str(binary))
    library = torch.library.Library("huddle", "IMPL", "CompositeExplicitAutograd")
    library.impl("handle_signals", lambda: None)
    library.impl("add_gloo", _add_gloo)
    _callbacks.install()
    _loaded.append(library)


def _add_gloo(boxed: torch.ScriptObject, milliseconds: int) -> None:
    carrier = dist.ProcessGroup.unbox(boxed)
    timeout = timedelta(milliseconds=milliseconds)
    gloo = dist.ProcessGroupGloo(carrier.get_group_store(), carrier.rank(), carrier.size(), timeout)
    carrier._register_backend(torch.device("cpu"), dist.ProcessGroup.BackendType.GLOO, gloo)


def inherit_claim() -> None:
    """Puts in os.environ, which is a copy, the variable that keeps this rank's children out of its job."""
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    if claim := getenv(b"HUDDLE_JOINED"):
        os.environb[b"HUDDLE_JOINED"] = claim


def finish() -> None:
    """Ends the backend's threads, which take the GIL, before Python ends."""
    if _loaded:
        ops.finish()
