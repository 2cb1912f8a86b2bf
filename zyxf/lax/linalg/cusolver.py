"""Factorisations by cuSOLVER and cuBLAS, with the kernels around each call that give it LAPACK's meaning.

The libraries read by columns, so matrices go in and come out transposed.
"""

import functools
import math

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.dtypes import finfo
from zyxf.graph import dims, dtypes, scalar_ops
from zyxf.graph.libraries import CUSOLVER
from zyxf.lax.elementwise import sqrt
from zyxf.lax.linalg import matrices as mat
from zyxf.lax.linalg.lapack import Algorithm, call_library
from zyxf.settings import config

call = functools.partial(call_library, CUSOLVER)

# What a routine says of each matrix: 0 if all went well.
_STATUS = ((), dtypes.INT32)
# A batched routine, and general kernels, give each matrix few work-items. They beat a call for each matrix
# once the stack has one for each so many rows. Complex panels have no template, and break even later.
_ROWS_FOR_EACH_MATRIX = {"cholesky": 256, "lu": 1024, "solve": 512, "qr": 1024, "eigh": 128, "complex": 64}
# Past this, cuBLAS's batched LU is slower than panels.
_LARGEST_BATCHED_LU = 144
# General kernels beat cuSOLVER's QR up to these widths: where a group holds a panel, and where it cannot.
_TALLEST_PANEL, _NARROW_PANELS, _NARROW_COLUMNS = 4096, 64, 8
_LEAST_FOR_EIG = 256
# From this side on, cuBLAS's best layout is worth a copy, and its triangular product beats a matmul.
_LARGE = 1024
# cuSOLVER takes a millisecond for even a small SVD, so the host is faster for a stack of those.
_LEAST_FOR_SVDS = 128
# A system has few right sides if it has this many rows for each.
_ROWS_FOR_EACH_SIDE = 8


def _count(a: Array) -> int:
    return dims.estimate(dims.product(a.shape[:-2]))


def _typical(a: Array) -> tuple[int, int]:
    return dims.estimate(a.shape[-2]), dims.estimate(a.shape[-1])


def _is_single(a: Array) -> bool:
    return dtypes.real_part(a.dtype) == dtypes.FLOAT32


