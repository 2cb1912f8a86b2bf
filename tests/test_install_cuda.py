"""What `python -m zyxf install-cuda` asks of pip, and what it says when it cannot build."""

import importlib.metadata
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

from zyxf import install_cuda as module
from zyxf.install_cuda import InstallError, install_cuda

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
EXTRA = PROJECT["optional-dependencies"]["cuda"]


@pytest.fixture
def pip(monkeypatch):
    """Records commands, on a machine that has the packages in `installed`."""
    state = SimpleNamespace(commands=[], installed={"pycuda"}, fails=False)

    def run(command, **options):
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
    assert pip.commands[1:] == [module._pip("install", *EXTRA)]


def test_a_cuda_12_stack_is_not_given_nvrtc_13(pip):
    pip.installed.add("nvidia-cuda-nvrtc-cu12")
    install_cuda()
    assert [Requirement(each).name for each in EXTRA if each not in pip.commands[-1]] == ["nvidia-cuda-nvrtc"]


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
