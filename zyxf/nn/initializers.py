"""Initial values for parameters. An initializer is a function `(key, shape, dtype=None) -> Array`.

`zeros` and `ones` are initializers. The other functions here return one.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol, runtime_checkable

from zyxf import numpy as jnp
from zyxf import random
from zyxf.core.array import Array
from zyxf.core.leniency import mixes_dtypes
from zyxf.core.placement import with_out_sharding
from zyxf.graph import dtypes
from zyxf.lax.axes import normalize_axis
from zyxf.numpy.promotion import default_float, dtype_or
from zyxf.typing import ArrayLike, DTypeLike

__all__ = [
    "Initializer",
    "constant",
    "delta_orthogonal",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "kaiming_normal",
    "kaiming_uniform",
    "lecun_normal",
    "lecun_uniform",
    "normal",
    "ones",
    "orthogonal",
    "truncated_normal",
    "uniform",
    "variance_scaling",
    "xavier_normal",
    "xavier_uniform",
    "zeros",
]

Axes = int | Sequence[int]
Sampler = Callable[[Array, Sequence[int], Any], Array]

# The standard deviation of a standard normal that is cut off at -2 and 2.
_TRUNCATED_DEVIATION = math.sqrt(1 - 4 * math.exp(-2) / math.sqrt(2 * math.pi) / math.erf(math.sqrt(2)))
# The root of the part of a standard complex normal's variance that comes from magnitudes below 2.
_TRUNCATED_COMPLEX_DEVIATION = math.sqrt(1 - 5 * math.exp(-4))

_FANS: dict[str, Callable[[float, float], float]] = {
    "fan_in": lambda fan_in, fan_out: fan_in,
    "fan_out": lambda fan_in, fan_out: fan_out,
    "fan_avg": lambda fan_in, fan_out: (fan_in + fan_out) / 2,
    "fan_geo_avg": lambda fan_in, fan_out: math.sqrt(fan_in * fan_out),
}


def _centred_uniform(key: Array, shape: Sequence[int], dtype: Any) -> Array:
    sample = random.uniform(key, shape, dtype, -1)
    # Its mean is half a step low, which at 16 bits adds up over a layer's inputs.
    return sample + float(jnp.finfo(dtype).eps) if dtypes.is_narrow_float(dtype) else sample


# Each is a sampler, and the factor that gives its values a variance.
_DISTRIBUTIONS: dict[str, tuple[Sampler, Callable[[Array], Array]]] = {
    "normal": (random.normal, jnp.sqrt),
    "truncated_normal": (
        lambda key, shape, dtype: random.truncated_normal(key, -2, 2, shape, dtype),
        lambda variance: jnp.sqrt(variance) / _TRUNCATED_DEVIATION,
    ),
    "uniform": (_centred_uniform, lambda variance: jnp.sqrt(3 * variance)),
}


@mixes_dtypes
def _in_disc(key: Array, shape: Sequence[int], variance: Array, distribution: str) -> Array:
    """Complex values of a given variance, with a uniform phase and a bounded magnitude."""
    area, turn = (random.uniform(part, shape, variance.real.dtype) for part in random.split(key))
    if distribution == "uniform":
        radius = jnp.sqrt(2 * area)
    else:
        radius = jnp.sqrt(-jnp.log1p(math.expm1(-4) * area)) / _TRUNCATED_COMPLEX_DEVIATION
    return radius * jnp.exp(2j * math.pi * turn) * jnp.sqrt(variance)


@runtime_checkable
class Initializer(Protocol):
    """The type of a function `(key, shape, dtype=None)` that returns a parameter's initial value."""

    def __call__(
        self, key: Array, shape: Sequence[int], dtype: DTypeLike | None = None, out_sharding: Any = None
    ) -> Array: ...


def _initializer(sample: Sampler, default_dtype: DTypeLike | None) -> Initializer:
    @with_out_sharding
    def init(
        key: Array, shape: Sequence[int], dtype: DTypeLike | None = default_dtype, out_sharding: Any = None
    ) -> Array:
        return sample(key, shape, dtype_or(dtype, default_float()))

    return init


