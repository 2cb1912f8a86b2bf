"""The routines of cuSOLVER and cuBLAS that programs call, on stacks of matrices in the device's memory.

Each takes its operands, then the stacks to fill, then its options. The libraries read by columns, so where a
name ends in `_t` the stack holds the transposes. Saved programs hold these names and options, so none may
change. If it is `batched`, one call takes the whole stack.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from zyxf.errors import DeviceError
from zyxf.graph.dims import resolve
from zyxf.lower.plan.steps import CusolverCall, Gemm
from zyxf.runtime.cuda.libraries import Libraries, as_device_errors

# cudaDataType and cublasComputeType_t.
_TYPES = {
    "float32": 0,
    "tf32": 0,
    "float64": 1,
    "float16": 2,
    "complex64": 4,
    "complex128": 5,
    "bfloat16": 14,
}
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_TF32 = 68, 70, 77
_ANY_ALGORITHM = -1
_LOWER, _UPPER = 0, 1
_LEFT, _RIGHT = 0, 1
_WITH_VECTORS = 1
_LETTERS = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}
# By its address, each is a real number or a complex one.
_ONES = {name: np.ones(1, name) for name in _LETTERS}
_ZERO = np.zeros(1, np.complex128)
# A batched call takes at most this many matrices, and this many bytes of each stack.
_MOST_MATRICES, _MOST_BYTES = 2**15, 2**30


class Stack(NamedTuple):
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def stride(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.shape[0] * self.stride

    @property
    def letter(self) -> str:
        return _LETTERS[self.dtype.name]

    @property
    def code(self) -> int:
        return _TYPES[self.dtype.name]

    @property
    def vector(self) -> tuple[int, int]:
        """As cuSOLVER's generic functions take one."""
        return self.code, self.address

    @property
    def matrix(self) -> tuple[int, int, int]:
        return self.code, self.address, self.shape[-1]

    def part(self, start: int, count: int) -> "Stack":
        shape = min(count, self.shape[0] - start), *self.shape[1:]
        return Stack(self.address + start * self.stride, shape, self.dtype)


def _listed(on: Libraries, x: Stack) -> int:
    return on.addresses(x.address, x.stride, x.shape[0])


def _copied(on: Libraries, x: Stack, into: Stack | None = None) -> Stack:
    """The libraries overwrite their operands."""
    into = into or x._replace(address=on.scratch(x.nbytes))
    on.copy(x.address, into.address, x.nbytes)
    return into


def _workspace(on: Libraries, name: str, *arguments: int) -> tuple[int, int, int, int]:
    """The memory that one of cuSOLVER's generic functions asks for, on the device and on the host."""
    device_bytes, host_bytes = on.solver(f"{name}_buffer_size", on.solver_defaults, *arguments)
    return on.scratch(device_bytes), device_bytes, on.host_scratch(host_bytes), host_bytes


def _generic(on: Libraries, name: str, arguments: Sequence[int], status: int, *last: int) -> None:
    on.solver(name, on.solver_defaults, *arguments, *_workspace(on, name, *arguments, *last), status, *last)


def _with_work(on: Libraries, name: str, like: Stack, *arguments: int) -> None:
    """Calls one of cuSOLVER's older functions, whose workspace is counted in elements."""
    size = on.solver(f"{name}_buffer_size", *arguments)
    on.solver(name, *arguments, on.scratch(size * like.dtype.itemsize), size, on.scratch(4))


def potrf(on: Libraries, a_t: Stack, factor_t: Stack, status: Stack, *, batched: bool) -> None:
    """Cholesky's factor, in the lower triangle."""
    count, n, _ = _copied(on, a_t, factor_t).shape
    if batched:
        on.solver(f"{a_t.letter}potrf_batched", _LOWER, n, _listed(on, factor_t), n, status.address, count)
    else:
        _generic(on, "xpotrf", (_LOWER, n, *factor_t.matrix, a_t.code), status.address)


