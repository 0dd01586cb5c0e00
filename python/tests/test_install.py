"""The package as users get it, in new environments outside the checkout. Building it needs Go and git.

HUDDLE_TEST_INSTALLS=1 adds the slow cases: git, torch.compile, and a wheel that carries the backend.
"""

import os
import sys
import zipfile
from pathlib import Path

import pytest
from launchers import finish, huddle_run, run, start, torchrun

PACKAGE = Path(__file__).resolve().parent.parent
EXAMPLE = PACKAGE / "examples" / "train.py"
PIP = "-m", "pip", "-q", "--no-cache-dir", "--disable-pip-version-check"
OFFLINE = "--no-build-isolation", "--no-deps", "--no-index"
ALONE = {"PYTHONPATH": None}  # That may lead to another copy of the package.
NO_TOOLS = {"PATH": "", "CXX": None}

slow = pytest.mark.skipif(not os.environ.get("HUDDLE_TEST_INSTALLS"), reason="set HUDDLE_TEST_INSTALLS=1")


def build_wheel(sdist, folder, **env):
    run(sys.executable, *PIP, "wheel", *OFFLINE, "-w", folder, sdist, cwd=folder, **ALONE, **env)
    [wheel] = folder.glob("*.whl")
    return wheel


def install(source, folder, **env):
    """Returns the programs' folder of a new environment, which has this one's PyTorch."""
    run(sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", folder)
    run(folder / "bin/python", *PIP, "install", *OFFLINE, "--ignore-installed", source, **ALONE, **env)
    return folder / "bin"


def train(programs, launcher, *flags, **env):
    python = programs / "python"
    command = (
        torchrun(2, python) if launcher == "torchrun" else huddle_run(2, python=python, command=programs / "huddle")
    )
    return float(run(*command, EXAMPLE, *flags, cwd=programs.parent, **ALONE, **env).split()[-1])


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    script = "import sys; from setuptools import build_meta; build_meta.build_sdist(sys.argv[1])"
    run(sys.executable, "-c", script, folder, cwd=PACKAGE)
    [archive] = folder.glob("*.tar.gz")
    return archive


@pytest.fixture(scope="module")
def wheel(sdist, tmp_path_factory):
    return build_wheel(sdist, tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="module")
def from_wheel(wheel, tmp_path_factory):
    return install(wheel, tmp_path_factory.mktemp("from_wheel"), **NO_TOOLS)


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    return install(f"git+file://{PACKAGE.parent}#subdirectory=python", tmp_path_factory.mktemp("from_git"))


@pytest.fixture(scope="module")
def gloos_loss(from_wheel):
    loss = train(from_wheel, "huddle run", "--backend", "gloo")
    assert loss < 1
    return pytest.approx(loss, abs=1e-5)


def test_the_wheel_is_one_that_an_index_takes(wheel):
    assert wheel.match("huddle-*-py3-none-manylinux_2_*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = {Path(name).name for name in archive.namelist()}
    sources = {path.name for path in (PACKAGE / "src/huddle").rglob("*") if path.suffix in (".py", ".cpp", ".hpp")}
    assert names >= sources | {"LICENSE", "NOTICES", "huddle", "huddle.h", "libhuddle.so", "py.typed"}


def test_the_command_is_installed(from_wheel):
    assert "self-test  ok on 2 processes" in run(from_wheel / "huddle", "doctor", **NO_TOOLS)
    for command in "top", "inspect":
        assert '"jobs"' in run(from_wheel / "huddle", command, "-json", **NO_TOOLS)


@pytest.mark.parametrize(
    "flags", [pytest.param([], id="eager"), pytest.param(["--compile"], id="compiled", marks=slow)]
)
@pytest.mark.parametrize("launcher", ["torchrun", "huddle run"])
@pytest.mark.parametrize("source", ["from_wheel", pytest.param("from_git", marks=slow)])
def test_training_reaches_gloos_loss(source, launcher, flags, gloos_loss, request):
    assert train(request.getfixturevalue(source), launcher, *flags) == gloos_loss


def test_without_a_compiler_or_a_binary_the_error_says_what_to_install(from_wheel, tmp_path):
    command = huddle_run(1, python=from_wheel / "python", command=from_wheel / "huddle")
    _, error = finish(start(*command, EXAMPLE, XDG_CACHE_HOME=tmp_path, **ALONE, **NO_TOOLS), status=1)
    assert "Install g++" in error and "python -m huddle.build" in error


@slow
def test_a_wheel_can_carry_the_backend(sdist, gloos_loss, tmp_path):
    programs = install(build_wheel(sdist, tmp_path, HUDDLE_PREBUILD=1), tmp_path / "environment", **NO_TOOLS)
    assert train(programs, "huddle run", XDG_CACHE_HOME=tmp_path / "cache", **NO_TOOLS) == gloos_loss
    assert not (tmp_path / "cache/huddle").exists()
