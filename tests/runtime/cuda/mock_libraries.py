"""cuSOLVER and cuBLAS as SciPy on bare addresses, and a device that calls them between OpenCL kernels.

A function's name and arguments are checked against nvmath-python's, where that is installed.
"""

import contextlib
import ctypes
import dataclasses
import functools
import importlib
import importlib.util
import math
import re
from types import SimpleNamespace
from unittest import mock

import numpy as np
import scipy.linalg

import zyxf
from tests.devices import SMALL_GPU, within_reach
from zyxf.graph.evaluator import evaluate
from zyxf.graph.libraries import CUSOLVER, DELEGABLE
from zyxf.lower.plan.steps import CusolverCall
from zyxf.lower.target import Target
from zyxf.runtime.cuda import libraries
from zyxf.runtime.cuda.routines import RoutineLauncher
from zyxf.runtime.discovery import survey
from zyxf.runtime.driver.device import Span
from zyxf.runtime.opencl.device import OpenCLDevice

DTYPES = {0: "f4", 1: "f8", 4: "c8", 5: "c16", "s": "f4", "d": "f8", "c": "c8", "z": "c16"}
HAS_NVMATH = importlib.util.find_spec("nvmath") is not None
WORKSPACE = 1000, 24


def vector(dtype, address, count):
    dtype = np.dtype(DTYPES.get(dtype, dtype))
    return np.frombuffer((ctypes.c_char * (count * dtype.itemsize)).from_address(address), dtype)


def matrix(dtype, address, pitch, m, n):
    assert pitch >= m
    return vector(dtype, address, pitch * n).reshape(n, pitch).T[:m]


def listed(address, count):
    return vector("u8", address, count).tolist()


def lapack(name, a, *others, **options):
    return scipy.linalg.get_lapack_funcs(name, dtype=a.dtype)(a, *others, **options)


def blas(name, a):
    return scipy.linalg.get_blas_funcs(name, dtype=a.dtype)


