"""The chi-squared distribution with `df` degrees of freedom."""

from zyxf.core.array import Array
from zyxf.lax.special.incomplete import LOWER_GAMMA, UPPER_GAMMA
from zyxf.lax.special.tools import Function
from zyxf.scipy.stats.formulas import evaluate, exp_of
from zyxf.scipy.stats.gamma import located, log_density
from zyxf.typing import ArrayLike

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "sf"]


def _as_gamma(formula: Function) -> Function:
    return lambda x, df, loc, scale: formula(x, df / 2, loc, 2 * scale)


def logpdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The log-density at `x` of a chi-squared variable with `df` degrees of freedom."""
    return evaluate("chi2.logpdf", _as_gamma(log_density), x, df, loc, scale)


def pdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density at `x` of a chi-squared variable with `df` degrees of freedom."""
    return evaluate("chi2.pdf", _as_gamma(exp_of(log_density)), x, df, loc, scale)


def cdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability that a chi-squared variable with `df` degrees of freedom is at most `x`."""
    return evaluate("chi2.cdf", _as_gamma(located(LOWER_GAMMA.probability, False)), x, df, loc, scale)


def sf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability that a chi-squared variable with `df` degrees of freedom exceeds `x`.

    It is accurate even where `1 - cdf(x)` would round to 0.
    """
    return evaluate("chi2.sf", _as_gamma(located(UPPER_GAMMA.probability, True)), x, df, loc, scale)


def logcdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The log-probability that a chi-squared variable with `df` degrees of freedom is at most `x`.

    It is accurate even where the probability rounds to 0 or 1.
    """
    return evaluate("chi2.logcdf", _as_gamma(located(LOWER_GAMMA.logarithm, False)), x, df, loc, scale)


def logsf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The log-probability that a chi-squared variable with `df` degrees of freedom exceeds `x`.

    It is accurate even where the probability rounds to 0 or 1.
    """
    return evaluate("chi2.logsf", _as_gamma(located(UPPER_GAMMA.logarithm, True)), x, df, loc, scale)
