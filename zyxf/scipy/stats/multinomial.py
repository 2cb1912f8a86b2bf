"""The multinomial distribution. The categories are the last axis."""

import math

from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.leniency import mixes_dtypes
from zyxf.graph import dtypes
from zyxf.lax.special.densities import log_poisson, poisson_peak
from zyxf.lax.special.ratios import product_minus, xlogy
from zyxf.lax.special.tools import Function, refined
from zyxf.numpy.promotion import as_array
from zyxf.scipy.stats.formulas import evaluate
from zyxf.typing import ArrayLike

__all__ = ["logpmf", "pmf"]


def _logpmf(x: Array, n: Array, p: Array) -> Array:
    # Independent Poisson counts, given their sum: unlike the usual terms, their probabilities do not cancel.
    trials, fixed = n[..., None], ops.stop_gradient(p)
    x, trials, p, fixed = jnp.broadcast_arrays(x, trials, p, fixed)
    counts = log_poisson(x, trials * fixed, product_minus(trials, fixed, x)).sum(-1) - poisson_peak(n)
    # `n` would magnify the rounding of probabilities that sum to 1.
    excess = fixed.sum(-1) - 1
    excess = jnp.where(abs(excess) < 8 * float(jnp.finfo(p.dtype).eps), 0, excess)
    return refined(xlogy(x, p).sum(-1), counts + n * excess)


@mixes_dtypes
def _evaluate(name: str, finish: Function, x: ArrayLike, n: ArrayLike, p: ArrayLike) -> Array:
    x, n = (as_array(name, count) for count in (x, n))
    if not (dtypes.is_integer(x.dtype) and dtypes.is_integer(n.dtype)):
        raise ValueError(f"[{name}] x and n must be integers, but got {x._type} and {n._type}.")
    possible = (x.sum(-1) == n) & (x >= 0).all(-1)

    def formula(*operands: Array) -> Array:
        return finish(jnp.where(possible, _logpmf(*operands), -math.inf))

    return evaluate(name, formula, x, n, p, weak="never", of_vectors=True)


def logpmf(x: ArrayLike, n: ArrayLike, p: ArrayLike) -> Array:
    """The log-probability of integer counts `x` in `n` trials, with probabilities `p` on the last axis."""
    return _evaluate("multinomial.logpmf", lambda logarithm: logarithm, x, n, p)


def pmf(x: ArrayLike, n: ArrayLike, p: ArrayLike) -> Array:
    """The probability of integer counts `x` in `n` trials, with probabilities `p` on the last axis."""
    return _evaluate("multinomial.pmf", jnp.exp, x, n, p)
