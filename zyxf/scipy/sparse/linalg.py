"""Iterative solvers of linear systems. A vector may be any pytree of arrays."""

import functools
from collections.abc import Callable
from typing import Any

from zyxf import lax, tree
from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.core.float_ranges import widened
from zyxf.core.leniency import mixes_dtypes, mixes_ranks
from zyxf.flatten_util import ravel_pytree
from zyxf.numpy.linalg.scaling import NOTHING, exponent, nudged, or_zero, shifted
from zyxf.transforms.staging.jit import eval_shape

__all__ = ["bicgstab", "cg", "gmres"]

Operator = Callable[[Any], Any]


def _as_operator(name: str, role: str, operator: Any) -> Operator:
    if callable(operator):
        return operator
    if not hasattr(operator, "__matmul__"):
        raise TypeError(f"[{name}] {role} must be a function or a matrix, but is {type(operator).__name__}.")
    shape = getattr(operator, "shape", None)
    if shape is not None and (len(shape) != 2 or shape[0] != shape[1]):
        raise ValueError(f"[{name}] {role} must be a square matrix, but has shape {shape}.")
    if hasattr(operator, "__array__"):
        return functools.partial(jnp.matmul, operator, precision="highest")
    return lambda x: operator @ x


def _dot(x: Any, y: Any) -> Array:
    pairs = zip(tree.leaves(x), tree.leaves(y))
    parts = [jnp.vdot(widened(a), widened(b), precision="highest") for a, b in pairs]
    return sum(parts, jnp.asarray(0.0))


def _plus(x: Any, scale: Any, y: Any) -> Any:
    return tree.map(lambda x, y: x + jnp.asarray(scale, y.dtype) * y, x, y)


def _peak(x: Any) -> Array:
    """The exponent of the largest element."""
    peaks = (jnp.max(exponent(leaf), initial=NOTHING) for leaf in tree.leaves(x))
    return or_zero(functools.reduce(jnp.maximum, peaks, jnp.int32(NOTHING)))


def _scaled(x: Any, bits: Array) -> Any:
    return tree.map(lambda leaf: nudged(leaf, bits), x)


def _conjugate_gradients(a: Operator, m: Operator, residual: Any, x: Any, goal: Array, maxiter: Any) -> Any:
    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        count, residual, x, direction, size = state
        image = a(direction)
        length = size / _dot(direction, image).real
        residual = _plus(residual, -length, image)
        aim = m(residual)
        new_size = _dot(residual, aim).real
        return (
            count + 1,
            residual,
            _plus(x, length, direction),
            _plus(aim, new_size / size, direction),
            new_size,
        )

    aim = m(residual)
    start = 0, residual, x, aim, _dot(residual, aim).real
    return lax.while_loop(lambda s: (s[0] < maxiter) & (_dot(s[1], s[1]).real > goal), step, start)[2]


def _stabilised(a: Operator, m: Operator, shadow: Any, x: Any, goal: Array, maxiter: Any) -> Any:
    """Van der Vorst's method. Where it would divide by zero, it stops at the point that it has reached."""

    def ratio(above: Array, below: Array) -> Array:
        return jnp.where(below == 0, 0, above / below)

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        count, residual, x, direction, overlap, _ = state
        aim = m(direction)
        image = a(aim)
        length = ratio(overlap, _dot(shadow, image))
        residual, x = _plus(residual, -length, image), _plus(x, length, aim)
        aim = m(residual)
        turned = a(aim)
        weight = ratio(_dot(turned, residual), _dot(turned, turned))
        weight = jnp.where(_dot(residual, residual).real < goal, 0, weight)
        residual, x = _plus(residual, -weight, turned), _plus(x, weight, aim)
        new_overlap = _dot(shadow, residual)
        memory = ratio(new_overlap, overlap) * ratio(length, weight)
        direction = _plus(residual, memory, _plus(direction, -weight, image))
        return count + 1, residual, x, direction, new_overlap, memory != 0

    start = 0, shadow, x, shadow, _dot(shadow, shadow), True
    return lax.while_loop(lambda s: (s[0] < maxiter) & (_dot(s[1], s[1]).real > goal) & s[5], step, start)[2]


