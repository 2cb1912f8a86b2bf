"""Bessel functions of the first kind, of every whole order up to some greatest (DLMF 10.6, 10.17, 10.74)."""

import functools
import math
import operator
from collections.abc import Sequence

from zyxf import lax
from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import dtypes
from zyxf.lax.operands import as_operand
from zyxf.lax.special.tools import polynomial
from zyxf.numpy.promotion import promote_inexact
from zyxf.transforms.autodiff.custom_jvp import custom_jvp
from zyxf.typing import ArrayLike

# From here Hankel's expansion has float64's digits.
_FAR = 25


def _downward(x: Array, top: int, start: int) -> Array:
    """Miller's recurrence, on the ratios of neighbouring orders, which cannot overflow."""

    def step(state: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], Array]:
        ratio, total = state
        divisor = 2 * k - x * ratio
        ratio = x / jnp.where(divisor == 0, k * jnp.finfo(x.dtype).eps, divisor)
        return (ratio, ratio * (total + jnp.where(k % 2 == 0, 2, jnp.zeros_like(k)))), ratio

    zeros, orders = jnp.zeros_like(x), lax.iota(x.dtype, start) + 1
    state, _ = lax.scan(lambda *xs: (step(*xs)[0], None), (zeros, zeros), orders[top:], reverse=True)
    (_, total), ratios = lax.scan(step, state, orders[:top], reverse=True)
    return jnp.cumprod(jnp.concatenate([1 / (1 + total)[None], ratios]), 0)


def _hankel(order: int, x: Array) -> Array:
    terms = [
        math.prod((4 * order**2 - (2 * j - 1) ** 2) / (8 * j) for j in range(1, k + 1)) for k in range(20)
    ]
    p, q = polynomial(-1 / (x * x), terms[::2]), polynomial(-1 / (x * x), terms[1::2]) / x
    plus, minus = jnp.sin(x) + jnp.cos(x), jnp.sin(x) - jnp.cos(x)
    waves = p * minus + q * plus if order else p * plus - q * minus
    return jnp.where(jnp.isinf(x), 0, waves / jnp.sqrt(x) / math.sqrt(math.pi))


def _upward(x: Array, top: int) -> Array:
    """This is stable while the order is below `abs(x)`."""

    def step(pair: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], Array]:
        return (pair[1], 2 * (k + 1) / x * pair[1] - pair[0]), pair[0]

    return lax.scan(step, (_hankel(0, abs(x)), jnp.sign(x) * _hankel(1, abs(x))), lax.iota(x.dtype, top + 1))[
        1
    ]


@functools.partial(custom_jvp, nondiff_argnums=(1, 2))
def _orders(x: Array, top: int, least_start: int) -> Array:
    reach = max(top, _FAR)
    start = max(least_start, math.ceil(reach + 13 * reach ** (1 / 3)))
    return jnp.where((abs(x) > reach)[None], _upward(x, top), _downward(x, top, start))


@_orders.defjvp
def _orders_jvp(
    top: int, least_start: int, primals: Sequence[Array], tangents: Sequence[Array]
) -> tuple[Array, Array]:
    values = _orders(primals[0], top + 1, least_start)
    lower = jnp.concatenate([-values[1:2], values[:top]])
    return values[:-1], (lower - values[1:]) / 2 * tangents[0][None]


def bessel_jn(z: ArrayLike, *, v: int, n_iter: int = 50) -> Array:
    """The Bessel functions of the first kind and orders 0 to `v`, along a new first axis, of a real `z`.

    The recurrence starts at the order `n_iter`, or higher if full precision needs that.
    """
    x = as_operand("bessel_jn", promote_inexact("bessel_jn", z)[0], "f")
    if operator.index(v) < 0:
        raise ValueError(f"[bessel_jn] The order v must not be negative, but got {v}.")
    wide = ops.cast(x, dtypes.arithmetic(x.dtype))
    return ops.cast(_orders(wide, operator.index(v), operator.index(n_iter)), x.dtype)
