"""Saves PoCL's binaries to the cache without leaving their kernels loaded for good.

PoCL loads a program's kernels both when it is asked for a binary's size and when it is asked for the bytes.
One that it finds loaded already is never unloaded, and a process aborts once it has too many mappings. So the
bytes are fetched only when later kernels have pushed those out, or at exit.
"""

import ctypes
import functools
from pathlib import Path
from typing import Any, NamedTuple

import pyopencl as cl

from zyxf.errors import DeviceError
from zyxf.runtime.cache import store
from zyxf.runtime.opencl.pocl.signals import shielded
from zyxf.settings import config

# How many kernels PoCL keeps loaded.
_PLACES = 128
# These programs are saved at once, since a process may end without its handlers. Their kernels keep places.
_FIRST_PROGRAMS = 32


class _Waiting(NamedTuple):
    program: Any
    nbytes: int
    cache_folder: Path


class Binaries:
    """For one device. The caller holds the lock on compiling."""

    def __init__(self) -> None:
        self._count = 0
        self._waiting: dict[tuple[str, ...], _Waiting] = {}

    def waiting_program(self, key: tuple[str, ...]) -> Any:
        """None unless it is still to be saved."""
        return self._waiting[key].program if key in self._waiting else None

    def add(self, key: tuple[str, ...], program: Any) -> None:
        self._count += 1
        # This compiles and links each kernel.
        (nbytes,) = shielded(lambda: program.get_info(cl.program_info.BINARY_SIZES))
        if self._count <= _FIRST_PROGRAMS:
            return store.save(key, shielded(lambda: _fetch(program, nbytes)))
        self._waiting[key] = _Waiting(program, nbytes, store.folder())
        if len(self._waiting) > _PLACES:
            self._save(next(iter(self._waiting)))

    def close(self) -> None:
        for key in list(self._waiting):
            self._save(key)

    def _save(self, key: tuple[str, ...]) -> None:
        program, nbytes, folder = self._waiting.pop(key)
        # A cache that has been deleted is not brought back.
        if folder.is_dir():
            with config.override("cache_dir", folder):
                store.save(key, shielded(lambda: _fetch(program, nbytes)))


@functools.cache
def _loader() -> ctypes.CDLL:
    """pyopencl's library leads to the loader that it uses."""
    return ctypes.CDLL(cl._cl.__file__)


def _fetch(program: Any, nbytes: int) -> bytes:
    """pyopencl's own call asks for the size again."""
    if not hasattr(_loader(), "clGetProgramInfo"):
        # Windows does not look in a library's dependencies.
        return bytes(program.get_info(cl.program_info.BINARIES)[0])
    get_info = _loader().clGetProgramInfo
    get_info.argtypes = [ctypes.c_void_p, ctypes.c_uint, ctypes.c_size_t, ctypes.c_void_p, ctypes.c_void_p]
    binary = ctypes.create_string_buffer(nbytes)
    addresses = (ctypes.c_void_p * 1)(ctypes.addressof(binary))
    if status := get_info(
        program.int_ptr, cl.program_info.BINARIES, ctypes.sizeof(addresses), addresses, None
    ):
        raise DeviceError(f"PoCL gave no binary for a program that it had built (OpenCL error {status}).")
    return binary.raw
