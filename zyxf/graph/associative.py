"""Running totals under an associative function of elements, which lowering may take in any grouping."""

from zyxf.graph.calls import Call, CallParams
from zyxf.graph.nodes import Graph


class AssociativeScanParams(CallParams):
    # From an element of each array, and then a later one of each, to their totals.
    combine: Graph
    axis: int
    reverse: bool


class AssociativeScan(Call[AssociativeScanParams]):
    """Its operands have one shape, and its `body` combines them as a tree."""

    is_call = False
    is_step = True


ASSOCIATIVE_SCAN = AssociativeScan("associative_scan")
