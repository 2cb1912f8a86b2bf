"""An NVIDIA driver that computes nothing, under the real cuda-bindings and NVRTC. It needs a new process."""

import ctypes
import itertools
import subprocess
import sys
import tempfile
from types import SimpleNamespace
from unittest import mock

# cuda-bindings asks the driver for each function by its name, and this passes the question to Python.
_LIBRARY = """
int (*lookup)(const char*, void**, int);
int cuGetProcAddress_v2(const char* name, void** out, int version) { return lookup(name, out, version); }
"""
_Function = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * 6)
_Lookup = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(_Function), ctypes.c_int)
_INVALID_VALUE = 1
_ATTRIBUTES = {
    "MULTIPROCESSOR_COUNT": 132,
    "MAX_THREADS_PER_BLOCK": 1024,
    "MAX_SHARED_MEMORY_PER_BLOCK": 48 * 1024,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 227 * 1024,
}
_GIVE_HANDLES = ("Create", "GetCurrent", "LoadData", "GetFunction", "Node", "Instantiate", "HostAlloc")
# In CUgraphNodeParams, where a conditional node has the address of its bodies.
_BODIES_OFFSET = 32


class MockDriver:
    def __init__(self, version, capabilities):
        self.version = version
        # The names of the functions that were called, and each conditional node's count of dependencies.
        self.called, self.dependencies = set(), []
        self._numbers = itertools.count(2**32, 2**28)
        self._bodies = (ctypes.c_uint64 * 8)(*range(1, 9))
        self._kept = [_Lookup(self._look_up)]
        with tempfile.TemporaryDirectory() as folder:
            command = [
                "cc",
                "-shared",
                "-fPIC",
                "-Wl,-soname,libcuda.so.1",
                "-xc",
                "-",
                "-o",
                f"{folder}/libcuda.so.1",
            ]
            subprocess.run(command, input=_LIBRARY, text=True, check=True)
            library = ctypes.CDLL(command[-1])
        ctypes.c_void_p.in_dll(library, "lookup").value = ctypes.cast(self._kept[0], ctypes.c_void_p).value
        sys.modules["pycuda"] = SimpleNamespace(driver=self._pycuda(capabilities))

    def _look_up(self, name, function, version):
        if version > self.version:
            return _INVALID_VALUE
        self._kept.append(_Function(lambda *arguments: self._call(name.decode(), version, arguments)))
        function[0] = self._kept[-1]
        return 0

    def _call(self, name, version, arguments):
        self.called.add(name)
        if name.removesuffix("WithFlags").endswith(_GIVE_HANDLES):
            ctypes.c_uint64.from_address(arguments[0]).value = next(self._numbers)
        if name == "cuGraphAddNode":
            count, parameters = arguments[4:6] if version >= 12030 else arguments[3:5]
            self.dependencies.append(count)
            ctypes.c_uint64.from_address(parameters + _BODIES_OFFSET).value = ctypes.addressof(self._bodies)
        # Work is always still queued, so that nothing skips a wait.
        return 600 if name == "cuStreamQuery" else 0

    def _pycuda(self, capabilities):
        def device(id):
            return SimpleNamespace(
                name=lambda: f"Mock GPU {id}",
                compute_capability=lambda: capabilities[id],
                total_memory=lambda: 2**34,
                get_attribute=lambda value: value,
                retain_primary_context=mock.Mock,
            )

        device.count = lambda: len(capabilities)
        return mock.Mock(
            Error=RuntimeError,
            MemoryError=MemoryError,
            Device=device,
            device_attribute=SimpleNamespace(**_ATTRIBUTES),
            get_driver_version=lambda: self.version,
            Stream=lambda: mock.Mock(handle=next(self._numbers)),
            mem_alloc=lambda nbytes: next(self._numbers),
            memcpy_dtoh_async=lambda contents, *others: contents.fill(0),
        )


def use_everything(device):
    """Launches, plainly and cooperatively, replays, updates a graph, times a kernel, and shares memory."""
    import numpy as np

    import zyxf
    from zyxf.check.large import exchanges
    from zyxf.check.program import whole
    from zyxf.check.skeletons import PROGRAMS
    from zyxf.runtime.cuda.side_queue import CudaSideQueue
    from zyxf.runtime.interface.staging import Bucket

    choices = PROGRAMS["choices"]
    function = zyxf.jit(lambda x, a: (choices.function(x), a @ a), device=device)
    arguments = *choices.arguments, *whole((2048, 2048), dtype=np.float16)
    held = [function(*arguments) for _ in range(3)]
    zyxf.jit(exchanges, device=device)(*whole((96, 120), (120, 120)))
    with device.active:
        device.time_copy((0, 0), (0, 0), 4)
        staged = device.staging_buffer_for(Bucket(2**20, 0, 64, 32, 32), False)
        for step in (staged.wait, staged.send_back, staged.join, device.release_memory):
            step()
        queue, place = device.side_queue, (2**20, 0)
        queue.wait([queue.mark_kernels()])
        queue.take(CudaSideQueue(0, None), place, place, 4)
        queue.clear(place, 4)
        for dtype in ("float32", "float64", "int32", "uint64"):
            queue.add_rows(2**20, 2, 8, np.dtype(dtype), place)
        queue.hold_kernels([queue.mark()])
    interop = device.interop
    interop.order(interop.stream, 1)
    interop.holder_of(2**20)
    interop.export_buffer(device.new_buffer(4))
    interop.import_buffer(2**20, 4, None)
    interop.settle()
    del function, held, staged
    zyxf.clear_caches()
