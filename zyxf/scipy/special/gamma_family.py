"""The gamma and beta functions, and their relatives."""

import math
import operator

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.core.leniency import mixes_ranks
from zyxf.graph import dtypes
from zyxf.lax.special import tools
from zyxf.lax.special.beta import log_beta
from zyxf.lax.special.gamma import (
    STIRLING_FROM,
    hurwitz,
    log_gamma,
    log_gamma_growth,
    psi,
    psi_derivative,
    stirling_remainder,
)
from zyxf.lax.special.incomplete import LOWER_BETA, LOWER_GAMMA, UPPER_GAMMA
from zyxf.numpy.promotion import as_array
from zyxf.scipy.special.arguments import promoted, strong
from zyxf.typing import ArrayLike


def gammaln(x: ArrayLike) -> Array:
    """The logarithm of the absolute value of the gamma function, which does not overflow as `gamma` does."""
    return promoted("gammaln", log_gamma, x)


def gamma_sign(x: Array) -> Array:
    whole = jnp.floor(x)
    negative = ((x < 0) & (whole % 2 != 0)) | ((x == 0) & jnp.signbit(x))
    undefined = jnp.isnan(x) | ((x < 0) & (x == whole))
    return jnp.where(undefined, math.nan, jnp.where(negative, -1, jnp.ones_like(x)))


def gammasgn(x: ArrayLike) -> Array:
    """The sign of the gamma function, which `gammaln` drops. It is NaN at the negative integers."""
    return strong(promoted("gammasgn", gamma_sign, x))


def _complex_gamma(z: Array) -> Array:
    reflected, shift = z.real < 0.5, math.ceil(STIRLING_FROM)
    x = jnp.where(reflected, 1 - z, z)
    far = x + shift
    # The recurrence's factors are taken as shares of `far`, so that their product cannot overflow.
    shares = math.prod((x + k) / far for k in range(shift))
    exponent = (x - 0.5) * jnp.log(far) - far + math.log(2 * math.pi) / 2 + stirling_remainder(far)
    # The reflection's sine is a growing exponential, which joins the exponent, times a bounded part.
    whole, side = jnp.round(z.real), jnp.where(z.imag < 0, -1j * math.pi, 1j * math.pi)
    at_pole = reflected & (z == whole)
    turn = side * jnp.where(reflected & ~at_pole, z - whole, 0.5)
    factor = jnp.where(reflected, side * (2 - 4 * (whole % 2)) * shares / jnp.expm1(2 * turn), 1 / shares)
    result = factor * jnp.exp(jnp.where(reflected, turn - exponent, exponent))
    return jnp.where(at_pole, complex(math.nan, math.nan), result)


def _gamma(x: Array) -> Array:
    return gamma_sign(x) * jnp.exp(log_gamma(x))


def gamma(x: ArrayLike) -> Array:
    """The gamma function, which is `(x - 1)!` for a whole number."""
    if jnp.iscomplexobj(x):
        return strong(promoted("gamma", _complex_gamma, x, kinds="c"))
    return strong(promoted("gamma", _gamma, x))


def _factorial(n: Array) -> Array:
    return jnp.where(n < 0, 0, jnp.exp(log_gamma(jnp.where(n < 0, 0, n) + 1)))


def factorial(n: ArrayLike, exact: bool = False) -> Array:
    """`n!` as a float, computed as `gamma(n + 1)`, or 0 for a negative `n`. `exact` is not supported."""
    if exact:
        raise NotImplementedError("[factorial] exact=True is not supported. Use math.factorial.")
    return promoted("factorial", _factorial, n)


def digamma(x: ArrayLike) -> Array:
    """The derivative of the logarithm of the gamma function. It is NaN at the poles."""
    return promoted("digamma", psi, x)


def polygamma(n: ArrayLike, x: ArrayLike) -> Array:
    """The `n`th derivative of `digamma`."""
    order = as_array("polygamma", n)
    if not dtypes.is_integer(order.dtype):
        raise ValueError(f"[polygamma] The order n must be an integer, but got {order._type}.")
    return promoted("polygamma", psi_derivative, order, x)


def zeta(x: ArrayLike, q: ArrayLike | None = None) -> Array:
    """The Hurwitz zeta function: the sum of `(q + k)**-x` over `k` from 0. `q` must be given."""
    if q is None:
        raise NotImplementedError("[zeta] Give q. For x > 1, zeta(x, 1) is Riemann's zeta function.")
    return promoted("zeta", hurwitz, x, q)


@mixes_ranks
def multigammaln(a: ArrayLike, d: int) -> Array:
    """The logarithm of the multivariate gamma function in `d` dimensions."""
    count = operator.index(d)
    if count < 0:
        raise ValueError(f"[multigammaln] The dimension d must not be negative, but got {count}.")

    def total(a: Array) -> Array:
        terms = log_gamma(a[..., None] - jnp.arange(count, dtype=a.dtype) / 2)
        return terms.sum(-1) + count * (count - 1) / 4 * math.log(math.pi)

    return strong(promoted("multigammaln", total, a))


def betaln(a: ArrayLike, b: ArrayLike) -> Array:
    """The logarithm of the absolute value of the beta function, `log(abs(beta(a, b)))`."""
    return promoted("betaln", log_beta, a, b)


def _beta(a: Array, b: Array) -> Array:
    # A pole of the denominator has no sign, and makes the quotient 0.
    return gamma_sign(a) * gamma_sign(b) * jnp.nan_to_num(gamma_sign(a + b), nan=1) * jnp.exp(log_beta(a, b))


