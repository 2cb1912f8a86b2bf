"""The snippets of a group's stages, as `group_stages.j2` takes them."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from zyxf.graph import dims, dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.array_ops import REDUCE, SCATTER
from zyxf.graph.nodes import Node, Value
from zyxf.graph.scalar_ops import identity_of
from zyxf.lower.analysis import access
from zyxf.lower.analysis.access import Element
from zyxf.lower.analysis.elemental import Computation, ElementalEmitter, accumulator_dtype
from zyxf.lower.analysis.primitives import FMA, GROUP_NUMBER
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.index import Index, Indices, Mask
from zyxf.lower.ir.instructions import Buffer, Register, Snippet
from zyxf.lower.kernels.gpu.group_loops.memory import GroupMemory
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.loops.groups.program import Array, Fold, Scope, Stage, Update
from zyxf.lower.loops.groups.teams import Group, Sharing, run_length, sharing
from zyxf.lower.loops.groups.timing import update_shape

# Sums that a work-item adds to in turn, so that no addition waits for the last.
_CHAINS = 4
# The instructions up to which a loop is unrolled.
_UNROLLED = 256
# All that the meaning of a snippet's variables depends on: its teams, their first work-item, and whether
# every work-item takes part.
Teams: TypeAlias = tuple[Sharing, int, bool]


class Summing(NamedTuple):
    """A fold. `main` is run `steps` times, and `tail` takes the terms that are left."""

    op: str
    identity: Any
    sums: Buffer
    chains: int
    terms: int
    steps: int
    unroll: int
    main: Snippet
    tail: Snippet


class StageCode(NamedTuple):
    size: int
    shared: Sharing
    first_item: int
    folds: Sequence[Summing]
    snippet: Snippet
    kind: str = "stage"


class UpdateCode(NamedTuple):
    rounds: int
    size: int
    # Whether every work-item does it, to its own register.
    is_everyones: bool
    snippet: Snippet
    kind: str = "update"


class Kept(NamedTuple):
    """Elements of constants that each member of a stage's teams loads once, for each of its `steps`."""

    shared: Sharing
    first_item: int
    is_everyones: bool
    steps: int
    buffers: Sequence[Buffer]
    snippet: Snippet


@dataclasses.dataclass
class Keeping:
    """The constants' elements that one snippet of a fold would have in registers."""

    shape: Teams
    steps: int
    new: dict[Any, tuple[Buffer, Array, Index, Mask]] = dataclasses.field(default_factory=dict)
    is_used: bool = False


class StageEmitter(ElementalEmitter):
    def __init__(self, scope: Scope, stages: "StageWriter", keeping: Keeping | None = None) -> None:
        super().__init__(scope.producers, stages.writer.buffer_of, rounded=scope.rounded)
        self._scope, self._stages, self._keeping = scope, stages, keeping
        # The stage's own values, at the position that it is computing.
        self.own: dict[Value, Register | None] = {}
        self.intercept = self._held

    def _held(self, element: Element) -> Register | None:
        value, indices, mask = element
        if value in self.own or value not in self._scope.held or mask == ix.NEVER:
            return self.own.get(value)
        array, position = self._scope.arrays[value], ix.flatten(indices, value.type.shape)
        if self._keeping and (kept := self._stages.kept_element(self._keeping, array, position, mask)):
            return self.read(*kept, array.type.dtype)
        return self._stages.memory.read(self, array, position, mask)

    def compute(self, node: Node, indices: Indices, mask: Mask) -> Computation:
        if node.primitive is GROUP_NUMBER:
            return self.emitter.position(
                self._stages.memory.parts[GROUP_NUMBER.params(node)["level"]], dtypes.INT32
            )
        return (yield from super().compute(node, indices, mask))


