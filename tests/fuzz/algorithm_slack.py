"""The slack of transforms and factorisations, whose kernels may take quite other steps than the evaluator."""

import numpy as np

from tests.fuzz.slack import after_rounding, epsilon, is_inexact, known, unknown, widened


def fourier(operands, axis, value):
    """Any input may reach any output of its line, through a few roundings in each pass."""
    roundings = 8 * epsilon(value.dtype) * value.shape[axis].bit_length()
    mass = sum(np.abs(widened(x.value)) + x.radius for x in operands[:2]).sum(axis, keepdims=True)
    spread = sum(x.radius for x in operands[:2]).sum(axis, keepdims=True) + roundings * mass
    spread = np.where(2 * mass < np.finfo(value.dtype).max, spread + np.finfo(value.dtype).tiny, np.inf)
    return known(value, after_rounding(value, np.broadcast_to(spread[..., None], value.shape)))


def factorisation(algorithm, operands, results):
    """`results` have the slack of general kernels. Another order adds an error beside the whole matrix."""
    rank, size = operands[0].value.ndim - 2, max(operands[0].value.shape[-2:])

    def peak(x):
        return np.abs(x).max(tuple(range(rank, x.ndim)), initial=0)

    floats = [x for x in (*operands, *results) if is_inexact(x.value.dtype)]
    # Each algorithm spreads a NaN in its own way.
    is_finite = np.all([np.isfinite(peak(widened(x.value))) for x in floats], 0)

    def loosened(y):
        per_matrix = (..., *[None] * (y.value.ndim - rank))
        if not is_inexact(y.value.dtype):
            return known(y.value, np.where(is_finite[per_matrix], y.radius, np.inf))
        error = 8 * size * epsilon(y.value.dtype) * peak(widened(y.value)) + np.finfo(y.value.dtype).tiny
        if algorithm not in ("eigh", "svd"):
            return known(y.value, y.radius + np.where(is_finite, error, np.inf)[per_matrix])
        if y.value.ndim > rank + 1:
            # The vectors' signs are not defined.
            return unknown(y.value)
        # Weyl's inequality.
        error = error + size * peak(operands[0].radius)
        return known(y.value, np.where(is_finite, error, np.inf)[per_matrix])

    return list(map(loosened, results))
