"""The gamma distribution, and those that are made of it."""

import math
from collections.abc import Sequence
from typing import Any

from zyxf import lax
from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.placement import with_out_sharding
from zyxf.graph import dtypes
from zyxf.lax.special.gamma_slopes import LOG_TINY, log_sample_slope
from zyxf.lax.special.ratios import log_ratio
from zyxf.lax.special.tools import refined, with_slopes
from zyxf.numpy.promotion import convert
from zyxf.random.arguments import as_shape, float_dtype, parameters_of, sample_shape
from zyxf.random.continuous import exponential, normal
from zyxf.random.discrete import rademacher
from zyxf.random.keys import single_key, split
from zyxf.random.rejection import until_accepted
from zyxf.typing import ArrayLike, DTypeLike


def _unit(a: Array) -> Array:
    """What a sample is measured in. The logarithm of a large one would have too few digits for its spread."""
    return jnp.maximum(ops.stop_gradient(a), 1)


def _implicit_slope(log_x: Array, a: Array, _: Array) -> Array:
    return log_sample_slope(a, _unit(a) * jnp.exp(jnp.where(log_x < LOG_TINY, 0, log_x)), log_x)


@with_slopes(_implicit_slope)
def _reparameterised(a: Array, log_x: Array) -> Array:
    return log_x


def _log_in_units(key: Array, a: Array) -> Array:
    """The logarithm of a gamma sample over `_unit(a)`, by Marsaglia and Tsang's method (2000).

    A shape under 1 is raised by 1, and the sample scaled down.
    """
    fixed = ops.stop_gradient(a)
    excess = jnp.where(fixed < 1, fixed, 0) - 1 / 3
    d = _unit(a) + excess

    def attempt(key: Array) -> tuple[Array, Array]:
        first, second = split(key)
        z = normal(first, a.shape, a.dtype)
        w = z / jnp.sqrt(9 * d)
        # Taylor's series takes over where the terms of the bound cancel.
        bound = jnp.log1p(w) - w * (1 - w * (1 / 2 - w / 3))
        bound = jnp.where(abs(w) < 0.02, -(w**4) * (1 / 4 - w * (1 / 5 - w / 6)), bound)
        accepted = (w > -1) & (-exponential(second, a.shape, a.dtype) <= 3 * d * bound)
        return 3 * jnp.log1p(w), accepted | ~((fixed > 0) & jnp.isfinite(3 * d))

    first, second = split(key)
    log_x = jnp.log1p(excess / _unit(a)) + until_accepted(first, jnp.ones(d.shape, bool), d.dtype, attempt)
    log_x = log_x - jnp.where(fixed < 1, exponential(second, a.shape, a.dtype) / fixed, 0)
    return _reparameterised(a, jnp.where(fixed >= 0, log_x, math.nan))


def _gamma(key: Array, a: Array) -> Array:
    return _unit(a) * jnp.exp(_log_in_units(key, a))


def _log_gamma(key: Array, a: Array) -> Array:
    return jnp.log(_unit(a)) + _log_in_units(key, a)


def _log_mean_square(key: Array, df: Array) -> Array:
    """The logarithm of a chi-squared sample over its degrees of freedom."""
    a = df / 2
    return _log_in_units(key, a) - refined(jnp.log(a), jnp.log(jnp.minimum(a, 1)))


