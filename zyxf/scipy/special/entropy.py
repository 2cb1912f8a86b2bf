"""Products with logarithms, in which `0 * log(0)` is 0."""

import functools
import math

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.lax.special import ratios
from zyxf.lax.special.tools import Function, refined, with_slopes
from zyxf.numpy.promotion import promote_for_formula
from zyxf.scipy.special.arguments import promoted
from zyxf.typing import ArrayLike


def xlogy(x: ArrayLike, y: ArrayLike) -> Array:
    """`x * log(y)`, or 0 where `x` is 0."""
    return promoted("xlogy", ratios.xlogy, x, y, kinds="fc")


def xlog1py(x: ArrayLike, y: ArrayLike) -> Array:
    """`x * log1p(y)`, or 0 where `x` is 0."""
    return promoted("xlog1py", ratios.xlog1py, x, y, kinds="fc")


@with_slopes(lambda _, x: -1 - jnp.log(x))
def _entr(x: Array) -> Array:
    return jnp.where(x < 0, -math.inf, -ratios.xlogy(x, x))


def entr(x: ArrayLike) -> Array:
    """A term of the entropy, `-x * log(x)`. It is 0 at 0, and `-inf` for a negative `x`."""
    return promoted("entr", _entr, x)


def _on_domain(function: Function, at_zero: Function, p: Array, q: Array) -> Array:
    """`function` of positive numbers, and `at_zero` where `p` is 0."""
    inside = (p > 0) & (q > 0)
    edge = refined(at_zero(p, q), jnp.where((p == 0) & (q >= 0), at_zero(p, q), math.inf))
    result = jnp.where(inside, function(jnp.where(inside, p, 1), jnp.where(inside, q, 1)), edge)
    return jnp.where(jnp.isnan(p) | jnp.isnan(q), math.nan, result)


@with_slopes(lambda _, p, q: ratios.log_ratio(p, q) + 1, lambda _, p, q: -p / q)
def _rel_entr(p: Array, q: Array) -> Array:
    return p * ratios.log_ratio(p, q)


@with_slopes(lambda _, p, q: ratios.log_ratio(p, q), lambda _, p, q: refined(1 - p / q, (q - p) / q))
def _kl_div(p: Array, q: Array) -> Array:
    return ratios.deviance(p, q, q - p)


def rel_entr(p: ArrayLike, q: ArrayLike) -> Array:
    """A term of the relative entropy, `p * log(p / q)`. It is 0 where `p` is, and `inf` off its domain."""
    function = functools.partial(_on_domain, _rel_entr, lambda p, q: jnp.zeros_like(p))
    return promoted("rel_entr", function, *promote_for_formula("rel_entr", p, q))


def kl_div(p: ArrayLike, q: ArrayLike) -> Array:
    """A term of the generalised Kullback-Leibler divergence, `p * log(p / q) - p + q`. See `rel_entr`."""
    function = functools.partial(_on_domain, _kl_div, lambda p, q: q - p)
    return promoted("kl_div", function, *promote_for_formula("kl_div", p, q))
