"""Builds OpenCL programs, and keeps them for later processes."""

import contextlib
import functools
import os
import warnings
from pathlib import Path
from typing import Any

import pyopencl as cl

from zyxf.errors import DeviceError
from zyxf.lower.plan.steps import Plan, program_source
from zyxf.runtime.cache import store
from zyxf.runtime.opencl.pocl.binaries import Binaries
from zyxf.runtime.opencl.pocl.cache import Workspace
from zyxf.runtime.opencl.pocl.cpu import correct_cpu, has_bfloat16_dot
from zyxf.runtime.opencl.pocl.warming import start_helpers
from zyxf.runtime.opencl.signals import keeping_handlers
from zyxf.runtime.process import lifetime
from zyxf.runtime.process.environment import exporting
from zyxf.runtime.reporting.compile_errors import with_source_lines

# PoCL takes 60 ms to find a source in its cache, which is most of a small program's warm start.
_FEW_KERNELS = 2
# If PoCL's LLVM handles a Ctrl-C, as where other code started PoCL, it deletes the file that it is writing.
_LOST_DRAFT = "unable to rename temporary"
_RETRIES = 4


class Compiler:
    def __init__(self, handle: Any, is_gpu: bool, name: str) -> None:
        """`name` is what errors call the device."""
        self._handle = handle
        self._is_gpu = is_gpu
        self._name = name
        self._workspace = _workspace() if is_pocl(handle.platform) else None
        self._binaries = Binaries()
        self._options = ["-w"]
        if model := correct_cpu(handle):
            # No kernel reads it. It keeps apart the cached programs of CPUs that PoCL gives one name.
            self._options.append(f"-DCOMPILED_FOR={model}")
        if has_bfloat16_dot(handle):
            # A saved program may run on another CPU, so its source has a way without it.
            self._options.append("-DHAS_BFLOAT16_DOT")
        if handle.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            self._options.append("-cl-fp32-correctly-rounded-divide-sqrt")

    def program(self, context: Any, source: str) -> Any:
        key = self._key_of(source)
        build = functools.partial(self._load_or_build, context, source, key)
        with lifetime.compiling():
            return self._workspace.build(key, build) if self._workspace else build()

    def folder_of(self, source: str) -> Path | None:
        """Where PoCL keeps the libraries of a program that has been built, if that is known."""
        return self._workspace.folder_of(self._key_of(source)) if self._workspace else None

    def save_launched(self) -> None:
        """Call it once the device has been waited for."""
        if self._workspace is not None and self._workspace.launched:
            self._workspace.save_launched()

    def close(self) -> None:
        self._binaries.close()

    def _key_of(self, source: str) -> tuple[str, ...]:
        handle = self._handle
        return source, *self._options_for(source), handle.name, handle.driver_version, handle.platform.version

    def _load_or_build(self, context: Any, source: str, key: tuple[str, ...]) -> Any:
        handle, options = self._handle, self._options_for(source)
        if is_pocl(handle.platform) and (self._is_gpu or source.count("__kernel") > _FEW_KERNELS):
            # Asking PoCL for a binary compiles each kernel again, so only its own files are kept.
            return self._build_source(context, options, source)
        if (waiting := self._binaries.waiting_program(key)) is not None:
            return waiting
        if (binary := store.load(key)) is not None:
            # A driver can change without changing its version, and then refuse its old binaries.
            with contextlib.suppress(cl.Error, DeviceError):
                return self._build(cl.Program(context, [handle], [binary]), options, source)
        program = self._build_source(context, options, source)
        if is_pocl(handle.platform):
            self._binaries.add(key, program)
        else:
            store.save(key, bytes(program.get_info(cl.program_info.BINARIES)[0]))
        return program

    def _options_for(self, source: str) -> list[str]:
        # Subgroups are all that needs more than OpenCL C 1.2.
        standard = f"{min(major_version(self._handle), 3)}.0" if "sub_group_reduce" in source else "1.2"
        return [*self._options, f"-cl-std=CL{standard}"]

    def warm(self, plan: Plan) -> None:
        """Have other processes compile the kernels that PoCL would compile at their first launch."""
        source = program_source({kernel.name: kernel for kernel in plan.kernels}.values())
        if self._workspace is not None and self._workspace.note_launch(self._key_of(source)):
            return
        folder = str(self._workspace.path) if self._workspace else os.getenv("POCL_CACHE_DIR")
        if folder and not self._is_gpu and os.name == "posix":
            names = {"platform": self._handle.platform.version, "device": self._handle.name}
            start_helpers(plan, {"source": source, "options": self._options_for(source), **names}, folder)

    def _build_source(self, context: Any, options: list[str], source: str) -> Any:
        for _ in range(_RETRIES if is_pocl(self._handle.platform) else 0):
            try:
                return self._build(cl.Program(context, source), options, source)
            except DeviceError as error:
                if _LOST_DRAFT not in str(error):
                    raise
        return self._build(cl.Program(context, source), options, source)

    def _build(self, program: Any, options: list[str], source: str) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", cl.CompilerWarning)
                return keeping_handlers(lambda: program.build(options, cache_dir=False))
        except cl.Error as error:
            report = with_source_lines(str(error), source)
            raise DeviceError(f"{self._name} could not compile a kernel:\n{report}") from None


def major_version(device: Any) -> int:
    return int(device.version.split()[1].partition(".")[0])


def is_pocl(platform: Any) -> bool:
    return "pocl" in platform.version.lower()


@functools.cache
def _workspace() -> Workspace | None:
    """None if the user has chosen PoCL's folder."""
    return None if "POCL_CACHE_DIR" in os.environ or os.name != "posix" else Workspace()


def in_workspace() -> contextlib.AbstractContextManager[None]:
    """PoCL reads the variable once. Child processes must not inherit it: they may outlive the folder."""
    workspace = _workspace()
    return exporting({"POCL_CACHE_DIR": str(workspace.path)} if workspace else {})
