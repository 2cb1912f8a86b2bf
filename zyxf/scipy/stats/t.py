"""Student's t distribution with `df` degrees of freedom."""

import math

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.lax.special.gamma import STIRLING_FROM, log_gamma_growth, stirling_remainder
from zyxf.lax.special.ratios import deviance_over_square, log1p_square
from zyxf.lax.special.tools import by_forward_mode, by_width, with_slopes
from zyxf.scipy.stats.formulas import evaluate, exp_of
from zyxf.typing import ArrayLike

__all__ = ["logpdf", "pdf"]


@by_forward_mode
def _log_peak(df: Array) -> Array:
    """The logarithm of the density at 0, over the normal's."""
    half = df / 2
    large = stirling_remainder(df) - 2 * stirling_remainder(half)
    return jnp.where(half < STIRLING_FROM, log_gamma_growth(half, 0.5) - jnp.log(half) / 2, large)


@by_forward_mode
def _slope_in_df(z: Array, df: Array) -> Array:
    spread = log1p_square(z / jnp.sqrt(df))
    share = -jnp.expm1(-spread)
    # These two cancel as the distribution nears the normal.
    excess = jnp.where(share < 0.5, share * share * deviance_over_square(-share), spread - share)
    return (share / df - excess) / 2


@by_forward_mode
def _slope_in_point(z: Array, df: Array) -> Array:
    return -jnp.where(abs(z) > jnp.sqrt(df), (df + 1) / (df / z + z), z + (1 - z * z) / (df + z * z) * z)


@with_slopes(lambda _, z, df: _slope_in_point(z, df), lambda _, z, df: _slope_in_df(z, df))
def _log_fall(z: Array, df: Array) -> Array:
    return -(df + 1) / 2 * log1p_square(z / jnp.sqrt(df))


def _logpdf(x: Array, df: Array, loc: Array, scale: Array) -> Array:
    df = jnp.where(df == math.inf, by_width(df, 1e30, 1e300), df)
    constant = _log_peak(df) - jnp.log(scale) - math.log(2 * math.pi) / 2
    return _log_fall((x - loc) / scale, df) + constant


def logpdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The log-density at `x` of a Student's t variable with `df` degrees of freedom."""
    return evaluate("t.logpdf", _logpdf, x, df, loc, scale)


def pdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density at `x` of a Student's t variable with `df` degrees of freedom."""
    return evaluate("t.pdf", exp_of(_logpdf), x, df, loc, scale)
