"""What `python -m zyxf install-cuda` asks of pip, and what it says when it cannot build."""

import importlib.metadata
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

from tests.marks import needs_nvrtc
from zyxf import install_cuda as module
from zyxf.install_cuda import InstallError, install_cuda

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
EXTRA = PROJECT["optional-dependencies"]["cuda"]


@pytest.fixture
def pip(monkeypatch):
    """Records commands, on a machine that has the packages in `installed`."""
    state = SimpleNamespace(commands=[], installed={"pycuda"}, fails=False, release=13)

    def run(command, **options):
        if "-c" in command:
            return SimpleNamespace(returncode=state.release)
        state.commands.append(command)
        is_probe = "--only-binary=pycuda" in command
        return SimpleNamespace(returncode="pycuda" not in state.installed if is_probe else state.fails)

    lines = ["numpy>=2", "ruff; extra == 'dev'", *(f'{each}; extra == "cuda"' for each in EXTRA)]
    metadata = SimpleNamespace(
        requires=lambda name: lines,
        distributions=lambda name: state.installed & {name},
        PackageNotFoundError=importlib.metadata.PackageNotFoundError,
    )
    monkeypatch.setattr(module, "subprocess", SimpleNamespace(run=run))
    monkeypatch.setattr(module, "importlib", SimpleNamespace(metadata=metadata))
    return state


def test_the_extra_allows_what_pytorch_for_cuda_12_8_pins():
    allowed = {each.name: each.specifier for each in map(Requirement, EXTRA)}
    assert "12.9.4" in allowed["cuda-bindings"] and "12.8.93" in allowed["nvidia-cuda-nvrtc-cu12"]


def test_an_installed_pycuda_is_not_built_again(pip):
    install_cuda()
    start = len(module._pip("install"))
    assert sorted(each for command in pip.commands[1:] for each in command[start:]) == sorted(EXTRA)


def test_a_cuda_12_stack_is_not_given_the_libraries_of_13(pip):
    pip.installed.add("nvidia-cuda-nvrtc-cu12")
    pip.release = 12
    install_cuda()
    asked = " ".join(each for command in pip.commands for each in command)
    left_out = [Requirement(each).name for each in EXTRA if each not in asked]
    assert left_out == ["nvidia-cublas", "nvidia-cuda-nvrtc", "nvidia-cusolver"]
    assert all(f"{name}-cu12" in asked for name in left_out)


@needs_nvrtc
def test_the_release_of_nvrtc_comes_as_an_exit_status():
    assert subprocess.run([sys.executable, "-c", module._EXIT_WITH_RELEASE]).returncode in (12, 13)


@pytest.mark.skipif(sys.platform != "linux", reason="pycuda is built only on Linux")
def test_a_missing_compiler_is_named_with_the_other_way(pip, monkeypatch):
    pip.installed.clear()
    monkeypatch.setenv("CXX", "no-such-compiler -pthread")
    with pytest.raises(InstallError, match=r"C\+\+ compiler no-such-compiler\..*conda-forge pycuda"):
        install_cuda()


def test_a_failure_of_pip_names_its_command(pip):
    pip.fails = True
    with pytest.raises(InstallError, match=r"pip install .*cuda-bindings.* failed"):
        install_cuda()
