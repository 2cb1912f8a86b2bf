"""The snippets of a kernel that reduces: one for each pass that it makes over a row."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from zyxf.graph import dims, dtypes
from zyxf.graph.array_ops import REDUCE
from zyxf.graph.dims import estimate
from zyxf.graph.nodes import Node, Value
from zyxf.graph.quantised import DEQUANTISE
from zyxf.graph.scalar_ops import SELECT, identity_of
from zyxf.lower.analysis import access
from zyxf.lower.analysis.access import Element
from zyxf.lower.analysis.elemental import ElementalEmitter, accumulator_dtype
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.index import Index, Mask
from zyxf.lower.ir.instructions import Buffer, Register, Snippet
from zyxf.lower.kernels.naming import reduction_name
from zyxf.lower.kernels.writer import KernelWriter

# Sums are taken in blocks of this many steps, so that their error grows far slower than their length.
BLOCK = 32


class Accumulator(NamedTuple):
    """A template adds up each block of steps in `partial`, those in `section`, and those in `total`.

    One that keeps the `total` of each of several rows adds up the sections of one in `lanes`.
    """

    op: str
    dtype: np.dtype
    identity: Any
    partial: Buffer
    section: Buffer
    lanes: Buffer
    total: Buffer


class Point(NamedTuple):
    """Where a snippet works, and which element of the template's own arrays goes with that."""

    row: Index
    column: Index
    partial: Index
    total: Index
    column_total: Index = ix.ZERO
    # Where this fails, the element has been counted already.
    is_new: Mask = ()


@dataclass
class RowPass:
    """One walk along a row, and the reductions that it completes. The last may store results too."""

    reductions: list[Node] = field(default_factory=list)
    accumulators: list[Accumulator] = field(default_factory=list)
    stores: bool = False

    @property
    def description(self) -> str:
        totals = [f"the {reduction_name(a.op)} {a.total.name}" for a in self.accumulators]
        finding = [f"find {', '.join(totals)}"] if totals else []
        return ", and ".join(finding + ["compute the results"] * self.stores)


class Keeping(NamedTuple):
    """How a work-item may keep elements from one pass for the next, instead of computing them again."""

    slot: Index
    length: int
    most: int
    is_worthwhile: Callable[[Node | None], bool]


