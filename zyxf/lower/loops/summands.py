"""Finds the additions in a loop's body that stay one sum when they are taken over all the steps."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from zyxf.graph import array_ops, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.convolution import precision_of
from zyxf.graph.dims import Dim, provably_le
from zyxf.graph.nodes import Graph, Node, Value

_MOST_WRAPPERS = 4
_MOST_SUMMANDS = 64
_MOST_PIECES = 16
_SIGNED = (scalar.ADD, scalar.SUB, scalar.NEG)


class LikeSum(NamedTuple):
    """A signed sum of matmuls, or of scatters, that all pass through equal `wrappers`."""

    # Each with whether it is subtracted.
    summands: tuple[tuple[Node, bool], ...]
    # The views and casts of the first summand, innermost first.
    wrappers: tuple[Node, ...] = ()

    @property
    def form(self) -> list[Any]:
        first = self.summands[0][0]
        precision = precision_of(first)
        kind = first.primitive, first.operands[0].type.dtype, first.result.type, precision
        return [kind, *((node.primitive, node.params) for node in self.wrappers)]


def like_sums(
    body: Graph, is_summand: Callable[[Node], bool], is_zero: Callable[[Value], bool]
) -> dict[Value, LikeSum]:
    found: dict[Value, LikeSum] = {}
    for node in body.nodes:
        if node.primitive.several_results:
            continue
        if is_summand(node):
            found[node.result] = LikeSum(((node, False),))
        elif node.primitive in _SIGNED and all(operand in found for operand in node.operands):
            *added, last = (found[operand] for operand in node.operands)
            negates = node.primitive is not scalar.ADD
            summands = tuple((summand, is_negated != negates) for summand, is_negated in last.summands)
            if not added:
                found[node.result] = last._replace(summands=summands)
            elif added[0].form == last.form and len(added[0].summands + summands) <= _MOST_SUMMANDS:
                found[node.result] = added[0]._replace(summands=added[0].summands + summands)
        elif node.operands and (inner := found.get(node.operands[0])) and _wraps(node, is_zero):
            is_product = inner.summands[0][0].primitive is array_ops.MATMUL
            if is_product and len(inner.wrappers) < _MOST_WRAPPERS:
                found[node.result] = inner._replace(wrappers=(*inner.wrappers, node))
    return found


def _wraps(node: Node, is_zero: Callable[[Value], bool]) -> bool:
    if node.primitive is prim.PAD:
        return is_zero(node.operands[1])
    return node.primitive in (prim.TRANSPOSE, prim.RESHAPE) or is_linear_cast(node)


def is_linear_cast(node: Node) -> bool:
    """Whether it may come after a sum. Totals are in float32 at least, so only one to float64 may not."""
    if node.primitive is not prim.CAST:
        return False
    source, result = node.operands[0].type.dtype, node.result.type.dtype
    return dtypes.is_float(source) and dtypes.is_float(result) and result.itemsize <= max(source.itemsize, 4)


# The first and the last position along each axis.
_Box = list[tuple[Dim, Dim]]


def disjoint_sums(body: Graph, is_zero: Callable[[Value], bool]) -> set[Value]:
    """Sums of pieces that are padded with zeros and do not overlap, as the gradients of slices are."""
    boxes: dict[Value, list[_Box]] = {}
    for node in body.nodes:
        if node.primitive is prim.PAD and is_zero(node.operands[1]):
            pad = prim.PAD.params(node)
            axes = zip(pad["starts"], pad["strides"], node.operands[0].type.shape)
            boxes[node.result] = [[(start, start + (dim - 1) * stride) for start, stride, dim in axes]]
        elif node.primitive is scalar.ADD and all(operand in boxes for operand in node.operands):
            left, right = (boxes[operand] for operand in node.operands)
            if len(left + right) <= _MOST_PIECES and all(
                _are_apart(*p) for p in itertools.product(left, right)
            ):
                boxes[node.result] = left + right
    return {value for value, pieces in boxes.items() if len(pieces) > 1}


def _are_apart(one: _Box, other: _Box) -> bool:
    return any(provably_le(a[1] + 1, b[0]) or provably_le(b[1] + 1, a[0]) for a, b in zip(one, other))
