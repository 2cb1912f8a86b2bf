"""Elementwise functions with their first two derivatives, as formulas that are accurate in float64.

Their operands come from float32, so no power of them below the eighth leaves float64's range.
"""

import math

import numpy as np
from numpy import cos, cosh, exp, expm1, log, log1p, sign, sin, sinh, sqrt, tanh, where
from scipy import special
from scipy.special import expit, ndtr

LN2, LN10 = math.log(2), math.log(10)


def bell(x):
    """The slope of the sigmoid."""
    return expit(x) * expit(-x) if x.dtype.kind == "f" else 0.25 / cosh(x / 2) ** 2


def softplus(x):
    return np.logaddexp(x, 0)


def normal(x):
    return exp(-x * x / 2) / sqrt(2 * np.pi)


def across(x):
    """`sqrt(1 - x**2)`, with the branch cuts of the inverse sine."""
    return sqrt(1 - x) * sqrt(1 + x)


def beyond(x):
    return sqrt(x - 1) * sqrt(x + 1)


def gated(gate, slope, bend):
    """`x * gate(x)`."""
    return lambda x: x * gate(x), lambda x: gate(x) + x * slope(x), lambda x: 2 * slope(x) + x * bend(x)


def cubic(x, order=0):
    return np.polynomial.Polynomial([0, 1, 0, 0.044715]).deriv(order)(x) * sqrt(8 / np.pi)


def sech2(x):
    return 1 / cosh(x) ** 2


def spherical(order, x):
    return special.spherical_jn(order, np.pi * abs(x)) * sign(x) ** order


def power(n):
    return lambda x: x**n, lambda x: n * x ** (n - 1), lambda x: n * (n - 1) * x ** (n - 2)


