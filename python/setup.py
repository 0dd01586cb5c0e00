"""Builds the Go parts of the package: libhuddle.so, and the huddle command."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools import Command, Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build import build
from setuptools.command.build_ext import build_ext
from setuptools.command.sdist import sdist
from setuptools.errors import SetupError

HERE = Path(__file__).resolve().parent
# An sdist carries the Go module inside it. In a checkout, the module holds this directory.
MODULE = HERE / "go" if (HERE / "go").is_dir() else HERE.parent
LIBRARY, COMMAND = "./cmd/libhuddle", "./cmd/huddle"
PREBUILD = os.environ.get("HUDDLE_PREBUILD") == "1"

# The libraries of glibc that manylinux lets a wheel use, and the first policy for both amd64 and arm64.
GLIBC = re.compile(r"(libc|libdl|libm|libpthread|libresolv|librt|ld-linux-[\w-]+)\.so\.\d")
OLDEST_GLIBC = 17


def go(*args: str, **env: str) -> str:
    if not shutil.which("go"):
        raise SetupError("building huddle needs Go and a C compiler, and there is no go on the PATH")
    env = os.environ | {"CGO_ENABLED": "1", "GOWORK": "off"} | env
    return subprocess.check_output(["go", *args], cwd=MODULE, env=env, text=True)


def go_build(package: str, output: Path, *flags: str, **env: str) -> None:
    output.parent.mkdir(parents=True, exist_ok=True)
    # Go writes a header beside a library, which is not huddle.h.
    with tempfile.TemporaryDirectory() as scratch:
        built = Path(scratch, output.name)
        go("build", "-trimpath", "-buildvcs=false", *flags, "-o", str(built), package, **env)
        output.unlink(missing_ok=True)  # A running job may have it mapped.
        shutil.copy(built, output)


def go_list(template: str, **env: str) -> set[str]:
    """Expands a template for each package that the library and the command are made of."""
    return set(go("list", "-deps", "-f", template, LIBRARY, COMMAND, **env).splitlines())


class BuildAfresh(build):
    """Keeps the files of an earlier build out of the wheel. The backend is compiled from all that are in csrc."""

    def run(self) -> None:
        shutil.rmtree(Path(self.build_lib, "huddle"), ignore_errors=True)
        super().run()


class BuildLibrary(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return fullname.replace(".", os.sep) + ".so"

    def library(self) -> Path:
        return Path(self.get_ext_fullpath(self.extensions[0].name)).resolve()

    def build_extension(self, ext: Extension) -> None:
        # The backend finds the library by its soname, among those that are loaded.
        go_build(LIBRARY, self.library(), "-buildmode=c-shared", "-ldflags=-s -extldflags=-Wl,-soname,libhuddle.so")

    def run(self) -> None:
        super().run()
        package = self.library().parent
        (package / "csrc").mkdir(exist_ok=True)
        shutil.copyfile(MODULE / LIBRARY / "huddle.h", package / "csrc/huddle.h")
        (package / "NOTICES").write_text(notices())
        if PREBUILD:
            prebuild(package)


def notices() -> str:
    """Returns the licences of the other code that the binaries contain."""
    modules = go_list("{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}")
    texts = []
    for line in ["Go " + go("env", "GOROOT").strip(), *sorted(modules)]:
        name, directory = line.split(" ", 1)
        texts += [f"==== {name} ====\n\n{path.read_text()}" for path in Path(directory).glob("LICENSE*")]
    return "\n".join(texts)


def prebuild(package: Path) -> None:
    if not importlib.util.find_spec("torch"):
        raise SetupError("HUDDLE_PREBUILD=1 needs PyTorch: install it, and give pip --no-build-isolation")
    # With -m, Python looks in the working directory first.
    subprocess.run([sys.executable, "-B", "-m", "huddle.build", package / "prebuilt"], cwd=package.parent, check=True)


class BuildCommand(Command):
    """Installs the Go binary itself as the script, so that no Python stands between it and its signals."""

    def initialize_options(self) -> None:
        self.build_dir = None

    def finalize_options(self) -> None:
        self.set_undefined_options("build", ("build_scripts", "build_dir"))

    def get_source_files(self) -> list[str]:
        return []

    def run(self) -> None:
        go_build(COMMAND, Path(self.build_dir, "huddle"), "-ldflags=-s", CGO_ENABLED="0")


class SdistWithGo(sdist):
    def make_release_tree(self, base_dir: str, files: list[str]) -> None:
        super().make_release_tree(base_dir, files)
        sources = {MODULE / "go.mod", MODULE / "go.sum"}
        for arch in "amd64", "arm64":
            for folder in go_list("{{with .Module}}{{if .Main}}{{$.Dir}}{{end}}{{end}}", GOOS="linux", GOARCH=arch):
                sources.update(Path(folder).iterdir())
        for source in sources:
            if source.is_file() and not source.name.endswith("_test.go"):
                copy = Path(base_dir, "go", source.relative_to(MODULE))
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, copy)


class WheelForEveryPython(bdist_wheel):
    """Nothing in the wheel uses Python's C API, so its tag depends on the platform alone."""

    def get_tag(self) -> tuple[str, str, str]:
        platform = super().get_tag()[2]
        library = self.get_finalized_command("build_ext").library()
        # A prebuilt backend needs PyTorch's libraries and the C++ library that go with them, which no tag expresses.
        if library.exists() and not PREBUILD and (minor := glibc_needed(library)):
            platform = re.sub("^linux", f"manylinux_2_{minor}", platform)
        return "py3", "none", platform


def glibc_needed(library: Path) -> int | None:
    """Returns n if glibc 2.n is all that a library needs, and otherwise None."""
    text = subprocess.check_output(["readelf", "-dVW", library], env=os.environ | {"LC_ALL": "C"}, text=True)
    libraries = re.findall(r"\(NEEDED\).*\[(.*)\]", text)
    versions = [re.fullmatch(r"GLIBC_2\.(\d+)[.\d]*", name) for name in re.findall(r"Name: (\S+)\s+Flags", text)]
    if not versions or not all(versions) or not all(map(GLIBC.fullmatch, libraries)):
        return None
    return max(OLDEST_GLIBC, *(int(version[1]) for version in versions))


setup(
    ext_modules=[Extension("huddle.libhuddle", sources=[])],
    scripts=["huddle"],
    cmdclass={
        "build": BuildAfresh,
        "build_ext": BuildLibrary,
        "build_scripts": BuildCommand,
        "sdist": SdistWithGo,
        "bdist_wheel": WheelForEveryPython,
    },
)
