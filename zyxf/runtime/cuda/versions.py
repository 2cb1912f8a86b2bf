"""Picks CUDA 12's libraries or 13's, which may both be installed, and the architecture to compile for."""

import contextlib
import ctypes
import importlib.metadata
from collections.abc import Collection

# Major and minor: of a CUDA release, or of a GPU's compute capability.
Version = tuple[int, int]
# A `cond` in a graph needs it.
OLDEST_CUDA = (12, 8)
_OLDEST_GPU_OF_13 = (7, 5)
# Each library's wheel for CUDA 12, and its file on Linux and on Windows.
_WHEELS = {
    "nvrtc": ("nvidia-cuda-nvrtc-cu12", "libnvrtc.so.12", "nvrtc64_120_0.dll"),
    "cublas": ("nvidia-cublas-cu12", "libcublas.so.12", "cublas64_12.dll"),
    "nvJitLink": ("nvidia-nvjitlink-cu12", "libnvJitLink.so.12", "nvJitLink_120_0.dll"),
    "cusparse": ("nvidia-cusparse-cu12", "libcusparse.so.12", "cusparse64_12.dll"),
    "cusolver": ("nvidia-cusolver-cu12", "libcusolver.so.11", "cusolver64_11.dll"),
}


def release(number: int) -> Version:
    """CUDA numbers 12.8 as 12080."""
    return number // 1000, number % 1000 // 10


def needs_cuda_12(driver: Version, bindings: Version, gpus: Collection[Version]) -> bool:
    return min(driver, bindings) < (13, 0) or min(gpus) < _OLDEST_GPU_OF_13


def preload_cuda_12(library: str) -> None:
    """NVIDIA's bindings take a library that is already loaded, and otherwise the newest that they find."""
    wheel, *names = _WHEELS[library]
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files(wheel) or ():
            if file.name in names:
                ctypes.CDLL(str(file.locate()))


def architecture_for(gpu: Version, known: Collection[int]) -> str | None:
    """`known` is what NVRTC compiles for, as 86 for 8.6. A GPU also runs an earlier minor version's code."""
    major, minor = gpu
    number = max((each for each in known if 0 <= 10 * major + minor - each <= minor), default=None)
    # Hopper's own instructions need the target with the suffix.
    return None if number is None else f"sm_{number}{'a' * (number == 90)}"
