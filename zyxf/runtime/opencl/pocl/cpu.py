"""Tells the PoCL that comes with zyxf which CPU to compile for, where its own guess cannot work.

It links built-in functions by the CPU's features, but compiles kernels for the model that LLVM 14 names. That
is "generic" for a Zen 5, which the compiler refuses. For a Zen 4 it is a model without AVX-512, whose calls
to those functions crash. This PoCL has no setting for the name, so it is replaced in the device's structure.

The probe and the helpers run this file too, so it imports nothing of zyxf's.
"""

import ctypes
from collections.abc import Set
from typing import Any

# The offset holds for this build alone.
_BUILD = "OpenCL 3.0 PoCL 3.0-rc2  Linux, Release, RELOC, LLVM 14.0.6, SLEEF, DISTRO, POCL_DEBUG"
_NAME_OFFSET = 0x280
_WITH_AVX512 = {
    *("skylake-avx512", "cascadelake", "cooperlake", "icelake-server", "sapphirerapids"),
    *("cannonlake", "icelake-client", "tigerlake", "rocketlake", "knl", "knm"),
}
# As Linux spells them.
_HASWELL_FEATURES = {"avx2", "fma", "f16c", "bmi1", "bmi2", "abm", "movbe"}


def is_bundled(device: Any) -> bool:
    return device.platform.version == _BUILD


def correct_cpu(device: Any) -> str | None:
    """Call it before compiling. It returns the model that is compiled for, or None for any other driver."""
    if not is_bundled(device):
        return None
    name = ctypes.string_at(_name_field(device).value or 0).decode()
    fitting = fitting_model(name, device.native_vector_width_float == 16, _features())
    if fitting != name:
        set_model(device, fitting)
    return fitting


def has_bfloat16_dot(device: Any) -> bool:
    """Only AMD's CPUs have SSE4a. Intel's have the instruction too, but gain nothing by it."""
    is_on_host = "PoCL" in device.platform.version and device.native_vector_width_float == 16
    return is_on_host and _features() >= {"avx512_bf16", "sse4a"}


def fitting_model(name: str, has_avx512: bool, features: Set[str]) -> str:
    if name != "generic" and (name in _WITH_AVX512) == has_avx512:
        return name
    if has_avx512:
        return "skylake-avx512"
    return "haswell" if features >= _HASWELL_FEATURES else name


def set_model(device: Any, name: str) -> None:
    # PoCL frees the name, so it must come from malloc.
    duplicate = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(("strdup", ctypes.CDLL(None)))
    _name_field(device).value = duplicate(name.encode())


def _name_field(device: Any) -> ctypes.c_void_p:
    return ctypes.c_void_p.from_address(device.int_ptr + _NAME_OFFSET)


def _features() -> set[str]:
    try:
        with open("/proc/cpuinfo") as lines:
            return set(next((line for line in lines if line.startswith("flags")), "").split())
    except OSError:
        return set()