def _least_residual(operator: Operator, residual: Array, width: int, goal: Any) -> Array:
    """The best correction in a Krylov space of up to `width` dimensions, by Arnoldi's process."""
    product = functools.partial(jnp.matmul, precision="highest")
    norm, unit = jnp.linalg.norm(residual), jnp.eye(width + 1, dtype=residual.dtype)
    eps = float(jnp.finfo(residual.dtype).eps)

    @mixes_dtypes
    @mixes_ranks
    def extend(k: Array, basis: Array, turns: Array, triangle: Array, image: Array) -> tuple[Any, ...]:
        before, column = jnp.linalg.norm(image), jnp.zeros(width + 1, image.dtype)
        # One pass of Gram and Schmidt loses orthogonality.
        for _ in range(2):
            overlaps = product(basis.conj(), image)
            image, column = image - product(overlaps, basis), column + overlaps
        length = jnp.linalg.norm(image)
        is_new = length > eps * before
        column = product(turns, column)
        pivot = jnp.hypot(abs(column[k]), length)
        # A singular operator may add no direction, and then the step is left out.
        is_useful = pivot > eps * before
        cos, sin = (x / jnp.where(is_useful, pivot, 1) for x in (column[k], length))
        rows = cos.conj() * turns[k] + sin * turns[k + 1], cos * turns[k + 1] - sin * turns[k]
        turns = turns.at[k].set(rows[0]).at[k + 1].set(rows[1])
        column = jnp.where(is_useful, column.at[k].set(pivot), unit[k])
        basis = basis.at[k + 1].set(image / jnp.where(is_new, length, 1))
        goes_on = is_new & (abs(norm * turns[k + 1, 0]) ** 2 > goal)
        return k + is_useful, basis, turns, triangle.at[:, k].set(column), goes_on

    first = residual / jnp.where(norm == 0, 1, norm).astype(residual.dtype)
    start = jnp.int32(0), jnp.pad(first[None], ((0, width), (0, 0))), unit, unit, True
    count, basis, turns, triangle, _ = lax.while_loop(
        lambda s: (s[0] < width) & s[4], lambda s: extend(s[0], s[1], s[2], s[3], operator(s[1][s[0]])), start
    )
    side = jnp.where(
        jnp.arange(width + 1, dtype=count.dtype) < count, norm.astype(turns.dtype) * turns[:, 0], 0
    )
    return product(lax.linalg.triangular_solve(triangle, side[:, None], left_side=True)[:, 0], basis)


def _restarted(
    width: int, stops_early: bool, a: Operator, m: Operator, residual: Any, x: Any, goal: Array, maxiter: Any
) -> Any:
    """The preconditioner is on the right, so that the true residual is what falls."""

    def cycle(state: tuple[Any, ...]) -> tuple[Any, ...]:
        count, residual, x = state
        flat, unravel = ravel_pytree(residual)

        def operator(vector: Array) -> Array:
            return ravel_pytree(a(m(unravel(vector))))[0]

        best = _least_residual(operator, flat, min(width, flat.size), goal if stops_early else 0)
        change = m(unravel(best))
        return count + 1, _plus(residual, -1, a(change)), _plus(x, 1, change)

    return lax.while_loop(
        lambda s: (s[0] < maxiter) & (_dot(s[1], s[1]).real > goal), cycle, (0, residual, x)
    )[2]


def _at_unit_scale(
    method: Callable[..., Any], a: Operator, m: Operator, b: Any, x0: Any, tol: Any, atol: Any, maxiter: Any
) -> Any:
    """Runs `method` with `b` and both operators scaled to about 1, since it squares their results."""
    b_bits = _peak(b)
    residual, b = _scaled(_plus(b, -1, a(x0)), -b_bits), _scaled(b, -b_bits)
    aim = m(b)
    m_bits = _peak(aim)
    a_bits = _peak(a(_scaled(aim, -m_bits)))
    size = _dot(b, b).real
    info = jnp.finfo(size.dtype)
    # The rounding of a guess that is far worse than none would swamp the solution. A derivative's system
    # has the same guess, whatever the size of its side.
    is_useless = _dot(residual, residual).real * (16 * float(info.eps)) > size
    residual = tree.map(functools.partial(jnp.where, is_useless), b, residual)
    x0 = tree.map(lambda x: shifted(jnp.where(is_useless, 0, x), a_bits - b_bits), x0)
    limit = nudged(jnp.asarray(atol, size.dtype), -b_bits)
    # Below the last of these, a step's products would vanish.
    goal = jnp.maximum(jnp.maximum(tol * tol * size, limit * limit), float(info.tiny) / float(info.eps))
    x = method(
        lambda x: _scaled(a(x), -a_bits), lambda x: _scaled(m(x), -m_bits), residual, x0, goal, maxiter
    )
    return tree.map(lambda x: shifted(x, b_bits - a_bits), x)


