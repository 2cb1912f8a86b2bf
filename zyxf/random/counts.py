"""Distributions of counts.

A small mean inverts the distribution function. A large one takes Hörmann's transformed rejection (1993).
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from zyxf import lax
from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.placement import with_out_sharding
from zyxf.graph import dtypes
from zyxf.lax.special.densities import log_poisson
from zyxf.lax.special.ratios import product_minus
from zyxf.numpy.promotion import default_float, dtype_or, promote_inexact
from zyxf.random.arguments import float_dtype, integer_dtype, parameters_of
from zyxf.random.continuous import uniform
from zyxf.random.keys import single_key, split
from zyxf.random.rejection import until_accepted
from zyxf.transforms.interpreters.batching import vmap
from zyxf.typing import ArrayLike, DTypeLike

_LARGE_MEAN = 10


def _inverted(key: Array, first: Array, ratio: Callable[..., Array], *parameters: Array) -> Array:
    """A count whose probabilities start at `first`, and change by `ratio(k, *parameters)` from k - 1 to k."""

    def unfinished(state: tuple[Array, Array, Array]) -> Array:
        # Rounding may leave the total short of the uniform sample, so the walk also ends with the mass.
        return (state[2] >= state[1]) & (state[1] > float(jnp.finfo(first.dtype).eps) / 8)

    # Each element walks on its own, so that all of its steps are in one kernel.
    @vmap
    def walk(first: Array, sample: Array, *parameters: Array) -> Array:
        def body(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            count, mass, left = state
            following = mass * ratio(count + 1, *parameters)
            return count + (following > 0).astype(count.dtype), following, left - mass

        return lax.while_loop(unfinished, body, (jnp.zeros_like(first), first, sample))[0]

    operands = first, uniform(key, first.shape, first.dtype), *parameters
    return walk(*(x.ravel() for x in operands)).reshape(first.shape)


def _rejected(
    key: Array, wanted: Array, a: Array, b: Array, centre: Array, log_bound: Callable[[Array], Array]
) -> Array:
    """A count's distance `k` from a whole number near its mean, so that a large count does not round it.

    `log_bound(k)` is the logarithm of the count's probability over the height of the hat.
    """

    def attempt(key: Array) -> tuple[Array, Array]:
        u, v = uniform(key, (2, *a.shape), a.dtype)
        margin = 0.5 - abs(u - 0.5)
        k = jnp.floor((2 * a / margin + b) * (u - 0.5) + centre)
        return k, jnp.log((1 - v) / (a / margin**2 + b)) <= log_bound(k)

    return until_accepted(key, wanted, a.dtype, attempt)


def _log_mass(count: Array, mean: Array, gap: Array) -> Array:
    possible = (count >= 0) & (count < math.inf)
    return jnp.where(possible, log_poisson(jnp.where(possible, count, 0), mean, gap), -math.inf)


def _binomial(key: Array, n: Array, p: Array, q: Array) -> tuple[Array, Array]:
    """The successes and the failures, whose probabilities are `p` and `q`."""
    n, p, q = jnp.floor(ops.stop_gradient(n)), ops.stop_gradient(p), ops.stop_gradient(q)
    rare = jnp.minimum(p, q)
    large = (n * rare >= _LARGE_MEAN) & (n > 0) & jnp.isfinite(n)
    valid = (n >= 0) & (rare >= 0)
    first = jnp.where(valid & ~large, jnp.exp(n * jnp.log1p(-rare)), 0)
    few = _inverted(key, first, lambda k, n, p: (n - k + 1) / k * p / (1 - p), n, rare)

    trials, chance = jnp.where(large, n, 100), jnp.where(large, rare, 0.5)
    mean = trials * chance
    whole, deviation = jnp.floor(mean), jnp.sqrt(mean * (1 - chance))
    # A mean that rounds by more than the deviation leaves nothing to place.
    rest, b = jnp.clip(product_minus(trials, chance, whole), -deviation, deviation), 1.15 + 2.53 * deviation

    def log_mass(k: Array) -> Array:
        return _log_mass(whole + k, mean, rest - k) + _log_mass(trials - whole - k, trials - mean, k - rest)

    log_hat = log_mass(jnp.floor(rest + chance)) + jnp.log((2.83 + 5.1 / b) * deviation)
    a = 0.0248 * b + 0.01 * chance - 0.0873
    many = _rejected(key, large, a, b, rest + 0.5, lambda k: log_mass(k) - log_hat)
    lesser = jnp.where(valid, jnp.where(large, whole + many, few), math.nan)
    lesser, greater = jnp.where(valid & (n == math.inf) & (rare > 0), n, lesser), n - lesser
    return jnp.where(p > q, greater, lesser), jnp.where(p > q, lesser, greater)


@with_out_sharding
def poisson(
    key: ArrayLike,
    lam: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Sample the Poisson distribution: the number of events, of which `lam` are expected.

    Args:
        key: One random key. The same key always gives the same sample.
        lam: The mean. A negative or NaN one gives -1.
        shape: The shape of the result. By default the one that the parameters broadcast to.
        dtype: An integer dtype: by default int32, or int64 with `enable_x64`.
        out_sharding: A sharding or a `PartitionSpec` for the result.

    Returns:
        An array of counts.

    Example:
        >>> counts = random.poisson(random.key(0), 4.0, (1000,))
        >>> round(float(counts.mean()))
        4
    """
    key, chosen = single_key("poisson", key), integer_dtype("poisson", dtype)
    [lam] = parameters_of("poisson", shape, default_float(), lam=lam)
    lam = ops.stop_gradient(lam)
    first = jnp.where((lam >= 0) & (lam < _LARGE_MEAN), jnp.exp(-lam), 0)
    few = _inverted(key, first, lambda k, lam: lam / k, lam)
    large = (lam >= _LARGE_MEAN) & jnp.isfinite(lam)
    mean = jnp.where(large, lam, _LARGE_MEAN)
    b = 0.931 + 2.53 * jnp.sqrt(mean)
    whole, log_hat = jnp.floor(mean), jnp.log(1.1239 + 1.1328 / (b - 3.4))
    rest = mean - whole
    a = 0.02483 * b - 0.059
    many = _rejected(key, large, a, b, rest + 0.43, lambda k: _log_mass(whole + k, mean, rest - k) - log_hat)
    count = jnp.where(large, whole + many, jnp.where(lam == math.inf, lam, few))
    # The integer has room for the digits that the sum rounds off.
    lost = jnp.where(large & (count < float(jnp.iinfo(chosen).max)), whole - count + many, 0)
    more, fewer = (ops.cast(jnp.maximum(x, 0), chosen) for x in (lost, -lost))
    return ops.cast(jnp.where(lam >= 0, count, -1), chosen) + more - fewer


