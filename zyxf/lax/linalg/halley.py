"""The polar decomposition by Nakatsukasa, Bai and Gygi's dynamically weighted Halley iteration."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from zyxf.core import ops
from zyxf.core.array import Array, from_numpy
from zyxf.core.leniency import mixes_dtypes
from zyxf.dtypes import finfo
from zyxf.graph import dtypes, scalar_ops
from zyxf.lax.linalg import matrices as mat
from zyxf.lax.linalg.householder import qr
from zyxf.lax.loops import while_loop
from zyxf.lax.operands import require_unset

_MOST_STEPS = 10


def _weights(least: float, eps: float) -> Iterator[float]:
    """The first weight of each step that brings singular values from `least` to within `eps` of 1."""
    while least < 1 - 10 * eps:
        gap = math.cbrt(4 * (1 - least**2) / least**4)
        root = math.sqrt(1 + gap)
        yield (a := root + math.sqrt(2 - gap + 2 * (2 - least**2) / (least**2 * root)))
        b = (a - 1) ** 2 / 4
        least *= (a + b * least**2) / (1 + (a + b - 1) * least**2)


@mixes_dtypes
def qdwh(
    x: Any,
    *,
    is_hermitian: bool = False,
    max_iterations: int | None = None,
    eps: float | None = None,
    dynamic_shape: None = None,
) -> tuple[Array, Array, Array, Array]:
    """The polar decomposition `u @ h = x` of one matrix of full rank, which is not wide.

    Returns `(u, h, steps, has_converged)`. `eps` is the precision to aim for, by default the dtype's.
    `is_hermitian` is a promise that changes nothing.
    """
    require_unset("qdwh", dynamic_shape=dynamic_shape)
    x = mat.as_matrices("qdwh", x)
    if x.ndim != 2 or mat.may_be_wide(x):
        raise ValueError(
            f"[qdwh] Expected one matrix with no more columns than rows, but got shape {x.shape}."
        )
    (m, n), eps = mat.sizes(x), float(finfo(x.dtype).eps if eps is None else eps)
    most = _MOST_STEPS if max_iterations is None else max_iterations
    planned = list(_weights(eps, eps))
    # After those, plain Halley steps.
    weights = from_numpy(np.array([*planned, 3], dtypes.storage(dtypes.real_part(x.dtype))))

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        u, count, _ = state
        a = weights[ops.minimum(count, len(planned))]
        b = (a - 1) ** 2 / 4
        c = a + b - 1
        q, _ = qr(ops.concatenate([c**0.5 * u, mat.identity(u, n, n)], 0), full_matrices=False)
        new = b / c * u + (a - b / c) / c**0.5 * mat.times(q[:m], mat.adjoint(q[m:]))
        is_still = ops.sum(abs(new - u) ** 2, (0, 1)) <= (50 * eps) ** (2 / 3)
        return new, count + 1, is_still & (count + 1 >= len(planned))

    # Their geometric mean bounds the largest singular value.
    by_rows, by_columns = (
        ops.reduce(scalar_ops.MAX, ops.sum(abs(x), (axis,)), (0,)) ** 0.5 for axis in (0, 1)
    )
    start = x / by_rows / by_columns, ops.full((), 0, dtypes.INT32), ops.full((), False, dtypes.BOOL)
    u, count, has_converged = while_loop(lambda state: (state[1] < most) & ~state[2], step, start)
    return u, mat.hermitian_part(mat.times(mat.adjoint(u), x)), count, has_converged