# These hold for complex numbers too.
ANALYTIC = {
    "jnp.sqrt(x)": (sqrt, lambda x: 0.5 / sqrt(x), lambda x: -0.25 / sqrt(x) / x),
    "lax.rsqrt(x)": (lambda x: 1 / sqrt(x), lambda x: -0.5 / sqrt(x) / x, lambda x: 0.75 / sqrt(x) / x / x),
    "1 / x": power(-1),
    "x**-2": power(-2),
    "x**3": power(3),
    "jnp.exp(x)": (exp, exp, exp),
    "jnp.expm1(x)": (expm1, exp, exp),
    "jnp.log(x)": (log, *power(-1)[:2]),
    "jnp.log10(x)": (np.log10, lambda x: 1 / x / LN10, lambda x: -1 / x**2 / LN10),
    "jnp.log1p(x)": (special.log1p, lambda x: 1 / (1 + x), lambda x: -1 / (1 + x) ** 2),
    "jnp.sin(x)": (sin, cos, lambda x: -sin(x)),
    "jnp.cos(x)": (cos, lambda x: -sin(x), lambda x: -cos(x)),
    "jnp.tan(x)": (np.tan, lambda x: 1 / cos(x) ** 2, lambda x: 2 * np.tan(x) / cos(x) ** 2),
    "jnp.sinh(x)": (sinh, cosh, sinh),
    "jnp.cosh(x)": (cosh, sinh, cosh),
    "jnp.tanh(x)": (tanh, sech2, lambda x: -2 * tanh(x) * sech2(x)),
    "jnp.arcsin(x)": (np.arcsin, lambda x: 1 / across(x), lambda x: x / across(x) ** 3),
    "jnp.arccos(x)": (np.arccos, lambda x: -1 / across(x), lambda x: -x / across(x) ** 3),
    "jnp.arctan(x)": (np.arctan, lambda x: 1 / (1 + x * x), lambda x: -2 * x / (1 + x * x) ** 2),
    "jnp.arcsinh(x)": (np.arcsinh, lambda x: 1 / sqrt(1 + x * x), lambda x: -x / sqrt(1 + x * x) ** 3),
    "jnp.arccosh(x)": (np.arccosh, lambda x: 1 / beyond(x), lambda x: -x / beyond(x) ** 3),
    "jnp.arctanh(x)": (np.arctanh, lambda x: 1 / (1 - x * x), lambda x: 2 * x / (1 - x * x) ** 2),
    "nn.sigmoid(x)": (lambda x: 1 / (1 + exp(-x)), bell, lambda x: -tanh(x / 2) * bell(x)),
}
REAL = {
    "jnp.cbrt(x)": (np.cbrt, lambda x: np.cbrt(x) / x / 3, lambda x: -2 / 9 * np.cbrt(x) / x / x),
    "x**2.5": power(2.5),
    "x**-0.25": power(-0.25),
    "x**15": power(15),
    "jnp.exp2(x)": tuple(lambda x, n=n: 2**x * LN2**n for n in range(3)),
    "jnp.sinc(x)": (
        lambda x: spherical(0, x),
        lambda x: -np.pi * spherical(1, x),
        lambda x: np.pi**2 * (2 * spherical(2, x) - spherical(0, x)) / 3,
    ),
    "jnp.i0(x)": (special.i0, special.i1, lambda x: (special.i0(x) + special.iv(2, x)) / 2),
    "nn.softplus(x)": (softplus, expit, bell),
    "nn.log_sigmoid(x)": (special.log_expit, lambda x: expit(-x), lambda x: -bell(x)),
    "nn.log1mexp(x)": (
        lambda x: where(x < 1, log(-expm1(-x)), log1p(-exp(-x))),
        lambda x: 1 / expm1(x),
        lambda x: -0.25 / sinh(x / 2) ** 2,
    ),
    "nn.elu(x)": (
        lambda x: where(x > 0, x, expm1(x)),
        lambda x: where(x > 0, 1, exp(x)),
        lambda x: where(x > 0, 0, exp(x)),
    ),
    "nn.celu(x, 2.0)": (
        lambda x: where(x > 0, x, 2 * expm1(x / 2)),
        lambda x: where(x > 0, 1, exp(x / 2)),
        lambda x: where(x > 0, 0, exp(x / 2) / 2),
    ),
    "nn.silu(x)": gated(expit, bell, lambda x: -tanh(x / 2) * bell(x)),
    "nn.gelu(x)": gated(
        lambda x: expit(cubic(x)),
        lambda x: bell(cubic(x)) * cubic(x, 1),
        lambda x: bell(cubic(x)) * (cubic(x, 2) - tanh(cubic(x) / 2) * cubic(x, 1) ** 2),
    ),
    "nn.gelu(x, False)": gated(ndtr, normal, lambda x: -x * normal(x)),
    "nn.mish(x)": gated(
        lambda x: tanh(softplus(x)),
        lambda x: sech2(softplus(x)) * expit(x),
        lambda x: sech2(softplus(x)) * (bell(x) - 2 * tanh(softplus(x)) * expit(x) ** 2),
    ),
    "nn.hard_silu(x)": gated(lambda x: np.clip(x / 6 + 0.5, 0, 1), lambda x: (abs(x) < 3) / 6, np.zeros_like),
    "nn.soft_sign(x)": (
        lambda x: x / (1 + abs(x)),
        lambda x: (1 + abs(x)) ** -2,
        lambda x: -2 * sign(x) * (1 + abs(x)) ** -3,
    ),
    "nn.squareplus(x)": (
        lambda x: np.maximum(x, 0) + 2 / (abs(x) + np.hypot(x, 2)),
        lambda x: (np.maximum(x, 0) + 2 / (abs(x) + np.hypot(x, 2))) / np.hypot(x, 2),
        lambda x: 2 / np.hypot(x, 2) ** 3,
    ),
    "nn.sparse_plus(x)": (
        lambda x: where(x > 1, x, np.maximum(x + 1, 0) ** 2 / 4),
        lambda x: np.clip(x / 2 + 0.5, 0, 1),
        lambda x: (abs(x) < 1) / 2,
    ),
}
# The value, and the slope in each operand.
BINARY = {
    "x / y": (np.divide, lambda x, y: 1 / y, lambda x, y: -x / y / y),
    "jnp.hypot(x, y)": (np.hypot, lambda x, y: x / np.hypot(x, y), lambda x, y: y / np.hypot(x, y)),
    "jnp.arctan2(x, y)": (np.arctan2, lambda x, y: y / (x * x + y * y), lambda x, y: -x / (x * x + y * y)),
    "jnp.logaddexp(x, y)": (np.logaddexp, lambda x, y: expit(x - y), lambda x, y: expit(y - x)),
    "jnp.logaddexp2(x, y)": (
        np.logaddexp2,
        lambda x, y: expit((x - y) * LN2),
        lambda x, y: expit((y - x) * LN2),
    ),
    "jnp.fmod(x, y)": (np.fmod, lambda x, y: np.ones_like(x), lambda x, y: -np.trunc(x / y)),
    "abs(x) ** y": (
        lambda x, y: abs(x) ** y,
        lambda x, y: y * abs(x) ** y / x,
        lambda x, y: abs(x) ** y * log(abs(x)),
    ),
}
