"""Fuses a legal graph, and gives each stored value a slot, and each fusion its steps."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Collection, Sequence

from zyxf.graph import array_ops
from zyxf.graph.dims import Dim, estimate
from zyxf.graph.nodes import Graph, Value
from zyxf.graph.opaque import BARRIER
from zyxf.lower.analysis.fusions import Fusion, HorizontalFusion, Kind
from zyxf.lower.analysis.rounding import rounded_values
from zyxf.lower.choices import Choices, KernelTask, Knobs, in_body
from zyxf.lower.fusion import fuse
from zyxf.lower.fusion.column_reductions import fuse_column_reductions
from zyxf.lower.fusion.concat import eliminate_concats
from zyxf.lower.fusion.horizontal import fuse_horizontally
from zyxf.lower.fusion.ordering import updates_last
from zyxf.lower.kernels import has_knobs, write_kernels
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.observer import Observer
from zyxf.lower.plan.memory import SlotTable, storage_bytes
from zyxf.lower.plan.steps import Launch, Step
from zyxf.lower.schedule.control import STEP_WRITERS, updated_operands
from zyxf.lower.target import Target


class Schedule:
    """The fusions of one graph in the order that they run, with a slot for each value that they store."""

    def __init__(
        self,
        graph: Graph,
        target: Target,
        table: SlotTable,
        inputs: Sequence[int],
        writable: Collection[int],
        choices: Choices | None,
        observer: Observer,
        outer: "Schedule | None" = None,
    ) -> None:
        self.target, self.table, self.choices, self.observer = target, table, choices, observer
        self.depth: int = outer.depth + 1 if outer else 0
        self.slots = dict(zip(graph.inputs, inputs, strict=True))
        self._writable = set(writable)
        # A scan's body is scheduled several times if its carries alternate, but fused only once.
        self._bodies: dict[tuple[int, frozenset[Value]], tuple[list[Fusion], dict[Value, Value]]] = {}
        reusable = frozenset(value for value, slot in self.slots.items() if slot in self._writable)
        barriers = {
            r: v for n in graph.nodes if n.primitive is BARRIER for r, v in zip(n.results, n.operands)
        }
        known, key = outer._bodies if outer else {}, (id(graph), reusable)
        self.fusions, self._aliases = known[key] = known.get(key) or self._fused(graph, barriers, reusable)
        # A kernel may read one of these under two names, and so at positions that its fusion cannot compare.
        self._renamed = set(map(self.stored, barriers))
        self.outputs = [self.stored(value) for value in graph.outputs]
        self._last_use: dict[Value, float] = {
            self.stored(v): at for at, g in enumerate(self.fusions) for v in g.reads
        }
        self._last_use.update(dict.fromkeys(self.outputs, math.inf))
        # For each slot made here, when and for which value; and for every slot, its last occupant.
        self._births: dict[int, tuple[int, Value]] = {}
        self._occupants = {slot: value for value, slot in self.slots.items()}
        self._written_at: dict[Value, int] = {}
        self._final_copies: list[Step] = []
        for position, fusion in enumerate(self.fusions):
            reused = self._updated_in_place(fusion, position)
            for value in fusion.roots:
                if value not in barriers:
                    self._assign(value, position, reused.get(value))

    def _fused(
        self, graph: Graph, barriers: dict[Value, Value], reusable: Collection[Value]
    ) -> tuple[list[Fusion], dict[Value, Value]]:
        """The fusions, and for each value that is another's alias, that other."""
        target = self.target
        fusions, reshapes, reasons = fuse(updates_last(graph), target, graph.placements)
        self.observer.fused(reasons)
        self._aliases = reshapes | barriers
        lasting = {*graph.inputs, *map(self.stored, graph.outputs)}
        fusions = eliminate_concats(fuse_column_reductions(fusions, target), target, lasting, reusable)
        rounded = rounded_values(graph, (value for fusion in fusions for value in fusion.roots))
        for fusion in fusions:
            fusion.rounded = dict.fromkeys(value for value in fusion.producers if value in rounded)
        return fuse_horizontally(fusions, target, lasting, reusable), self._aliases

    def stored(self, value: Value) -> Value:
        while value in self._aliases:
            value = self._aliases[value]
        return value

    def slot_of(self, value: Value) -> int:
        return self.table.find(self.slots[self.stored(value)])

    def _assign(self, value: Value, position: int, slot: int | None) -> None:
        if slot is None:
            slot = self.table.new(storage_bytes(value))
            self._births[slot] = position, value
            self._writable.add(slot)
        self.slots[value] = slot
        self._occupants[slot] = value
        self._written_at[value] = position

    def _updated_in_place(self, fusion: Fusion, position: int) -> dict[Value, int]:
        """For each result that is an update of an array which nothing else needs, that array's slot."""
        parts = fusion.parts if isinstance(fusion, HorizontalFusion) else [fusion]
        if parts[0].kind not in (Kind.SOLO, Kind.STEP):
            return {}
        nodes, bases = [part.anchors[0] for part in parts], dict[Value, Value]()
        for node in nodes:
            is_scatter = node.primitive is array_ops.SCATTER
            bases |= {node.result: node.operands[0]} if is_scatter else updated_operands(node)
        reads = [self.stored(v) for reader in {*nodes, *fusion.producers.values()} for v in reader.operands]
        return {
            result: self.slots[base]
            for result, base in zip(bases, map(self.stored, bases.values()))
            if self._last_use[base] == position
            and self.slots[base] in self._writable
            and reads.count(base) == 1
        }

    def _can_move(self, slot: int, destination: int) -> bool:
        """Whether all that is written to `slot` could be written to `destination` instead."""
        if slot not in self._births:
            return False
        born, first_value = self._births[slot]
        occupant = self._occupants.get(destination)
        if occupant is None:
            return True
        vacated = max(self._last_use.get(occupant, -1), self._written_at.get(occupant, -1))
        in_place = vacated == born and occupant not in self._renamed
        return vacated < born or (in_place and self.fusions[born].can_overwrite(occupant, first_value))

    def _move(self, slot: int, destination: int) -> None:
        self.table.merge(slot, destination)
        del self._births[slot]
        self._occupants[destination] = self._occupants[slot]

    def place_outputs(self, donated: Sequence[int]) -> list[int]:
        """A slot of its own for each output: that of a donated input where one is free in time."""
        spare: dict[Dim, dict[int, None]] = defaultdict(dict)
        for slot in donated:
            spare[self.table.nbytes[slot]][slot] = None
        placed: dict[int, None] = {}
        for value in self.outputs:
            slot, candidates = self.slot_of(value), spare[storage_bytes(value)]
            if slot in placed or slot not in self._writable:
                home = self.table.new(storage_bytes(value))
                self._final_copies.append(self.table.copy(slot, home))
            elif (home := next((other for other in candidates if self._can_move(slot, other)), slot)) != slot:
                self._move(slot, home)
            candidates.pop(home, None)
            placed[home] = None
        return list(placed)

    def _place_outputs_in(self, homes: Sequence[int]) -> None:
        strays = {}
        for value, home in zip(self.outputs, homes, strict=True):
            if self._can_move(self.slot_of(value), home):
                self._move(self.slot_of(value), home)
            elif self.slot_of(value) != home:
                strays[home] = value
        last = []
        for home, value in strays.items():
            source = self.slot_of(value)
            if source in strays:
                # Another copy will overwrite it, as when two carries swap.
                saved = self.table.new(storage_bytes(value))
                self._final_copies.append(self.table.copy(source, saved))
                source = saved
            last.append(self.table.copy(source, home))
        self._final_copies += last

    def nested(
        self, graph: Graph, inputs: Sequence[int], writable: Collection[int], homes: Sequence[int]
    ) -> tuple[Step, ...]:
        """The steps of a body, which leave its outputs in `homes`."""
        return tuple(self._inner(graph, inputs, writable, homes).steps())

    def copied(
        self, graph: Graph, inputs: Sequence[int], writable: Collection[int], homes: Sequence[int]
    ) -> set[int]:
        inner = self._inner(graph, inputs, writable, homes)
        return {home for value, home in zip(inner.outputs, homes) if inner.slot_of(value) != home}

    def _inner(
        self, graph: Graph, inputs: Sequence[int], writable: Collection[int], homes: Sequence[int]
    ) -> "Schedule":
        with self.observer.phase("fusing"):
            context = self.choices, self.observer, self
            inner = Schedule(graph, self.target, self.table, inputs, writable, *context)
            inner._place_outputs_in(homes)
        return inner

    def steps(self) -> list[Step]:
        steps: list[Step] = []
        for fusion in self.fusions:
            self.observer.wrote(fusion, own := self._steps_of(fusion))
            steps += own
        return steps + self._final_copies

    def _steps_of(self, fusion: Fusion) -> list[Step]:
        if fusion.kind is Kind.STEP:
            with in_body(self.choices, fusion.anchors[0]):
                return STEP_WRITERS[fusion.anchors[0].primitive](self, fusion.anchors[0])
        if fusion.size == 0:
            return []
        knobs = self._knobs(fusion)
        steps = write_kernels(
            KernelWriter(fusion, self.target, self.table, self.slot_of, knobs, self.observer, self.depth > 0)
        )
        if self.target.is_gpu:
            return steps
        work = estimate(fusion.instructions or 0)
        return [
            dataclasses.replace(step, work=step.work or work) if isinstance(step, Launch) else step
            for step in steps
        ]

    def _knobs(self, fusion: Fusion) -> Knobs:
        if not (self.choices and has_knobs(fusion, self.target)):
            return Knobs()
        return Knobs(self.choices.settle(KernelTask(fusion)))
