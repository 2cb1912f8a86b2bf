"""Finds the values that could be lowered otherwise: by another template, by a library, stored or not."""

from collections.abc import Iterator

from zyxf.graph.array_ops import MATMUL, REDUCE
from zyxf.graph.attention import Composite
from zyxf.graph.convolution import CONVOLUTION
from zyxf.graph.dims import estimate
from zyxf.graph.nodes import Graph, Value
from zyxf.lower.choices import Choices, HowToLower, Knobs
from zyxf.lower.egraph.regions import Cutter, Sketch, values_of
from zyxf.lower.groups import Group, Kind
from zyxf.lower.recipes import cost_of, is_inlinable
from zyxf.lower.target import Target

# Whether a smaller value is stored makes no difference that could be measured.
_LEAST_ELEMENTS = 2**12
_MOST_GROUPS = 4


def knobs_by_value(graph: Graph, target: Target, choices: Choices) -> dict[Value, Knobs]:
    """Asks about each such value of a flat graph. Gives the knobs of those that have settings."""
    sketch = Sketch(graph, target)
    cutter = Cutter(graph, sketch, {})
    knobs: dict[Value, Knobs] = {}
    for subjects, groups in (*_anchors(sketch), *_boundaries(sketch)):
        region = cutter.cut(
            (value for group in groups for value in values_of(group)), sketch.escaping(groups)
        )
        if settings := choices.settle(HowToLower(region, subjects)):
            knobs.update(dict.fromkeys(subjects, Knobs(settings)))
    return knobs


def _anchors(sketch: Sketch) -> Iterator[tuple[tuple[Value, ...], list[Group]]]:
    """The reductions of one kernel are one subject, since they stay together only if they are cut alike."""
    for group in sketch.groups:
        kinds = [node.primitive for node in group.anchors]
        if kinds and (kinds[0] in (MATMUL, CONVOLUTION, REDUCE) or isinstance(kinds[0], Composite)):
            yield tuple(node.results[0] for node in group.anchors), [group]


def _boundaries(sketch: Sketch) -> Iterator[tuple[tuple[Value, ...], list[Group]]]:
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
        groups = list(dict.fromkeys([*computers, *readers]))
        can_move = all(group.kind in (Kind.MAP, Kind.REDUCE, Kind.MATMUL) for group in groups)
        is_stored = bool(readers) and value not in sketch.outputs
        if cost_of(node) and can_move and len(groups) <= _MOST_GROUPS and (is_stored or is_last_repeated):
            yield (value,), groups
