"""The windows that a convolution sees, and the convolution that has a kernel for each."""

from collections.abc import Sequence
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph.convolution import span
from zyxf.graph.dims import product
from zyxf.graph.types import inverse_permutation
from zyxf.lax.convolution import channels_last, geometry_of, result_dtype
from zyxf.lax.convolution_layouts import ConvDimensionNumbers, layouts
from zyxf.lax.operands import as_operand, as_shape
from zyxf.lax.precision import precision_name
from zyxf.lax.products import dot_general
from zyxf.lax.slicing import pad

__all__ = ["conv_general_dilated_local", "conv_general_dilated_patches"]


def _patches(name: str, x: Array, numbers: ConvDimensionNumbers, filter_shape: Any, *movement: Any) -> Array:
    """`[batch, *space, channels * taps]`. `movement` is the strides, the padding and the two dilations."""
    x, taps = ops.transpose(x, channels_last(numbers.lhs_spec)), as_shape(name, filter_shape)
    batch, *space, channels = x.shape
    if len(taps) != len(space):
        raise TypeError(f"[{name}] filter_shape needs {len(space)} sizes, but got {taps}.")
    counts, geometry = geometry_of(name, tuple(space), taps, *movement)
    shape = (batch, *counts, channels * product(taps))
    if 0 in shape:
        return ops.zeros(x._type.with_shape(shape))
    margins = [
        (before, span(count, stride) + span(width, spread) - 1 - before - span(size, gap), gap - 1)
        for size, count, width, stride, before, gap, spread in zip(space, counts, taps, *geometry)
    ]
    padded = pad(x, ops.full((), 0, x.dtype, x.weak_type), [(0, 0, 0), *margins, (0, 0, 0)])
    axes, strides = range(1, x.ndim - 1), (1, *geometry.strides, 1)
    windows = ops.windows(padded, (batch, *counts, channels, *taps), axes, strides, geometry.kernel_dilations)
    return ops.reshape(windows, shape)


def conv_general_dilated_patches(
    lhs: Any,
    filter_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: str | Sequence[tuple[Any, Any]],
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = None,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """The elements under a kernel of `filter_shape` at each of its positions, as the result's channels.

    The input's channel varies slowest along them, and then the kernel's spatial axes in their order. The
    other arguments are those of `conv_general_dilated`. Elements are copied, so every `precision` is met.

    Example:
        >>> print(lax.conv_general_dilated_patches(jnp.array([[[1, 2, 3, 4]]]), (2,), (1,), "VALID"))
        [[[1 2 3]
          [2 3 4]]]
    """
    name = "conv_general_dilated_patches"
    x = as_operand(name, lhs, "biufc")
    precision_name(precision)
    numbers = layouts(name, x.shape, x.shape, dimension_numbers)
    patches = _patches(name, x, numbers, filter_shape, window_strides, padding, lhs_dilation, rhs_dilation)
    result = ops.transpose(patches, inverse_permutation(channels_last(numbers.out_spec)))
    return ops.cast(result, result_dtype(name, x, preferred_element_type), weak=False)


def conv_general_dilated_local(
    lhs: Any,
    rhs: Any,
    window_strides: Sequence[int],
    padding: str | Sequence[tuple[Any, Any]],
    filter_shape: Sequence[int],
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = None,
    precision: Any = None,
) -> Array:
    """A locally connected layer: a convolution with its own kernel of `filter_shape` at each position.

    The spatial axes of `rhs` are those of the result, and its input channels are those that
    `conv_general_dilated_patches` gives. The other arguments are those of `conv_general_dilated`.

    Example:
        >>> signal, kernels = jnp.array([[[1, 2, 3]]]), jnp.array([[[1, 10], [1, 100]]])
        >>> print(lax.conv_general_dilated_local(signal, kernels, (1,), "VALID", (2,)))
        [[[  3 320]]]
    """
    name = "conv_general_dilated_local"
    x, kernels = (as_operand(name, operand, "biufc") for operand in (lhs, rhs))
    numbers = layouts(name, x.shape, kernels.shape, dimension_numbers)
    patches = _patches(name, x, numbers, filter_shape, window_strides, padding, lhs_dilation, rhs_dilation)
    kernels = ops.transpose(kernels, channels_last(numbers.rhs_spec))
    if kernels.shape[1:] != patches.shape[1:]:
        raise TypeError(
            f"[{name}] The kernel needs the spatial shape {patches.shape[1:-1]} and {patches.shape[-1]} "
            f"input channels, but has {kernels.shape[1:-1]} and {kernels.shape[-1]}."
        )
    last = x.ndim - 1
    space = tuple(range(1, last))
    products = dot_general(patches, kernels, (((last,), (last,)), (space, space)), precision)
    result = ops.move_axis(ops.cast(products, products.dtype, weak=False), last - 1, 0)
    return ops.transpose(result, inverse_permutation(channels_last(numbers.out_spec)))
