"""How an operand of the tensor cores lies in memory, and the copy that is made if it lies badly."""

from collections.abc import Callable
from typing import NamedTuple

from zyxf.graph import dims
from zyxf.graph import primitives as prim
from zyxf.graph.dtypes import DType
from zyxf.graph.nodes import Node, Value
from zyxf.lower.analysis import access
from zyxf.lower.analysis.access import Element
from zyxf.lower.analysis.primitives import COPY
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.index import Variable
from zyxf.lower.rewrite.inlining import Inliner

# An asynchronous copy moves vectors of this many bytes, into lines that span the swizzle of shared memory.
VECTOR_BYTES, LINE_BYTES = 16, 128
_LONG_ROW = 1024

Producers = Callable[[Value], Node | None]


def copy_width(dtype: DType) -> int:
    return VECTOR_BYTES // dtype.itemsize


def line_width(dtype: DType) -> int:
    return LINE_BYTES // dtype.itemsize


class Location(NamedTuple):
    """An element of an array in memory, which stands for zero where its mask does not hold."""

    element: Element
    # Whether it was reached through overlapping windows, so that it will soon be read again.
    is_windowed: bool


def locate(element: Element, producer: Producers) -> Location:
    """Follows views, and the zeros around an array that is cut into windows."""
    is_windowed = False
    while node := producer(element.value):
        if node.primitive not in prim.VIEWS and not (is_windowed and pads_with_zeros(node, producer)):
            break
        is_windowed |= node.primitive is prim.WINDOWS
        source = access.sources(node, element.indices)[0]
        element = source._replace(mask=ix.conjoin(*element.mask, *source.mask))
    return Location(element, is_windowed)


def pads_with_zeros(node: Node, producer: Producers) -> bool:
    fill = producer(node.operands[1]) if node.primitive is prim.PAD else None
    if fill is None or fill.primitive is not prim.CONSTANT:
        return False
    return not any(prim.CONSTANT.params(fill)["literal"].value.tobytes())


def is_one_vector(element: Element, lane: Variable) -> bool:
    """Whether the elements at all the values of `lane` are an aligned run, present or absent together."""
    width = dims.fixed(lane.high) + 1
    position = ix.flatten(element.indices, element.value.type.shape)
    together = all(lane not in (condition // width).variables for condition in element.mask)
    return together and position.stride(lane) == 1 and (position - ix.of(lane)).is_multiple_of(width)


def lies_in_vectors(x: Value, axis: int, producer: Producers) -> bool:
    shape, width = x.type.shape, copy_width(x.type.dtype)
    if not dims.divides(width, shape[axis]):
        return False
    lane = ix.counter("lane", width)
    indices = [ix.of(ix.counter("any", dim)) for dim in shape]
    indices[axis] = ix.of(ix.counter("vector", shape[axis] // width)) * width + ix.of(lane)
    return is_one_vector(locate(Element(x, tuple(indices)), producer).element, lane)


def views_of(producer: Producers) -> Producers:
    """The producers that are left once all but views are stored."""

    def view(value: Value) -> Node | None:
        node = producer(value)
        return node if node is not None and node.primitive in prim.VIEWS else None

    return view


def contiguous_axis(x: Value, producer: Producers) -> int:
    """Of a matrix's two axes, the one that runs along memory once all but its views are stored."""
    last = x.type.ndim - 1
    return last - 1 if access.fastest_axis(x, views_of(producer)) == last - 1 else last


def packed(graph: Inliner, x: Value, axis: int, aligns_lines: bool = False) -> Value:
    """`x` in whole aligned vectors along `axis`: as it is, or else copied and padded with zeros.

    If it `aligns_lines`, a copy's long rows are whole lines, so that none straddles two of the cache's.
    """
    if lies_in_vectors(x, axis, graph.producers.get):
        return x
    last = x.type.ndim - 1
    rows = graph.transpose(x, (*range(axis), *range(axis + 1, last + 1), axis))
    length = x.type.shape[axis]
    unit = (line_width if aligns_lines and dims.estimate(length) >= _LONG_ROW else copy_width)(x.type.dtype)
    padded = graph.padded(rows, last, 0, dims.round_up(length, unit), 0)
    return graph.transpose(graph.emit(COPY, padded), (*range(axis), last, *range(axis, last)))
