"""The error function, the sigmoid, their inverses, and sums of exponentials."""

import math
from collections.abc import Sequence
from typing import Any

from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.float_ranges import narrowed, widened
from zyxf.graph import scalar_ops
from zyxf.graph.dims import product, provably_lt
from zyxf.lax.axes import normalize_axes
from zyxf.numpy.promotion import promote_for_formula, promote_inexact
from zyxf.scipy.special.arguments import promoted, strong
from zyxf.transforms.autodiff.custom_jvp import custom_jvp
from zyxf.typing import ArrayLike

Axes = int | Sequence[int] | None


def erf(x: ArrayLike) -> Array:
    """The error function: the integral of `2 / sqrt(pi) * exp(-t**2)` from 0 to `x`."""
    return ops.elementwise(scalar_ops.ERF, *promote_inexact("erf", x))


def erfc(x: ArrayLike) -> Array:
    """The complementary error function, `1 - erf(x)`, accurate where that is tiny."""
    return ops.elementwise(scalar_ops.ERFC, *promote_inexact("erfc", x))


def erfinv(x: ArrayLike) -> Array:
    """The inverse of the error function `erf`, for `x` from -1 to 1."""
    return ops.elementwise(scalar_ops.ERFINV, *promote_inexact("erfinv", x))


def _ndtr(x: Array) -> Array:
    return 0.5 * erfc(x * -math.sqrt(0.5))


def ndtr(x: ArrayLike) -> Array:
    """The probability that a standard normal variable is at most `x`."""
    return strong(promoted("ndtr", _ndtr, x))


def expit(x: ArrayLike) -> Array:
    """The sigmoid, `1 / (1 + exp(-x))`."""
    return ops.elementwise(scalar_ops.SIGMOID, *promote_inexact("expit", x))


@custom_jvp
def _logit(x: Array) -> Array:
    # Near a half the odds round to about 1, but their excess over 1 does not.
    return jnp.where(abs(x - 0.5) < 0.25, jnp.log1p((2 * x - 1) / (1 - x)), jnp.log(x / (1 - x)))


# The chain rule would give NaN at 1, where the slope is infinite.
_logit.defjvps(lambda tangent, _, x: tangent / (x * (1 - x)))


def logit(x: ArrayLike) -> Array:
    """The log-odds of a probability, `log(x / (1 - x))`: the inverse of `expit`."""
    return promoted("logit", _logit, *promote_for_formula("logit", x), kinds="fc")


def logsumexp(
    a: ArrayLike,
    axis: Axes = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    where: ArrayLike | None = None,
) -> Any:
    """`log(sum(b * exp(a)))` along some axes, without overflow in the exponentials.

    Args:
        a: The exponents.
        axis: The axis or axes to sum, by default all.
        b: A weight for each term, which broadcasts with `a`. By default 1.
        keepdims: Whether the summed axes stay, with size 1.
        return_sign: Whether to return the sum's sign too. Without it, a negative sum gives NaN.
        where: A bool array. Only the terms where it is true count.

    Returns:
        The logarithm, or with `return_sign` the pair `(log(abs(sum)), sign(sum))`.

    Example:
        >>> from zyxf.scipy.special import logsumexp
        >>> round(float(logsumexp(jnp.array([1000.0, 1000.0]))), 2)
        1000.69
    """
    given, *weights = promote_inexact("logsumexp", a, *([] if b is None else [b]))
    a = widened(given) if where is None else jnp.where(where, widened(given), -math.inf)
    counted = jnp.where(weights[0] != 0, a, -math.inf) if weights else a
    peak = _peak(counted.real, axis)
    # With no terms, the slope of the logarithm at 0 would put NaN in every gradient.
    is_empty, peak = peak == -math.inf, jnp.where(jnp.isfinite(peak), peak, 0)
    shifted = a - ops.cast(peak, a.dtype, peak.weak_type)
    if weights:
        # A term of weight 0 still gives its weight a slope, unless it would overflow and make 0 * inf.
        limit = math.log(jnp.finfo(a.dtype).max) - 1
        shifted = jnp.where((weights[0] != 0) | (shifted.real < limit), shifted, -math.inf)
    terms = jnp.exp(shifted) * widened(weights[0]) if weights else jnp.exp(shifted)
    total = jnp.sum(terms, axis, keepdims=keepdims, where=where)
    is_empty, peak = is_empty.reshape(total.shape), peak.reshape(total.shape)
    logarithm = jnp.log(jnp.where(is_empty, 1, abs(total) if return_sign else total))
    result = jnp.where(is_empty, -math.inf, logarithm + peak.astype(logarithm.dtype))
    if not return_sign:
        return narrowed(result, given)
    return narrowed(result, given.real), narrowed(jnp.sign(total), given)


def softmax(x: ArrayLike, /, *, axis: Axes = None) -> Array:
    """`exp(x)`, scaled to sum to 1 along `axis`, or by default over the whole array."""
    return masked_softmax(x, axis, None)


def log_softmax(x: ArrayLike, /, *, axis: Axes = None) -> Array:
    """`log(softmax(x))`, accurate where the probability would round to 0."""
    return masked_log_softmax(x, axis, None)


def _peak(x: Array, axis: Axes) -> Array:
    return jnp.max(ops.stop_gradient(x), axis, keepdims=True, initial=None if x.size else -math.inf)


def _below_peak(name: str, x: Array, axis: Axes, where: ArrayLike | None) -> Array:
    """`x` less its maximum, so that `exp` cannot overflow. What `where` leaves out is -inf."""
    axes = normalize_axes(axis, x, name)
    if not provably_lt(product(x.shape[axis] for axis in axes), int(jnp.finfo(x.dtype).max)):
        # So many terms could overflow their sum.
        x = x if x.dtype == jnp.bfloat16 else widened(x)
    if where is not None:
        x = jnp.where(where, x, -math.inf)
    return x - _peak(x, axes)


def masked_softmax(x: ArrayLike, axis: Axes, where: ArrayLike | None) -> Array:
    [x] = promote_inexact("softmax", x)
    weights = jnp.exp(_below_peak("softmax", x, axis, where))
    result = narrowed(weights / jnp.sum(weights, axis, keepdims=True, where=where), x)
    return result if where is None else jnp.where(where, result, 0)


def masked_log_softmax(x: ArrayLike, axis: Axes, where: ArrayLike | None) -> Array:
    [x] = promote_inexact("log_softmax", x)
    shifted = _below_peak("log_softmax", x, axis, where)
    result = narrowed(shifted - jnp.log(jnp.sum(jnp.exp(shifted), axis, keepdims=True, where=where)), x)
    return result if where is None else jnp.where(where, result, -math.inf)
