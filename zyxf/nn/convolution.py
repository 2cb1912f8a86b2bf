"""The convolutional layer."""

import math
from collections.abc import Sequence

from zyxf import lax, random
from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.graph.convolution import span
from zyxf.nn.layer_arguments import (
    float_input,
    parameter_dtype,
    require_sizes,
    require_weight,
    spread,
    uniform_parameter,
)
from zyxf.nn.module import Module
from zyxf.nn.window_arguments import LayerPadding, fitted_padding, layer_padding, require_rank, steps
from zyxf.typing import ArrayLike, DTypeLike


class Conv(Module):
    """A convolutional layer over 1 to 3 spatial axes, with the channels last.

    It maps `[..., *space, in_channels]` to `[..., *space, out_channels]`. Its `weight` is
    `[out_channels, in_channels / groups, *kernel_size]`, as in PyTorch's checkpoints.

    Args:
        num_spatial_dims: 1 for sequences, 2 for images, or 3 for volumes.
        in_channels: The size of the input's last axis.
        out_channels: The size of the output's last axis.
        kernel_size: The window's size: one number, or one for each spatial axis.
        stride: The step between windows, given in the same way.
        padding: "SAME", "SAME_LOWER", "VALID", a number of zeros for every side, or for each spatial axis a
            number or a `(before, after)` pair.
        dilation: The spacing of the kernel's elements: one number, or one for each spatial axis.
        groups: Splits the channels into this many groups, which are convolved separately. With `in_channels`
            groups the convolution is depthwise.
        use_bias: Whether to add a `bias` to each output channel.
        dtype: The parameters' dtype. None is the default float.
        key: The random key that the parameters are drawn with.

    Example:
        >>> layer = nn.Conv(2, 3, 16, kernel_size=3, stride=2, padding="SAME", key=random.key(0))
        >>> layer(jnp.ones((8, 32, 32, 3))).shape
        (8, 16, 16, 16)
    """

    weight: Array
    bias: Array | None
    stride: tuple[int, ...]
    padding: LayerPadding
    dilation: tuple[int, ...]
    groups: int

    def __init__(
        self,
        num_spatial_dims: int,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = 1,
        padding: str | int | Sequence[int | tuple[int, int]] = 0,
        dilation: int | Sequence[int] = 1,
        groups: int = 1,
        use_bias: bool = True,
        *,
        dtype: DTypeLike | None = None,
        key: Array,
    ) -> None:
        rank = num_spatial_dims
        require_rank("Conv", rank)
        require_sizes("Conv", in_channels=in_channels, out_channels=out_channels, groups=groups)
        if in_channels % groups or out_channels % groups:
            raise ValueError(
                f"[Conv] The {groups} groups must divide both in_channels and out_channels, "
                f"which are {in_channels} and {out_channels}."
            )
        taps = steps("Conv", "kernel_size", kernel_size, rank)
        self.stride = steps("Conv", "stride", stride, rank)
        self.dilation = steps("Conv", "dilation", dilation, rank)
        self.groups = groups
        self.padding = layer_padding("Conv", padding, taps, self.stride)

        dtype, (weight_key, bias_key) = parameter_dtype("Conv", dtype), random.split(key)
        window = (in_channels // groups, *taps)
        self.weight = uniform_parameter(weight_key, (out_channels, *window), math.prod(window), dtype)
        self.bias = (
            uniform_parameter(bias_key, (out_channels,), math.prod(window), dtype) if use_bias else None
        )

    def __call__(self, x: ArrayLike) -> Array:
        """Convolve `x`, which is `[..., *space, in_channels]`, in its own floating-point dtype."""
        x, rank = float_input("Conv", x), len(self.stride)
        axes_of_weight = ("out_channels", "in_channels / groups", *["size"] * rank)
        require_weight("Conv", self.weight, self.bias, *axes_of_weight)
        channels = self.weight.shape[1] * self.groups
        if x.ndim <= rank or x.shape[-1] != channels:
            raise ValueError(
                f"[Conv] The input must have shape (..., {'size, ' * rank}{channels}), with its channels "
                f"last, but has {x.shape}. The weight, as ({', '.join(axes_of_weight)}), has "
                f"{self.weight.shape}."
            )
        batch, space = x.shape[: -rank - 1], x.shape[-rank - 1 : -1]
        widths = tuple(map(span, self.weight.shape[2:], self.dilation))
        pairs = fitted_padding("Conv", self.padding, space, widths, self.stride)
        axes = "DHW"[-rank:]
        y = lax.conv_general_dilated(
            x.reshape(math.prod(batch), *space, channels),
            jnp.asarray(self.weight, x.dtype),
            self.stride,
            pairs,
            rhs_dilation=self.dilation,
            dimension_numbers=(f"N{axes}C", f"OI{axes}", f"N{axes}C"),
            feature_group_count=self.groups,
        )
        y = y.reshape(*batch, *y.shape[1:])
        return y if self.bias is None else y + spread(self.bias, y)