class Functions:
    """Each takes NVIDIA's arguments, less the handle and the workspace. A dtype's letter comes first."""

    def xpotrf(uplo, n, dtype, a, lda, compute, info):
        a = matrix(dtype, a, lda, n, n)
        a[...], vector("i4", info, 1)[0] = lapack("potrf", a, lower=not uplo, clean=False)

    def potrf_batched(letter, uplo, n, matrices, lda, info, count):
        for i, a in enumerate(listed(matrices, count)):
            Functions.xpotrf(uplo, n, letter, a, lda, letter, info + 4 * i)

    def xgetrf(m, n, dtype, a, lda, pivots, compute, info, index="i8"):
        a = matrix(dtype, a, lda, m, n)
        a[...], swaps, vector("i4", info, 1)[0] = lapack("getrf", a)
        vector(index, pivots, min(m, n))[:] = swaps + 1

    def getrf_batched(letter, n, matrices, lda, pivots, info, count):
        for i, a in enumerate(listed(matrices, count)):
            Functions.xgetrf(n, n, letter, a, lda, pivots + 4 * n * i, letter, info + 4 * i, "i4")

    def trmm(letter, side, uplo, trans, diag, m, n, alpha, a, lda, b, ldb, c, ldc, name="trmm"):
        a, b = matrix(letter, a, lda, *[n if side else m] * 2), matrix(letter, b, ldb, m, n)
        form = {"side": side, "lower": not uplo, "trans_a": trans, "diag": diag}
        matrix(letter, c, ldc, m, n)[...] = blas(name, a)(vector(letter, alpha, 1)[0], a, b, **form)

    def trsm(*arguments):
        Functions.trmm(*arguments, *arguments[-2:], "trsm")

    def trsm_batched(*arguments):
        *form, matrices, lda, sides, ldb, count = arguments
        for a, b in zip(listed(matrices, count), listed(sides, count)):
            Functions.trsm(*form, a, lda, b, ldb)

    def trsv(letter, uplo, trans, diag, n, a, lda, x, step):
        a, x = matrix(letter, a, lda, n, n), vector(letter, x, n * step)[::step]
        x[:] = blas("trsv", a)(a, x, lower=not uplo, trans=trans, diag=diag)

    def xgeqrf(m, n, dtype, a, lda, tau_dtype, taus, compute, info):
        a = matrix(dtype, a, lda, m, n)
        a[...], vector(tau_dtype, taus, min(m, n))[:], _, vector("i4", info, 1)[0] = lapack("geqrf", a)

    def orgqr(letter, m, n, k, a, lda, taus, work, size, info):
        a, vector(letter, work, size)[:] = matrix(letter, a, lda, m, n), 0
        a[...], _, vector("i4", info, 1)[0] = lapack("orgqr", a, vector(letter, taus, k))

    ungqr = orgqr

    def sytrd(letter, uplo, n, a, lda, d, e, taus, work, size, info):
        a, vector(letter, work, size)[:] = matrix(letter, a, lda, n, n), 0
        parts = vector(a.real.dtype, d, n), vector(a.real.dtype, e, n - 1), vector(letter, taus, n - 1)
        found = lapack("hetrd" if letter in "cz" else "sytrd", a, lower=not uplo)
        for part, values in zip((a, *parts, vector("i4", info, 1)), found):
            part[...] = values

    hetrd = sytrd

    def xsyev_batched(job, uplo, n, dtype, a, lda, real, w, compute, info, count=1):
        stack, values = matrix(dtype, a, lda, n, n * count), vector(real, w, n * count).reshape(count, n)
        for a, found in zip(np.split(stack, count, 1), values):
            found[:], a[...] = scipy.linalg.eigh(a, lower=not uplo, driver="evd", eigvals_only=not job)
        vector("i4", info, count)[:] = 0

    xsyevd = xsyev_batched

    def xgesvd(
        job, right_job, m, n, dtype, a, lda, real, s, u_dtype, u, ldu, v_dtype, vh, ldv, compute, info
    ):
        assert m >= n and job == right_job
        a = matrix(dtype, a, lda, m, n)
        left, vector(real, s, n)[:], right = scipy.linalg.svd(a, full_matrices=chr(job) == "A")
        if chr(job) != "N":
            matrix(u_dtype, u, ldu, *left.shape)[...], matrix(v_dtype, vh, ldv, n, n)[...] = left, right
        a[...], vector("i4", info, 1)[0] = np.nan, 0

    def xgeev(left, right, n, dtype, a, lda, w_dtype, w, l_dtype, vl, ldl, r_dtype, vr, ldr, compute, info):
        a = matrix(dtype, a, lda, n, n)
        assert not left and np.isfinite(a).all()
        *parts, _, vectors, vector("i4", info, 1)[0] = lapack("geev", a, compute_vl=0, compute_vr=right)
        vector(w_dtype, w, n)[:], a[...] = parts[0] + 1j * sum(parts[1:]), np.nan
        if right:
            matrix(r_dtype, vr, ldr, n, n)[...] = vectors

    def gemm_strided_batched_ex(turn_a, turn_b, m, n, k, alpha, *arguments):
        def stack(address, dtype, pitch, stride, rows, columns, turned=False):
            shape, step = (columns, rows) if turned else (rows, columns), np.dtype(DTYPES[dtype]).itemsize
            found = [matrix(dtype, address + i * stride * step, pitch, *shape) for i in range(arguments[13])]
            return [x.T if turned else x for x in found]

        scale, kept = (vector(arguments[1], number, 1)[0] for number in (alpha, arguments[8]))
        operands = stack(*arguments[:4], m, k, turn_a), stack(*arguments[4:8], k, n, turn_b)
        for a, b, c in zip(*operands, stack(*arguments[9:13], m, n)):
            c[...] = scale * a @ b + (kept and kept * c)


