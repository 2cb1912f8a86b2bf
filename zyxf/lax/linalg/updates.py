"""Symmetric updates of a matrix, and of its Cholesky factor."""

from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.leniency import mixes_ranks
from zyxf.lax.linalg import matrices as mat
from zyxf.lax.linalg.rotations import rotated, rotation
from zyxf.lax.loops import scan
from zyxf.lax.operands import of_one_dtype


def _rotate(w: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
    """Clears element `k` of `w` against row `k` of the factor."""
    k, row = inputs
    row, w = rotated(rotation(row[..., k, None], w[..., k, None]), row, w)
    return w, row


def cholesky_update(r_matrix: Any, w_vector: Any) -> Array:
    """The upper Cholesky factor of `r.mT @ r + outer(w, w)`, from the real factor `r`, in quadratic time."""
    r, w = of_one_dtype("cholesky_update", (r_matrix, w_vector), "f")
    r = mat.as_matrices("cholesky_update", r, square=True)
    if w.shape != r.shape[:-1]:
        raise ValueError(f"[cholesky_update] A factor of shape {r.shape} cannot take a vector of {w.shape}.")
    if 0 in r.shape:
        return r
    rows = ops.iota(w.shape[-1:], 0), ops.move_axis(mat.triu(r), r.ndim - 2, 0)
    return mat.triu(ops.move_axis(scan(_rotate, ops.cast(w, w.dtype), rows)[1], 0, r.ndim - 2))


@mixes_ranks
def symmetric_product(
    a_matrix: Any, c_matrix: Any, *, alpha: float = 1.0, beta: float = 0.0, symmetrize_output: bool = False
) -> Array:
    """`alpha * a @ a.mT + beta * c`. `symmetrize_output` copies its lower triangle to the upper one."""
    a, c = of_one_dtype("symmetric_product", (a_matrix, c_matrix), "f")
    mat.require_matrices("symmetric_product", a)
    if c.shape != (*a.shape[:-1], a.shape[-2]):
        raise ValueError(f"[symmetric_product] Shape {c.shape} is not that of a @ a.mT for shape {a.shape}.")
    result = alpha * mat.times(a, a.mT) + beta * c
    return ops.select(mat.rows(c) >= mat.columns(c), result, result.mT) if symmetrize_output else result
