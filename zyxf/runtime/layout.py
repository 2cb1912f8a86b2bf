"""Where a plan's slots lie in the blocks of a run: its inputs, then its results, then its arenas."""

from collections.abc import Mapping

from zyxf.graph.dims import resolve
from zyxf.lower.plan import Plan
from zyxf.runtime.commands import Location


def block_number(plan: Plan, slot: int) -> int:
    home, number, _, _ = plan.slots[slot]
    first = {"input": 0, "result": len(plan.inputs), "arena": len(plan.inputs) + len(plan.results)}
    return first[home] + number


class Layout:
    """A run's handles are those of its blocks, then those of the `windows` that have been asked for."""

    def __init__(self, plan: Plan, sizes: Mapping[str, int]) -> None:
        self._plan = plan
        self._sizes = sizes
        self._block_count = len(plan.inputs) + len(plan.results) + len(plan.arenas)
        # The position of each among the handles, by its block, offset and size.
        self.windows: dict[tuple[int, int, int], int] = {}

    def location(self, slot: int) -> Location:
        offset = resolve(self._plan.slots[slot].offset, self._sizes) if self._is_part(slot) else 0
        return block_number(self._plan, slot), offset

    def handle_position(self, slot: int) -> int:
        block, offset = self.location(slot)
        if not self._is_part(slot):
            return block
        window = block, offset, resolve(self._plan.slots[slot].nbytes, self._sizes)
        return self.windows.setdefault(window, self._block_count + len(self.windows))

    def _is_part(self, slot: int) -> bool:
        home, number, _, nbytes = self._plan.slots[slot]
        return home == "arena" and nbytes != self._plan.arenas[number]
