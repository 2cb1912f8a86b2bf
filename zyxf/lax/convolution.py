"""Convolutions in any layout, as transposes and reshapes around the one grouped primitive."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.placement import with_out_sharding
from zyxf.graph import dims, dtypes
from zyxf.graph.convolution import WindowGeometry, span
from zyxf.graph.dims import Dim, Shape, provably_lt
from zyxf.graph.dtypes import DType
from zyxf.graph.types import inverse_permutation
from zyxf.lax.convolution_layouts import ConvDimensionNumbers, layouts
from zyxf.lax.operands import of_one_dtype, requested_dtype
from zyxf.lax.precision import precision_name
from zyxf.lax.products import working_dtypes
from zyxf.lax.window_geometry import Padding, as_padding, as_steps, window_count

__all__ = ["conv", "conv_general_dilated", "conv_transpose", "conv_with_general_padding"]

_NAME = "conv_general_dilated"


@with_out_sharding
def conv_general_dilated(
    lhs: Any,
    rhs: Any,
    window_strides: Sequence[int],
    padding: str | Sequence[tuple[Any, Any]],
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: Any = None,
    preferred_element_type: Any = None,
    out_sharding: Any = None,
) -> Array:
    """Convolve a batch of inputs with a kernel, over any number of spatial axes and in any layout.

    The kernel is not flipped, so this is the cross-correlation that neural networks use. Each output is a sum
    over the kernel's positions and the input channels.

    Args:
        lhs: The input, by default `[batch, in_channels, *space]`.
        rhs: The kernel, with the input's dtype and rank, by default `[out_channels, in_channels, *window]`.
        window_strides: The step between windows along each spatial axis.
        padding: "VALID", "SAME" or "SAME_LOWER", as in `padtype_to_pads`, or a `(before, after)` pair of
            counts of zeros for each spatial axis. A negative count crops.
        lhs_dilation: The spacing of the input's elements along each spatial axis, with zeros between, as in a
            transposed convolution. Above 1, `padding` must be pairs.
        rhs_dilation: The spacing of the kernel's elements, as in a dilated convolution.
        dimension_numbers: The layouts of the input, the kernel and the result, such as
            `("NHWC", "HWIO", "NHWC")`. See `conv_dimension_numbers`.
        feature_group_count: Splits the input and the output channels into this many groups, which are
            convolved separately. The kernel has the input channels of one group.
        batch_group_count: Splits the batch and the output channels in the same way, so the result's batch is
            that many times smaller. One of the two counts must be 1.
        precision: A `Precision`, or its name. None takes `default_matmul_precision`.
        preferred_element_type: The result's dtype, if it is to be wider than the operands'.
        out_sharding: A sharding or a `PartitionSpec` for the result.

    Returns:
        The result, by default `[batch, out_channels, *space]`.

    Example:
        >>> signal, kernel = jnp.array([[[1.0, 2.0, 4.0, 8.0]]]), jnp.array([[[-1.0, 1.0]]])
        >>> print(lax.conv_general_dilated(signal, kernel, (1,), "VALID"))
        [[[1. 2. 4.]]]
        >>> images, kernel = jnp.ones((2, 8, 8, 3)), jnp.ones((3, 3, 3, 16))
        >>> layouts = ("NHWC", "HWIO", "NHWC")
        >>> lax.conv_general_dilated(images, kernel, (2, 2), "SAME", dimension_numbers=layouts).shape
        (2, 4, 4, 16)
    """
    lhs, rhs = of_one_dtype(_NAME, (lhs, rhs), "biufc")
    numbers = layouts(_NAME, lhs.shape, rhs.shape, dimension_numbers)
    _check_channels(lhs, rhs, numbers, feature_group_count, batch_group_count)
    space, taps = _sizes(lhs, numbers.lhs_spec[2:]), _sizes(rhs, numbers.rhs_spec[2:])
    shape, geometry = geometry_of(_NAME, space, taps, window_strides, padding, lhs_dilation, rhs_dilation)

    dtype = result_dtype(_NAME, lhs, preferred_element_type)
    operand_dtype, sum_dtype = working_dtypes(lhs.dtype, rhs.dtype, dtype)
    x, kernel = (ops.cast(operand, operand_dtype, operand.weak_type) for operand in (lhs, rhs))
    x = ops.transpose(x, channels_last(numbers.lhs_spec))
    outputs, inputs, *tap_axes = numbers.rhs_spec
    kernel = ops.transpose(kernel, (*tap_axes, inputs, outputs))

    groups, last = feature_group_count * batch_group_count, x.ndim - 1
    x, kernel = _grouped(x, 0 if batch_group_count > 1 else last, groups), _grouped(kernel, last, groups)
    kernel, geometry = _within_reach(kernel, space, shape, geometry)
    grouped = ops.convolve(x, kernel, shape, geometry, sum_dtype, precision_name(precision))
    result = ops.reshape(ops.move_axis(grouped, 0, last), (x.shape[1], *shape, rhs.shape[outputs]))
    result = ops.transpose(result, inverse_permutation(channels_last(numbers.out_spec)))
    return ops.cast(result, dtype, lhs.weak_type and rhs.weak_type)


def _within_reach(
    kernel: Array, space: Shape, shape: Shape, geometry: WindowGeometry
) -> tuple[Array, WindowGeometry]:
    """A kernel that is longer than its input, without the taps that only ever meet padding."""
    offsets = list(geometry.offsets)
    for axis, (stride, offset, input_step, step) in enumerate(zip(*geometry)):
        sizes = offset, space[axis], shape[axis], kernel.shape[axis + 1]
        if not all(isinstance(size, int) for size in sizes):
            continue
        offset, length, count, taps = map(dims.fixed, sizes)
        first = max(-((stride * (count - 1) - offset) // step), 0)
        end = min((offset + input_step * (length - 1)) // step + 1, taps)
        if first < end and provably_lt(span(length, input_step), span(taps, step)):
            kernel, offsets[axis] = (
                ops.slice_axis(kernel, axis + 1, first, end - first),
                offset - first * step,
            )
    return kernel, geometry._replace(offsets=tuple(offsets))


def _sizes(x: Array, axes: Sequence[int]) -> Shape:
    return tuple(x.shape[axis] for axis in axes)


def channels_last(spec: Sequence[int]) -> tuple[int, ...]:
    batch, channels, *space = spec
    return (batch, *space, channels)


def _grouped(x: Array, axis: int, groups: int) -> Array:
    """`x` cut into equal runs along `axis`, which are stacked."""
    shape = (*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])
    return ops.move_axis(ops.reshape(x, shape), axis, 0)


def _check_channels(
    lhs: Array, rhs: Array, numbers: ConvDimensionNumbers, feature_groups: int, batch_groups: int
) -> None:
    (batch, channels), (outputs, inputs) = (
        _sizes(lhs, numbers.lhs_spec[:2]),
        _sizes(rhs, numbers.rhs_spec[:2]),
    )
    are_whole = all(isinstance(count, Integral) for count in (feature_groups, batch_groups))
    if not are_whole or min(feature_groups, batch_groups) != 1:
        complaint = (
            "One of feature_group_count and batch_group_count must be 1 and the other a positive integer, "
            f"but they are {feature_groups} and {batch_groups}"
        )
    elif channels != inputs * feature_groups:
        complaint = (
            f"The input's {channels} channels must be the kernel's {inputs} input channels times "
            f"feature_group_count, which is {feature_groups}"
        )
    elif outputs % (groups := feature_groups * batch_groups) != 0:
        complaint = f"The kernel's {outputs} output channels must be a multiple of the {groups} groups"
    elif batch % batch_groups != 0:
        complaint = f"The batch of {batch} must be a multiple of batch_group_count, which is {batch_groups}"
    else:
        return
    raise ValueError(
        f"[{_NAME}] {complaint}. The input has shape {lhs.shape} and the kernel {rhs.shape}; "
        "check that dimension_numbers describes their layouts."
    )


def geometry_of(
    name: str, space: Shape, taps: Shape, strides: Any, padding: Any, lhs_dilation: Any, rhs_dilation: Any
) -> tuple[Shape, WindowGeometry]:
    """The result's spatial shape, and how the kernel moves."""
    strides = as_steps(name, "window_strides", strides, space)
    lhs_dilation = as_steps(name, "lhs_dilation", lhs_dilation, space)
    rhs_dilation = as_steps(name, "rhs_dilation", rhs_dilation, space)
    if 0 in taps:
        raise ValueError(f"[{name}] The kernel needs a tap along each spatial axis, but they are {taps}.")
    if isinstance(padding, str) and any(dilation > 1 for dilation in lhs_dilation):
        raise ValueError(
            f"[{name}] Padding {padding!r} has no meaning with lhs_dilation {lhs_dilation}. "
            "Give (before, after) pairs, or use conv_transpose."
        )
    lengths, widths = tuple(map(span, space, lhs_dilation)), tuple(map(span, taps, rhs_dilation))
    pairs = as_padding(name, padding, space, widths, strides)
    if any(provably_lt(length + sum(pair), 0) for length, pair in zip(lengths, pairs)):
        raise ValueError(f"[{name}] Padding {pairs} crops more than all of the spatial shape {lengths}.")
    offsets = tuple(before for before, _ in pairs)
    shape = tuple(map(window_count, lengths, pairs, widths, strides))
    return shape, WindowGeometry(strides, offsets, lhs_dilation, rhs_dilation)


