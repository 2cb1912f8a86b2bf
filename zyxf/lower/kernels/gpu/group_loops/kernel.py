"""Puts a group's stages, loops and branches together into a kernel, and the steps that launch it."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from zyxf.graph import dims, dtypes
from zyxf.graph.control import SCAN
from zyxf.graph.dims import Dim
from zyxf.graph.nodes import Node, Value
from zyxf.graph.types import ArrayType
from zyxf.lower.analysis.primitives import GROUP_LOOP, GroupLoopParams
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.instructions import Buffer, Snippet
from zyxf.lower.kernels.gpu.group_loops.memory import GroupMemory
from zyxf.lower.kernels.gpu.group_loops.pauses import Pauses, Site
from zyxf.lower.kernels.gpu.group_loops.products import write_product
from zyxf.lower.kernels.gpu.group_loops.stages import StageWriter
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.loops.groups import program as groups
from zyxf.lower.loops.groups import timing
from zyxf.lower.loops.groups.program import Array, Delivery, Loop, Product, Program, Stage, Switch, Update
from zyxf.lower.loops.groups.staging import plan_stages
from zyxf.lower.loops.groups.teams import Group
from zyxf.lower.plan.steps import Launch, RepeatWhile, Step

_OWN_PARAMS = GroupLoopParams.__annotations__.keys() - {"body", "constants"}
_LINE = 32


class _Copy(NamedTuple):
    size: int
    snippet: Snippet
    # Whether every work-item does it, as one side is a register of its own.
    is_everyones: bool
    kind: str = "copy"


class _Prefetch(NamedTuple):
    registers: Buffer
    fetch: _Copy
    deliver: _Copy


class _LoopCode(NamedTuple):
    number: int
    length: Dim | None
    test: list[Any]
    going: str
    body: list[Any]
    prefetches: Sequence[_Prefetch]
    # Those of one step, without its inner loops.
    cycles: int
    site: Site | None
    # The numbers of the sites in its test.
    test_sites: list[int]
    has_sites: bool
    # For an inner while loop of a grid, the cycles that a step adds towards the next poll.
    polls: int
    kind: str = "loop"


class _SwitchCode(NamedTuple):
    choice: Snippet
    branches: list[list[Any]]
    kind: str = "switch"


class _Resuming(NamedTuple):
    """Steps that a kernel skips on its way back to where it paused, unless that is one of these `sites`."""

    sites: list[int]
    steps: list[Any]
    kind: str = "resuming"


class _Plain(NamedTuple):
    kind: str
    prefetches: Sequence[_Prefetch] = ()
    exchanged: Sequence[Buffer] = ()


def write_group_loop(writer: KernelWriter) -> list[Step]:
    (node,) = writer.fusion.anchors
    params = GROUP_LOOP.params(node)
    group = Group(writer.target, params["group_size"], params["resident_groups"])
    program, count = plan_stages(_tile_loop(node), group), params["groups"]
    is_long = (
        timing.unit_cycles(timing.steps_cycles(program.steps, group), group, dims.estimate(count))
        > timing.LONGEST_LAUNCH
    )
    lengths = [step.length for step in groups.walk(program.steps) if isinstance(step, Loop)]
    pauses = is_long or not all(isinstance(size, int) for size in (count, *lengths))
    memory = GroupMemory(writer, program, group)
    builder = _Builder(writer, memory, group, program, Pauses(program.steps, memory) if pauses else None)
    steps = builder.code(program.steps)

    def scratch(name: str, type: ArrayType) -> Buffer:
        return writer.parameter(
            name, type, writer.scratch(dtypes.storage(type.dtype), type.size), True, is_shared=True
        )

    # After each group's progress come the crews' counts of arrivals at barriers, each on a line of the cache.
    crews = count // memory.crew_size if memory.exchanged else 0
    words = ArrayType((count + crews * _LINE,), dtypes.INT64)
    progress = scratch("progress", words) if pauses or memory.exchanged else None
    launch = writer.launch(
        "group_loop",
        count,
        group.size,
        dynamic_local_bytes=memory.local_bytes if writer.target.dialect == "cuda" else 0,
        resident_groups=group.resident,
        group_count=count,
        line=_LINE,
        steps=steps,
        is_scan=params["loop"] is SCAN,
        memory=memory,
        spill=scratch("spill", ArrayType((count, memory.spilled_bytes), dtypes.UINT8))
        if memory.spilled_bytes
        else None,
        registers=[
            *memory.registers,
            *(each.registers for own in builder.prefetches.values() for each in own),
        ],
        kept=builder.stages.kept,
        constants=[builder.copy(constant, copy) for constant, copy in memory.copies.items()],
        progress=progress,
        pauses=builder.pauses,
        is_cooperative=bool(memory.exchanged),
        exchange=scratch("exchange", ArrayType((crews, memory.exchanged_bytes), dtypes.UINT8))
        if memory.exchanged
        else None,
        flag=writer.stop_flag() if builder.polls else None,
        budget=timing.LONGEST_LAUNCH,
    )
    if progress is None:
        return [launch]
    start = _progress_kernel(writer, progress, count, None)
    if not pauses:
        return [start, launch]
    slot = writer.scratch(dtypes.UINT8, 1)
    check = _progress_kernel(
        writer, progress, count, writer.parameter("going", ArrayType((), dtypes.BOOL), slot, True)
    )
    # Within a loop of the plan's, waiting for a short one at every step would cost more than it does.
    is_on_host = is_long or not writer.is_nested
    return [
        start,
        RepeatWhile((*launch.slots, slot), ((launch, check), ()), writer.table.region(slot), is_on_host),
    ]


def _tile_loop(node: Node) -> Node:
    params = GROUP_LOOP.params(node)
    own = {name: param for name, param in node.params.items() if name not in _OWN_PARAMS}
    results = params["loop"].result_types(list(params["tile_types"]), own)
    return Node(
        params["loop"], tuple(map(Value, params["tile_types"])), own, tuple(map(Value, results)), None
    )


def _progress_kernel(writer: KernelWriter, progress: Buffer, count: Dim, going: Buffer | None) -> Launch:
    """It starts every group afresh, or finds whether any is still `going`."""
    context = {"progress": progress, "group_count": count, "going": going}
    return writer.launch("group_progress", 1, min(writer.target.group_size, 64), names_ops=False, **context)


def _by_frequency(steps: Sequence[groups.Step], times: int = 1) -> Iterator[tuple[int, Stage | Product]]:
    for step in steps:
        if isinstance(step, Stage | Product):
            yield times, step
        for body in groups.bodies(step):
            yield from _by_frequency(body, times * timing.trips(step) if isinstance(step, Loop) else times)


class _Builder:
    def __init__(
        self, writer: KernelWriter, memory: GroupMemory, group: Group, program: Program, pauses: Pauses | None
    ) -> None:
        self.pauses, self.polls = pauses, False
        self._writer, self._memory, self._group = writer, memory, group
        self.stages = StageWriter(writer, memory, group)
        hottest_first = sorted(_by_frequency(program.steps), key=lambda each: -each[0])
        self._stages = {
            step: self.stages.stage(step)
            if isinstance(step, Stage)
            else write_product(self.stages, step, group.size)
            for _, step in hottest_first
        }
        self.prefetches: dict[Loop, list[_Prefetch]] = {}

    def code(self, steps: Sequence[groups.Step]) -> list[Any]:
        sites = [self._sites([step]) for step in steps]
        last = max((at for at, own in enumerate(sites) if own), default=0)
        runs = itertools.groupby(zip(sites, steps[:last]), key=lambda each: each[0])
        skipped = [_Resuming(own, [self._step(step) for _, step in run]) for own, run in runs]
        return [*skipped, *map(self._step, steps[last:])]

    def _sites(self, steps: Sequence[groups.Step]) -> list[int]:
        return self.pauses.within(steps) if self.pauses else []

    def _step(self, step: groups.Step) -> Any:
        match step:
            case Stage() | Product():
                return self._stages[step]
            case Update():
                return self.stages.update(step)
            case Loop():
                return self._loop(step)
            case Switch():
                elemental, choice = self._writer.elemental(), Buffer("choice", dtypes.INT32, 1, "register")
                elemental.write(choice, ix.ZERO, self._memory.read(elemental, step.index, ix.ZERO))
                return _SwitchCode(
                    self._writer.finish(elemental.emitter.snippet), list(map(self.code, step.branches))
                )
            case Delivery():
                return _Plain("delivery", self.prefetches[step.scan])
        return _Plain("barrier", exchanged=[self._memory.exchanged[x].buffer for x in step.exchanged])

    def _loop(self, loop: Loop) -> _LoopCode:
        memory, number = self._memory, self._memory.loop_numbers[loop]
        own = self.prefetches[loop] = [
            self._prefetch(f"fetched{number}_{at}x", loop, *each)
            for at, each in enumerate(loop.prefetched.items())
        ]
        going = memory.locate(loop.going, ix.ZERO)[0].name if loop.going else ""
        cycles = timing.step_cycles(loop, self._group, with_loops=bool(memory.exchanged))
        spent = int(timing.unit_cycles(cycles, self._group, dims.estimate(memory.groups))) + 1
        polls = 0
        if memory.exchanged and number:
            # Groups that wait for each other must pause together, whatever their inner loops have taken.
            spent, polls = 0, min(spent, timing.LONGEST_LAUNCH) if loop.length is None else 0
            self.polls |= bool(polls)
        site = self.pauses.sites.get(loop) if self.pauses else None
        test, body = self.code(loop.test), self.code(loop.body)
        return _LoopCode(
            number,
            loop.length,
            test,
            going,
            body,
            own,
            spent,
            site,
            self._sites(loop.test),
            bool(self._sites([loop])),
            polls,
        )

    def _prefetch(self, name: str, loop: Loop, array: Array, row: Array) -> _Prefetch:
        memory, turns = self._memory, -(-row.size // self._group.size)
        position, turn = memory.index("position", row.size), memory.index("turn", turns)
        # They stay as they were loaded, since converting them would wait for the load.
        registers = Buffer(name, memory.locate(array, ix.ZERO)[0].dtype, turns, "register")
        fetch, deliver = self._writer.elemental().emitter, self._writer.elemental().emitter
        assert row.stack is not None
        source = memory.locate(row.stack, memory.step(loop, "ahead") * row.size + position)
        fetch.store(registers, turn, fetch.load(*source))
        deliver.store(*memory.locate(array, position), deliver.load(registers, turn))
        copies = (
            _Copy(row.size, self._writer.finish(x.snippet), array.is_register) for x in (fetch, deliver)
        )
        return _Prefetch(registers, *copies)

    def copy(self, source: Array, destination: Array) -> _Copy:
        """Of a constant."""
        size, emitter = source.size, self._writer.elemental().emitter
        position = self._memory.index("position", size)
        number = emitter.load(*self._memory.locate(source, position, is_copy=False))
        emitter.store(*self._memory.locate(destination, position), number)
        return _Copy(size, self._writer.finish(emitter.snippet), destination.is_register)
