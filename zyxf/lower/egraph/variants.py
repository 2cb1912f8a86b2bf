"""Finds the values that could be lowered otherwise: by another template, by a library, stored or not."""

from collections.abc import Iterator, Sequence

from zyxf.graph.array_ops import MATMUL, REDUCE, SORTS
from zyxf.graph.attention import Composite
from zyxf.graph.convolution import CONVOLUTION, contraction_params
from zyxf.graph.dims import estimate, product
from zyxf.graph.nodes import Graph, Node, Value
from zyxf.lower.analysis.fusions import Fusion, Kind
from zyxf.lower.analysis.matmul_shapes import depth_of, is_worth_staging, staged_dtype
from zyxf.lower.analysis.remat_cost import cost_of, is_inlinable
from zyxf.lower.choices import Choices, Knobs, LoweringTask
from zyxf.lower.egraph.regions import Cutter, Sketch, values_of
from zyxf.lower.fusion import RECOMPUTED, STORED
from zyxf.lower.rewrite.inlining import Inliner
from zyxf.lower.rewrite.outer_products import outer_product
from zyxf.lower.target import Target

# Whether a smaller value is stored makes no difference that could be measured.
_LEAST_ELEMENTS = 2**12
_MOST_FUSIONS = 4


class Flattener(Inliner):
    """Also writes an outer product as legalising will, so that a sketch does not take it to be stored."""

    def rewrite(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        if node.primitive is not MATMUL or operands[0].type.shape[-1] != 1 or node.result.type.size == 0:
            return super().rewrite(node, operands)
        return [outer_product(self, operands[0], operands[1], MATMUL.params(node)["dtype"])]


def placements_of(node: Node) -> list[str]:
    if is_inlinable(node.primitive):
        return [STORED, RECOMPUTED]
    return [STORED] if node.primitive in (MATMUL, CONVOLUTION) else []


def knobs_by_value(graph: Graph, target: Target, choices: Choices) -> dict[Value, Knobs]:
    """Asks about each such value of a flat graph. Gives the knobs of those that have settings."""
    sketch = Sketch(graph, target)
    cutter = Cutter(graph, sketch, {})
    knobs: dict[Value, Knobs] = {}
    for subjects, fusions in (*_anchors(sketch), *_boundaries(sketch, target)):
        region = cutter.cut(
            (value for fusion in fusions for value in values_of(fusion)), sketch.escaping(fusions)
        )
        if settings := choices.settle(LoweringTask(region, subjects)):
            knobs.update(dict.fromkeys(subjects, Knobs(settings)))
    return knobs


def _anchors(sketch: Sketch) -> Iterator[tuple[tuple[Value, ...], list[Fusion]]]:
    """The reductions of one kernel are one subject, since they stay together only if they are cut alike."""
    for fusion in sketch.fusions:
        kinds = [node.primitive for node in fusion.anchors]
        if kinds and (kinds[0] in (MATMUL, CONVOLUTION, REDUCE, *SORTS) or isinstance(kinds[0], Composite)):
            yield tuple(node.results[0] for node in fusion.anchors), [fusion]


def _boundaries(sketch: Sketch, target: Target) -> Iterator[tuple[tuple[Value, ...], list[Fusion]]]:
    """Elementwise values that are stored for other kernels, or are the last that several kernels repeat."""
    repeated_later: set[Value] = set()
    for node in reversed(sketch.graph.nodes):
        if not is_inlinable(node.primitive) or estimate(node.result.type.size) < _LEAST_ELEMENTS:
            continue
        value = node.result
        computers, readers = sketch.computers[value], sketch.readers[value]
        is_last_repeated = len(computers) > 1 and value not in repeated_later
        if len(computers) > 1 and (cost_of(node) or value in repeated_later):
            repeated_later.update(node.operands)
        fusions = list(dict.fromkeys([*computers, *readers]))
        can_move = all(fusion.kind in (Kind.MAP, Kind.REDUCE, Kind.MATMUL) for fusion in fusions)
        is_stored = bool(readers) and value not in sketch.outputs
        # A prologue would keep a large matmul's operand from being copied asynchronously.
        is_stored &= not any(_is_staged(anchor, target) for fusion in readers for anchor in fusion.anchors)
        if cost_of(node) and can_move and len(fusions) <= _MOST_FUSIONS and (is_stored or is_last_repeated):
            yield (value,), fusions


def _is_staged(node: Node, target: Target) -> bool:
    if node.primitive not in (MATMUL, CONVOLUTION):
        return False
    a, result, depth = node.operands[0].type, node.result.type, depth_of(node)
    is_large = is_worth_staging(1, product(result.shape[:-1]), depth, result.shape[-1], target)
    precision = contraction_params(node)["precision"]
    return is_large and staged_dtype(a.dtype, result.dtype, precision, target) is not None