@with_out_sharding
def zeros(
    key: Array, shape: Sequence[int], dtype: DTypeLike | None = None, out_sharding: Any = None
) -> Array:
    """The initializer that fills a parameter with zeros. Pass it as it is, without calling it.

    Args:
        key: Ignored.
        shape: The parameter's shape.
        dtype: Its dtype. None is the default float.
        out_sharding: A sharding or a `PartitionSpec` for the result.

    Returns:
        An array of zeros.

    Example:
        >>> print(nn.initializers.zeros(random.key(0), (3,)))
        [0. 0. 0.]
    """
    return jnp.zeros(shape, dtype)


@with_out_sharding
def ones(key: Array, shape: Sequence[int], dtype: DTypeLike | None = None, out_sharding: Any = None) -> Array:
    """The initializer that fills a parameter with ones. Pass it as it is, without calling it.

    Args:
        key: Ignored.
        shape: The parameter's shape.
        dtype: Its dtype. None is the default float.
        out_sharding: A sharding or a `PartitionSpec` for the result.

    Returns:
        An array of ones.

    Example:
        >>> print(nn.initializers.ones(random.key(0), (3,)))
        [1. 1. 1.]
    """
    return jnp.ones(shape, dtype)


def constant(value: ArrayLike, dtype: DTypeLike | None = None) -> Initializer:
    """Make an initializer that fills a parameter with one value.

    Args:
        value: A number, or an array that broadcasts to the parameter's shape.
        dtype: The dtype for calls that name none. None is the default float.

    Returns:
        An initializer, `(key, shape, dtype=None) -> Array`.

    Example:
        >>> print(nn.initializers.constant(0.5)(random.key(0), (3,)))
        [0.5 0.5 0.5]
    """
    return _initializer(lambda key, shape, dtype: jnp.full(shape, value, dtype), dtype)


def uniform(scale: ArrayLike = 0.01, dtype: DTypeLike | None = None) -> Initializer:
    """Make an initializer that draws uniformly from 0 up to `scale`. The values are not centred on 0.

    Args:
        scale: The upper end of the range.
        dtype: The dtype for calls that name none. None is the default float.

    Returns:
        An initializer, `(key, shape, dtype=None) -> Array`.

    Example:
        >>> weights = nn.initializers.uniform(2.0)(random.key(0), (100, 100))
        >>> print(f"{weights.min():.1f} to {weights.max():.1f}")
        0.0 to 2.0
    """
    return _initializer(
        lambda key, shape, dtype: random.uniform(key, shape, dtype) * jnp.array(scale, dtype), dtype
    )


def normal(stddev: ArrayLike = 0.01, dtype: DTypeLike | None = None) -> Initializer:
    """Make an initializer that draws from a normal distribution with mean 0.

    Args:
        stddev: The standard deviation.
        dtype: The dtype for calls that name none. None is the default float.

    Returns:
        An initializer, `(key, shape, dtype=None) -> Array`.

    Example:
        >>> weights = nn.initializers.normal(0.02)(random.key(0), (100, 100))
        >>> print(f"{weights.std():.3f}")
        0.020
    """
    return _initializer(
        lambda key, shape, dtype: random.normal(key, shape, dtype) * jnp.array(stddev, dtype), dtype
    )


def truncated_normal(
    stddev: ArrayLike = 0.01, dtype: DTypeLike | None = None, lower: ArrayLike = -2.0, upper: ArrayLike = 2.0
) -> Initializer:
    """Make an initializer that draws from a normal distribution with its tails cut off.

    Args:
        stddev: The standard deviation before the cut. That of the values is smaller.
        dtype: The dtype for calls that name none. None is the default float.
        lower: The lower cut, in standard deviations.
        upper: The upper cut, in standard deviations.

    Returns:
        An initializer, `(key, shape, dtype=None) -> Array`.

    Example:
        >>> weights = nn.initializers.truncated_normal(0.5)(random.key(0), (100, 100))
        >>> print(f"{weights.min():.1f} to {weights.max():.1f}")
        -1.0 to 1.0
    """

    def sample(key: Array, shape: Sequence[int], dtype: Any) -> Array:
        return random.truncated_normal(key, lower, upper, shape, dtype) * jnp.array(stddev, dtype)

    return _initializer(sample, dtype)


