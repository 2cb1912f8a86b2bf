"""Activation functions."""

import math

from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.float_ranges import common_scale, inverse_binade, narrowed, widened
from zyxf.core.large_calls import mapped
from zyxf.graph import dtypes
from zyxf.lax.axes import normalize_axis
from zyxf.lax.special.tools import with_slopes
from zyxf.numpy.promotion import as_array, promote_inexact
from zyxf.scipy.special import erfc, expit
from zyxf.transforms.autodiff.custom_jvp import custom_jvp
from zyxf.typing import ArrayLike

# With these, selu keeps a mean of 0 and a variance of 1 (Klambauer et al., 2017).
_SELU_ALPHA = 1.6732632423543772
_SELU_SCALE = 1.0507009873554805
# Twice the terms within gelu's tanh (Hendrycks and Gimpel, 2016).
_GELU_LINEAR = 2 * math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715 * _GELU_LINEAR


@custom_jvp
def _relu(x: Array) -> Array:
    return jnp.maximum(x, 0)


@custom_jvp
def _relu6(x: Array) -> Array:
    return jnp.minimum(jnp.maximum(x, 0), 6.0)


# The rules test the result, which the next layer keeps anyway, so that the input need not be stored.
_relu.defjvps(lambda tangent, result, _: ops.select(result > 0, tangent, 0))
_relu6.defjvps(lambda tangent, result, _: ops.select((result > 0) & (result < 6), tangent, 0))


def relu(x: ArrayLike) -> Array:
    """The rectified linear unit, `max(x, 0)`. Its slope at 0 is 0.

    Args:
        x: An array or a number.

    Returns:
        An array like `x`, with 0 in place of each negative element.

    Example:
        >>> print(nn.relu(jnp.array([-2.0, 0.0, 3.0])))
        [0. 0. 3.]
    """
    return _relu(as_array("relu", x))


def relu6(x: ArrayLike) -> Array:
    """`relu` capped at 6, which is `clip(x, 0, 6)`. Its slope at both corners is 0.

    Args:
        x: An array or a number.

    Returns:
        Floats from 0 to 6, in the shape of `x`.

    Example:
        >>> print(nn.relu6(jnp.array([-2.0, 3.0, 9.0])))
        [0. 3. 6.]
    """
    return _relu6(as_array("relu6", x))


def identity(x: ArrayLike) -> Array:
    """Return `x` unchanged, as an array: the activation of a layer that has none."""
    return as_array("identity", x)


def leaky_relu(x: ArrayLike, negative_slope: ArrayLike = 0.01) -> Array:
    """`relu` with a small slope below 0, so that negative inputs still have a gradient.

    Args:
        x: An array or a number.
        negative_slope: The slope below 0.

    Returns:
        `x` where it is 0 or more, and `x * negative_slope` elsewhere.

    Example:
        >>> print(nn.leaky_relu(jnp.array([-2.0, 3.0]), 0.25))
        [-0.5  3. ]
    """
    x = as_array("leaky_relu", x)
    return jnp.where(x >= 0, x, x * negative_slope)


def elu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    """The exponential linear unit, which follows `x` above 0 and levels off smoothly below.

    Args:
        x: An array or a number.
        alpha: Very negative inputs tend to `-alpha`.

    Returns:
        `x` above 0, and `alpha * (exp(x) - 1)` elsewhere.

    Example:
        >>> print(f"{nn.elu(-1.0):.3f} {nn.elu(2.0):.3f}")
        -0.632 2.000
    """
    x = as_array("elu", x)
    # An overflow in the unused branch would make the gradient NaN.
    return jnp.where(x > 0, x, jnp.expm1(jnp.where(x > 0, 0.0, x)) * alpha)


def selu(x: ArrayLike) -> Array:
    """The scaled `elu`, whose constants keep a mean of 0 and a variance of 1 from layer to layer.

    Args:
        x: An array or a number.

    Returns:
        About `1.0507 * elu(x, 1.6733)`.

    Example:
        >>> print(f"{nn.selu(-1.0):.3f} {nn.selu(1.0):.3f}")
        -1.111 1.051
    """
    return _SELU_SCALE * elu(as_array("selu", x), _SELU_ALPHA)


def celu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    """A variant of `elu` whose slope is continuous at 0 for every `alpha`.

    Args:
        x: An array or a number.
        alpha: Very negative inputs tend to `-alpha`. It must not be 0.

    Returns:
        `x` above 0, and `alpha * (exp(x / alpha) - 1)` elsewhere.

    Example:
        >>> print(f"{nn.celu(-1.0, alpha=2.0):.3f}")
        -0.787
    """
    x = as_array("celu", x)
    return jnp.maximum(x, 0.0) + jnp.expm1(jnp.minimum(x, 0.0) / alpha) * alpha


