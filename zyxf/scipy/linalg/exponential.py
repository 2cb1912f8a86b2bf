"""The matrix exponential, by scaling and squaring a Padé approximant (Higham, 2005)."""

import math
from typing import Any

from zyxf import lax
from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.graph import dtypes
from zyxf.lax.linalg import matrices as mat
from zyxf.lax.linalg.triangular import solve_left
from zyxf.numpy.linalg.systems import inexact_matrices

# The degree for floats of 4 and 8 bytes, and the 1-norm up to which it is accurate.
_APPROXIMANTS = {4: (7, 3.92), 8: (13, 5.37)}


def _pade(a: Array, degree: int, upper_triangular: bool) -> Array:
    weights = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    power, square = mat.identity(a, *mat.sizes(a)), mat.times(a, a)
    even, odd = weights[0] * power, weights[1] * power
    for k in range(2, degree, 2):
        power = square if k == 2 else mat.times(power, square)
        even, odd = even + weights[k] * power, odd + weights[k + 1] * power
    odd = mat.times(a, odd)
    return (
        solve_left(even - odd, even + odd, lower=False)
        if upper_triangular
        else jnp.linalg.solve(even - odd, even + odd)
    )


def expm(A: Any, *, upper_triangular: bool = False, max_squarings: int = 16) -> Array:
    """The exponential of matrices. It is NaN where the norm is too large for `max_squarings`."""
    a = inexact_matrices("expm", A, square=True)
    degree, reach = _APPROXIMANTS[dtypes.real_part(a.dtype).itemsize]
    halvings = jnp.log2(jnp.linalg.matrix_norm(lax.stop_gradient(a), ord=1, keepdims=True) / reach)
    # The limit is on the count rounded down, as in JAX. The approximant needs it rounded up.
    too_large, squarings = (
        jnp.floor(halvings) > max_squarings,
        jnp.clip(jnp.ceil(halvings), 0, max_squarings + 1),
    )

    def square(i: Array, x: Array) -> Array:
        wanted = i < squarings
        return lax.cond(jnp.any(wanted), lambda: jnp.where(wanted, mat.times(x, x), x), lambda: x)

    result = lax.fori_loop(0, max_squarings + 1, square, _pade(a * 0.5**squarings, degree, upper_triangular))
    return jnp.where(too_large, math.nan, result)