def _fans(shape: Sequence[int], in_axis: Axes, out_axis: Axes, batch_axis: Axes) -> tuple[float, float]:
    """The inputs that feed each output, and the reverse. Axes that are not named are a filter's window."""

    def size(axes: Axes) -> int:
        listed = axes if isinstance(axes, Sequence) else [axes]
        return math.prod(shape[normalize_axis(axis, tuple(shape), "variance_scaling")] for axis in listed)

    if len(shape) < 2 and in_axis == -2:
        raise ValueError(
            f"[variance_scaling] Shape {tuple(shape)} has no input and output axes. "
            "Name them with in_axis and out_axis, or for a bias use zeros or normal."
        )
    per_batch = math.prod(shape) / size(batch_axis)
    return per_batch / size(out_axis), per_batch / size(in_axis)


def variance_scaling(
    scale: ArrayLike,
    mode: str,
    distribution: str,
    in_axis: Axes = -2,
    out_axis: Axes = -1,
    batch_axis: Axes = (),
    dtype: DTypeLike | None = None,
) -> Initializer:
    """Make an initializer whose values have mean 0 and variance `scale / fan`.

    The fan-in is the number of inputs that feed each output, and the fan-out is the reverse. Axes that are
    not named below are a convolution's window, and multiply both.

    Args:
        scale: The variance times the fan.
        mode: Which fan: "fan_in", "fan_out", their mean "fan_avg", or their geometric mean "fan_geo_avg".
        distribution: "normal", "uniform", or "truncated_normal", which is cut at two standard deviations and
            then widened to keep the variance.
        in_axis: The weight's input axis, or axes.
        out_axis: Its output axis, or axes.
        batch_axis: Axes that count towards neither fan, such as one that stacks layers.
        dtype: The dtype for calls that name none. None is the default float.

    Returns:
        An initializer, `(key, shape, dtype=None) -> Array`.

    Example:
        >>> weights = nn.initializers.variance_scaling(1.0, "fan_in", "normal")(random.key(0), (100, 400))
        >>> print(f"{weights.var():.3f}")
        0.010
    """
    for label, choice, table in (("mode", mode, _FANS), ("distribution", distribution, _DISTRIBUTIONS)):
        if choice not in table:
            raise ValueError(
                f"[variance_scaling] The {label} must be one of {tuple(table)}, but got {choice!r}."
            )

    def sample(key: Array, shape: Sequence[int], dtype: Any) -> Array:
        fan = _FANS[mode](*_fans(shape, in_axis, out_axis, batch_axis))
        # A variance underflows 16 bits long before its root does.
        variance = jnp.array(scale / fan, dtypes.arithmetic(dtype))
        if jnp.iscomplexobj(variance) and distribution != "normal":
            return _in_disc(key, shape, variance, distribution)
        sampler, factor = _DISTRIBUTIONS[distribution]
        return sampler(key, shape, dtype) * factor(variance).astype(dtype)

    return _initializer(sample, dtype)


