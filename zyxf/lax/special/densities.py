"""The logarithms of the Poisson, gamma, binomial and beta densities, at parameters of any size.

The usual formulas subtract terms of about `n * log(n)` to leave one of about `log(n)`. These take the
saddle-point form (Loader, 2000): the density's peak, less a deviance. The deviance turns on a `gap`, the
distance from a count to its mean, which has no derivative of its own and may have more digits than they do.
"""

import math

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.ops import select
from zyxf.lax.elementwise import log, log1p
from zyxf.lax.special.beta import log_beta
from zyxf.lax.special.gamma import (
    STIRLING_FROM,
    log_gamma,
    psi,
    psi_growth,
    psi_remainder,
    stirling_remainder,
)
from zyxf.lax.special.ratios import deviance, log_ratio, product_minus, quotient, xlog1py, xlogy
from zyxf.lax.special.tools import refined, with_slopes


def _large_peak(k: Array) -> Array:
    return -0.5 * (log(k) + math.log(2 * math.pi)) - stirling_remainder(k)


def poisson_peak(k: Array) -> Array:
    """`log_poisson(k, k)`."""
    return select(k < STIRLING_FROM, xlogy(k, k) - k - log_gamma(k + 1), _large_peak(k))


def _log_less_psi(a: Array, x: Array, gap: Array) -> Array:
    """`log(x) - psi(a)`, where `gap` is `x - a`."""
    plain = log(x) - psi(a)
    return refined(plain, select(a < STIRLING_FROM, plain, log_ratio(x, a, gap) + psi_remainder(a)))


def _score(k: Array, mean: Array, gap: Array) -> Array:
    """`k / mean - 1`, where `gap` is `mean - k`."""
    plain = quotient(k, mean) - 1
    return refined(plain, select((abs(gap) < k) & (k > 1), -gap / mean, plain))


@with_slopes(
    lambda _, k, mean, gap: _log_less_psi(k + 1, mean, gap - 1), lambda _, k, mean, gap: _score(k, mean, gap)
)
def _log_poisson(k: Array, mean: Array, gap: Array) -> Array:
    return poisson_peak(k) - deviance(k, mean, gap)


def log_poisson(k: Array, mean: Array, gap: Array | None = None) -> Array:
    """`log(mean**k * exp(-mean) / gamma(k + 1))`. `gap` is `mean - k`."""
    return _log_poisson(k, mean, ops.stop_gradient(mean - k if gap is None else gap))


@with_slopes(lambda _, a, x, gap: _log_less_psi(a, x, gap), lambda _, a, x, gap: _score(a - 1, x, gap + 1))
def _log_gamma_density(a: Array, x: Array, gap: Array) -> Array:
    large = _large_peak(a) - deviance(a, x, gap) - log(x / a)
    result = select((a < STIRLING_FROM) | (x < 1), xlogy(a - 1, x) - x - log_gamma(a), large)
    return select((x == math.inf) & (a < math.inf), -math.inf, result)


def log_gamma_density(a: Array, x: Array, gap: Array | None = None) -> Array:
    """`log(x**(a - 1) * exp(-x) / gamma(a))`. `gap` is `x - a`."""
    return _log_gamma_density(a, x, ops.stop_gradient(x - a if gap is None else gap))


def binomial_gap(wins: Array, losses: Array, p: Array, n: Array | None = None) -> Array:
    """`n * p - wins`. Give `n`, their sum, if it is exact and `losses` is not."""
    mirrored = p > 0.5
    rare, total = select(mirrored, 1 - p, p), wins + losses if n is None else n
    gap = product_minus(total, rare, select(mirrored, losses, wins))
    if n is None:
        gap = gap + (ops.minimum(wins, losses) - (total - ops.maximum(wins, losses))) * rare
    return ops.stop_gradient(select(mirrored, -gap, gap))


def _binomial_deviance(wins: Array, losses: Array, p: Array, gap: Array) -> Array:
    # For one trial, as the mean of many may underflow.
    n = wins + losses
    each = select(n == 0, 1, n)
    both = deviance(wins / each, p, gap / each) + deviance(losses / each, 1 - p, -gap / each)
    return n * both


def _shape_slope(a: Array, b: Array, log_x: Array, gap: Array) -> Array:
    """`log_x + psi(a + b) - psi(a)`, where `gap` is `(a + b) * x - a`."""
    plain = log_x + psi_growth(a, b)
    cancels = (ops.minimum(a, b) >= STIRLING_FROM) & (abs(gap) < a / 2)
    return refined(plain, select(cancels, log1p(gap / a) + (psi_remainder(a) - psi_remainder(a + b)), plain))


def _binomial_score(wins: Array, losses: Array, p: Array, gap: Array) -> Array:
    plain, variance = quotient(wins, p) - quotient(losses, 1 - p), p * (1 - p)
    cancels = (ops.minimum(wins, losses) > 1) & (variance > 0)
    return refined(plain, select(cancels, -gap / variance, plain))


@with_slopes(
    lambda _, wins, losses, p, gap, n: _shape_slope(wins + 1, losses, log(p), gap - (1 - p)),
    lambda _, wins, losses, p, gap, n: _shape_slope(losses + 1, wins, log1p(-p), -gap - p),
    lambda _, wins, losses, p, gap, n: _binomial_score(wins, losses, p, gap),
)
def _log_binomial(wins: Array, losses: Array, p: Array, gap: Array, n: Array) -> Array:
    peak = poisson_peak(wins) + poisson_peak(losses) - poisson_peak(n)
    return peak - _binomial_deviance(wins, losses, p, gap)


def log_binomial(wins: Array, losses: Array, p: Array, gap: Array, n: Array | None = None) -> Array:
    """The logarithm of the probability of so many wins and losses. `gap` and `n` are `binomial_gap`'s."""
    return _log_binomial(wins, losses, p, gap, ops.stop_gradient(wins + losses if n is None else n))


@with_slopes(
    lambda _, a, b, x, gap: _shape_slope(a, b, log(x), gap),
    lambda _, a, b, x, gap: _shape_slope(b, a, log1p(-x), -gap),
    lambda _, a, b, x, gap: _binomial_score(a - 1, b - 1, x, gap + (1 - 2 * x)),
)
def _log_beta_density(a: Array, b: Array, x: Array, gap: Array) -> Array:
    plain = xlogy(a - 1, x) + xlog1py(b - 1, -x) - log_beta(a, b)
    peak = _large_peak(a) + _large_peak(b) - _large_peak(a + b) + log(a / (a + b) * b)
    large = peak - _binomial_deviance(a, b, x, gap) - log(x * (1 - x))
    return select((ops.minimum(a, b) < STIRLING_FROM) | (x == 0) | (x == 1), plain, large)


def log_beta_density(a: Array, b: Array, x: Array) -> Array:
    """`log(x**(a - 1) * (1 - x)**(b - 1) / beta(a, b))`."""
    return _log_beta_density(a, b, x, binomial_gap(a, b, x))
