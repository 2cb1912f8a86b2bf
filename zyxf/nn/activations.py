"""Activation functions."""

import math

from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.float_ranges import common_scale, narrowed, widened
from zyxf.graph import dtypes
from zyxf.lax.axes import normalize_axis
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
    """`max(x, 0)`, with slope 0 at 0."""
    return _relu(as_array("relu", x))


def relu6(x: ArrayLike) -> Array:
    """`clip(x, 0, 6)`, with slope 0 at both corners."""
    return _relu6(as_array("relu6", x))


def identity(x: ArrayLike) -> Array:
    return as_array("identity", x)


def leaky_relu(x: ArrayLike, negative_slope: ArrayLike = 0.01) -> Array:
    x = as_array("leaky_relu", x)
    return jnp.where(x >= 0, x, x * negative_slope)


def elu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    """`x` above 0, and `alpha * (exp(x) - 1)` elsewhere."""
    x = as_array("elu", x)
    # An overflow in the unused branch would make the gradient NaN.
    return jnp.where(x > 0, x, jnp.expm1(jnp.where(x > 0, 0.0, x)) * alpha)


def selu(x: ArrayLike) -> Array:
    """`elu`, scaled so that a deep network normalises itself."""
    return _SELU_SCALE * elu(as_array("selu", x), _SELU_ALPHA)


def celu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    """`x` above 0, and `alpha * (exp(x / alpha) - 1)` elsewhere, so that the slope is continuous."""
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
    """`x` times the normal distribution function at `x`, by default approximated with `tanh`."""
    [x] = promote_inexact("gelu", x)
    x = ops.cast(x, x.dtype, weak=False)
    if not approximate:
        return 0.5 * x * erfc(x * -math.sqrt(0.5))
    return x * (_gelu_gate.fun(x) if dtypes.is_complex(x.dtype) else _gelu_gate(x))


def _floating(name: str, x: ArrayLike) -> Array:
    x = as_array(name, x)
    if not dtypes.is_inexact(x.dtype):
        raise TypeError(
            f"[{name}] Expected a floating-point or complex array, but got {x.aval}. Convert it with astype."
        )
    return x


def sigmoid(x: ArrayLike) -> Array:
    """`1 / (1 + exp(-x))`."""
    return expit(_floating("sigmoid", x))


def silu(x: ArrayLike) -> Array:
    """`x * sigmoid(x)`."""
    x = _floating("silu", x)
    return x * expit(x)


def glu(x: ArrayLike, axis: int = -1) -> Array:
    """The first half of `axis`, gated by the sigmoid of the second half."""
    x = _floating("glu", x)
    axis = normalize_axis(axis, x, "glu")
    if x.shape[axis] % 2:
        raise ValueError(f"[glu] Axis {axis} of shape {x.shape} must have an even size, to be split in two.")
    values, gates = jnp.split(x, 2, axis)
    return values * expit(gates)


def softplus(x: ArrayLike) -> Array:
    """`log(1 + exp(x))`."""
    return jnp.logaddexp(as_array("softplus", x), 0)


def log_sigmoid(x: ArrayLike) -> Array:
    """`log(sigmoid(x))`, accurate where the sigmoid would round to 0 or 1."""
    return -softplus(-promote_inexact("log_sigmoid", x)[0])


@custom_jvp
def _log1mexp(x: Array) -> Array:
    return jnp.where(x < math.log(2), jnp.log(-jnp.expm1(-x)), jnp.log1p(-jnp.exp(-x)))


_log1mexp.defjvps(lambda tangent, _, x: tangent * (jnp.exp(-x) / -jnp.expm1(-x)))


def log1mexp(x: ArrayLike) -> Array:
    """`log(1 - exp(-x))`, accurate for both small and large `x`."""
    return _log1mexp(*promote_inexact("log1mexp", x))


def mish(x: ArrayLike) -> Array:
    """`x * tanh(softplus(x))`."""
    x = as_array("mish", x)
    return x * jnp.tanh(softplus(x))


def squareplus(x: ArrayLike, b: ArrayLike = 4) -> Array:
    """`(x + sqrt(x**2 + b)) / 2`."""
    given = as_array("squareplus", x)
    given, b = promote_inexact("squareplus", given.astype(int) if given.dtype == dtypes.BOOL else given, b)
    if dtypes.is_complex(given.dtype):
        return (given + jnp.sqrt(jnp.square(given) + b)) / 2
    x, b = widened(given), widened(b)
    size = jnp.where(jnp.isinf(x), 1, abs(x))
    scale = common_scale(size, jnp.sqrt(abs(ops.stop_gradient(b))))
    total = size / scale + jnp.sqrt(jnp.square(size / scale) + b / scale / scale)
    # What it adds to relu, as a quotient in which nothing cancels.
    excess = b / scale / jnp.where(total == 0, 1, 2 * total)
    return narrowed(jnp.where(x < 0, 0, x) + jnp.where(jnp.isinf(x), 0, excess), given)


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
    """`x / (abs(x) + 1)`."""
    given = as_array("soft_sign", x)
    [x] = promote_inexact("soft_sign", given)
    x = ops.cast(x, x.dtype, x.weak_type or given.dtype == dtypes.BOOL)
    if dtypes.is_complex(x.dtype):
        return x / (abs(x) + 1)
    # For large `x` the two terms of the quotient rule would cancel.
    is_large, shrink = abs(x) > 1, 1 / (abs(x) + 1)
    return jnp.where(is_large, jnp.sign(x) * (1 - shrink), jnp.where(is_large, 0, x) * shrink)


def hard_tanh(x: ArrayLike) -> Array:
    """`clip(x, -1, 1)`, with slope 1 at both corners."""
    x = as_array("hard_tanh", x)
    return jnp.where(x > 1, 1, jnp.where(x < -1, -1, x))


def hard_sigmoid(x: ArrayLike) -> Array:
    """`relu6(x + 3) / 6`."""
    return relu6(as_array("hard_sigmoid", x) + 3.0) / 6.0


def hard_silu(x: ArrayLike) -> Array:
    """`x * hard_sigmoid(x)`."""
    x = as_array("hard_silu", x)
    return x * hard_sigmoid(x)


swish = silu
hard_swish = hard_silu
