"""Movement ops as index functions: which elements of its operands a node's element needs."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from zyxf.graph import dims
from zyxf.graph import primitives as prim
from zyxf.graph.array_ops import REDUCE
from zyxf.graph.dims import Dim, Shape
from zyxf.graph.nodes import Node, Value
from zyxf.graph.simplify import is_elementwise
from zyxf.graph.types import inverse_permutation, other_axes, without_axes
from zyxf.lower.analysis.decoding import word_positions
from zyxf.lower.analysis.primitives import CHECKED_SUM
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.index import Div, Index, Indices, Mask, Variable

_SEARCHED_NODES = 48
# An array is small beside one that has this many times its elements.
_SMALL_SHARE = 64


class Element(NamedTuple):
    """One element of a value. Where `mask` does not hold it is not needed, and may be out of range."""

    value: Value
    indices: Indices
    mask: Mask = ()


def moves_elements(node: Node) -> bool:
    return node.primitive in prim.VIEWS or node.primitive in (prim.PAD, prim.CONCATENATE)


def sources(node: Node, indices: Indices) -> list[Element]:
    """For a movement op, the candidates for an element: it is the first one whose mask holds."""
    x = node.operands[0]
    match node.primitive:
        case prim.RESHAPE:
            return [Element(x, reshaped(indices, node.result.type.shape, x.type.shape))]
        case prim.TRANSPOSE:
            order = inverse_permutation(prim.TRANSPOSE.params(node)["permutation"])
            return [Element(x, tuple(indices[axis] for axis in order))]
        case prim.BROADCAST:
            kept = zip(prim.BROADCAST.params(node)["axes"], x.type.shape)
            return [Element(x, tuple(ix.ZERO if dim == 1 else indices[axis] for axis, dim in kept))]
        case prim.SLICE:
            cut = prim.SLICE.params(node)
            ranges = zip(indices, cut["starts"], cut["strides"])
            return [Element(x, tuple(index * stride + start for index, start, stride in ranges))]
        case prim.WINDOWS:
            params = prim.WINDOWS.params(node)
            read = [index * stride for index, stride in zip(indices, params["strides"])]
            for axis, tap, dilation in zip(params["axes"], indices[x.type.ndim :], params["dilations"]):
                read[axis] += tap * dilation
            return [Element(x, tuple(read))]
        case prim.FLIP:
            flipped, axes = prim.FLIP.params(node)["axes"], enumerate(zip(indices, x.type.shape))
            return [Element(x, tuple(-i + (dim - 1) if a in flipped else i for a, (i, dim) in axes))]
        case prim.PAD:
            pad = prim.PAD.params(node)
            return [padded(x, indices, pad["starts"], pad["strides"]), Element(node.operands[1], ())]
    return _pieces(node.operands, indices, prim.CONCATENATE.params(node)["axis"])


def word_elements(node: Node, indices: Indices) -> list[Element]:
    """What an element of a quantised array is decoded from."""
    return [Element(node.operands[0], (at,)) for at in word_positions(node, indices)]


def padded(x: Value, indices: Indices, starts: Shape, strides: Sequence[int]) -> Element:
    """The element of `x` at `indices` of an array that holds it from `starts` on, `strides` apart."""
    inner: list[Index] = []
    conditions: list[Index] = []
    for index, start, stride, dim in zip(indices, starts, strides, x.type.shape):
        inner.append(ix.ZERO if dim == 1 else (index - start) // stride)
        conditions += [*ix.below(index - start, (dim - 1) * stride + 1), -((index - start) % stride)]
    return Element(x, tuple(inner), ix.conjoin(*conditions))


def _pieces(pieces: Sequence[Value], indices: Indices, axis: int) -> list[Element]:
    elements = []
    along = indices[axis]
    for piece in pieces:
        extent = piece.type.shape[axis]
        inner = (*indices[:axis], ix.ZERO if extent == 1 else along, *indices[axis + 1 :])
        elements.append(Element(piece, inner, ix.below(along, extent)))
        along -= extent
    return elements


def reshaped(indices: Indices, shape: Shape, new_shape: Shape) -> Indices:
    """The same element's indices in `new_shape`. Only runs of axes that really merge or split interact."""
    result: list[Index] = []
    start = 0
    taken: Dim = 1
    ends = {dims.product(new_shape[:end]): end for end in range(len(new_shape) + 1)}
    for axis, dim in enumerate(shape):
        taken *= dim
        if taken in ends:
            position = ix.flatten(indices[start : axis + 1], shape[start : axis + 1])
            result += ix.unflatten(position, new_shape[len(result) : ends[taken]])
            start = axis + 1
    return (*result, *[ix.ZERO] * (len(new_shape) - len(result)))