def _solve(
    name: str, method: Callable[..., Any], A: Any, b: Any, x0: Any, tol: Any, atol: Any, maxiter: Any, M: Any
) -> tuple[Any, None]:
    b = tree.map(jnp.asarray, b)
    x0 = tree.map(jnp.zeros_like, b) if x0 is None else tree.map(jnp.asarray, x0)
    shapes, expected = (tree.map(jnp.shape, x) for x in (x0, b))
    if tree.structure(x0) != tree.structure(b) or shapes != expected:
        raise ValueError(
            f"[{name}] x0 must have the structure and shapes of b, {expected}, but has {shapes}."
        )
    limit = 10 * sum(leaf.size for leaf in tree.leaves(b)) if maxiter is None else maxiter
    matvec, m = _as_operator(name, "A", A), (lambda x: x) if M is None else _as_operator(name, "M", M)
    # A real right-hand side of a complex system has a complex solution.
    b = tree.map(lambda x, image: x.astype(jnp.result_type(x, image.dtype)), b, eval_shape(matvec, b))
    x0 = tree.map(lambda x, side: x.astype(side.dtype), x0, b)

    def solve(a: Operator, b: Any) -> Any:
        return _at_unit_scale(method, a, m, b, x0, tol, atol, limit)

    symmetric = method is _conjugate_gradients and not any(map(jnp.iscomplexobj, tree.leaves(b)))
    return lax.custom_linear_solve(matvec, b, solve, None if symmetric else solve, symmetric), None


def cg(
    A: Any, b: Any, x0: Any = None, *, tol: Any = 1e-5, atol: Any = 0.0, maxiter: Any = None, M: Any = None
) -> tuple[Any, None]:
    """Solve `A @ x = b` by conjugate gradients, for a symmetric or Hermitian positive definite `A`.

    Derivatives solve the system again, instead of going through the iterations.

    Args:
        A: A matrix, or a linear function that multiplies by it.
        b: The right-hand side: an array, or a pytree of arrays.
        x0: A first guess in the structure of `b`, by default zeros.
        tol: It stops once the residual's norm is at most `tol * norm(b)`.
        atol: It also stops once that norm is at most this.
        maxiter: The most iterations, by default 10 times the size of `b`.
        M: A preconditioner: a matrix or function that approximates the inverse of `A`.

    Returns:
        `(x, None)`. Unlike SciPy's, it does not say whether it converged.

    Example:
        >>> from zyxf.scipy.sparse.linalg import cg
        >>> x, _ = cg(jnp.array([[2.0, 1.0], [1.0, 3.0]]), jnp.array([4.0, 7.0]))
        >>> x.round(3)
        Array([1., 2.], dtype=float32)
    """
    return _solve("cg", _conjugate_gradients, A, b, x0, tol, atol, maxiter, M)


def bicgstab(
    A: Any, b: Any, x0: Any = None, *, tol: Any = 1e-5, atol: Any = 0.0, maxiter: Any = None, M: Any = None
) -> tuple[Any, None]:
    """Solve `A @ x = b` for any invertible `A`, by stabilised biconjugate gradients. See `cg`."""
    return _solve("bicgstab", _stabilised, A, b, x0, tol, atol, maxiter, M)


def gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    tol: Any = 1e-5,
    atol: Any = 0.0,
    restart: int = 20,
    maxiter: Any = None,
    M: Any = None,
    solve_method: str = "batched",
) -> tuple[Any, Array]:
    """Solve `A @ x = b` for any invertible `A`, by the generalised minimal residual method. See `cg`.

    It starts afresh after `restart` products, and `maxiter` counts those cycles. With `solve_method`
    "batched" a cycle is always finished, and with "incremental" it stops at the tolerance. It returns
    `(x, info)`, where `info` is -1 if `x` has a NaN, and else 0.
    """
    if solve_method not in ("batched", "incremental") or restart < 1:
        raise ValueError(
            "[gmres] solve_method must be 'batched' or 'incremental', and restart positive, but got "
            f"{solve_method!r} and {restart}."
        )
    method = functools.partial(_restarted, restart, solve_method == "incremental")
    x, _ = _solve("gmres", method, A, b, x0, tol, atol, maxiter, M)
    return x, jnp.where(jnp.isnan(ravel_pytree(x)[0]).any(), -1, 0)
