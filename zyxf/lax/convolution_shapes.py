"""The shapes that convolutions give, found by tracing them."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from zyxf.core.array import Array
from zyxf.core.tracing import trace_body
from zyxf.graph import dtypes
from zyxf.graph.dims import Shape
from zyxf.graph.types import ArrayType
from zyxf.lax.convolution import conv_general_dilated, conv_transpose
from zyxf.lax.convolution_layouts import layouts
from zyxf.lax.operands import as_shape


def _shape(name: str, convolve: Callable[[Array, Array], Array], *shapes: Sequence[Any]) -> Shape:
    types = [ArrayType(as_shape(name, shape), dtypes.FLOAT32) for shape in shapes]
    return trace_body(lambda *operands: [convolve(*operands)], types, name).graph.outputs[0].type.shape


def conv_general_permutations(dimension_numbers: Sequence[str]) -> tuple[Sequence[int], ...]:
    """For layouts such as `("NHWC", "HWIO", "NHWC")`, the transposes that give NCHW, OIHW and NCHW."""
    shape = (1,) * len(dimension_numbers[0])
    return tuple(layouts("conv_general_permutations", shape, shape, dimension_numbers))


def conv_general_shape_tuple(
    lhs_shape: Sequence[Any],
    rhs_shape: Sequence[Any],
    window_strides: Any,
    padding: Any,
    dimension_numbers: Any,
) -> Shape:
    """The shape of `conv_general_dilated` of an input and a kernel of these shapes."""
    name = "conv_general_shape_tuple"
    return _shape_of_groups(name, lhs_shape, rhs_shape, window_strides, padding, dimension_numbers, 1)


def conv_shape_tuple(
    lhs_shape: Sequence[Any], rhs_shape: Sequence[Any], strides: Any, pads: Any, batch_group_count: int = 1
) -> Shape:
    """`conv_general_shape_tuple` for the layouts NCHW and OIHW, at any rank."""
    count = operator.index(batch_group_count)
    return _shape_of_groups("conv_shape_tuple", lhs_shape, rhs_shape, strides, pads, None, count)


def _as_one_group(name: str, lhs_shape: Sequence[Any], rhs_shape: Sequence[Any], numbers: Any) -> list[Any]:
    """The kernel's shape with all the input's channels, whose number does not affect the result's shape."""
    specs, shape = layouts(name, tuple(lhs_shape), tuple(rhs_shape), numbers), list(rhs_shape)
    shape[specs.rhs_spec[1]] = lhs_shape[specs.lhs_spec[1]]
    return shape


def _shape_of_groups(
    name: str, lhs: Sequence[Any], rhs: Sequence[Any], strides: Any, padding: Any, numbers: Any, batches: int
) -> Shape:
    def convolve(x: Array, kernel: Array) -> Array:
        return conv_general_dilated(x, kernel, strides, padding, None, None, numbers, 1, batches)

    return _shape(name, convolve, lhs, _as_one_group(name, lhs, rhs, numbers))


def conv_transpose_shape_tuple(
    lhs_shape: Sequence[Any],
    rhs_shape: Sequence[Any],
    window_strides: Any,
    padding: Any,
    dimension_numbers: Any,
) -> Shape:
    """The shape of `conv_transpose` of an input and a kernel of these shapes."""

    def convolve(x: Array, kernel: Array) -> Array:
        return conv_transpose(x, kernel, window_strides, padding, None, dimension_numbers)

    return _shape("conv_transpose_shape_tuple", convolve, lhs_shape, rhs_shape)