def _is_long(algorithm: str, a: Array, fewest: int = 2) -> bool:
    kind = "complex" if algorithm in ("lu", "qr") and mat.is_complex(a) else algorithm
    return mat.is_fixed(a) and _count(a) >= max(max(mat.sizes(a)) // _ROWS_FOR_EACH_MATRIX[kind] + 1, fewest)


def _is_batched_lu(a: Array) -> bool:
    m, n = _typical(a)
    return m == n and (n <= _LARGEST_BATCHED_LU or mat.is_complex(a)) and _is_long("lu", a)


def suits_lu(a: Array) -> bool:
    return _is_batched_lu(a) or not _is_long("lu", a)


def suits_qr(a: Array) -> bool:
    """cuBLAS's batched QR is slow, and loses orthogonality on a singular matrix."""
    m, n = map(dims.estimate, a.shape[-2:])
    is_narrow = min(m, n) <= (_NARROW_PANELS if m <= _TALLEST_PANEL else _NARROW_COLUMNS)
    return not (is_narrow or _is_long("qr", a, fewest=1))


def suits_svd(a: Array) -> bool:
    is_oriented = not (mat.may_be_tall(a) and mat.may_be_wide(a))
    return is_oriented and (_is_single(a) or _count(a) == 1 or min(_typical(a)) >= _LEAST_FOR_SVDS)


def is_worth_skipping_zeros(a: Array) -> bool:
    return _typical(a)[0] >= _LARGE


def suits_eig(a: Array) -> bool:
    """Or a tridiagonal form. The host is faster for a smaller matrix."""
    return isinstance(a.shape[-1], int) and a.shape[-1] >= _LEAST_FOR_EIG


def _peak(a: Array, *axes: int) -> Array:
    """The largest part of any element along the `axes`, which count from the end and are kept."""
    size = ops.maximum(abs(ops.real(a)), abs(ops.imag(a))) if mat.is_complex(a) else abs(a)
    shape = tuple(1 if axis - a.ndim in axes else n for axis, n in enumerate(a.shape))
    return ops.reshape(ops.reduce(scalar_ops.MAX, size, [a.ndim + axis for axis in axes]), shape)


def _unit(peak: Array) -> Array:
    """A power of two, in which the squares of such numbers stay in range. It is 1 for ordinary ones."""
    info = finfo(peak.dtype)
    bits = ops.bitcast(peak, dtypes.signed(peak.dtype)) >> info.nmant << info.nmant
    power, bound = ops.maximum(ops.bitcast(bits, peak.dtype), float(info.tiny)), 2.0 ** (info.maxexp // 8)
    return ops.select(peak < math.inf, power / ops.minimum(ops.maximum(power, 1 / bound), bound), 1)


def _scaled(x: Array, factor: Array) -> Array:
    return ops.complex(ops.real(x) * factor, ops.imag(x) * factor) if mat.is_complex(x) else x * factor


class _Guard:
    """Keeps from an iterative routine what it could loop on or overflow with, and mends its results."""

    def __init__(self, a: Array) -> None:
        peak = _peak(a, -2, -1)
        self._is_finite, self.unit = peak < math.inf, _unit(peak)
        self.matrices = mat.only(self._is_finite, _scaled(a, 1 / self.unit))

    def vectors(self, x: Array, status: Array) -> Array:
        return ops.select(self._is_finite & (status[..., None, None] == 0), x, math.nan)

    def values(self, x: Array, status: Array) -> Array:
        return self.vectors(_scaled(x[..., None, :], self.unit), status)[..., 0, :]


def cholesky(a: Array) -> tuple[Array, Array]:
    """The factors, under an upper triangle that means nothing, and whether each has failed."""
    results, batched = [(a.shape[-2:], a.dtype), _STATUS], _is_long("cholesky", a)
    factor, status = call("potrf", [ops.swap_last_axes(a)], results, batched=batched)
    return ops.swap_last_axes(factor), status != 0


def lu(a: Array) -> tuple[Array, Array]:
    """The packed factors, and the pivots."""
    m, n = a.shape[-2:]
    batched = _is_batched_lu(a)
    results = [((n, m), a.dtype), ((mat.shorter(a),), dtypes.INT32 if batched else dtypes.INT64), _STATUS]
    packed, pivots, _ = call("getrf", [ops.swap_last_axes(a)], results, batched=batched)
    # They count from 1, and a column of NaN may give any number.
    pivots = ops.maximum(ops.cast(pivots, dtypes.INT32) - 1, ops.iota(pivots.shape, pivots.ndim - 1))
    return ops.swap_last_axes(packed), ops.minimum(pivots, m - 1)


def _triangular(routine: str, a: Array, b: Array, a_t: bool, b_t: bool, **options: bool) -> Array:
    """Without `a_t`, lowering picks both layouts so that nothing is copied."""
    a, b = (ops.swap_last_axes(x) if turned else x for x, turned in ((a, a_t), (b, b_t)))
    [x] = call(routine, [a, b], [(b.shape[-2:], b.dtype)], a_t=a_t, b_t=b_t, **options)
    return ops.swap_last_axes(x) if b_t else x


def solve(a: Array, b: Array, lower: bool, unit: bool) -> list[Array]:
    n, sides, batched = _typical(a)[0], dims.estimate(b.shape[-1]), _is_long("solve", a)
    is_large = n >= _LARGE and sides > 1 and not batched
    if not is_large or sides > n // _ROWS_FOR_EACH_SIDE:
        return [_triangular("trsm", a, b, is_large, False, lower=lower, unit=unit, batched=batched)]
    # With few right sides, cuBLAS is twice as fast on a lower triangle whose diagonal it reads.
    a = ops.select(mat.on_diagonal(a), 1, a) if unit else a
    if not lower:
        a, b = ops.flip(a, [a.ndim - 2, a.ndim - 1]), ops.flip(b, [b.ndim - 2])
    x = _triangular("trsm", a, b, True, True, lower=True, unit=False, batched=False)
    return [x if lower else ops.flip(x, [x.ndim - 2])]


def multiply(a: Array, b: Array, lower: bool) -> list[Array]:
    return [_triangular("trmm", a, b, True, True, lower=lower)]


def reflections(a: Array) -> list[Array]:
    """A column's scale changes only that column of `r`."""
    (m, n), units = a.shape[-2:], _unit(_peak(a, -2))
    results = [((n, m), a.dtype), ((mat.shorter(a),), a.dtype)]
    scaled = ops.swap_last_axes(_scaled(a, 1 / units))
    packed, taus = call("geqrf", [scaled], results)
    factors = ops.select(mat.rows(a) <= mat.columns(a), units, 1)
    return [_scaled(ops.swap_last_axes(packed), factors), taus]


def _roughened(a: Array) -> Array:
    """With some elements off the diagonal a rounding error smaller.

    Without that, cuSOLVER's eigenvectors of a constant matrix can be percents from orthogonal. Each of its
    reflections leaves a far smaller constant matrix, whose squares presumably underflow.
    """
    scattered = ((mat.rows(a) + 1) * (mat.columns(a) + 1) % 7 < 3) & ~mat.on_diagonal(a)
    return ops.select(
        scattered, _scaled(a, ops.full((), 1 - finfo(a.dtype).epsneg, dtypes.real_part(a.dtype))), a
    )


def _syevd(a: Array) -> tuple[Array, Array, Array]:
    n, batched = a.shape[-1], _is_long("eigh", a)
    results = [((n,), dtypes.real_part(a.dtype)), ((n, n), a.dtype), _STATUS]
    values, vectors, status = call("syevd", [ops.swap_last_axes(_roughened(a))], results, batched=batched)
    return values, ops.swap_last_axes(vectors), status


def eigh(a: Array, lower: bool) -> list[Array]:
    guard = _Guard(mat.tril(a if lower else mat.adjoint(a)))
    values, vectors, status = _syevd(guard.matrices)
    return [guard.values(values, status), guard.vectors(vectors, status)]


def tridiagonal(a: Array, lower: bool) -> list[Array]:
    (n, _), real = mat.sizes(a), dtypes.real_part(a.dtype)
    depth = (mat.rows(a) - mat.columns(a)) * (1 if lower else -1)
    guard, done = _Guard(mat.only(depth >= 0, a)), ops.full(a.shape[:-2], 0, dtypes.INT32)
    results = [((n, n), a.dtype), ((n,), real), ((n - 1,), real), ((n - 1,), a.dtype)]
    packed, *diagonals, taus = call(
        "sytrd", [ops.swap_last_axes(_roughened(guard.matrices))], results, lower=lower
    )
    packed = guard.vectors(ops.swap_last_axes(packed), done)
    packed = ops.select(depth < 0, a, _scaled(packed, ops.select(depth < 2, guard.unit, 1)))
    return [
        packed,
        *(guard.values(x, done) for x in diagonals),
        guard.vectors(taus[..., None, :], done)[..., 0, :],
    ]


def svd(a: Array, qr: Algorithm, full: bool, vectors: bool) -> list[Array]:
    """cuSOLVER's faster methods, by Jacobi's rotations and by polar factors, are far less accurate."""
    m, n = a.shape[-2:]
    if mat.may_be_wide(a):
        found = svd(mat.adjoint(a), qr, full, vectors)
        return [mat.adjoint(found[2]), found[1], mat.adjoint(found[0])] if vectors else found
    guard = _Guard(a)
    if _is_single(a):
        values, status, *sides = _svd_by_squares(guard.matrices, qr, full, vectors)
    else:
        shapes = [(m if full else n, m), (n, n)] if vectors else []
        results = [((n,), dtypes.real_part(a.dtype)), _STATUS, *((shape, a.dtype) for shape in shapes)]
        values, status, *sides = call("gesvd", [ops.swap_last_axes(_roughened(guard.matrices))], results)
        sides = list(map(ops.swap_last_axes, sides))
    sides = [guard.vectors(side, status) for side in sides]
    return [*sides[:1], guard.values(values, status), *sides[1:]]


def _svd_by_squares(a: Array, qr: Algorithm, full: bool, vectors: bool) -> list[Array]:
    """From the eigenvectors of `adjoint(a) @ a`. That halves the digits, so it is done with twice as many."""
    with config.override("enable_x64", True):
        wide = ops.cast(a, dtypes.COMPLEX128 if mat.is_complex(a) else dtypes.FLOAT64)
        # Negated, so that the largest come first.
        squares, v, status = _syevd(-mat.times(mat.adjoint(wide), wide))
        values = ops.cast(sqrt(mat.only(squares < 0, -squares)), dtypes.FLOAT32)
        if not vectors:
            return [values, status]
        images, vh = ops.cast(mat.times(wide, v), a.dtype), ops.cast(mat.adjoint(v), a.dtype)
    # Those columns are orthogonal but for noise in the shortest, which QR leaves off its diagonal.
    u, r = qr(images, full_matrices=full)
    is_flipped = mat.real(mat.diagonal(r[..., : a.shape[-1], :]))[..., None] < 0
    return [values, status, u, ops.select(is_flipped, -vh, vh)]


def eig(a: Array, vectors: bool) -> list[Array]:
    n, guard = a.shape[-1], _Guard(a)
    results = [((n,), dtypes.complex_of(a.dtype)), _STATUS, *[((n, n), a.dtype)] * vectors]
    values, status, *found = call("geev", [ops.swap_last_axes(guard.matrices)], results)
    if found and not mat.is_complex(a):
        found = [_paired(found[0], ops.imag(values)[..., None])]
    return [guard.values(values, status), *(guard.vectors(ops.swap_last_axes(x), status) for x in found)]


def _paired(rows: Array, heights: Array) -> Array:
    """Conjugate eigenvalues have a row for their vectors' real part, and then one for the imaginary part."""
    places = ops.iota(rows.shape[:-1], rows.ndim - 2)
    before, after = (mat.take_rows(rows, (places + step) % rows.shape[-2]) for step in (-1, 1))
    return ops.complex(
        ops.select(heights < 0, before, rows), ops.select(heights > 0, after, mat.only(heights < 0, -rows))
    )