@with_out_sharding
def gamma(
    key: ArrayLike,
    a: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Sample the gamma distribution of scale 1, whose density is proportional to `x**(a - 1) * exp(-x)`.

    Args:
        key: One random key. The same key always gives the same sample.
        a: The positive shape parameter, which is also the mean. The sample is differentiable in it.
        shape: The shape of the result. By default the one that the parameters broadcast to.
        dtype: A floating-point dtype: by default float32, or float64 with `enable_x64`.
        out_sharding: A sharding or a `PartitionSpec` for the result.

    Returns:
        An array of that shape and dtype. Multiply it by a scale for another gamma distribution.

    Example:
        >>> sample = random.gamma(random.key(0), 3.0, (1000,))
        >>> round(float(sample.mean()))
        3
    """
    key, chosen = single_key("gamma", key), float_dtype("gamma", dtype)
    [a] = parameters_of("gamma", shape, dtypes.arithmetic(chosen), a=a)
    return ops.cast(_gamma(key, a), chosen)


@with_out_sharding
def loggamma(
    key: ArrayLike,
    a: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Sample the logarithm of a gamma variable of shape `a`. Unlike `gamma`, it does not underflow."""
    key, chosen = single_key("loggamma", key), float_dtype("loggamma", dtype)
    [a] = parameters_of("loggamma", shape, dtypes.arithmetic(chosen), a=a)
    return ops.cast(_log_gamma(key, a), chosen)


@with_out_sharding
def chisquare(
    key: ArrayLike,
    df: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Sample the chi-squared distribution: the sum of `df` squared standard normals."""
    key, chosen = single_key("chisquare", key), float_dtype("chisquare", dtype)
    [df] = parameters_of("chisquare", shape, dtypes.arithmetic(chosen), df=df)
    return ops.cast(2 * _gamma(key, df / 2), chosen)


@with_out_sharding
def beta(
    key: ArrayLike,
    a: ArrayLike,
    b: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Sample the beta distribution on 0 to 1, of density proportional to `x**(a - 1) * (1 - x)**(b - 1)`."""
    key, chosen = single_key("beta", key), float_dtype("beta", dtype)
    a, b = parameters_of("beta", shape, dtypes.arithmetic(chosen), a=a, b=b)
    first, second = split(key)
    log_odds = _log_in_units(first, a) - _log_in_units(second, b) + log_ratio(_unit(a), _unit(b))
    return ops.cast(lax.logistic(log_odds), chosen)


@with_out_sharding
def f(
    key: ArrayLike,
    dfnum: ArrayLike,
    dfden: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Sample the F distribution: a ratio of two chi-squared variables, each over its degrees of freedom."""
    key, chosen = single_key("f", key), float_dtype("f", dtype)
    dfnum, dfden = parameters_of("f", shape, dtypes.arithmetic(chosen), dfnum=dfnum, dfden=dfden)
    first, second = split(key)
    return ops.cast(jnp.exp(_log_mean_square(first, dfnum) - _log_mean_square(second, dfden)), chosen)


@with_out_sharding
def t(
    key: ArrayLike,
    df: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Sample Student's t distribution with `df` degrees of freedom."""
    key, chosen = single_key("t", key), float_dtype("t", dtype)
    [df] = parameters_of("t", shape, dtypes.arithmetic(chosen), df=df)
    first, second = split(key)
    return ops.cast(normal(first, df.shape, df.dtype) * jnp.exp(-_log_mean_square(second, df) / 2), chosen)


@with_out_sharding
def dirichlet(
    key: ArrayLike,
    alpha: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Sample the Dirichlet distribution: proportions that sum to 1, with the concentrations `alpha`.

    The categories are the last axis of `alpha` and of the result. `shape` leaves that axis out.
    """
    key, chosen = single_key("dirichlet", key), float_dtype("dirichlet", dtype)
    alpha = convert("dirichlet", alpha, dtypes.arithmetic(chosen))
    if not alpha.ndim:
        raise ValueError("[dirichlet] alpha needs an axis of categories, but is a scalar.")
    batch = sample_shape("dirichlet", shape, alpha=alpha.shape[:-1])
    alpha = ops.broadcast_to(alpha, (*batch, alpha.shape[-1]))
    logs = _log_in_units(key, alpha) + jnp.log(_unit(alpha) / _unit(alpha).max(-1, keepdims=True, initial=1))
    weights = jnp.exp(logs - ops.stop_gradient(logs).max(-1, keepdims=True, initial=-math.inf))
    return ops.cast(weights / weights.sum(-1, keepdims=True), chosen)


def _signed_power(key: Array, p: Array) -> tuple[Array, Array]:
    """`log(abs(x)**p)` and the sign of a generalised normal sample."""
    first, second = split(key)
    return _log_gamma(first, 1 / p), rademacher(second, p.shape, p.dtype)


@with_out_sharding
def generalized_normal(
    key: ArrayLike,
    p: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Sample the generalised normal distribution, whose density is proportional to `exp(-abs(x)**p)`."""
    key, chosen = single_key("generalized_normal", key), float_dtype("generalized_normal", dtype)
    [p] = parameters_of("generalized_normal", shape, dtypes.arithmetic(chosen), p=p)
    log_power, sign = _signed_power(key, p)
    return ops.cast(jnp.exp(log_power / p) * sign, chosen)


@with_out_sharding
def ball(
    key: ArrayLike,
    d: int,
    p: float = 2,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Sample points evenly from the unit ball of the `p`-norm in `d` dimensions, in shape `(*shape, d)`.

    The method is that of Barthe et al. (2005).
    """
    key, chosen = single_key("ball", key), float_dtype("ball", dtype)
    sizes: Any = as_shape("ball", shape)
    wide = dtypes.arithmetic(chosen)
    first, second = split(key)
    [power] = parameters_of("ball", (*sizes, d), wide, p=p)
    log_power, sign = _signed_power(first, power)
    total = jnp.exp(log_power).sum(-1) + exponential(second, sizes, wide)
    return ops.cast(jnp.exp((log_power - jnp.log(total)[..., None]) / power) * sign, chosen)
