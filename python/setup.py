"""Builds libhuddle.so into the package, from the Go module that holds this directory."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

MODULE = Path(__file__).resolve().parent.parent


class BuildLibrary(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return fullname.replace(".", os.sep) + ".so"

    def build_extension(self, ext: Extension) -> None:
        library = Path(self.get_ext_fullpath(ext.name))
        library.parent.mkdir(parents=True, exist_ok=True)
        # Go also writes a header there, which is not the library's.
        with tempfile.TemporaryDirectory() as scratch:
            built = Path(scratch, library.name)
            command = ["go", "build", "-buildmode=c-shared", "-buildvcs=false", "-o", str(built), "./cmd/libhuddle"]
            subprocess.run(command, cwd=MODULE, env=os.environ | {"CGO_ENABLED": "1"}, check=True)
            shutil.copy(built, library)
        sources = library.with_name("csrc")
        sources.mkdir(exist_ok=True)
        shutil.copy(MODULE / "cmd/libhuddle/huddle.h", sources)


class WheelForEveryPython(bdist_wheel):
    """The library is loaded with ctypes, so it depends on the platform alone."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    ext_modules=[Extension("huddle.libhuddle", sources=[])],
    cmdclass={"build_ext": BuildLibrary, "bdist_wheel": WheelForEveryPython},
)
