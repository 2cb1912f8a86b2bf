"""The error function, the sigmoid, their inverses, and sums of exponentials."""

import math
from collections.abc import Sequence
from typing import Any

from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import scalar_ops
from zyxf.numpy.promotion import promote_for_formula, promote_inexact
from zyxf.transforms.custom_jvp import custom_jvp
from zyxf.typing import ArrayLike


def erf(x: ArrayLike) -> Array:
    """The error function."""
    return ops.elementwise(scalar_ops.ERF, *promote_inexact("erf", x))


def erfc(x: ArrayLike) -> Array:
    """`1 - erf(x)`, accurate where that is tiny."""
    return ops.elementwise(scalar_ops.ERFC, *promote_inexact("erfc", x))


def erfinv(x: ArrayLike) -> Array:
    """The inverse of `erf`."""
    return ops.elementwise(scalar_ops.ERFINV, *promote_inexact("erfinv", x))


def ndtr(x: ArrayLike) -> Array:
    """The distribution function of the standard normal."""
    [x] = promote_inexact("ndtr", x)
    return ops.cast(0.5 * erfc(x * -math.sqrt(0.5)), x.dtype)


def expit(x: ArrayLike) -> Array:
    """The sigmoid, `1 / (1 + exp(-x))`."""
    return ops.elementwise(scalar_ops.SIGMOID, *promote_inexact("expit", x))


@custom_jvp
def _logit(x: Array) -> Array:
    return jnp.log(x / (1 - x))


# The chain rule would give NaN at 1, where the slope is infinite.
_logit.defjvps(lambda tangent, _, x: tangent / (x * (1 - x)))


def logit(x: ArrayLike) -> Array:
    """The inverse of `expit`, `log(x / (1 - x))`."""
    return _logit(*promote_for_formula("logit", x))


def logsumexp(
    a: ArrayLike,
    axis: int | Sequence[int] | None = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    where: ArrayLike | None = None,
) -> Any:
    """`log(sum(b * exp(a), axis, where=where))`, without overflow.

    A negative sum gives NaN, unless `return_sign` asks for the pair `(log(abs(sum)), sign(sum))`.
    """
    if b is None:
        [a] = promote_inexact("logsumexp", a)
    else:
        a, b = promote_inexact("logsumexp", a, b)
        a = jnp.where(b != 0, a, -math.inf)
    if where is not None:
        a = jnp.where(where, a, -math.inf)
    peak = jnp.max(ops.stop_gradient(a.real), axis, keepdims=True, initial=None if a.size else -math.inf)
    peak = jnp.where(jnp.isfinite(peak), peak, 0)
    terms = jnp.exp(a - peak)
    total = jnp.sum(terms if b is None else terms * b, axis, keepdims=keepdims, where=where)
    result = jnp.log(abs(total) if return_sign else total) + peak.reshape(total.shape)
    return (result, jnp.sign(total)) if return_sign else result


def _below_peak(name: str, x: ArrayLike, axis: int | Sequence[int] | None) -> Array:
    [x] = promote_inexact(name, x)
    return x - jnp.max(ops.stop_gradient(x), axis, keepdims=True, initial=None if x.size else -math.inf)


def softmax(x: ArrayLike, /, *, axis: int | Sequence[int] | None = None) -> Array:
    """`exp(x)`, scaled to sum to 1 along `axis`, or by default over the whole array."""
    weights = jnp.exp(_below_peak("softmax", x, axis))
    return weights / jnp.sum(weights, axis, keepdims=True)


def log_softmax(x: ArrayLike, /, *, axis: int | Sequence[int] | None = None) -> Array:
    """`log(softmax(x))`, accurate where the probability would round to 0."""
    shifted = _below_peak("log_softmax", x, axis)
    return shifted - jnp.log(jnp.sum(jnp.exp(shifted), axis, keepdims=True))
