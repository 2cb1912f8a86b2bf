"""Where a group's kernel may pause, and what it must save there."""

from collections.abc import Sequence
from typing import NamedTuple

from zyxf.graph import dtypes
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.instructions import Buffer
from zyxf.lower.kernels.gpu.group_loops.memory import GroupMemory
from zyxf.lower.loops.groups.program import Array, Loop, Step, bodies, touched, walk


class Site(NamedTuple):
    """The start of a step of the outermost loop, or of a while loop. Its number is one above its loop's."""

    number: int
    # Each variable that is live there, with the place where it waits.
    saved: list[tuple[str, Buffer]]


class Pauses:
    def __init__(self, steps: Sequence[Step], memory: GroupMemory) -> None:
        self._memory = memory
        self._places: dict[str, Buffer] = {}
        self.sites: dict[Loop, Site] = {}
        self.local = memory.reserve("saved_memory", dtypes.UINT32, memory.state_bytes // 4)
        self._find(steps, set(), [])

    def within(self, steps: Sequence[Step]) -> list[int]:
        return [
            self.sites[step].number for step in walk(steps) if isinstance(step, Loop) and step in self.sites
        ]

    def _find(self, steps: Sequence[Step], outer: set[Array], scans: list[Loop]) -> None:
        """`outer` are live throughout these steps, which are inside the `scans`."""
        own = [{array for array in touched(step) if array.is_register} for step in steps]
        for at, step in enumerate(steps):
            if not bodies(step):
                continue
            live = outer | own[at] | (set().union(*own[:at]) & set().union(*own[at:]))
            is_scan = isinstance(step, Loop) and step.length is not None
            around = [*scans, step] if isinstance(step, Loop) and is_scan else scans
            if isinstance(step, Loop):
                number = self._memory.loop_numbers[step]
                # Groups that wait for each other pause together, so only where all are sure to come.
                if number == 0 or not (is_scan or self._memory.exchanged):
                    self.sites[step] = Site(number + 1, self._saved(live, around))
            for body in bodies(step):
                self._find(body, live, around)

    def _saved(self, registers: set[Array], scans: list[Loop]) -> list[tuple[str, Buffer]]:
        memory = self._memory
        buffers = [memory.locate(x, ix.ZERO)[0] for x in sorted(registers, key=lambda array: array.number)]
        variables = {f"{buffer.name}[0]": (buffer.name, buffer.dtype) for buffer in buffers}
        for counter in (f"step{memory.loop_numbers[scan]}" for scan in scans):
            variables[counter] = counter, dtypes.INT64
        for name, dtype in variables.values():
            if name not in self._places:
                self._places[name] = memory.reserve(f"saved_{name}", dtype, 1)
        return [(variable, self._places[name]) for variable, (name, _) in variables.items()]