@custom_jvp
def _gelu_gate(x: Array) -> Array:
    """`(1 + tanh(u)) / 2` is `sigmoid(2 * u)`, which does not cancel for negative `x`."""
    return expit(x * (_GELU_LINEAR + _GELU_CUBIC * (x * x)))


def _gelu_gate_tangent(tangent: Array, gate: Array, x: Array) -> Array:
    # The gate is flat long before the square could overflow, and make 0 * inf.
    near = jnp.where(abs(x) < 32, x, 0)
    return tangent * (gate * (1 - gate) * (_GELU_LINEAR + 3 * _GELU_CUBIC * (near * near)))


_gelu_gate.defjvps(_gelu_gate_tangent)


def gelu(x: ArrayLike, approximate: bool = True) -> Array:
    """The Gaussian error linear unit: `x` times the standard normal's distribution function at `x`.

    Args:
        x: An array or a number.
        approximate: Whether to use the usual approximation by `tanh`, and not the exact form with `erf`.

    Returns:
        Floats in the shape of `x`.

    Example:
        >>> print(f"{nn.gelu(1.0):.4f} {nn.gelu(1.0, approximate=False):.4f}")
        0.8412 0.8413
    """
    [x] = promote_inexact("gelu", x)
    return mapped(_gelu, ops.cast(x, x.dtype, weak=False), options=(bool(approximate),))


def _gelu(x: Array, approximate: bool) -> Array:
    if not approximate:
        return 0.5 * x * erfc(x * -math.sqrt(0.5))
    return x * (_gelu_gate.fun(x) if dtypes.is_complex(x.dtype) else _gelu_gate(x))


def _floating(name: str, x: ArrayLike) -> Array:
    x = as_array(name, x)
    if not dtypes.is_inexact(x.dtype):
        raise TypeError(
            f"[{name}] Expected a floating-point or complex array, but got {x._type}. Convert it with astype."
        )
    return x


def sigmoid(x: ArrayLike) -> Array:
    """The logistic function, `1 / (1 + exp(-x))`, which turns a logit into a probability.

    Args:
        x: Floats or complex numbers. Integers are refused.

    Returns:
        An array like `x`, from 0 to 1 where `x` is real.

    Example:
        >>> print(f"{nn.sigmoid(0.0):.3f} {nn.sigmoid(2.0):.3f}")
        0.500 0.881
    """
    return expit(_floating("sigmoid", x))


def silu(x: ArrayLike) -> Array:
    """The sigmoid linear unit, also called swish: a smooth relative of `relu`.

    Args:
        x: Floats or complex numbers. Integers are refused.

    Returns:
        `x * sigmoid(x)`.

    Example:
        >>> print(f"{nn.silu(-1.0):.3f} {nn.silu(1.0):.3f}")
        -0.269 0.731
    """
    x = _floating("silu", x)
    return x * expit(x)


def glu(x: ArrayLike, axis: int = -1) -> Array:
    """The gated linear unit: the first half of an axis, times the sigmoid of the second half.

    Args:
        x: Floats or complex numbers.
        axis: The axis to split, which must have an even size.

    Returns:
        An array like `x`, with half the size along `axis`.

    Example:
        >>> nn.glu(jnp.ones((8, 6))).shape
        (8, 3)
    """
    x = _floating("glu", x)
    axis = normalize_axis(axis, x, "glu")
    if x.shape[axis] % 2:
        raise ValueError(f"[glu] Axis {axis} of shape {x.shape} must have an even size, to be split in two.")
    values, gates = jnp.split(x, 2, axis)
    return values * expit(gates)


def softplus(x: ArrayLike) -> Array:
    """A smooth `relu`, often used to keep a parameter positive.

    Args:
        x: An array or a number.

    Returns:
        `log(1 + exp(x))`, computed without overflow.

    Example:
        >>> print(f"{nn.softplus(0.0):.3f} {nn.softplus(100.0):.3f}")
        0.693 100.000
    """
    return jnp.logaddexp(as_array("softplus", x), 0)


def log_sigmoid(x: ArrayLike) -> Array:
    """The logarithm of `sigmoid`, accurate even where the sigmoid would round to 0 or 1.

    Args:
        x: An array or a number.

    Returns:
        `-softplus(-x)`.

    Example:
        >>> print(f"{nn.log_sigmoid(0.0):.3f} {nn.log_sigmoid(-200.0):.3f}")
        -0.693 -200.000
    """
    return -softplus(-promote_inexact("log_sigmoid", x)[0])


