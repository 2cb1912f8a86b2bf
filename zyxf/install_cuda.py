"""`python -m zyxf install-cuda` installs the `cuda` extra with no CUDA toolkit.

PyPI has pycuda as source only. It is built here against the headers in NVIDIA's wheels.
"""

import importlib.metadata
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

# Built against the oldest CUDA that zyxf supports, pycuda loads on that driver and on every later one.
_HEADERS = ("nvidia-cuda-runtime-cu12==12.8.*", "nvidia-cuda-profiler-api-cu12")
_LIBRARIES_OF_12 = ("nvidia-cublas-cu12>=12.8", "nvidia-cusolver-cu12>=11.7.2")
# Looking for GPUs picks the NVRTC that suits them.
_EXIT_WITH_RELEASE = """
from zyxf.runtime import discovery
from zyxf.runtime.cuda import nvrtc
discovery.survey("cuda")
raise SystemExit(nvrtc.release()[0])
"""
_ELSEWHERE = "Or take conda-forge's build, with `conda install -c conda-forge pycuda`, and run this again."


class InstallError(Exception):
    """Its message has the remedy."""


def install_cuda() -> None:
    requirements = _requirements()
    (pycuda,) = (each for each in requirements if each.startswith("pycuda"))
    # This passes if pycuda is installed, or if pip has been given a wheel of it.
    if subprocess.run(_pip("install", "--only-binary=pycuda", pycuda), capture_output=True).returncode:
        with tempfile.TemporaryDirectory(prefix="zyxf-pycuda-") as folder:
            _build(pycuda, Path(folder))
    # Other libraries of a CUDA 12 stack load the newest NVRTC that they find.
    if any(importlib.metadata.distributions(name="nvidia-cuda-nvrtc-cu12")):
        requirements = [each for each in requirements if not re.match(r"nvidia-cuda-nvrtc[<>]", each)]
    # These take a gigabyte, so only those of one CUDA release are installed.
    libraries = [each for each in requirements if each.startswith(("nvidia-cublas", "nvidia-cusolver"))]
    _run(_pip("install", *(each for each in requirements if each not in libraries)))
    is_12 = subprocess.run([sys.executable, "-c", _EXIT_WITH_RELEASE], capture_output=True).returncode == 12
    _run(_pip("install", *(_LIBRARIES_OF_12 if is_12 else libraries)))
    print("The `cuda` extra is installed. `python -m zyxf check` tests it on your GPU.")


def _requirements() -> list[str]:
    try:
        parts = [line.partition(";") for line in importlib.metadata.requires("zyxf") or ()]
    except importlib.metadata.PackageNotFoundError:
        raise InstallError(
            "zyxf is not installed for this Python. In its clone, run `pip install .`."
        ) from None
    return [name for name, _, marker in parts if marker.replace('"', "'").strip() == "extra == 'cuda'"]


def _build(pycuda: str, folder: Path) -> None:
    compiler = _compiler()
    print("Building pycuda, which takes a few minutes.", flush=True)
    _run(_pip("install", "--no-deps", f"--target={folder / 'headers'}", *_HEADERS))
    _run(_pip("download", "--no-deps", "--no-binary=pycuda", f"--dest={folder}", pycuda))
    (archive,) = folder.glob("pycuda-*.tar.gz")
    (source := folder / "source").mkdir()
    _run(["tar", "-xf", str(archive), "-C", str(source), "--strip-components=1"])
    # A driver need not be where the linker looks. An empty library of its name records the dependency.
    stub = ["-shared", "-Wl,-soname,libcuda.so.1", "-x", "c++", os.devnull, "-o", str(folder / "libcuda.so")]
    _run([*compiler, *stub])
    settings = {
        "CUDA_INC_DIR": [str(include) for include in folder.glob("headers/nvidia/*/include")],
        "CUDADRV_LIB_DIR": [str(folder)],
        "CUDA_ENABLE_CURAND": False,
        "CXXFLAGS": ["-g0", "-O2", "-w"],
    }
    (source / "siteconf.py").write_text("".join(f"{name} = {value!r}\n" for name, value in settings.items()))
    flags = f"{os.environ.get('LDFLAGS', '')} -Wl,--no-as-needed"
    _run(_pip("install", str(source)), LDFLAGS=flags)


def _compiler() -> list[str]:
    """The C++ compiler's command, if pycuda can be built here."""
    if sys.platform != "linux":
        raise InstallError(
            f"Outside Linux, `pip install pycuda` builds it with the CUDA toolkit. {_ELSEWHERE}"
        )
    compiler = shlex.split(os.environ.get("CXX") or sysconfig.get_config_var("CXX") or "c++")
    if shutil.which(compiler[0]) is None:
        raise InstallError(f"Building pycuda needs the C++ compiler {compiler[0]}. Install it. {_ELSEWHERE}")
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        raise InstallError(f"Building pycuda needs Python's headers (Debian's python3-dev). {_ELSEWHERE}")
    return compiler


def _pip(command: str, *arguments: str) -> list[str]:
    return [sys.executable, "-m", "pip", command, "--quiet", "--disable-pip-version-check", *arguments]


def _run(command: list[str], **variables: str) -> None:
    if subprocess.run(command, env={**os.environ, **variables}).returncode:
        raise InstallError(f"`{shlex.join(command)}` failed, as it says above.")
