"""Convolutions in any layout, as transposes and reshapes around the one grouped primitive."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import dims, dtypes
from zyxf.graph.convolution import WindowGeometry, span
from zyxf.graph.dims import Dim, Shape, provably_lt
from zyxf.graph.dtypes import DType
from zyxf.graph.types import inverse_permutation
from zyxf.lax.convolution_layouts import ConvDimensionNumbers, layouts
from zyxf.lax.operands import of_one_dtype, requested_dtype, require_unset
from zyxf.lax.products import precision_name, working_dtypes
from zyxf.lax.window_geometry import Padding, as_padding, as_steps, window_count

__all__ = ["conv", "conv_general_dilated", "conv_transpose", "conv_with_general_padding"]

_NAME = "conv_general_dilated"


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
    out_sharding: None = None,
) -> Array:
    """Slide the kernel `rhs`, unflipped, over the input `lhs`, summing over taps and input channels.

    `padding` is a scheme of `padtype_to_pads`, or (before, after) pairs, which crop if they are negative.
    A dilation spaces an operand's elements apart. `dimension_numbers` is as in `conv_dimension_numbers`.
    With groups, each run of output channels sees only its own run of the input's channels, or of its batch.

    >>> conv_general_dilated(images, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
    """
    require_unset(_NAME, out_sharding=out_sharding)
    lhs, rhs = of_one_dtype(_NAME, (lhs, rhs), "biufc")
    numbers = layouts(_NAME, lhs.shape, rhs.shape, dimension_numbers)
    _check_channels(lhs, rhs, numbers, feature_group_count, batch_group_count)
    space, taps = _sizes(lhs, numbers.lhs_spec[2:]), _sizes(rhs, numbers.rhs_spec[2:])
    shape, geometry = _geometry(space, taps, window_strides, padding, lhs_dilation, rhs_dilation)

    dtype = _result_dtype(lhs, preferred_element_type)
    operand_dtype, sum_dtype = working_dtypes(lhs.dtype, rhs.dtype, dtype)
    x, kernel = (ops.cast(operand, operand_dtype, operand.weak_type) for operand in (lhs, rhs))
    x = ops.transpose(x, _channels_last(numbers.lhs_spec))
    outputs, inputs, *tap_axes = numbers.rhs_spec
    kernel = ops.transpose(kernel, (*tap_axes, inputs, outputs))

    groups, last = feature_group_count * batch_group_count, x.ndim - 1
    x, kernel = _grouped(x, 0 if batch_group_count > 1 else last, groups), _grouped(kernel, last, groups)
    grouped = ops.convolve(x, kernel, shape, geometry, sum_dtype, precision_name(precision))
    result = ops.reshape(ops.move_axis(grouped, 0, last), (x.shape[1], *shape, rhs.shape[outputs]))
    result = ops.transpose(result, inverse_permutation(_channels_last(numbers.out_spec)))
    return ops.cast(result, dtype, lhs.weak_type and rhs.weak_type)


def _sizes(x: Array, axes: Sequence[int]) -> Shape:
    return tuple(x.shape[axis] for axis in axes)


def _channels_last(spec: Sequence[int]) -> tuple[int, ...]:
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


def _geometry(
    space: Shape, taps: Shape, strides: Any, padding: Any, lhs_dilation: Any, rhs_dilation: Any
) -> tuple[Shape, WindowGeometry]:
    """The result's spatial shape, and how the kernel moves."""
    strides = as_steps(_NAME, "window_strides", strides, space)
    lhs_dilation = as_steps(_NAME, "lhs_dilation", lhs_dilation, space)
    rhs_dilation = as_steps(_NAME, "rhs_dilation", rhs_dilation, space)
    if 0 in taps:
        raise ValueError(f"[{_NAME}] The kernel needs a tap along each spatial axis, but they are {taps}.")
    if isinstance(padding, str) and any(dilation > 1 for dilation in lhs_dilation):
        raise ValueError(
            f"[{_NAME}] Padding {padding!r} has no meaning with lhs_dilation {lhs_dilation}. "
            "Give (before, after) pairs, or use conv_transpose."
        )
    lengths, widths = tuple(map(span, space, lhs_dilation)), tuple(map(span, taps, rhs_dilation))
    pairs = as_padding(_NAME, padding, space, widths, strides)
    if any(provably_lt(length + sum(pair), 0) for length, pair in zip(lengths, pairs)):
        raise ValueError(f"[{_NAME}] Padding {pairs} crops more than all of the spatial shape {lengths}.")
    offsets = tuple(before for before, _ in pairs)
    shape = tuple(map(window_count, lengths, pairs, widths, strides))
    return shape, WindowGeometry(strides, offsets, lhs_dilation, rhs_dilation)


def _result_dtype(x: Array, preferred: Any) -> DType:
    if preferred is None:
        return x.dtype
    dtype = requested_dtype(_NAME, preferred)
    kinds = {"c": "c", "f": "f", "i": "if"}.get(dtypes.kind(x.dtype), "biuf")
    loses_width = dtype.itemsize < x.itemsize and dtypes.is_float(dtype) == dtypes.is_float(x.dtype)
    if dtypes.kind(dtype) not in kinds or loses_width:
        raise TypeError(
            f"[{_NAME}] preferred_element_type {dtype} cannot hold the values of {x.aval}. "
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
    """`conv_general_dilated` of [batch, in, *space] by [out, in, *taps], with no dilation."""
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
    """`conv_general_dilated` of [batch, in, *space] by [out, in, *taps]."""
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
    """A convolution that enlarges its input. By default, [batch, *space, in] by [*taps, in, out].

    "SAME" and "VALID" name the padding of the forward convolution whose shapes this one reverses. Pairs do
    too if `use_consistent_padding` is set; otherwise they pad the enlarged input. `transpose_kernel` flips
    the kernel and swaps its channels, which gives that convolution's gradient with respect to its input.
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
