"""The Faddeeva function, and the integrals that are its values along lines of the complex plane."""

import math

from zyxf import lax
from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.graph import dtypes
from zyxf.lax.special.normal import hazard
from zyxf.lax.special.ratios import moderate_quotient, product_minus
from zyxf.lax.special.tools import by_forward_mode, by_width, polynomial, reciprocal, with_slopes
from zyxf.numpy.promotion import promote_inexact
from zyxf.scipy.special.arguments import promoted, strong
from zyxf.typing import ArrayLike

_ROOT_PI = math.sqrt(math.pi)


def _trapezoids(z: Array) -> tuple[Array, Array, float]:
    """The trapezoidal rule for `-1j * wofz(z)`, whether its nodes are at whole steps or halves, and the step.

    It lacks the residue of the pole at `z` (Al Azah and Chandler-Wilde, 2021).
    """
    count, x = by_width(z, 6, 12), abs(z.real)
    step = math.sqrt(math.pi / count)
    steps = x * (1 / step)
    # Of the two grids, the one whose nodes are further from the pole.
    is_whole = (z.imag < x) & (abs(steps - jnp.floor(steps) - 0.5) < 0.25)
    total, square = jnp.zeros_like(z), z * z
    for k in range(count):
        whole, half = (k * step) ** 2, ((k + 0.5) * step) ** 2
        weight = jnp.where(is_whole, math.exp(-whole) / (1 if k else 2), math.exp(-half))
        total = total + moderate_quotient(weight, square - jnp.where(is_whole, whole, half).astype(z.dtype))
    return 2 * step / math.pi * z * total, is_whole, step


def _upper_half(z: Array) -> Array:
    (total, is_whole, step), x, y = _trapezoids(z), abs(z.real), z.imag
    turn = 2j * math.pi / step * z
    side = jnp.where(is_whole, -1, 1).astype(z.dtype)
    residue = jnp.exp(turn - z * z) * moderate_quotient(2, jnp.exp(turn) + side)
    near = 1j * total + jnp.where(y < jnp.maximum(x, math.pi / step), residue, 0)
    far = jnp.where(jnp.isinf(x + y), 0, 1j / _ROOT_PI / z)
    return jnp.where(x + y > by_width(z, 1e4, 1e9), far, near)


@by_forward_mode
def _wofz(z: Array) -> Array:
    is_below = z.imag < 0
    w = _upper_half(jnp.where(is_below, -z, z))
    exponent = lax.complex((z.imag - z.real) * (z.imag + z.real), -2 * z.real * z.imag)
    return jnp.where(is_below, 2 * jnp.exp(exponent) - w, w)


def wofz(z: ArrayLike) -> Array:
    """The Faddeeva function, `exp(-z**2) * erfc(-1j * z)`. Its real part is the Voigt profile's shape."""
    [x] = promote_inexact("wofz", z)
    return strong(promoted("wofz", _wofz, x.astype(dtypes.complex_of(dtypes.arithmetic(x.dtype))), kinds="c"))


def erfcx(x: ArrayLike) -> Array:
    """The scaled complementary error function, `exp(x**2) * erfc(x)`, which does not underflow."""
    if jnp.iscomplexobj(x):
        return strong(promoted("erfcx", lambda z: _wofz(lax.complex(-z.imag, z.real)), x, kinds="c"))
    return strong(promoted("erfcx", lambda x: math.sqrt(2 / math.pi) / hazard(math.sqrt(2) * x), x))


@by_forward_mode
def _dawsn(x: Array) -> Array:
    total, is_whole, step = _trapezoids(x)
    # The clip keeps the tangent cheap where its factor has vanished.
    tangent = jnp.tan(math.pi / step * jnp.clip(x, -8, 8))
    residue = jnp.where(abs(x) < 8, jnp.exp(-x * x) * jnp.where(is_whole, -reciprocal(tangent), tangent), 0)
    return jnp.where(abs(x) > by_width(x, 1e4, 1e9), 0.5 / x, _ROOT_PI / 2 * (total + residue))


def dawsn(x: ArrayLike) -> Array:
    """Dawson's integral: `exp(-x**2)` times the integral of `exp(t**2)` from 0 to `x`."""
    return strong(promoted("dawsn", _dawsn, x))


def _phase(x: Array) -> Array:
    """`pi * x**2 / 2` less whole turns, which are taken from the exact square."""
    square = x * x
    high, low = (part - 4 * jnp.rint(part * 0.25) for part in (square, product_minus(x, x, square)))
    return math.pi / 2 * (high + low)


def _spiral(x: Array) -> Array:
    """Cornu's: `C + 1j * S`, for `x` from 1."""
    z = lax.complex(_ROOT_PI / 2 * x, _ROOT_PI / 2 * x)
    total, _, step = _trapezoids(z)
    # This is `exp(z**2) * wofz(z)`, whose first factor cancels one of the residue's.
    wave = jnp.exp(2j * math.pi / step * z)
    residue = jnp.where(z.imag < math.pi / step, wave * moderate_quotient(2, wave + 1), 0)
    rest = lax.complex(-jnp.sin(_phase(x)), jnp.cos(_phase(x))) * total + residue
    return (0.5 + 0.5j) * (1 - jnp.where(x > by_width(x, 1e8, 1e17), 0, rest))


def _fresnel_series(x: Array, first: int) -> Array:
    powers = range(first, by_width(x, 14, 24), 2)
    terms = [(-1) ** (n // 2) * (math.pi / 2) ** n / (math.factorial(n) * (2 * n + 1)) for n in powers]
    return x ** (2 * first + 1) * polynomial(x**4, terms)


@with_slopes(lambda _, x: jnp.sin(_phase(x)))
def _fresnel_sine(x: Array) -> Array:
    return jnp.where(abs(x) < 1, _fresnel_series(x, 1), jnp.sign(x) * _spiral(abs(x)).imag)


@with_slopes(lambda _, x: jnp.cos(_phase(x)))
def _fresnel_cosine(x: Array) -> Array:
    return jnp.where(abs(x) < 1, _fresnel_series(x, 0), jnp.sign(x) * _spiral(abs(x)).real)


def fresnel(x: ArrayLike) -> tuple[Array, Array]:
    """Fresnel's `(S, C)`: the integrals of the sine and the cosine of `pi * t**2 / 2` from 0 to `x`."""
    return strong(promoted("fresnel", _fresnel_sine, x)), strong(promoted("fresnel", _fresnel_cosine, x))
