"""Convolution: a composite of a pad, a view of windows and a matmul.

Transforms see one node in one layout. Any other is a transpose away, which is free once compiled.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from zyxf.graph import dims
from zyxf.graph import primitives as prim
from zyxf.graph.array_ops import MATMUL, MatmulParams
from zyxf.graph.builder import GraphBuilder
from zyxf.graph.dims import Dim, Shape, product
from zyxf.graph.dtypes import DType
from zyxf.graph.evaluator import evaluate
from zyxf.graph.nodes import Node, Primitive, Value
from zyxf.graph.types import ArrayType


class WindowGeometry(NamedTuple):
    """How a kernel moves over its input, with one entry for each spatial axis.

    For result `o`, tap `w` meets the input `i` that solves

        o * stride + w * kernel_dilation == offset + i * input_dilation

    or zero if there is none. So an offset is the padding before the input, and crops if it is negative.
    """

    strides: tuple[int, ...]
    offsets: Shape
    input_dilations: tuple[int, ...]
    kernel_dilations: tuple[int, ...]


def span(count: Dim, step: int) -> Dim:
    """The length that `count` elements take up when they are `step` apart."""
    return 0 if count == 0 else (count - 1) * step + 1


class ConvolutionParams(MatmulParams):
    """The result's spatial `shape`, and the fields of a `WindowGeometry`."""

    shape: Shape
    strides: tuple[int, ...]
    offsets: Shape
    input_dilations: tuple[int, ...]
    kernel_dilations: tuple[int, ...]


class Convolution(Primitive[ConvolutionParams]):
    """[groups, batch, *space, in] by [groups, *taps, in, out], giving [groups, batch, *shape, out].

    The kernel is not flipped.
    """

    def infer(
        self, x: ArrayType, kernel: ArrayType, *, shape: Shape, dtype: DType, precision: str, **geometry: Any
    ) -> ArrayType:
        ranks = {x.ndim - 3, kernel.ndim - 3, len(shape), *map(len, WindowGeometry(**geometry))}
        self.require(len(ranks) == 1, f"Give {len(shape)} spatial axes throughout", x, kernel)
        rows = x.with_shape((*x.shape[:2], x.shape[-1]))
        weights = kernel.with_shape((kernel.shape[0], *kernel.shape[-2:]))
        one_tap = MATMUL.infer(rows, weights, dtype=dtype, precision=precision)
        return one_tap.with_shape((*x.shape[:2], *shape, kernel.shape[-1]))

    def evaluate(self, x: np.ndarray, kernel: np.ndarray, **params: Any) -> np.ndarray:
        graph = GraphBuilder()
        inputs = [Value(ArrayType(array.shape, array.dtype)) for array in (x, kernel)]
        result = decompose(graph, functools.partial(graph.emit, MATMUL), *inputs, **params)
        return evaluate(graph.finish(inputs, [result]), [x, kernel])[0]


def geometry_of(node: Node) -> WindowGeometry:
    params = CONVOLUTION.params(node)
    dilations = params["input_dilations"], params["kernel_dilations"]
    return WindowGeometry(params["strides"], params["offsets"], *dilations)


def contraction_params(node: Node) -> MatmulParams:
    """The dtype and the precision of a matmul or a convolution."""
    return CONVOLUTION.params(node) if node.primitive is CONVOLUTION else MATMUL.params(node)


def precision_of(node: Node) -> str | None:
    """None unless it is a matmul or a convolution."""
    return contraction_params(node)["precision"] if node.primitive in (MATMUL, CONVOLUTION) else None


def decompose(
    graph: GraphBuilder,
    matmul: Callable[..., Value],
    x: Value,
    kernel: Value,
    *,
    shape: Shape,
    dtype: DType,
    precision: str,
    **geometry: Any,
) -> Value:
    """A convolution as one `matmul`, whose left operand is a view with a window of `x` in each row."""
    groups, *taps, inputs, outputs = kernel.type.shape
    batch, depth = x.type.shape[1], product(taps) * inputs
    result_shape = (groups, batch, *shape, outputs)
    if depth == 0 or product(result_shape) == 0:
        return graph.full(0, dtype, result_shape)
    windows = patches(graph, x, shape, tuple(taps), WindowGeometry(**geometry))
    rows = graph.reshape(windows, (groups, batch * product(shape), depth))
    weights = graph.reshape(kernel, (groups, depth, outputs))
    return graph.reshape(matmul(rows, weights, dtype=dtype, precision=precision), result_shape)


def patches(graph: GraphBuilder, x: Value, shape: Shape, taps: Shape, geometry: WindowGeometry) -> Value:
    """The im2col view of `x`, of shape [groups, batch, *shape, *taps, in]."""
    groups, batch, *_, inputs = x.type.shape
    reach = tuple(
        span(count, stride) + span(size, dilation) - 1
        for count, stride, size, dilation in zip(shape, geometry.strides, taps, geometry.kernel_dilations)
    )
    windows = graph.emit(
        prim.WINDOWS,
        _laid_out(graph, x, reach, geometry),
        shape=(groups, batch, *shape, inputs, *taps),
        axes=tuple(range(2, 2 + len(shape))),
        strides=(1, 1, *geometry.strides, 1),
        dilations=geometry.kernel_dilations,
    )
    channel = x.type.ndim - 1
    return graph.transpose(windows, (*range(channel), *range(channel + 1, windows.type.ndim), channel))


def _laid_out(graph: GraphBuilder, x: Value, reach: Shape, geometry: WindowGeometry) -> Value:
    """`x`, dilated and moved by its offsets, among as many zeros as fill `reach`."""
    groups, batch, *space, inputs = x.type.shape
    before = [dims.maximum(offset, 0) for offset in geometry.offsets]
    cropped = [start - offset for start, offset in zip(before, geometry.offsets)]
    extents = [
        dims.maximum(start + span(size, dilation), cut + needed)
        for start, size, dilation, cut, needed in zip(before, space, geometry.input_dilations, cropped, reach)
    ]
    padded = graph.emit(
        prim.PAD,
        x,
        graph.full(0, x.type.dtype),
        starts=(0, 0, *before, 0),
        shape=(groups, batch, *extents, inputs),
        strides=(1, 1, *geometry.input_dilations, 1),
    )
    shape = (groups, batch, *reach, inputs)
    return graph.emit(prim.SLICE, padded, starts=(0, 0, *cropped, 0), shape=shape, strides=(1,) * len(shape))


CONVOLUTION = Convolution("convolution")
