"""Layers that shrink or merge the spatial axes of `[..., *space, channels]`. They have no parameters."""

import math
from collections.abc import Sequence
from typing import Any

from zyxf import lax
from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.core.float_ranges import widened
from zyxf.graph import dims
from zyxf.nn.layer_arguments import float_input
from zyxf.nn.module import Module
from zyxf.nn.window_arguments import LayerPadding, fitted_padding, layer_padding, require_rank, steps
from zyxf.typing import ArrayLike


def _image(layer: Module, x: ArrayLike, rank: int) -> Array:
    name = type(layer).__name__
    x = float_input(name, x)
    if x.ndim <= rank:
        raise ValueError(
            f"[{name}] The input must have shape (..., {'size, ' * rank}channels), but has {x.shape}."
        )
    return x


class _Pool(Module):
    kernel_size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: LayerPadding

    def __init__(
        self,
        num_spatial_dims: int,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] | None = None,
        padding: str | int | Sequence[int | tuple[int, int]] = 0,
    ) -> None:
        name, rank = type(self).__name__, num_spatial_dims
        require_rank(name, rank)
        self.kernel_size = steps(name, "kernel_size", kernel_size, rank)
        self.stride = self.kernel_size if stride is None else steps(name, "stride", stride, rank)
        self.padding = layer_padding(name, padding, self.kernel_size, self.stride)
        if not isinstance(self.padding, str) and any(
            max(pair) >= size for pair, size in zip(self.padding, self.kernel_size)
        ):
            raise ValueError(
                f"[{name}] With padding {self.padding}, a window of {self.kernel_size} holds only padding."
            )

    def _reduced(self, x: Array, start: float, operation: Any) -> Array:
        leading = x.ndim - len(self.stride) - 1
        space = x.shape[leading:-1]
        pairs = fitted_padding(type(self).__name__, self.padding, space, self.kernel_size, self.stride)
        window, strides = ((1,) * leading + sizes + (1,) for sizes in (self.kernel_size, self.stride))
        padding: list[Any] = [*[(0, 0)] * leading, *pairs, (0, 0)]
        return lax.reduce_window(x, jnp.asarray(start, x.dtype), operation, window, strides, padding)


class MaxPool(_Pool):
    """The largest value in each window of `[..., *space, channels]`. Padding never wins.

    Args:
        num_spatial_dims: 1 for sequences, 2 for images, or 3 for volumes.
        kernel_size: The window's size: one number, or one for each spatial axis.
        stride: The step between windows. None is `kernel_size`, as in PyTorch.
        padding: As for `Conv`.

    Example:
        >>> nn.MaxPool(2, 2)(jnp.ones((8, 32, 32, 3))).shape
        (8, 16, 16, 3)
    """

    def __call__(self, x: ArrayLike) -> Array:
        """Pool `x`, in its own floating-point dtype."""
        x = _image(self, x, len(self.stride))
        return self._reduced(widened(x), -math.inf, lax.max).astype(x.dtype)


class AvgPool(_Pool):
    """The mean of each window of `[..., *space, channels]`.

    Args:
        num_spatial_dims: 1 for sequences, 2 for images, or 3 for volumes.
        kernel_size: The window's size: one number, or one for each spatial axis.
        stride: The step between windows. None is `kernel_size`, as in PyTorch.
        padding: As for `Conv`.
        count_include_pad: Whether padding counts as zeros, as in PyTorch, or is left out of the mean.

    Example:
        >>> print(nn.AvgPool(1, 2)(jnp.array([[1.0], [3.0], [5.0], [9.0]])).ravel())
        [2. 7.]
    """

    count_include_pad: bool

    def __init__(
        self,
        num_spatial_dims: int,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] | None = None,
        padding: str | int | Sequence[int | tuple[int, int]] = 0,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(num_spatial_dims, kernel_size, stride, padding)
        self.count_include_pad = count_include_pad

    def __call__(self, x: ArrayLike) -> Array:
        """Pool `x` in float32 or wider, and return it in its own dtype."""
        x = _image(self, x, len(self.stride))
        totals = self._reduced(widened(x), 0, lax.add)
        if self.count_include_pad:
            return (totals / math.prod(self.kernel_size)).astype(x.dtype)
        ones = jnp.ones((*x.shape[-len(self.stride) - 1 : -1], 1), totals.dtype)
        return (totals / jnp.broadcast_to(self._reduced(ones, 0, lax.add), totals.shape)).astype(x.dtype)


class AdaptiveAvgPool(Module):
    """Means over windows that are chosen, as in PyTorch, to give the spatial axes a fixed size.

    Args:
        num_spatial_dims: 1 for sequences, 2 for images, or 3 for volumes.
        output_size: One number, or one for each spatial axis. With 1 this is global average pooling.

    Example:
        >>> nn.AdaptiveAvgPool(2, 1)(jnp.ones((8, 7, 7, 64))).shape
        (8, 1, 1, 64)
    """

    output_size: tuple[int, ...]

    def __init__(self, num_spatial_dims: int, output_size: int | Sequence[int]) -> None:
        require_rank("AdaptiveAvgPool", num_spatial_dims)
        self.output_size = steps("AdaptiveAvgPool", "output_size", output_size, num_spatial_dims)

    def __call__(self, x: ArrayLike) -> Array:
        """Pool `x` in float32 or wider, and return it in its own dtype."""
        x = _image(self, x, len(self.output_size))
        y = widened(x)
        for axis, count in enumerate(self.output_size, x.ndim - len(self.output_size) - 1):
            size = x.shape[axis]
            if (width := dims.exact_quotient(size, count)) is not None:
                y = y.reshape(*y.shape[:axis], count, width, *y.shape[axis + 1 :]).mean(axis + 1)
            else:
                spans = [(i * size // count, dims.ceil_div((i + 1) * size, count)) for i in range(count)]
                y = jnp.stack([lax.slice_in_dim(y, *span, axis=axis).mean(axis) for span in spans], axis)
        return y.astype(x.dtype)


class Flatten(Module):
    """Merges the spatial axes and the channels into one axis, with the channels varying slowest.

    That is PyTorch's order, so the weights of a `Linear` that follows load unchanged.

    Args:
        num_spatial_dims: How many axes before the channels are spatial. Any before those are the batch.

    Example:
        >>> nn.Flatten(2)(jnp.ones((8, 7, 7, 2))).shape
        (8, 98)
    """

    num_spatial_dims: int

    def __init__(self, num_spatial_dims: int) -> None:
        require_rank("Flatten", num_spatial_dims)
        self.num_spatial_dims = num_spatial_dims

    def __call__(self, x: ArrayLike) -> Array:
        """Map `[..., *space, channels]` to `[..., features]`."""
        x = _image(self, x, self.num_spatial_dims)
        first = x.ndim - self.num_spatial_dims - 1
        return jnp.moveaxis(x, -1, first).reshape(*x.shape[:first], math.prod(x.shape[first:]))