def binomial(
    key: ArrayLike,
    n: ArrayLike,
    p: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
) -> Array:
    """Sample the number of successes in `n` trials that each succeed with probability `p`.

    The counts are floats, and invalid parameters give NaN.
    """
    key, chosen = single_key("binomial", key), float_dtype("binomial", dtype)
    n, p = parameters_of("binomial", shape, dtypes.arithmetic(chosen), n=n, p=p)
    return ops.cast(_binomial(key, n, p, 1 - p)[0], chosen)


def multinomial(
    key: ArrayLike,
    n: ArrayLike,
    p: ArrayLike,
    *,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    unroll: int | bool = 1,
) -> Array:
    """Sample how many of `n` trials fall in each category, given probabilities along the last axis of `p`.

    `shape` includes that axis. The counts are floats by default. `unroll` is for the `scan` over the
    categories.
    """
    key = single_key("multinomial", key)
    n, p = promote_inexact("multinomial", n, p)
    if not p.ndim:
        raise ValueError("[multinomial] p needs an axis of categories, but is a scalar.")
    chosen = dtype_or(dtype, default_float())
    n, p = parameters_of("multinomial", shape, dtypes.arithmetic(p.dtype), n=n[..., None], p=p)
    if p.shape[-1] == 0:
        return jnp.zeros(p.shape, chosen)
    p = jnp.moveaxis(p, -1, 0)
    remaining = lax.cumsum(p, 0, reverse=True)
    # What is left after a category may be too little to show in its share.
    later = jnp.concatenate([remaining[1:], jnp.zeros_like(p[:1])])
    total = jnp.where(remaining == 0, 1, remaining)
    shares, others = p / total, jnp.where(remaining == 0, 1, later / total)

    def step(left: Array, category: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        return _binomial(category[0], left, *category[1:])[::-1]

    counts = lax.scan(step, n[..., 0], (split(key, p.shape[0]), shares, others), unroll=unroll)[1]
    return ops.cast(jnp.moveaxis(counts, 0, -1), chosen)