class Bindings:
    """Stands for a module of `nvmath.bindings`."""

    def __init__(self, module, calls):
        self._real = importlib.import_module(f"nvmath.bindings.{module}") if HAS_NVMATH else None
        self._calls = calls

    def __getattr__(self, name):
        return functools.partial(self._call, name)

    def _call(self, name, *arguments):
        assert all(isinstance(argument, int) for argument in arguments)
        if self._real:
            signature = re.search(r"\((.*?)\)", getattr(self._real, name).__doc__)[1]
            assert len(arguments) == len(signature.split(",")) if signature else not arguments, name
        self._calls.append((name, *arguments[1:]) if name.startswith("set_") else name)
        if name.startswith(("create", "set_")):
            return 1
        if name.endswith("_buffer_size"):
            return WORKSPACE if name[0] == "x" else WORKSPACE[0]
        if name[0] not in "xg":
            return getattr(Functions, name[1:])(name[0], *arguments[1:])
        if name[0] == "g":
            return getattr(Functions, name)(*arguments[1:])
        end = len(arguments) - 1 - name.endswith("_batched")
        on_device, device_bytes, on_host, host_bytes = arguments[end - 4 : end]
        assert (device_bytes, host_bytes) == WORKSPACE
        vector("u1", on_device, device_bytes)[:] = vector("u1", on_host, host_bytes)[:] = 0
        return getattr(Functions, name)(*arguments[2 : end - 4], *arguments[end:])


def host_libraries(calls):
    """The real `Libraries`, for a device whose memory is the host's."""

    def new_buffer(nbytes):
        memory = np.full(nbytes, 255, np.uint8)
        return SimpleNamespace(block=SimpleNamespace(handle=memory.ctypes.data, owner=memory))

    def list_addresses(groups, handles, sizes):
        vector("u8", handles[0], sizes[1])[:] = handles[1] + sizes[0] * np.arange(sizes[1])

    device = SimpleNamespace(
        pool=SimpleNamespace(with_room=lambda make: make()),
        new_buffer=new_buffer,
        synchronize=lambda: None,
        copy=lambda source, destination, nbytes: ctypes.memmove(destination[0], source[0], nbytes),
    )
    opened = libraries.Libraries(device, 7, lambda kernel: list_addresses)
    with mock.patch.object(libraries, "_bindings", lambda name, module, needs: Bindings(module, calls)):
        assert opened.blas and opened.solver
    return opened


@contextlib.contextmanager
def evaluating_cusolver():
    """The evaluator takes CUDA's way through each factorisation, which spares compiling its kernels."""
    opened = host_libraries([])

    def call(*operands, routine, options, signature, types):
        results = [np.empty(type.shape, type.dtype) for type in types]
        arrays = [*map(np.ascontiguousarray, operands), *results]
        layout = [x.shape for x in signature], [x.dtype for x in signature], [0] * len(arrays), ()
        launch = RoutineLauncher(opened, CusolverCall(routine, options, len(operands), *layout))
        launch(1, [x.ctypes.data for x in arrays], [])
        return results

    with (
        mock.patch.object(CUSOLVER, "evaluate", call, create=True),
        mock.patch.object(DELEGABLE, "evaluate", lambda *xs, **params: evaluate(params["cusolver"], xs)),
        zyxf.config.override("device", "numpy"),
    ):
        yield


class WithCusolver(Target):
    has_cusolver = True


class MockDevice(OpenCLDevice):
    def __init__(self, handle, id):
        super().__init__(handle, id, WithCusolver(*dataclasses.astuple(within_reach(SMALL_GPU))))
        self.calls = []
        self._libraries = host_libraries(self.calls)

    def load(self, kernels):
        others = iter(super().load([each for each in kernels if not isinstance(each.library, CusolverCall)]))
        return [
            self._launcher_of(each.library) if isinstance(each.library, CusolverCall) else next(others)
            for each in kernels
        ]

    def _launcher_of(self, call):
        launcher = RoutineLauncher(self._libraries, call)

        def launch(groups, handles, sizes):
            layouts = call.layouts(sizes)
            spans = [
                Span((handle, offset), math.prod(shape) * dtype.itemsize, at >= call.operands)
                for at, (handle, (offset, shape, dtype)) in enumerate(zip(handles, layouts))
            ]
            with self.on_host(spans) as arrays:
                before = [array.copy() for array in arrays[: call.operands]]
                launcher(groups, [x.ctypes.data - layout[0] for x, layout in zip(arrays, layouts)], sizes)
                assert all(map(np.array_equal, before, arrays)), "An operand was overwritten."

        return launch


@functools.cache
def cusolver_device():
    """The default device if it is a CUDA GPU, and otherwise the mock."""
    if zyxf.devices()[0].backend == "cuda":
        return zyxf.devices()[0]
    found = survey("opencl").devices
    found.append(MockDevice(found[0].handle, len(found)))
    return found[-1]