def placed(axes: Sequence[int], chosen: Sequence[Index], others: Sequence[Index]) -> Indices:
    """Indices with `chosen` at `axes`, and `others` in order at the rest."""
    rank = len(chosen) + len(others)
    by_axis = {**dict(zip(axes, chosen)), **dict(zip(other_axes(rank, tuple(axes)), others))}
    return tuple(by_axis[axis] for axis in range(rank))


def reduced_axes(node: Node) -> tuple[int, ...]:
    """Those of a reduction or a checked sum."""
    return CHECKED_SUM.params(node)["axes"] if node.primitive is CHECKED_SUM else REDUCE.params(node)["axes"]


def reduced_shape(node: Node) -> Shape:
    return tuple(node.operands[0].type.shape[axis] for axis in reduced_axes(node))


def summand(node: Node, indices: Indices, column: Index) -> Element:
    """The element at position `column` among those that a reduction combines into `indices`."""
    along = ix.unflatten(column, reduced_shape(node))
    return Element(node.operands[0], placed(reduced_axes(node), along, indices))


def fastest_axis(value: Value, producer: Callable[[Value], Node | None]) -> int:
    """The axis of `value` along which the largest array that it is computed from is contiguous."""
    variables = [ix.counter(f"axis{axis}", dim) for axis, dim in enumerate(value.type.shape)]
    last = max((axis for axis, dim in enumerate(value.type.shape) if dim != 1), default=0)
    best = (0, last)
    for (current, indices, _), is_read in _nearest_elements(
        Element(value, tuple(map(ix.of, variables))), producer
    ):
        if is_read:
            position = ix.flatten(indices, current.type.shape)
            variable = _unit_variable(position)
            # An array that is repeated along the last axis is read well enough that way.
            if variable is not None and variables[last] in position.variables:
                best = max(best, (dims.estimate(current.type.nbytes), variables.index(variable)))
    return best[1]


def affine_run(value: Value, axes: Sequence[int], producer: Callable[[Value], Node | None]) -> Dim:
    """With `axes` taken as one, how many steps along it go by before an index or a mask starts a new row."""
    shape = value.type.shape
    step = ix.counter("step", dims.product(shape[axis] for axis in axes))
    others = [ix.of(ix.counter("any", dim)) for dim in without_axes(shape, tuple(axes))]
    indices = placed(axes, ix.unflatten(ix.of(step), tuple(shape[axis] for axis in axes)), others)
    runs = [
        atom.divisor
        for (source, at, mask), is_read in _nearest_elements(Element(value, indices), producer)
        for index in (*mask, *([ix.flatten(at, source.type.shape)] if is_read else []))
        for atom in index.atoms()
        if not isinstance(atom, Variable) and atom.numerator == ix.of(step)
    ]
    return min(runs, key=dims.estimate, default=step.high + 1)


def _nearest_elements(
    wanted: Element, producer: Callable[[Value], Node | None]
) -> Iterator[tuple[Element, bool]]:
    """The first few elements that `wanted` is computed from, each with whether it is read from memory.

    Those of large arrays come first, so that the steps to a norm's statistics cannot use up the search.
    """
    pending, least = [wanted], dims.estimate(wanted.value.type.size) // _SMALL_SHARE
    seen: set[Element] = set()
    while pending and len(seen) < _SEARCHED_NODES:
        large = (n for n, each in enumerate(pending) if dims.estimate(each.value.type.size) > least)
        element = pending.pop(next(large, 0))
        if element in seen:
            continue
        seen.add(element)
        node = producer(element.value)
        if node is not None and moves_elements(node):
            pending += sources(node, element.indices)
        elif node is not None and is_elementwise(node.primitive):
            pending += [Element(operand, element.indices) for operand in node.operands]
        elif node is None or node.primitive is not prim.IOTA:
            yield element, True
            continue
        yield element, False


def _unit_variable(position: Index) -> Variable | None:
    """Of a window's place and its tap, which both step through neighbours, the one with the longer run."""
    units = [atom for atom, scale in position.terms.items() if scale in (1, -1) and not isinstance(atom, Div)]
    if not units:
        return None
    atom = max(units, key=lambda atom: dims.estimate(atom.high))
    return atom if isinstance(atom, Variable) else _unit_variable(atom.numerator)