def orthogonal(scale: ArrayLike = 1.0, column_axis: int = -1, dtype: DTypeLike | None = None) -> Initializer:
    """Make an initializer of random matrices with orthonormal columns, or rows if those are fewer.

    Args:
        scale: A factor for the whole matrix.
        column_axis: The axis of the columns. All the other axes together are the rows.
        dtype: The dtype for calls that name none. None is the default float.

    Returns:
        An initializer, `(key, shape, dtype=None) -> Array`.

    Example:
        >>> q = np.asarray(nn.initializers.orthogonal()(random.key(0), (4, 2)))
        >>> np.allclose(q.T @ q, np.eye(2), atol=1e-5)
        True
    """

    def sample(key: Array, shape: Sequence[int], dtype: Any) -> Array:
        if len(shape) < 2:
            raise ValueError(f"[orthogonal] The shape needs two axes or more, but is {tuple(shape)}.")
        axis = normalize_axis(column_axis, tuple(shape), "orthogonal")
        others = (*shape[:axis], *shape[axis + 1 :])
        rows, columns = math.prod(others), shape[axis]
        q, r = jnp.linalg.qr(random.normal(key, (max(rows, columns), min(rows, columns)), dtype))
        # QR's own choice of signs is not uniform.
        q = q * jnp.sign(jnp.diagonal(r))[None]
        q = (q.T if rows < columns else q).reshape(*others, columns)
        return jnp.array(scale, dtype) * jnp.moveaxis(q, -1, axis)

    return _initializer(sample, dtype)


def delta_orthogonal(
    scale: ArrayLike = 1.0, column_axis: int = -1, dtype: DTypeLike | None = None
) -> Initializer:
    """Make an initializer of convolution kernels that are `orthogonal` at the centre and 0 elsewhere.

    The shape is `[*window, in, out]`, with 1 to 3 window axes and no more inputs than outputs.
    """

    def sample(key: Array, shape: Sequence[int], dtype: Any) -> Array:
        if len(shape) not in (3, 4, 5) or shape[-1] < shape[-2]:
            raise ValueError(
                "[delta_orthogonal] The shape must be [*window, in, out], with 1 to 3 window axes and "
                f"in <= out, but is {tuple(shape)}."
            )
        centre = tuple((size - 1) // 2 for size in shape[:-2])
        return jnp.zeros(shape, dtype).at[centre].set(orthogonal(scale, column_axis)(key, shape[-2:], dtype))

    return _initializer(sample, dtype)


def _preset(name: str, scale: float, mode: str, distribution: str, title: str) -> Callable[..., Initializer]:
    def preset(
        in_axis: Axes = -2, out_axis: Axes = -1, batch_axis: Axes = (), dtype: DTypeLike | None = None
    ) -> Initializer:
        return variance_scaling(scale, mode, distribution, in_axis, out_axis, batch_axis, dtype)

    preset.__name__ = preset.__qualname__ = name
    preset.__doc__ = f"""Make {title}.

    It is `variance_scaling({scale}, "{mode}", "{distribution}")`. The default axes suit a weight
    `[..., inputs, outputs]`. For that of an `nn.Linear`, pass `in_axis=-1, out_axis=-2`.

    Args:
        in_axis: The weight's input axis, or axes.
        out_axis: Its output axis, or axes.
        batch_axis: Axes that count towards neither fan, such as one that stacks layers.
        dtype: The dtype for calls that name none. None is the default float.

    Returns:
        An initializer, `(key, shape, dtype=None) -> Array`.

    Example:
        >>> weights = nn.initializers.{name}()(random.key(0), (100, 100))
        >>> print(round(float(weights.var()), 3))
        {scale / 100}
    """
    return preset


_GLOROT = "Glorot's (Xavier's) initializer, whose variance is `2 / (fan_in + fan_out)`"
_HE = "He's (Kaiming's) initializer, whose variance of `2 / fan_in` suits `relu`"
_LECUN = "LeCun's initializer, whose variance is `1 / fan_in`"

glorot_normal = xavier_normal = _preset("glorot_normal", 1.0, "fan_avg", "truncated_normal", _GLOROT)
glorot_uniform = xavier_uniform = _preset("glorot_uniform", 1.0, "fan_avg", "uniform", _GLOROT)
he_normal = kaiming_normal = _preset("he_normal", 2.0, "fan_in", "truncated_normal", _HE)
he_uniform = kaiming_uniform = _preset("he_uniform", 2.0, "fan_in", "uniform", _HE)
lecun_normal = _preset("lecun_normal", 1.0, "fan_in", "truncated_normal", _LECUN)
lecun_uniform = _preset("lecun_uniform", 1.0, "fan_in", "uniform", _LECUN)
