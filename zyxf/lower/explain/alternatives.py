"""The alternatives that the e-graph held, each with its estimate."""

from collections.abc import Sequence
from typing import NamedTuple

from zyxf.graph.nodes import Graph, Node
from zyxf.lower.egraph.eclasses import classes_of
from zyxf.lower.egraph.extraction import estimated_seconds_taking
from zyxf.lower.target import Target


class WayChoice(NamedTuple):
    """One class. An estimate is of its whole region, with the other classes as they were taken."""

    node: Node
    names: Sequence[str]
    seconds: Sequence[float]
    taken: int
    # Whether a tuner overruled the estimates.
    is_measured: bool


def way_choices(
    region: Graph, ways: Sequence[int], estimated: Sequence[int], target: Target
) -> list[WayChoice]:
    choices = []
    for number, node in enumerate(classes_of(region)):
        seconds = [
            estimated_seconds_taking(region, (*ways[:number], way, *ways[number + 1 :]), target)
            for way in range(len(node.params["ways"]))
        ]
        taken = ways[number]
        choices.append(WayChoice(node, node.params["ways"], seconds, taken, taken != estimated[number]))
    return choices