def beta(a: ArrayLike, b: ArrayLike) -> Array:
    """The beta function, `gamma(a) * gamma(b) / gamma(a + b)`."""
    return strong(promoted("beta", _beta, a, b))


def gammainc(a: ArrayLike, x: ArrayLike) -> Array:
    """The regularised lower incomplete gamma function: the gamma distribution's probability up to `x`."""
    return promoted("gammainc", LOWER_GAMMA.probability, a, x)


def gammaincc(a: ArrayLike, x: ArrayLike) -> Array:
    """The regularised upper incomplete gamma function, `1 - gammainc(a, x)`, accurate where that is tiny."""
    return promoted("gammaincc", UPPER_GAMMA.probability, a, x)


def betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """The regularised incomplete beta function: the beta distribution's probability up to `x`."""
    return promoted("betainc", LOWER_BETA.probability, a, b, x)


def _complex_log_gamma(z: Array) -> Array:
    reflected, shift = z.real < 0, math.ceil(STIRLING_FROM)
    x = jnp.where(reflected, 1 - z, z)
    far = x + shift
    stirling = (x - 0.5) * jnp.log(far) - far + math.log(2 * math.pi) / 2 + stirling_remainder(far)
    right = stirling - sum(jnp.log((x + k) / far) for k in range(shift))
    # The logarithm of the reflection's sine, on the branch that is continuous in each half plane.
    side = jnp.where(jnp.signbit(z.imag), -1j * math.pi, 1j * math.pi)
    log_sine = jnp.log(-jnp.expm1(2 * side * (z - jnp.round(z.real)))) - side * (z - 0.5)
    result = jnp.where(reflected, math.log(2 * math.pi) - log_sine - right, right)
    return jnp.where(is_pole(z.real) & (z.imag == 0), complex(math.nan, math.nan), result)


def loggamma(x: ArrayLike) -> Array:
    """The principal branch of the logarithm of the gamma function. It is NaN for a negative real `x`."""
    if jnp.iscomplexobj(x):
        return promoted("loggamma", tools.by_forward_mode(_complex_log_gamma), x, kinds="c")
    return promoted("loggamma", lambda x: jnp.where(x < 0, math.nan, log_gamma(x)), x)


def is_pole(x: Array) -> Array:
    return (x <= 0) & (x == jnp.floor(x))


def _gamma_ratio(z: Array, m: Array) -> Array:
    # Two negative arguments are reflected, which also cancels two poles.
    end = z + m
    reflected = (z <= 0) & (end <= 0)
    lesser = jnp.where(reflected, 1 - jnp.where(m < 0, z, end), jnp.where(m < 0, end, z))
    direction = jnp.where(m < 0, -1, jnp.ones_like(m))
    size = jnp.exp(direction * log_gamma_growth(lesser, direction * m))
    turns = [jnp.sin(math.pi * (x - jnp.round(x))) * (1 - 2 * (jnp.round(x) % 2)) for x in (z, end)]
    sines = jnp.where(is_pole(z) & is_pole(end), 1 - 2 * (m % 2), turns[0] / turns[1])
    rising = turns[0] / math.pi * jnp.exp(log_gamma(end) + log_gamma(1 - z))
    rising = jnp.where(is_pole(z) & jnp.isnan(rising) & jnp.isfinite(end), 0, rising)
    falling = math.pi / turns[1] * jnp.exp(-log_gamma(z) - log_gamma(1 - end))
    signed = jnp.where(z <= 0, jnp.where(reflected, size * sines, rising), falling)
    signed = jnp.where(is_pole(end) & ~is_pole(z), math.inf, signed)
    return jnp.where((z <= 0) | (end <= 0), signed, size)


rising_factorial = tools.by_forward_mode(_gamma_ratio)


def poch(z: ArrayLike, m: ArrayLike) -> Array:
    """Pochhammer's rising factorial, `gamma(z + m) / gamma(z)`, even where those two overflow."""
    return strong(promoted("poch", rising_factorial, z, m))


def _choices(n: Array, k: Array) -> Array:
    outside = (k < 0) | (k > n)
    n, k = jnp.where(outside, 0, n), jnp.where(outside, 0, k)
    count = jnp.exp(-jnp.log1p(n) - log_beta(n - k + 1, k + 1))
    is_whole = (n == jnp.floor(n)) & (k == jnp.floor(k))
    return jnp.where(outside, 0, tools.refined(count, jnp.where(is_whole, jnp.round(count), count)))


def _choices_with_repetition(n: Array, k: Array) -> Array:
    return jnp.where((k == 0) & (n == 0), 1, _choices(n + k - 1, k))


def comb(N: ArrayLike, k: ArrayLike, *, repetition: bool = False) -> Array:
    """The number of ways to choose `k` of `N` things, as a float. `repetition` lets one be chosen again."""
    return promoted("comb", _choices_with_repetition if repetition else _choices, N, k)


def bernoulli(n: int) -> Array:
    """The Bernoulli numbers from the 0th to the `n`th. The first is -1/2."""
    if operator.index(n) < 0:
        raise ValueError(f"[bernoulli] n must not be negative, but got {n}.")
    largest, numbers = float(jnp.finfo(jnp.result_type(float)).max), [0.0] * (n + 1)
    overflows = False
    for k in [*range(min(n + 1, 2)), *range(2, n + 1, 2)]:
        overflows = overflows or abs(tools.bernoulli(k)) > largest
        numbers[k] = (math.inf if k % 4 else -math.inf) if overflows else float(tools.bernoulli(k))
    return jnp.array(numbers, float)