@custom_jvp
def _log1mexp(x: Array) -> Array:
    return jnp.where(x < math.log(2), jnp.log(-jnp.expm1(-x)), jnp.log1p(-jnp.exp(-x)))


_log1mexp.defjvps(lambda tangent, _, x: tangent * (jnp.exp(-x) / -jnp.expm1(-x)))


def log1mexp(x: ArrayLike) -> Array:
    """`log(1 - exp(-x))`, accurate for both small and large `x`."""
    return _log1mexp(*promote_inexact("log1mexp", x))


def mish(x: ArrayLike) -> Array:
    """A smooth activation that dips just below 0 for negative inputs, as `silu` does.

    Args:
        x: An array or a number.

    Returns:
        `x * tanh(softplus(x))`.

    Example:
        >>> print(f"{nn.mish(-1.0):.3f} {nn.mish(1.0):.3f}")
        -0.303 0.865
    """
    x = as_array("mish", x)
    return x * jnp.tanh(softplus(x))


def squareplus(x: ArrayLike, b: ArrayLike = 4) -> Array:
    """`(x + sqrt(x**2 + b)) / 2`: a smooth `relu` with no exponential. A larger `b` is smoother."""
    given = as_array("squareplus", x)
    given, b = promote_inexact("squareplus", given.astype(int) if given.dtype == dtypes.BOOL else given, b)
    if dtypes.is_complex(given.dtype):
        return (given + jnp.sqrt(jnp.square(given) + b)) / 2
    x, b = widened(given), widened(b)
    excess = _excess(jnp.where(jnp.isinf(x), 1, abs(x)), b)
    return narrowed(jnp.where(x < 0, 0, x) + jnp.where(jnp.isinf(x), 0, excess), given)


def _root(excess: Array, size: Array) -> Array:
    """`sqrt(size**2 + b)`, as a divisor."""
    return jnp.where((root := size + 2 * excess) == 0, 1, root)


@with_slopes(
    lambda excess, size, _: -excess / _root(excess, size), lambda excess, size, _: 0.25 / _root(excess, size)
)
def _excess(size: Array, b: Array) -> Array:
    """What `squareplus` adds to `relu`, as a quotient in which nothing cancels."""
    shrink = inverse_binade(common_scale(size, jnp.sqrt(abs(b))))
    total = size * shrink + jnp.sqrt(jnp.square(size * shrink) + b * shrink * shrink)
    return b * shrink / jnp.where(total == 0, 1, 2 * total)


def sparse_plus(x: ArrayLike) -> Array:
    """`relu`, with a parabola in place of its corner between -1 and 1."""
    x = as_array("sparse_plus", x)
    # An infinity in the unused branch would make the gradient NaN.
    bend = jnp.where((x <= -1.0) | (x >= 1.0), 0.0, x + 1.0)
    return jnp.where(x >= 1.0, x, bend**2 / 4)


def sparse_sigmoid(x: ArrayLike) -> Array:
    """The slope of `sparse_plus`: a ramp from 0 at -1 to 1 at 1."""
    return 0.5 * jnp.clip(as_array("sparse_sigmoid", x) + 1.0, 0.0, 2.0)


def soft_sign(x: ArrayLike) -> Array:
    """`x / (abs(x) + 1)`, which runs from -1 to 1 as `tanh` does, but levels off more slowly."""
    given = as_array("soft_sign", x)
    [x] = promote_inexact("soft_sign", given)
    x = ops.cast(x, x.dtype, x.weak_type or given.dtype == dtypes.BOOL)
    if dtypes.is_complex(x.dtype):
        return x / (abs(x) + 1)
    # For large `x` the two terms of the quotient rule would cancel.
    is_large, shrink = abs(x) > 1, 1 / (abs(x) + 1)
    return jnp.where(is_large, jnp.sign(x) * (1 - shrink), jnp.where(is_large, 0, x) * shrink)


def hard_tanh(x: ArrayLike) -> Array:
    """A piecewise linear `tanh`: `clip(x, -1, 1)`, with slope 1 at both corners."""
    x = as_array("hard_tanh", x)
    return jnp.where(x > 1, 1, jnp.where(x < -1, -1, x))


def hard_sigmoid(x: ArrayLike) -> Array:
    """A piecewise linear `sigmoid`, `relu6(x + 3) / 6`, which rises from 0 at -3 to 1 at 3."""
    return relu6(as_array("hard_sigmoid", x) + 3.0) / 6.0


def hard_silu(x: ArrayLike) -> Array:
    """`x * hard_sigmoid(x)`: a cheaper `silu`, also called hard swish."""
    x = as_array("hard_silu", x)
    return x * hard_sigmoid(x)


swish = silu
hard_swish = hard_silu
