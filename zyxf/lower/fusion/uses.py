"""What a node needs of its operands: which elements, how often, and whether in memory."""

from typing import NamedTuple

from zyxf.graph import array_ops, dims
from zyxf.graph import primitives as prim
from zyxf.graph.convolution import CONVOLUTION
from zyxf.graph.dims import estimate
from zyxf.graph.nodes import Node, Value
from zyxf.graph.quantised import DEQUANTISE
from zyxf.lower.analysis import access
from zyxf.lower.analysis.access import Element
from zyxf.lower.analysis.direct_convolution import DIRECT_CONVOLUTION
from zyxf.lower.analysis.fusions import Fusion
from zyxf.lower.analysis.panels import TALL_PANELS
from zyxf.lower.analysis.primitives import (
    ATTENTION_PASS,
    CHECKED_SUM,
    GROUP_LOOP,
    RUN_TOTALS,
    TENSOR_MATMUL,
    ragged_axis,
    tables_of,
)
from zyxf.lower.analysis.thin_matmul import THIN_MATMUL
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.index import Indices

# A convolution is met only in the sketch of a graph that is not yet legal.
MATMULS = frozenset({array_ops.MATMUL, TENSOR_MATMUL, THIN_MATMUL, CONVOLUTION, DIRECT_CONVOLUTION})
# Their templates take the first operand from memory. A CPU's keys are thus computed on vectors.
_READ_IN_PLACE = frozenset(
    {array_ops.SCATTER, array_ops.SEGMENT_SUM, RUN_TOTALS, *(array_ops.SORTS - {array_ops.ARGSORT})}
)


class Use(NamedTuple):
    """How a fusion needs a value at one form of indices."""

    # How often the kernel would compute an element there.
    evaluations: int
    # How often the code for it would be written out.
    copies: int = 1
    # In a matmul's inner loop, anything more than a load is dear.
    is_prologue: bool = False
    # Whether that load would be an asynchronous copy, and whether it goes through windows.
    is_staged: bool = False
    is_windowed: bool = False


Uses = dict[Fusion, dict[Indices, Use]]


def needed_in_memory(node: Node) -> tuple[Value, ...]:
    """The operands that a node cannot compute for itself."""
    if node.primitive is ATTENTION_PASS:
        return node.operands[: tables_of(node)]
    if ragged_axis(node):
        return node.operands[2:]
    # One group would be slow to compute a whole panel.
    if node.primitive.is_step or node.primitive in (TALL_PANELS, GROUP_LOOP):
        return node.operands
    return node.operands[:1] if node.primitive in _READ_IN_PLACE else ()


def operand_use(use: Use, node: Node, operand: Value) -> Use:
    """Evaluations that fall in a pad's margin are not repeats, and a checked sum seldom reads its terms."""
    if node.primitive is CHECKED_SUM and operand is node.operands[0]:
        return Use(0, use.copies)
    if node.primitive is not prim.PAD:
        return use
    share = use.evaluations * estimate(operand.type.size) // estimate(node.result.type.size)
    return use._replace(evaluations=min(share, use.evaluations))


def makes_pairs(node: Node) -> bool:
    """Whether it interleaves two arrays."""
    return (
        node.primitive is prim.CONCATENATE
        and [x.type.shape[-1] for x in node.operands] == [1, 1]
        and node.result.type.shape[-1] == 2
    )


def anywhere(value: Value) -> Indices:
    return tuple(ix.of(ix.counter("any", dim)) for dim in value.type.shape)


def operand_elements(node: Node, indices: Indices) -> list[Element]:
    if access.moves_elements(node):
        return access.sources(node, indices)
    if node.primitive is DEQUANTISE:
        return access.word_elements(node, indices)
    if node.primitive in (array_ops.REDUCE, CHECKED_SUM):
        column = ix.of(ix.counter("any", dims.product(access.reduced_shape(node))))
        return [access.summand(node, indices, column), *(Element(x, indices) for x in node.operands[1:])]
    if node.primitive is array_ops.GATHER:
        x, *index_arrays = node.operands
        axes, leading = array_ops.GATHER.params(node)["axes"], index_arrays[0].type.ndim
        picked = access.placed(axes, [anywhere(x)[axis] for axis in axes], indices[leading:])
        return [Element(x, picked), *(Element(array, indices[:leading]) for array in index_arrays)]
    return [Element(operand, indices) for operand in node.operands]
