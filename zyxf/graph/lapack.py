"""The routines of LAPACK and BLAS that programs call, on stacks of matrices in the host's memory.

Each takes its operands, then the arrays to fill, then its options. LAPACK reads by columns, so where a name
ends in `_t` the array holds the transposes. Saved programs hold these names and options, so none may change.

SciPy works in place only on a matrix that is aligned to its liking, so each result is assigned as well.
NumPy skips that where it is the same memory.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

Options = tuple[tuple[str, bool], ...]
_SMALL_SIDE = 64


def _lapack(name: str, like: np.ndarray) -> Any:
    from scipy.linalg import get_lapack_funcs

    return get_lapack_funcs(name, dtype=like.dtype)


def _blas(name: str, like: np.ndarray) -> Any:
    from scipy.linalg import get_blas_funcs

    return get_blas_funcs(name, dtype=like.dtype)


def _finite_ones(a: np.ndarray, *results: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Each matrix with its results. One that is not finite, on which LAPACK may loop, gets NaN instead."""
    is_finite = np.isfinite(a).all((1, 2))
    _fail(*results, where=~is_finite)
    return (arrays for arrays, kept in zip(zip(a, *results), is_finite.tolist()) if kept)


def _fail(*results: np.ndarray, where: Any = ...) -> None:
    for result in results:
        result[where] = np.nan


def potrf(a: np.ndarray, factors: np.ndarray, failures: np.ndarray) -> None:
    """The lower triangles of `factors` are those of Cholesky, where `failures` is 0."""
    factorise = _lapack("potrf", a)
    factors[...] = a
    # The lower triangle by rows is the upper one by columns.
    for number, factor in enumerate(factors.mT):
        factor[...], failures[number] = factorise(factor, 0, 0, 1)


def getrf(a_t: np.ndarray, packed_t: np.ndarray, pivots: np.ndarray, orders: np.ndarray) -> None:
    """LU with partial pivoting: its row swaps, and the order in which they leave the rows."""
    places = np.tile(np.arange(orders.shape[1], dtype=np.float64)[:, None], (len(orders), 1, 1))
    factorise, swap_rows = _lapack("getrf", a_t), _lapack("laswp", places)
    packed_t[...] = a_t
    for matrix, swaps, order in zip(packed_t.mT, pivots, places):
        matrix[...], swaps[...], _ = factorise(matrix, 1)
        order[...] = swap_rows(order, swaps, overwrite_a=1)
    orders[...] = places[..., 0]


def trsm(
    a: np.ndarray, b: np.ndarray, x: np.ndarray, *, lower: bool, unit: bool, a_t: bool, b_t: bool
) -> None:
    """Solves triangular systems `a @ x = b`. With `b_t`, both `b` and `x` hold transposes."""
    x[...] = b
    # What BLAS sees of a matrix that lies by rows is its transpose, with the other triangle.
    form = {"lower": lower == a_t, "diag": unit}
    if x.shape[1 if b_t else 2] == 1:
        solve = _blas("trsv", a)
        for matrix, vector in zip(a.mT, x.reshape(len(x), -1)):
            vector[...] = solve(matrix, vector, trans=not a_t, overwrite_x=1, **form)
        return
    solve = _blas("trsm", a)
    for matrix, sides in zip(a.mT, x.mT):
        sides[...] = solve(1, matrix, sides, side=not b_t, trans_a=a_t != b_t, overwrite_b=1, **form)


def _workspace(routine: Any, *operands: np.ndarray) -> int:
    """The size that a routine asks for. SciPy's default is too small for it to work in blocks."""
    return max(int(routine(*operands, lwork=-1, overwrite_a=1)[-2][0].real), 1)


def geqrf(a_t: np.ndarray, packed_t: np.ndarray, taus: np.ndarray) -> None:
    """QR as Householder reflections."""
    factorise = _lapack("geqrf", a_t)
    packed_t[...] = a_t
    size = _workspace(factorise, packed_t[0].T)
    for matrix, scales in zip(packed_t.mT, taus):
        matrix[...], scales[...] = factorise(matrix, size, 1)[:2]


def orgqr(packed_t: np.ndarray, taus: np.ndarray, q_t: np.ndarray) -> None:
    """The product of those reflections."""
    multiply = _lapack("orgqr", packed_t)
    q_t[...] = packed_t
    size = _workspace(multiply, q_t[0].T, taus[0])
    for matrix, scales in zip(q_t.mT, taus):
        matrix[...] = multiply(matrix, scales, size, 1)[0]


def syevd(a_t: np.ndarray, values: np.ndarray, vectors_t: np.ndarray, *, lower: bool) -> None:
    """The eigenvalues and vectors of Hermitian matrices, of which one triangle is read."""
    factorise = _lapack("heevd" if a_t.dtype.kind == "c" else "syevd", a_t)
    vectors_t[...] = a_t
    for matrix, found in _finite_ones(vectors_t.mT, values):
        found[...], matrix[...], failure = factorise(matrix, lower=lower, overwrite_a=1)
        if failure:
            _fail(found)
    _fail(vectors_t, where=np.isnan(values[:, 0]))


def gesdd(a_t: np.ndarray, values: np.ndarray, *vectors_t: np.ndarray, full: bool) -> None:
    """Singular values, and if there are arrays for them, the transposes of `u` and `vh`."""
    factorise, form = _lapack("gesdd", a_t), {"compute_uv": bool(vectors_t), "full_matrices": full}
    # The size comes as a float, which may have been rounded down.
    size = int(_lapack("gesdd_lwork", a_t)(*a_t.shape[:0:-1], **form)[0].real * (1 + 2**-22)) + 1
    for matrix, *results in _finite_ones(a_t.mT, values, *vectors_t):
        u, s, vh, failure = factorise(matrix, lwork=size, **form)
        for result, found in zip(results, (s, u.T, vh.T)):
            result[...] = np.nan if failure else found


