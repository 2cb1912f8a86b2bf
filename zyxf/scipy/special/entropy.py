"""Products with logarithms, in which `0 * log(0)` is 0."""

import math

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.lax.special.tools import with_slopes
from zyxf.numpy.promotion import promote_for_formula
from zyxf.scipy.special.arguments import promoted
from zyxf.typing import ArrayLike


def _quotient(x: Array, y: Array) -> Array:
    """`x / y`, but 0 for 0 / 0: where `x` is 0 the product is constant in `y`."""
    return x / jnp.where((x == 0) & (y == 0), 1, y)


@with_slopes(lambda _, x, y: jnp.log(y), lambda _, x, y: _quotient(x, y))
def _xlogy(x: Array, y: Array) -> Array:
    return jnp.where((x == 0) & ~jnp.isnan(y), 0, x * jnp.log(y))


@with_slopes(lambda _, x, y: jnp.log1p(y), lambda _, x, y: _quotient(x, 1 + y))
def _xlog1py(x: Array, y: Array) -> Array:
    return jnp.where((x == 0) & ~jnp.isnan(y), 0, x * jnp.log1p(y))


def xlogy(x: ArrayLike, y: ArrayLike) -> Array:
    """`x * log(y)`, or 0 where `x` is 0."""
    return promoted("xlogy", _xlogy, x, y, kinds="fc")


def xlog1py(x: ArrayLike, y: ArrayLike) -> Array:
    """`x * log1p(y)`, or 0 where `x` is 0."""
    return promoted("xlog1py", _xlog1py, x, y, kinds="fc")


@with_slopes(lambda _, x: -1 - jnp.log(x))
def _entr(x: Array) -> Array:
    return jnp.where(x < 0, -math.inf, -_xlogy(x, x))


def entr(x: ArrayLike) -> Array:
    """`-x * log(x)`, or -inf for a negative `x`."""
    return promoted("entr", _entr, x)


def _rel_entr(p: Array, q: Array) -> Array:
    inside = (p > 0) & (q > 0)
    x, y = jnp.where(inside, p, 1), jnp.where(inside, q, 1)
    # The difference of the logarithms cancels if they are close, and the quotient overflows if they are not.
    close = abs(x - y) < y / 2
    log_ratio = jnp.where(close, jnp.log1p(jnp.where(close, x - y, 0) / y), jnp.log(x) - jnp.log(y))
    result = jnp.where(inside | ((p == 0) & (q >= 0)), x * log_ratio, math.inf)
    return jnp.where(jnp.isnan(p) | jnp.isnan(q), math.nan, result)


def rel_entr(p: ArrayLike, q: ArrayLike) -> Array:
    """`p * log(p / q)`, or inf outside its domain."""
    return promoted("rel_entr", _rel_entr, *promote_for_formula("rel_entr", p, q))


def kl_div(p: ArrayLike, q: ArrayLike) -> Array:
    """`rel_entr(p, q) - p + q`."""
    return promoted("kl_div", lambda p, q: _rel_entr(p, q) + (q - p), *promote_for_formula("kl_div", p, q))