def getrf(on: Libraries, a_t: Stack, packed_t: Stack, pivots: Stack, status: Stack, *, batched: bool) -> None:
    """LU. The pivots count from 1, and are int64 unless it is `batched`."""
    count, n, m = _copied(on, a_t, packed_t).shape
    if batched:
        name = f"{a_t.letter}getrf_batched"
        on.blas(name, n, _listed(on, packed_t), n, pivots.address, status.address, count)
    else:
        matrix = m, n, *packed_t.matrix
        workspace = _workspace(on, "xgetrf", *matrix, a_t.code)
        on.solver("xgetrf", on.solver_defaults, *matrix, pivots.address, a_t.code, *workspace, status.address)


def _triangular(b: Stack, lower: bool, unit: bool, a_t: bool, b_t: bool) -> tuple[int, ...]:
    """What cuBLAS sees of a matrix that lies by rows is its transpose, with the other triangle."""
    side, triangle = _LEFT if b_t else _RIGHT, _LOWER if lower == a_t else _UPPER
    return side, triangle, a_t != b_t, unit, b.shape[2], b.shape[1], _ONES[b.dtype.name].ctypes.data


def trsm(
    on: Libraries,
    a: Stack,
    b: Stack,
    x: Stack,
    *,
    lower: bool,
    unit: bool,
    a_t: bool,
    b_t: bool,
    batched: bool,
) -> None:
    """Solves `a @ x = b`. With `b_t`, both `b` and `x` hold transposes."""
    (count, n, _), form = a.shape, _triangular(_copied(on, b, x), lower, unit, a_t, b_t)
    if batched:
        on.blas(f"{a.letter}trsm_batched", *form, _listed(on, a), n, _listed(on, x), x.shape[2], count)
    elif x.shape[1 if b_t else 2] == 1:
        on.blas(f"{a.letter}trsv", form[1], not a_t, unit, n, a.address, n, x.address, 1)
    else:
        on.blas(f"{a.letter}trsm", *form, a.address, n, x.address, x.shape[2])


def trmm(on: Libraries, a: Stack, b: Stack, x: Stack, *, lower: bool, a_t: bool, b_t: bool) -> None:
    """`x = a @ b`, of which one triangle of `a` is read."""
    form, pitch = _triangular(b, lower, False, a_t, b_t), b.shape[2]
    on.blas(f"{a.letter}trmm", *form, a.address, a.shape[2], b.address, pitch, x.address, pitch)


def geqrf(on: Libraries, a_t: Stack, packed_t: Stack, taus: Stack) -> None:
    """QR as Householder reflections."""
    _, n, m = _copied(on, a_t, packed_t).shape
    _generic(on, "xgeqrf", (m, n, *packed_t.matrix, *taus.vector, a_t.code), on.scratch(4))


def orgqr(on: Libraries, packed_t: Stack, taus: Stack, q_t: Stack) -> None:
    """The product of those reflections."""
    _, n, m = _copied(on, packed_t, q_t).shape
    name = q_t.letter + ("ungqr" if q_t.dtype.kind == "c" else "orgqr")
    _with_work(on, name, q_t, m, n, taus.shape[1], q_t.address, m, taus.address)


def syevd(
    on: Libraries, a_t: Stack, values: Stack, vectors_t: Stack, status: Stack, *, batched: bool
) -> None:
    """The eigenvalues and vectors of Hermitian matrices, of which the lower triangle is read."""
    count, n, _ = _copied(on, a_t, vectors_t).shape
    arguments = _WITH_VECTORS, _LOWER, n, *vectors_t.matrix, *values.vector, a_t.code
    if batched:
        _generic(on, "xsyev_batched", arguments, status.address, count)
    else:
        _generic(on, "xsyevd", arguments, status.address)


def sytrd(on: Libraries, a_t: Stack, packed_t: Stack, *vectors: Stack, lower: bool) -> None:
    """The tridiagonal forms of Hermitian matrices among their reflections, two diagonals, and the scales."""
    _, n, _ = _copied(on, a_t, packed_t).shape
    name = a_t.letter + ("hetrd" if a_t.dtype.kind == "c" else "sytrd")
    _with_work(
        on, name, a_t, _LOWER if lower else _UPPER, n, packed_t.address, n, *(x.address for x in vectors)
    )


