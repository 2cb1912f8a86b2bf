"""Layers that normalise each example by its own statistics, in float32 or wider."""

from collections.abc import Sequence

from zyxf import lax
from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.core.float_ranges import widened
from zyxf.nn.layer_arguments import float_input, parameter_dtype, require_sizes, spread
from zyxf.nn.module import Module
from zyxf.nn.normalization import standardize
from zyxf.typing import ArrayLike, DTypeLike


def rescaled(normal: Array, weight: Array | None, bias: Array | None, like: Array) -> Array:
    """`normal * weight + bias`, rounded once to the dtype of `like`."""
    if weight is not None:
        normal = normal * spread(weight, normal)
    if bias is not None:
        normal = normal + spread(bias, normal)
    return normal.astype(like.dtype)


class _OverLastAxes(Module):
    weight: Array | None
    bias: Array | None
    shape: tuple[int, ...]
    eps: float

    def __init__(
        self,
        shape: int | Sequence[int],
        eps: float = 1e-5,
        use_weight: bool = True,
        use_bias: bool = True,
        dtype: DTypeLike | None = None,
    ) -> None:
        name, sizes = type(self).__name__, tuple(shape) if isinstance(shape, Sequence) else (shape,)
        for size in sizes or [sizes]:
            require_sizes(name, shape=size)
        dtype = parameter_dtype(name, dtype)
        self.weight = jnp.ones(sizes, dtype) if use_weight else None
        self.bias = jnp.zeros(sizes, dtype) if use_bias else None
        self.shape, self.eps = tuple(map(int, sizes)), eps

    @property
    def _axes(self) -> tuple[int, ...]:
        return tuple(range(-len(self.shape), 0))


class LayerNorm(_OverLastAxes):
    """Layer normalisation: mean 0 and variance 1 over the last axes, then a learned scale and shift.

    Args:
        shape: The size of the last axis, or the sizes of the last several.
        eps: Added to the variance, to avoid dividing by 0.
        use_weight: Whether to have the scale `weight`, which starts as ones.
        use_bias: Whether to have the shift `bias`, which starts as zeros.
        dtype: The parameters' dtype. None is the default float.

    Example:
        >>> [round(y, 3) for y in nn.LayerNorm(2)(jnp.array([1.0, 5.0])).tolist()]
        [-1.0, 1.0]
    """

    def __call__(self, x: ArrayLike) -> Array:
        """Normalise `x`, which is `[..., *shape]`, in float32 or wider, and return it in its own dtype."""
        x = float_input("LayerNorm", x, self.shape)
        normal = standardize(widened(x), self._axes, epsilon=self.eps, algorithm="stable")
        return rescaled(normal, self.weight, self.bias, x)


class RMSNorm(_OverLastAxes):
    """Root-mean-square normalisation over the last axes, then a learned scale. No mean is subtracted.

    Args:
        shape: The size of the last axis, or the sizes of the last several.
        eps: Added to the mean square, to avoid dividing by 0.
        use_weight: Whether to have the scale `weight`, which starts as ones.
        use_bias: Whether to have a shift `bias`, which starts as zeros.
        dtype: The parameters' dtype. None is the default float.

    Example:
        >>> [round(y, 3) for y in nn.RMSNorm(2)(jnp.array([1.0, 7.0])).tolist()]
        [0.2, 1.4]
    """

    def __init__(
        self,
        shape: int | Sequence[int],
        eps: float = 1e-5,
        use_weight: bool = True,
        use_bias: bool = False,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(shape, eps, use_weight, use_bias, dtype)

    def __call__(self, x: ArrayLike) -> Array:
        """Normalise `x`, which is `[..., *shape]`, in float32 or wider, and return it in its own dtype."""
        x = float_input("RMSNorm", x, self.shape)
        wide = widened(x)
        normal = wide * lax.rsqrt(jnp.mean(jnp.square(wide), self._axes, keepdims=True) + self.eps)
        return rescaled(normal, self.weight, self.bias, x)


class GroupNorm(Module):
    """Group normalisation: mean 0 and variance 1 over the spatial axes and each group of channels.

    Args:
        groups: The number of groups, which must divide `channels`.
        channels: The size of the input's last axis.
        eps: Added to the variance, to avoid dividing by 0.
        channelwise_affine: Whether each channel then has a learned scale `weight` and shift `bias`.
        dtype: The parameters' dtype. None is the default float.
        num_spatial_dims: How many axes before the channels are spatial. Any before those are the batch.

    Example:
        >>> layer = nn.GroupNorm(4, 16, num_spatial_dims=2)
        >>> layer(jnp.ones((8, 5, 5, 16))).shape
        (8, 5, 5, 16)
    """

    weight: Array | None
    bias: Array | None
    groups: int
    channels: int
    num_spatial_dims: int
    eps: float

    def __init__(
        self,
        groups: int,
        channels: int,
        eps: float = 1e-5,
        channelwise_affine: bool = True,
        dtype: DTypeLike | None = None,
        *,
        num_spatial_dims: int,
    ) -> None:
        require_sizes("GroupNorm", groups=groups, channels=channels)
        if channels % groups:
            raise ValueError(f"[GroupNorm] The {groups} groups must divide the {channels} channels.")
        if not isinstance(num_spatial_dims, int) or num_spatial_dims < 0:
            raise ValueError(f"[GroupNorm] num_spatial_dims must be 0 or more, but is {num_spatial_dims!r}.")
        dtype = parameter_dtype("GroupNorm", dtype)
        self.weight = jnp.ones(channels, dtype) if channelwise_affine else None
        self.bias = jnp.zeros(channels, dtype) if channelwise_affine else None
        self.groups, self.channels, self.num_spatial_dims, self.eps = groups, channels, num_spatial_dims, eps

    def __call__(self, x: ArrayLike) -> Array:
        """Normalise `x`, which is `[..., *space, channels]`, and return it in its own dtype."""
        x, rank = float_input("GroupNorm", x, (self.channels,)), self.num_spatial_dims
        if x.ndim <= rank:
            raise ValueError(
                f"[GroupNorm] The input must have shape (..., {'size, ' * rank}{self.channels}), "
                f"but has {x.shape}."
            )
        grouped = widened(x).reshape(*x.shape[:-1], self.groups, self.channels // self.groups)
        normal = standardize(grouped, (*range(-rank - 2, -2), -1), epsilon=self.eps, algorithm="stable")
        return rescaled(normal.reshape(x.shape), self.weight, self.bias, x)
