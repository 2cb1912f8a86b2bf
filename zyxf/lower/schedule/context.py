"""What the writer of a step may ask of the schedule that it is in."""

from collections.abc import Collection, Sequence
from typing import Protocol

from zyxf.graph.nodes import Graph, Value
from zyxf.lower.observer import Observer
from zyxf.lower.plan.memory import SlotTable
from zyxf.lower.plan.steps import Step
from zyxf.lower.target import Target


class StepContext(Protocol):
    target: Target
    table: SlotTable
    observer: Observer
    # How many loops and branches enclose the step.
    depth: int

    def slot_of(self, value: Value) -> int: ...

    def nested(
        self, graph: Graph, inputs: Sequence[int], writable: Collection[int], homes: Sequence[int]
    ) -> tuple[Step, ...]:
        """The steps of a body, which leave its outputs in `homes`."""

    def copied(
        self, graph: Graph, inputs: Sequence[int], writable: Collection[int], homes: Sequence[int]
    ) -> set[int]:
        """Those of `homes` that such steps would end by copying into."""
