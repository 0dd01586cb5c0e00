"""Compiles the backend for the PyTorch that is installed, ahead of its first use.

    python -m huddle.build [DIR]

The binary goes into the cache, or into DIR. One in the package's own folder "prebuilt" serves every user.
"""

import argparse
import sys
from pathlib import Path

from huddle import _build

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m huddle.build", description=__doc__.splitlines()[0])
    parser.add_argument("directory", nargs="?", type=Path, metavar="DIR", help="default: the user's cache")
    try:
        print(_build.build(parser.parse_args().directory or _build.cache()))
    except RuntimeError as failure:
        sys.exit(str(failure))
