"""Distributions that are a formula in a few uniform or normal samples."""

from collections.abc import Sequence
from typing import Any

from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.placement import with_out_sharding
from zyxf.graph import dtypes
from zyxf.numpy.promotion import convert, promote_inexact
from zyxf.random.arguments import as_shape, float_dtype, integer_dtype, parameters_of, sample_shape
from zyxf.random.continuous import open_interval, standard_exponential, standard_normal, unit_interval
from zyxf.random.discrete import rademacher
from zyxf.random.keys import single_key, split
from zyxf.typing import ArrayLike, DTypeLike


def weibull_min(
    key: ArrayLike,
    scale: ArrayLike,
    concentration: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
) -> Array:
    """Sample the Weibull distribution, with the CDF `1 - exp(-(x / scale)**concentration)`."""
    key, chosen = single_key("weibull_min", key), float_dtype("weibull_min", dtype)
    scale, concentration = (
        convert("weibull_min", x, dtypes.arithmetic(chosen)) for x in (scale, concentration)
    )
    sample = standard_exponential(key, as_shape("weibull_min", shape), chosen)
    return ops.cast(sample ** (1 / concentration) * scale, chosen)


@with_out_sharding
def pareto(
    key: ArrayLike,
    b: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Sample the Pareto distribution, whose density is `b / x**(b + 1)` for `x` from 1 on."""
    key, chosen = single_key("pareto", key), float_dtype("pareto", dtype)
    [b] = parameters_of("pareto", shape, dtypes.arithmetic(chosen), b=b)
    return ops.cast(jnp.exp(standard_exponential(key, b.shape, chosen) / b), chosen)


@with_out_sharding
def rayleigh(
    key: ArrayLike,
    scale: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Sample the Rayleigh distribution: the length of a 2D normal vector of standard deviation `scale`."""
    key, chosen = single_key("rayleigh", key), float_dtype("rayleigh", dtype)
    [scale] = parameters_of("rayleigh", shape, dtypes.arithmetic(chosen), scale=scale)
    return ops.cast(scale * jnp.sqrt(-2 * jnp.log(open_interval(key, scale.shape, chosen))), chosen)


@with_out_sharding
def maxwell(
    key: ArrayLike, shape: Sequence[int] = (), dtype: DTypeLike | None = None, *, out_sharding: Any = None
) -> Array:
    """Sample the Maxwell distribution: the length of a standard normal vector in three dimensions."""
    key, chosen = single_key("maxwell", key), float_dtype("maxwell", dtype)
    sizes: Any = as_shape("maxwell", shape)
    return ops.cast(jnp.sqrt(jnp.square(standard_normal(key, (*sizes, 3), chosen)).sum(-1)), chosen)


def double_sided_maxwell(
    key: ArrayLike,
    loc: ArrayLike,
    scale: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
) -> Array:
    """Sample `loc + scale * x`, where `x` has the Maxwell distribution and a random sign.

    The result's shape is `shape` followed by the parameters' shape. If `shape` is empty, it is the
    parameters' shape twice.
    """
    key, chosen = single_key("double_sided_maxwell", key), float_dtype("double_sided_maxwell", dtype)
    loc, scale = parameters_of("double_sided_maxwell", None, chosen, loc=loc, scale=scale)
    sizes: Any = (*(as_shape("double_sided_maxwell", shape) or loc.shape), *loc.shape)
    first, second = split(key)
    return maxwell(first, sizes, chosen) * rademacher(second, sizes, chosen) * scale + loc


@with_out_sharding
def triangular(
    key: ArrayLike,
    left: ArrayLike,
    mode: ArrayLike,
    right: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Sample the triangular distribution, whose density rises from `left` to `mode` and falls to `right`."""
    key, chosen = single_key("triangular", key), float_dtype("triangular", dtype)
    left, mode, right = parameters_of(
        "triangular", shape, dtypes.arithmetic(chosen), left=left, mode=mode, right=right
    )
    u, width = unit_interval(key, left.shape, chosen), right - left
    rising = u < (mode - left) / width
    distance = jnp.sqrt(width) * jnp.sqrt(jnp.where(rising, mode - left, right - mode))
    distance = distance * jnp.sqrt(jnp.where(rising, u, 1 - u))
    return ops.cast(jnp.where(rising, left + distance, right - distance), chosen)


@with_out_sharding
def wald(
    key: ArrayLike,
    mean: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Sample the Wald, or inverse Gaussian, distribution with this `mean` and a shape parameter of 1.

    The method is that of Michael, Schucany and Haas (1976).
    """
    key, chosen = single_key("wald", key), float_dtype("wald", dtype)
    [mean] = parameters_of("wald", shape, dtypes.arithmetic(chosen), mean=mean)
    first, second = split(key)
    y = mean * jnp.square(standard_normal(first, mean.shape, chosen)) / 2
    ratio = 1 + y + jnp.sqrt(y) * jnp.sqrt(y + 2)
    lesser = unit_interval(second, mean.shape, chosen) <= ratio / (1 + ratio)
    return ops.cast(jnp.where(lesser, mean / ratio, mean * ratio), chosen)


@with_out_sharding
def geometric(
    key: ArrayLike,
    p: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Sample the number of trials up to and including the first success, which has probability `p`."""
    key, chosen = single_key("geometric", key), integer_dtype("geometric", dtype)
    [p] = promote_inexact("geometric", p)
    sizes: Any = sample_shape("geometric", shape, p=p)
    u = open_interval(key, sizes, p.dtype)
    return ops.cast(jnp.floor(jnp.log(u) / jnp.log1p(-ops.cast(p, u.dtype))) + 1, chosen)