class StageWriter:
    """Those that it is given first have the first claim on registers."""

    def __init__(self, writer: KernelWriter, memory: GroupMemory, group: Group) -> None:
        self.writer, self.memory, self._group = writer, memory, group
        self.kept: list[Kept] = []
        self._numbers = itertools.count()
        self._kept: dict[Any, Buffer] = {}
        self._spare = group.spare_registers

    def stage(self, stage: Stage) -> StageCode:
        shared, index = sharing(stage.size, stage.folds, stage.team, self._group), self.memory.index
        folds = [self._fold(stage, shared, fold, number) for number, fold in enumerate(stage.folds)]
        elemental, position = StageEmitter(stage.scope, self), index("position", stage.size)
        for fold, summing in zip(stage.folds, folds):
            dtype = fold.value.type.dtype
            total = elemental.read(summing.sums, index("turn", shared.abreast), dtype)
            elemental.own[fold.value] = elemental.emitter.rounded(total, dtypes.storage(dtype))
        for value in stage.values:
            elemental.own[value] = None
            elemental.own[value] = elemental.at_position(value, position)
        numbers = [elemental.at_position(value, position) for value, _ in stage.stores]
        for (_, array), number in zip(stage.stores, numbers):
            is_repeated = stage.size == 1 and not array.whole.is_register
            mask = ix.conjoin(-self.memory.thread) if is_repeated else ()
            self.memory.write(elemental, array, position, number, mask)
        return StageCode(
            stage.size, shared, stage.first_item, folds, self.writer.finish(elemental.emitter.snippet)
        )

    def _fold(self, stage: Stage, shared: Sharing, fold: Fold, number: int) -> Summing:
        op, dtype, run = (
            REDUCE.params(fold.node)["op"],
            fold.node.result.type.dtype,
            run_length(fold, shared, self._group),
        )
        chains = min(run, max(_CHAINS // shared.abreast, 1))
        sums = Buffer(f"sums{number}", accumulator_dtype(dtype), chains * shared.abreast, "register")
        steps, left = divmod(fold.terms, fold.parts * shared.team * run)
        shape = shared, stage.first_item, stage.size == 1
        terms = functools.partial(self._terms, stage, shared, fold, sums)
        main, tail, unroll = self.along_depth(terms, shape, steps, bool(left))
        identity = identity_of(op, dtypes.arithmetic(dtype))
        return Summing(op.name, identity, sums, chains, fold.terms, steps, unroll, main, tail)

    def along_depth(
        self, terms: Callable[[Index, Keeping | None], Snippet], shape: Teams, steps: int, has_tail: bool
    ) -> tuple[Snippet, Snippet, int]:
        """The `terms` of a whole step and of what is left, and how far to unroll. They keep their constants
        in registers if there is room."""
        for may_keep in (True, False):
            keepings = [Keeping(shape, count) if may_keep else None for count in (steps, 1)]
            main = terms(self.memory.index("term", steps), keepings[0]) if steps else ()
            tail = terms(ix.constant(steps), keepings[1]) if has_tail else ()
            if self._keep([keeping for keeping in keepings if keeping]):
                break
        is_kept = keepings[0] is not None and keepings[0].is_used
        unroll = steps if is_kept else min(steps, max(_UNROLLED // max(len(main), 1), 1))
        return self.writer.finish(main), self.writer.finish(tail), unroll

    def _terms(
        self, stage: Stage, shared: Sharing, fold: Fold, sums: Buffer, step: Index, keeping: Keeping | None
    ) -> Snippet:
        """Adds a run of terms to each of the sums that a work-item has abreast."""
        node, index, run = fold.node, self.memory.index, run_length(fold, shared, self._group)
        op, dtype, size = REDUCE.params(node)["op"], node.result.type.dtype, stage.size // fold.parts
        elemental = StageEmitter(stage.scope, self, keeping)
        totals = [elemental.read(sums, ix.constant(at), dtype) for at in range(dims.fixed(sums.size))]
        product = stage.scope.producers.get(node.operands[0])
        is_fused = (
            op is scalar.ADD
            and dtype in (dtypes.FLOAT32, dtypes.FLOAT64)
            and product is not None
            and product.primitive is scalar.MUL
            and product.result not in stage.scope.held
        )
        first = index("pass", shared.passes) * shared.abreast * shared.slots + index("slot", shared.slots)
        for lane in range(run):
            for turn in range(shared.abreast):
                # A team past the end repeats the first results, and stores none.
                position = (first + turn * shared.slots) % stage.size
                row, part = (
                    _digits(position, fold.parts) if fold.along_rows else _digits(position, size)[::-1]
                )
                column = (
                    (step * fold.parts + part) * shared.team + index("member", shared.team)
                ) * run + lane
                inside, at = ix.below(column, fold.terms), (lane * shared.abreast + turn) % len(totals)
                if inside == ix.NEVER:
                    continue
                term = access.summand(node, ix.unflatten(row, node.result.type.shape), column)._replace(
                    mask=inside
                )
                if is_fused and product is not None:
                    factors = [elemental.element(term._replace(value=x)) for x in product.operands]
                    total = elemental.combine(FMA, *factors, totals[at])
                else:
                    total = elemental.combine(op, totals[at], elemental.element(term))
                totals[at] = elemental.combine(
                    scalar.SELECT, elemental.emitter.holds(inside), total, totals[at]
                )
        for at, total in enumerate(totals):
            elemental.write(sums, ix.constant(at), total)
        return elemental.emitter.snippet

    def kept_element(
        self, keeping: Keeping, array: Array, position: Index, mask: Mask
    ) -> tuple[Buffer, Index] | None:
        """The register for an element of a constant, if a work-item reads the same one at every step."""
        names = {variable.name for index in (position, *mask) for variable in index.variables}
        if not (
            array.is_external
            and not array.is_exchanged
            and names <= {"slot", "member", "term"}
            and names & {"slot", "member"}
        ):
            return None
        key = array, keeping.shape, keeping.steps, position, mask
        keeping.is_used = True
        if key not in self._kept and key not in keeping.new:
            name, dtype = f"kept{next(self._numbers)}", accumulator_dtype(array.type.dtype)
            keeping.new[key] = Buffer(name, dtype, keeping.steps, "register"), array, position, mask
        return self._kept.get(key) or keeping.new[key][0], self.memory.index("term", keeping.steps)

    def _keep(self, keepings: Sequence[Keeping]) -> bool:
        """Whether there are registers for all of these. If so, they are taken."""
        buffers = [buffer for keeping in keepings for buffer, *_ in keeping.new.values()]
        needed = sum(dims.fixed(buffer.size) * max(buffer.dtype.itemsize // 4, 1) for buffer in buffers)
        if needed > self._spare:
            return False
        self._spare -= needed
        for keeping in (keeping for keeping in keepings if keeping.new):
            elemental, step = self.writer.elemental(), self.memory.index("term", keeping.steps)
            for key, (buffer, array, position, mask) in keeping.new.items():
                elemental.write(
                    buffer, step, self.memory.read(elemental, array, position, mask, is_copy=False)
                )
                self._kept[key] = buffer
            own = [buffer for buffer, *_ in keeping.new.values()]
            self.kept.append(
                Kept(*keeping.shape, keeping.steps, own, self.writer.finish(elemental.emitter.snippet))
            )
        return True

    def update(self, update: Update) -> UpdateCode:
        """A work-item has the same column of updates in every round, so rounds need no barrier."""
        (rounds, size), memory, array = update_shape(update), self.memory, update.array
        elemental, op = StageEmitter(update.scope, self), SCATTER.params(update.node)["op"]
        if rounds * size * array.size:
            number = memory.index("round", rounds) * size + memory.index("position", size)
            position, inside, new = elemental.update(update.node, number)
            if op is not None:
                new = elemental.combine(op, memory.read(elemental, array, position, inside), new)
            memory.write(elemental, array, position, new, inside)
        return UpdateCode(rounds, size, array.is_register, self.writer.finish(elemental.emitter.snippet))


def _digits(index: Index, divisor: int) -> tuple[Index, Index]:
    return index // divisor, index % divisor