def gesvd(on: Libraries, a_t: Stack, values: Stack, status: Stack, *vectors_t: Stack) -> None:
    """The singular values of tall matrices, and if there are stacks for them, `u` and `vh`."""
    _, n, m = a_t.shape
    u_t, vh_t = vectors_t or [a_t._replace(address=0)] * 2
    job = ord("N" if not vectors_t else "A" if u_t.shape[1] == m else "S")
    arguments = m, n, *_copied(on, a_t).matrix, *values.vector, *u_t.matrix, *vh_t.matrix, a_t.code
    _generic(on, "xgesvd", (job, job, *arguments), status.address)


def geev(on: Libraries, a_t: Stack, values: Stack, status: Stack, *vectors_t: Stack) -> None:
    """The eigenvalues of square matrices, and if there is a stack for them, the right vectors."""
    absent = a_t._replace(address=0)
    sides = *absent.matrix, *(vectors_t[0] if vectors_t else absent).matrix
    arguments = a_t.shape[1], *_copied(on, a_t).matrix, *values.vector, *sides, a_t.code
    _generic(on, "xgeev", (False, bool(vectors_t), *arguments), status.address)


ROUTINES: dict[str, Callable[..., None]] = {
    routine.__name__: routine
    for routine in (potrf, getrf, trsm, trmm, geqrf, orgqr, syevd, sytrd, gesvd, geev)
}


class RoutineLauncher:
    def __init__(self, libraries: Libraries, call: CusolverCall) -> None:
        if call.routine not in ROUTINES:
            raise DeviceError(f"This program calls cuSOLVER's {call.routine}, which needs a later zyxf.")
        self._libraries, self._call, self._options = libraries, call, dict(call.options)
        # A missing library is reported now, before a run has used up any donated array.
        _ = libraries.blas if "b_t" in self._options else libraries.solver

    def __call__(self, groups: int, handles: Sequence[int], sizes: Sequence[int]) -> None:
        layouts = self._call.layouts(sizes)
        stacks = [Stack(handle + at, shape, dtype) for handle, (at, shape, dtype) in zip(handles, layouts)]
        if not all(stack.nbytes for stack in stacks):
            return
        most = _MOST_BYTES // max(stack.stride for stack in stacks)
        step = min(max(most, 1), _MOST_MATRICES) if self._options.get("batched") else 1
        for start in range(0, stacks[0].shape[0], step):
            with self._libraries.calling():
                parts = (stack.part(start, step) for stack in stacks)
                ROUTINES[self._call.routine](self._libraries, *parts, **self._options)


class GemmLauncher:
    """cuBLAS reads matrices by columns, so it is asked for the transposed matmul, with `b` first."""

    def __init__(self, libraries: Libraries, gemm: Gemm) -> None:
        self._blas, self._gemm = libraries.blas, gemm
        is_double = gemm.element == "float64"
        self._one = _ONES["float64" if is_double else "float32"].ctypes.data
        self._compute = (
            _COMPUTE_64F if is_double else _COMPUTE_TF32 if gemm.element == "tf32" else _COMPUTE_32F
        )

    def __call__(self, groups: int, handles: Sequence[int], sizes: Sequence[int]) -> None:
        batches, m, n, k, (a_transposed, b_transposed), element, result, offsets, names = self._gemm
        known = dict(zip(names, sizes))
        a, b, c = (handle + resolve(offset, known) for handle, offset in zip(handles, offsets))
        with as_device_errors():
            self._blas(
                "gemm_strided_batched_ex", b_transposed, a_transposed, n, m, k, self._one,
                b, _TYPES[element], k if b_transposed else n, k * n,
                a, _TYPES[element], m if a_transposed else k, m * k, _ZERO.ctypes.data,
                c, _TYPES[result], n, m * n,
                batches, self._compute, _ANY_ALGORITHM,
            )  # fmt: skip