class RowPasses:
    """Sorts a fusion's reductions into passes, and builds the snippets that fill a template."""

    def __init__(self, writer: KernelWriter, width: int) -> None:
        self.writer = writer
        fusion = self.fusion = writer.fusion
        # How many passes must finish before each value is known.
        passes: dict[Value, int] = defaultdict(int)
        for value, node in reversed(fusion.producers.items()):
            passes[value] = max((passes[operand] for operand in node.operands), default=0) + (
                node in fusion.anchors
            )
        roots = [value for value in fusion.roots if value not in fusion.column_partials]
        self.row_roots = [value for value in roots if value.type.size == fusion.rows]
        self.full_roots = [value for value in roots if value.type.size != fusion.rows]
        self.column_reductions = fusion.column_fusion.reductions if fusion.column_fusion else ()
        last = [*self.full_roots, *(reduction.terms for reduction in self.column_reductions)]
        count = max([passes[node.result] for node in fusion.anchors] + [passes[v] + 1 for v in last])
        self.passes = [RowPass() for _ in range(count)]
        self.passes[-1].stores = bool(last)
        self.accumulators: dict[Value, Accumulator] = {}
        for number, node in enumerate(reversed(fusion.anchors)):
            op, dtype = REDUCE.params(node)["op"], accumulator_dtype(node.result.type.dtype)
            identity = identity_of(op, dtypes.arithmetic(node.result.type.dtype))
            arrays = [Buffer(f"{name}{number}", dtype, width, "register") for name in Accumulator._fields[3:]]
            self.accumulators[node.result] = Accumulator(op.name, dtype, identity, *arrays)
            self.passes[passes[node.result] - 1].reductions.append(node)
            self.passes[passes[node.result] - 1].accumulators.append(self.accumulators[node.result])
        self.kept: list[Buffer] = []
        # For each column reduction, the work-item's totals of its columns, and what they start from.
        self.column_totals: list[tuple[Buffer, Any]] = []

    def keep_columns(self, count: int) -> None:
        """Give a work-item totals for this many columns."""
        for number, (op, _, partials) in enumerate(self.column_reductions):
            totals = Buffer(
                f"column_totals{number}", accumulator_dtype(partials.type.dtype), count, "register"
            )
            self.column_totals.append((totals, identity_of(op, partials.type.dtype)))

    def _elemental(
        self, total: Index, recall: Callable[[ElementalEmitter, Element], Register | None]
    ) -> ElementalEmitter:
        elemental = self.writer.elemental()

        def intercept(element: Element) -> Register | None:
            accumulator = self.accumulators.get(element.value)
            return (
                recall(elemental, element)
                if accumulator is None
                else elemental.read(accumulator.total, total, element.value.type.dtype)
            )

        elemental.intercept = intercept
        return elemental

    def _positions(self, roots: list[Value], point: Point) -> dict[Value, Index]:
        bindings = self.fusion.bindings(point.row, point.column)
        return {value: self.fusion.roots[value].substitute(bindings) for value in roots}

    def snippets(self, point: Point, keeping: Keeping | None = None) -> list[Snippet]:
        """For each pass, the work at one element."""
        elementals, kept = self._emitters(point, keeping, [])
        # What takes registers anyway is loaded first. A later pass may branch, as a division does, and so
        # would wait for each load in turn.
        loads = [element for element in kept if element.value not in self.fusion.producers]
        if any(element not in elementals[0].computed for element in loads):
            elementals, kept = self._emitters(point, keeping, loads)
        self.kept += kept.values()
        return [elemental.emitter.snippet for elemental in elementals]

    def _emitters(
        self, point: Point, keeping: Keeping | None, early_loads: list[Element]
    ) -> tuple[list[ElementalEmitter], dict[Element, Buffer]]:
        elementals: list[ElementalEmitter] = []
        kept: dict[Element, Buffer] = {}

        def recall(elemental: ElementalEmitter, element: Element) -> Register | None:
            if (
                keeping is None
                or element.mask
                or not keeping.is_worthwhile(self.fusion.producers.get(element.value))
            ):
                return None
            varies = any(not index.variables.isdisjoint(point.column.variables) for index in element.indices)
            earlier = next(
                (other for other in elementals if other is not elemental and element in other.computed), None
            )
            if element not in kept and varies and earlier is not None and len(kept) < keeping.most:
                dtype = accumulator_dtype(element.value.type.dtype)
                kept[element] = Buffer(f"kept{len(kept)}", dtype, keeping.length, "register")
                earlier.write(kept[element], keeping.slot, earlier.computed[element])
            return (
                elemental.read(kept[element], keeping.slot, element.value.type.dtype)
                if element in kept
                else None
            )

        for row_pass in self.passes:
            elementals.append(elemental := self._elemental(point.total, recall))
            for element in early_loads if len(elementals) == 1 else ():
                elemental.element(element)
            for node, accumulator in zip(row_pass.reductions, row_pass.accumulators):
                indices = ix.unflatten(point.row, node.result.type.shape)
                number = elemental.element(access.summand(node, indices, point.column))
                number = _once(elemental, point, number, accumulator.identity)
                so_far = elemental.read(accumulator.partial, point.partial, node.result.type.dtype)
                elemental.write(
                    accumulator.partial,
                    point.partial,
                    elemental.combine(REDUCE.params(node)["op"], so_far, number),
                )
        for reduction, (totals, identity) in zip(self.column_reductions, self.column_totals):
            term = elemental.at_position(reduction.terms, point.row * self.fusion.columns + point.column)
            term = _once(elemental, point, term, identity)
            so_far = elemental.read(totals, point.column_total, reduction.partials.type.dtype)
            elemental.write(totals, point.column_total, elemental.combine(reduction.op, so_far, term))
        self.writer.store_roots(elementals[-1], self._positions(self.full_roots, point))
        return elementals, kept

    def column_stores(self, point: Point, place: Index) -> Snippet:
        """Stores one column's total over a block of rows. Neighbouring `place`s are in different chunks."""
        elemental = self.writer.elemental()
        for reduction, (totals, _) in zip(self.column_reductions, self.column_totals):
            total = elemental.read(totals, point.column_total, reduction.partials.type.dtype)
            elemental.write(
                self.writer.buffer_of(reduction.partials), place * self.fusion.columns + point.column, total
            )
        return elemental.emitter.snippet

    def conclusion(self, point: Point) -> Snippet:
        """The work for one row, once all its totals are known."""
        elemental = self._elemental(point.total, lambda elemental, element: None)
        self.writer.store_roots(elemental, self._positions(self.row_roots, point._replace(column=ix.ZERO)))
        return elemental.emitter.snippet


def _once(elemental: ElementalEmitter, point: Point, term: Register, identity: Any) -> Register:
    if not point.is_new:
        return term
    nothing = elemental.emitter.constant(identity, term.type.dtype)
    return elemental.combine(SELECT, elemental.emitter.holds(point.is_new), term, nothing)


def decodes(writer: KernelWriter) -> bool:
    """Whether it reads a whole quantised array, and so is bound by instructions and not by memory."""
    size = estimate(writer.fusion.rows * writer.fusion.columns)
    decoded = [value for value, node in writer.fusion.producers.items() if node.primitive is DEQUANTISE]
    return any(size // 2 < estimate(value.type.size) < 2 * size for value in decoded)


def pass_context(passes: RowPasses) -> dict[str, Any]:
    """The kernel's kind, such as `row_reduce_max_sum`, and the variables that `row_passes.j2` reads."""
    ops = dict.fromkeys(reduction_name(a.op) for each in passes.passes for a in each.accumulators)
    return {
        "kind": "_".join(["row_reduce" if passes.fusion.along_rows else "column_reduce", *ops]),
        "along_rows": passes.fusion.along_rows,
        "passes": passes.passes,
        "accumulators": passes.accumulators.values(),
        "kept": passes.kept,
        "block": BLOCK,
    }


def column_fusion_of(
    writer: KernelWriter, passes: RowPasses, points: list[tuple[Point, ix.Variable | None]]
) -> dict[str, Any] | None:
    """What a template needs to sum down the columns too. It stores the totals at each of the `points`."""
    column_fusion = writer.fusion.column_fusion
    if column_fusion is None:
        return None
    chunks = dims.ceil_div(writer.fusion.rows, column_fusion.chunk)
    blocks = column_fusion.blocks_in_a_chunk * chunks
    place = writer.index("place", blocks)
    return {
        "chunk": column_fusion.chunk,
        "block_rows": column_fusion.block_rows,
        "chunks": chunks,
        "blocks": blocks,
        "totals": passes.column_totals,
        "stores": [writer.finish(passes.column_stores(point, place), lane) for point, lane in points],
    }
