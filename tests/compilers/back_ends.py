"""Compilers for GPUs that need no GPU. Each gives what every kernel of a source uses."""

import dataclasses
import functools
import os
import re
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tests.devices import A100, H100, V100, VENDOR_GPUS
from tests.installing import HOME, from_conda_forge, from_debian
from zyxf.errors import DeviceError
from zyxf.lower.target import Target
from zyxf.runtime.cuda.versions import preload_cuda_12


class Usage(NamedTuple):
    # Declared in the kernel, for a group.
    local_bytes: int
    # What a work-item keeps in memory: spilled registers, and arrays that got none.
    scratch_bytes: int


class BackEnd(NamedTuple):
    target: Target
    # From source to each kernel's usage, by its name. It raises DeviceError with the compiler's log.
    compile: Callable[[str], dict[str, Usage]]
    install: Callable[[], object] = lambda: None


def _number(pattern, text):
    return int(found[1]) if (found := re.search(pattern, text)) else 0


def _with_nvrtc(architecture, source):
    if _number(r"(\d+)", architecture) < 75:
        preload_cuda_12("nvrtc")
    from zyxf.runtime.cuda import nvrtc

    # On a machine with a driver, NVRTC's own cache would leave the log empty.
    options = ["--ptxas-options=-v", *["--no-cache"] * (nvrtc.release() >= (12, 9))]
    _, log = nvrtc.compile_with_log(source, (*nvrtc.options_for(architecture), *options))
    return {
        part.partition("'")[0]: Usage(_number(r"(\d+) bytes smem", part), _number(r"(\d+) bytes stack", part))
        for part in log.split("Compiling entry function '")[1:]
    }


def _opencl_options(source):
    standard = "CL2.0" if "sub_group_reduce" in source else "CL1.2"
    return ["-w", f"-cl-std={standard}", "-cl-fp32-correctly-rounded-divide-sqrt"]


def _run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        raise DeviceError(f"{command[0]} ended with status {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def _install_clang():
    from_conda_forge(HOME / "amd", "clang-19", "rocm-device-libs=6.4")


def _with_clang(processor, source):
    options = ["--target=amdgcn-amd-amdhsa", f"-mcpu={processor}", "-O3", *_opencl_options(source)]
    options.append(f"--rocm-device-lib-path={HOME}/amd/lib/amdgcn/bitcode")
    assembly = _run(HOME / "amd/bin/clang-19", *options, "-S", "-xcl", "-", "-o-", input=source)
    return {
        re.search(r"\.symbol: +(\w+)", part)[1]: Usage(
            _number(r"(\d+)", part), _number(r"private_segment_fixed_size: +(\d+)", part)
        )
        for part in assembly.split(".group_segment_fixed_size:")[1:]
    }


def _install_ocloc():
    return from_debian(HOME / "intel", "intel-opencl-icd")


def _with_ocloc(device, macros, source):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernels.cl").write_text(source)
        options = " ".join([*_opencl_options(source), *(f"-D{macro}" for macro in macros)])
        command = ["compile", "-file", "kernels.cl", "-device", device, "--format", "zebin"]
        environment = {**os.environ, "LD_LIBRARY_PATH": _install_ocloc()}
        _run(HOME / "intel/usr/bin/ocloc", *command, "-options", options, cwd=folder, env=environment)
        (binary,) = Path(folder).glob("*.bin")
        # The binary describes its kernels in YAML.
        notes = re.search(rb"(?s)\nkernels: *\n.*?(?=\n\w|\0)", binary.read_bytes())[0].decode()
    return {
        part.split()[0]: Usage(_number(r"slm_size: +(\d+)", part), _intel_scratch(part))
        for part in notes.split("\n  - name:")[1:]
    }


def _intel_scratch(notes):
    """Scratch memory is given for a thread of several work-items, and private global memory for each."""
    scratch, private = (
        _number(rf"type: +{kind}\s+usage: +\w+\s+size: +(\d+)", notes) for kind in ("scratch", "global")
    )
    return scratch // _number(r"simd_size: +(\d+)", notes) + private


def _nvidia(architecture, like, units, kibibytes):
    capability = divmod(_number(r"(\d+)", architecture), 10)
    target = dataclasses.replace(
        like, compute_units=units, capability=capability, dynamic_local_bytes=kibibytes * 1024
    )
    return BackEnd(target, functools.partial(_with_nvrtc, architecture))


def _amd(processor, **features):
    target = dataclasses.replace(VENDOR_GPUS["AMD"], **features)
    return BackEnd(target, functools.partial(_with_clang, processor), _install_clang)


def _intel(device, *macros, **features):
    target = dataclasses.replace(VENDOR_GPUS["Intel"], **features)
    return BackEnd(target, functools.partial(_with_ocloc, device, macros), _install_ocloc)


BACK_ENDS = {
    "gfx90a": _amd("gfx90a", compute_units=104, has_subgroups=True),
    "gfx1100": _amd("gfx1100", compute_units=48),
    "tgllp": _intel("tgllp", compute_units=96, has_float64=False, has_subgroups=True),
    "dg2": _intel("dg2", compute_units=512, has_float64=False),
    # Debian 12's ocloc is older than this extension, which the card's driver now defines.
    "pvc": _intel("pvc", "cl_intel_subgroup_2d_block_io", compute_units=448, has_subgroups=True),
    "sm_60": _nvidia("sm_60", V100, 56, 48),
    "sm_61": _nvidia("sm_61", V100, 20, 48),
    "sm_70": _nvidia("sm_70", V100, 80, 96),
    "sm_75": _nvidia("sm_75", V100, 40, 64),
    "sm_80": _nvidia("sm_80", A100, 108, 163),
    "sm_86": _nvidia("sm_86", A100, 82, 99),
    "sm_89": _nvidia("sm_89", A100, 128, 99),
    "sm_90a": _nvidia("sm_90a", H100, 132, 227),
    "sm_100": _nvidia("sm_100", A100, 148, 227),
    "sm_120": _nvidia("sm_120", A100, 170, 99),
}