def result_dtype(name: str, x: Array, preferred: Any) -> DType:
    if preferred is None:
        return x.dtype
    dtype = requested_dtype(name, preferred)
    kinds = {"c": "c", "f": "f", "i": "if"}.get(dtypes.kind(x.dtype), "biuf")
    loses_width = dtype.itemsize < x.itemsize and dtypes.is_float(dtype) == dtypes.is_float(x.dtype)
    if dtypes.kind(dtype) not in kinds or loses_width:
        raise TypeError(
            f"[{name}] preferred_element_type {dtype} cannot hold the values of {x._type}. "
            "Convert the result with astype instead."
        )
    return dtype


def conv(
    lhs: Any,
    rhs: Any,
    window_strides: Sequence[int],
    padding: str,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """Convolve a batch of inputs with an unflipped kernel: the common case of `conv_general_dilated`.

    Args:
        lhs: The input, `[batch, in_channels, *space]`.
        rhs: The kernel, `[out_channels, in_channels, *window]`, with the same dtype.
        window_strides: The step between windows along each spatial axis.
        padding: "VALID" for none, or "SAME" for enough zeros to give `ceil(size / stride)` outputs.
        precision: A `Precision`, or its name. None takes `default_matmul_precision`.
        preferred_element_type: The result's dtype, if it is to be wider than the operands'.

    Returns:
        The result, `[batch, out_channels, *space]`.

    Example:
        >>> print(lax.conv(jnp.array([[[1.0, 2.0, 3.0]]]), jnp.ones((1, 1, 3)), (1,), "SAME"))
        [[[3. 6. 5.]]]
    """
    return conv_with_general_padding(
        lhs, rhs, window_strides, padding, None, None, precision, preferred_element_type
    )


def conv_with_general_padding(
    lhs: Any,
    rhs: Any,
    window_strides: Sequence[int],
    padding: str | Sequence[tuple[Any, Any]],
    lhs_dilation: Sequence[int] | None,
    rhs_dilation: Sequence[int] | None,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """Convolve an input `[batch, in, *space]` with a kernel `[out, in, *window]`, padded and dilated.

    It is `conv_general_dilated` with the default layouts and no groups.
    """
    numerics = {"precision": precision, "preferred_element_type": preferred_element_type}
    return conv_general_dilated(lhs, rhs, window_strides, padding, lhs_dilation, rhs_dilation, **numerics)


def conv_transpose(
    lhs: Any,
    rhs: Any,
    strides: Sequence[int],
    padding: str | Sequence[tuple[Any, Any]],
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = None,
    transpose_kernel: bool = False,
    precision: Any = None,
    preferred_element_type: Any = None,
    use_consistent_padding: bool = False,
) -> Array:
    """A transposed convolution, which enlarges its input where a strided one would shrink it.

    Args:
        lhs: The input, by default `[batch, *space, in_channels]`.
        rhs: The kernel, by default `[*window, in_channels, out_channels]`.
        strides: The factor by which each spatial axis grows.
        padding: "SAME" or "VALID", the padding of the forward convolution whose shapes this one reverses. Or
            a `(before, after)` pair for each spatial axis, which pads the enlarged input.
        rhs_dilation: The spacing of the kernel's elements along each spatial axis.
        dimension_numbers: The layouts of the input, the kernel and the result. See `conv_dimension_numbers`.
        transpose_kernel: Whether to flip the kernel and swap its channel axes. That gives the gradient of the
            forward convolution with respect to its input.
        precision: A `Precision`, or its name. None takes `default_matmul_precision`.
        preferred_element_type: The result's dtype, if it is to be wider than the operands'.
        use_consistent_padding: Whether pairs, like the names, describe the forward convolution's padding.

    Returns:
        The result, by default `[batch, *space, out_channels]`.

    Example:
        >>> lax.conv_transpose(jnp.ones((1, 4, 4, 8)), jnp.ones((3, 3, 8, 2)), (2, 2), "SAME").shape
        (1, 8, 8, 2)
    """
    name = "conv_transpose"
    lhs, rhs = of_one_dtype(name, (lhs, rhs), "biufc")
    if dimension_numbers is None:
        last = lhs.ndim - 1
        image = (0, last, *range(1, last))
        dimension_numbers = ConvDimensionNumbers(image, (last, last - 1, *range(last - 1)), image)
    numbers = layouts(name, lhs.shape, rhs.shape, dimension_numbers)
    outputs, inputs, *tap_axes = numbers.rhs_spec
    space = _sizes(lhs, numbers.lhs_spec[2:])
    strides = as_steps(name, "strides", strides, space)
    rhs_dilation = as_steps(name, "rhs_dilation", rhs_dilation, space)
    widths = tuple(map(span, _sizes(rhs, tap_axes), rhs_dilation))
    pairs: Padding
    if isinstance(padding, str):
        pairs = [_reversed_padding(padding, width, stride) for width, stride in zip(widths, strides)]
    else:
        pairs = as_padding(name, padding, space, widths, strides)
        if use_consistent_padding:
            pairs = [(width - 1 - before, width - 1 - after) for width, (before, after) in zip(widths, pairs)]
    if transpose_kernel:
        rhs, numbers = ops.flip(rhs, tap_axes), numbers._replace(rhs_spec=(inputs, outputs, *tap_axes))
    numerics = {"precision": precision, "preferred_element_type": preferred_element_type}
    return conv_general_dilated(
        lhs, rhs, (1,) * len(space), pairs, strides, rhs_dilation, numbers, **numerics
    )


def _reversed_padding(scheme: str, width: Dim, stride: int) -> tuple[Dim, Dim]:
    if scheme == "VALID":
        return width - 1, dims.maximum(width, stride) - 1
    if scheme == "SAME":
        total = width + stride - 2
        before = dims.minimum(dims.ceil_div(total, 2), width - 1)
        return before, total - before
    raise ValueError(
        f"[conv_transpose] padding must be 'SAME', 'VALID' or (before, after) pairs, but got {scheme!r}."
    )