def geev(a: np.ndarray, values: np.ndarray, *vectors: np.ndarray, left: bool, right: bool) -> None:
    """The eigenvalues of any square matrices, and the left and right vectors that are asked for."""
    import scipy.linalg

    def factorise(x: np.ndarray) -> Sequence[np.ndarray]:
        # NumPy widens to float64, which takes twice as long, but its call costs less.
        if not left and len(x) <= _SMALL_SIDE:
            return np.linalg.eig(x) if right else [np.linalg.eigvals(x)]
        # SciPy's LAPACK scales a huge or a tiny matrix, and does not scale its eigenvalues back.
        parts = x.view(x.real.dtype)
        exponent = np.frexp(np.abs(parts).max())[1]
        found = scipy.linalg.eig(np.ldexp(parts, -exponent).view(x.dtype), left=left, right=right)
        scaled, *sides = found if vectors else [found]
        return [np.ldexp(scaled.view(parts.dtype), exponent).view(scaled.dtype), *sides]

    for matrix, *results in _finite_ones(a, values, *vectors):
        try:
            for result, found in zip(results, factorise(matrix), strict=True):
                result[...] = found
        except np.linalg.LinAlgError:
            _fail(*results)


def geqp3(a: np.ndarray, *results: np.ndarray) -> None:
    """The order in which QR with pivoting takes the columns. Any further results are as `geqrf`'s."""
    factorise = _lapack("geqp3", a)
    size = _workspace(factorise, a[0].copy("F"))
    for matrix, *found in zip(a, *results):
        packed, order, taus, *_ = factorise(matrix, size)
        for result, part in zip(found, (order - 1, packed.T, taus)):
            result[...] = part


def gees(a: np.ndarray, *results: np.ndarray) -> None:
    """Schur forms, and their vectors if there is an array for them."""
    factorise, options = _lapack("gees", a), {"compute_v": len(results) - 1}
    size = int(factorise(bool, np.zeros_like(a[0]), lwork=-1, **options)[-2][0].real)
    for matrix, *found in _finite_ones(a, *results):
        t, *_, z, _, failure = factorise(bool, matrix, lwork=max(size, 3 * len(matrix)), **options)
        for result, part in zip(found, (t, z)):
            result[...] = np.nan if failure else part


def gehrd(a: np.ndarray, packed: np.ndarray, taus: np.ndarray) -> None:
    """Hessenberg forms, above the reflections that give them."""
    factorise, size = _lapack("gehrd", a), int(_lapack("gehrd_lwork", a)(a.shape[1])[0].real)
    for matrix, form, scales in zip(a, packed, taus):
        form[...], scales[...], _ = factorise(matrix, lwork=max(size, len(matrix)))


def sytrd(a: np.ndarray, *results: np.ndarray, lower: bool) -> None:
    """Tridiagonal forms among their reflections, then their two diagonals, and the reflections' scales."""
    name = "hetrd" if a.dtype.kind == "c" else "sytrd"
    factorise, size = _lapack(name, a), int(_lapack(f"{name}_lwork", a)(a.shape[1], lower)[0].real)
    for matrix, *found in zip(a, *results):
        for result, part in zip(found, factorise(matrix, lower, max(size, len(matrix)))):
            result[...] = part


def trsyl(a: np.ndarray, b: np.ndarray, c: np.ndarray, x: np.ndarray) -> None:
    """Solves `a @ x + x @ b = c`, where `a` and `b` are Schur forms."""
    solve = _lapack("trsyl", a)
    for *operands, solution in zip(a, b, c, x):
        scaled, scale, _ = solve(*operands)
        solution[...] = scaled / scale


def stev(bands: np.ndarray, *results: np.ndarray) -> None:
    """The eigenvalues, and any vectors, of tridiagonal matrices whose two diagonals come as columns."""
    from scipy.linalg import eigh_tridiagonal

    for band, *found in _finite_ones(bands, *results):
        try:
            parts = eigh_tridiagonal(band[:, 0], band[:-1, 1], eigvals_only=len(found) == 1)
            for result, part in zip(found, [parts] if len(found) == 1 else parts):
                result[...] = part
        except np.linalg.LinAlgError:
            _fail(*found)


def fft(signal: np.ndarray, spectrum: np.ndarray, *, inverse: bool) -> None:
    """SciPy's unscaled transform of each complex row, for a length that no kernel was compiled for."""
    import scipy.fft

    spectrum[...] = scipy.fft.ifft(signal, norm="forward") if inverse else scipy.fft.fft(signal)


ROUTINES: dict[str, Callable[..., None]] = {
    routine.__name__: routine
    for routine in (
        potrf,
        getrf,
        trsm,
        geqrf,
        orgqr,
        syevd,
        gesdd,
        geev,
        geqp3,
        gees,
        gehrd,
        sytrd,
        trsyl,
        stev,
        fft,
    )
}


def call(name: str, options: Options, arrays: Sequence[np.ndarray]) -> None:
    """Runs a routine on its operands and results, which are contiguous, have elements, and are stacks."""
    # NumPy finds eigenvalues in float64, and would warn of one that overflows as it is narrowed.
    with np.errstate(all="ignore"):
        ROUTINES[name](*arrays, **dict(options))
