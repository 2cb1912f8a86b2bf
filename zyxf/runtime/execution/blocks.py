"""Where a plan's slots lie in the blocks of a run: its inputs, its results, its arenas and the stop flag."""

from collections.abc import Mapping

from zyxf.graph.dims import resolve
from zyxf.lower.plan.steps import Plan
from zyxf.runtime.interface.commands import Location


def block_number(plan: Plan, slot: int) -> int:
    home, number, _, _ = plan.slots[slot]
    first = {"input": 0, "result": len(plan.inputs), "arena": len(plan.inputs) + len(plan.results)}
    return first["arena"] + len(plan.arenas) if home == "flag" else first[home] + number


class BlockLayout:
    """A run's handles are those of its blocks, then those of the `windows` that have been asked for."""

    def __init__(self, plan: Plan, sizes: Mapping[str, int]) -> None:
        self._plan = plan
        self._sizes = sizes
        self.stop_flag: Location = len(plan.inputs) + len(plan.results) + len(plan.arenas), 0
        self._block_count = self.stop_flag[0] + plan.is_stoppable
        # The position of each among the handles, by its block and offset.
        self.windows: dict[Location, int] = {}

    def location(self, slot: int) -> Location:
        return block_number(self._plan, slot), resolve(self._plan.slots[slot].offset, self._sizes)

    def nbytes(self, slot: int) -> int:
        return resolve(self._plan.slots[slot].nbytes, self._sizes)

    def handle_position(self, slot: int) -> int:
        block, offset = location = self.location(slot)
        return self.windows.setdefault(location, self._block_count + len(self.windows)) if offset else block
