"""The alternatives that the e-graph held, each with its estimate."""

from collections.abc import Sequence
from typing import NamedTuple

from zyxf.graph.nodes import Graph, Node
from zyxf.lower.egraph.eclasses import eclasses_of, names_of
from zyxf.lower.egraph.extraction import estimated_seconds_taking
from zyxf.lower.target import Target


class Extracted(NamedTuple):
    """One e-class. An estimate is of its whole region, with the other e-classes as they were taken."""

    node: Node
    names: Sequence[str]
    seconds: Sequence[float]
    taken: int
    # Whether a tuner overruled the estimates.
    is_measured: bool


def extracted_eclasses(
    region: Graph, alternatives: Sequence[int], estimated: Sequence[int], target: Target
) -> list[Extracted]:
    choices = []
    for number, node in enumerate(eclasses_of(region)):
        seconds = [
            estimated_seconds_taking(
                region, (*alternatives[:number], alternative, *alternatives[number + 1 :]), target
            )
            for alternative in range(len(names_of(node)))
        ]
        taken = alternatives[number]
        choices.append(Extracted(node, names_of(node), seconds, taken, taken != estimated[number]))
    return choices
