"""A fusion: the nodes that become one kernel, and the space that its work-items range over."""

import enum
import heapq
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from zyxf.graph.digest import Describer
from zyxf.graph.dims import Dim
from zyxf.graph.nodes import Node, Value
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.lower.analysis.matmul_shapes import depth_of
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.index import Index, Indices, Variable
from zyxf.lower.target import Target

# Compilers slow down more than linearly on long kernels.
MOST_COST = 3000
# No kernel depends on these. Every other attribute of a fusion is part of its structure.
_FUSION_ONLY = frozenset(["order", "priority", "reason", "layouts"])


class _FusionDescriber(Describer):
    def __init__(self) -> None:
        super().__init__()
        self._variables: dict[Variable, int] = {}

    def describe_other(self, item: Any) -> str:
        kind = type(item)
        if kind is Index:
            return f"index{self.describe((item.constant, *item.terms.items()))}"
        if kind is Variable:
            number = self._variables.setdefault(item, len(self._variables))
            return f"variable{self.describe((number, item.name, item.low, item.high))}"
        if kind is dict or kind is list:
            return kind.__name__ + self.describe(tuple(item.items() if kind is dict else item))
        return super().describe_other(item)


class Kind(enum.Enum):
    MAP = "map"
    REDUCE = "reduce"
    MATMUL = "matmul"
    # A Fourier transform of lines, with what computes them, and a map that reads each line's result anywhere.
    FOURIER = "fourier"
    # One node with a template of its own, such as a scatter or a sort, and whatever computes its operands.
    SOLO = "solo"
    # A node that a plan runs itself, such as a loop.
    STEP = "step"
    # Maps that do not depend on each other, each with its own range of work-groups.
    HORIZONTAL = "horizontal"


class ColumnReduction(NamedTuple):
    """A reduction down the columns of `terms`. `partials` has its result for each block of rows."""

    op: ScalarOp
    terms: Value
    partials: Value


class ColumnFusion(NamedTuple):
    """Each `chunk` of rows has totals of its own, and is cut into blocks of `block_rows` rows."""

    reductions: tuple[ColumnReduction, ...]
    chunk: Dim
    block_rows: int

    @property
    def blocks_in_a_chunk(self) -> Dim:
        return self.reductions[0].partials.type.shape[0]


class Fusion:
    def __init__(self, kind: Kind, size: Dim, order: int, reason: str) -> None:
        self.kind = kind
        # Fusions are made from the outputs backwards, so one with a higher order may run earlier.
        self.order = order
        # Why its last value could not be computed where it is used.
        self.reason = reason
        self.size = size
        self.point = ix.counter("point", size)
        # Everything that it computes, from last to first.
        self.producers: dict[Value, Node] = {}
        # The reductions, the matmul or the solo node that shape the kernel.
        self.anchors: list[Node] = []
        # The values that it stores, each with the position that one point of the space writes.
        self.roots: dict[Value, Index] = {}
        # The narrow floats among `producers` that it rounds for all their users.
        self.rounded: dict[Value, None] = {}
        # The roots that a point writes at several positions, each with all of those.
        self.pieces: dict[Value, list[Index]] = {}
        # The values that it loads, each with the indices that a point reads, if there is one form of them.
        self.reads: dict[Value, Indices | None] = {}
        # The positions that visit each element once, for arrays of each size.
        self.layouts: set[tuple[Dim, Index]] = {(size, ix.of(self.point))}
        self.cost = 0
        # Where it would like to run: the place in the graph of its anchor, or of its last value.
        self.priority = 0

        # A fusion that reduces has rows, and columns that are combined.
        self.rows: Dim = size
        self.columns: Dim = 1
        self.row, self.column = ix.of(self.point), ix.ZERO
        self.along_rows = True
        self.column_fusion: ColumnFusion | None = None
        # After a Fourier transform: the points in a row that share their reads, as a number's two parts do.
        self.interleaved = 1
        self._column_variable: Variable | None = None

    @property
    def column_partials(self) -> list[Value]:
        """The roots that are written once for several rows."""
        return [each.partials for each in self.column_fusion.reductions] if self.column_fusion else []

    @property
    def instructions(self) -> Dim | None:
        """A rough count of the scalar steps in a CPU's kernel, for the kinds that have one."""
        if self.kind not in (Kind.MAP, Kind.REDUCE, Kind.MATMUL):
            return None
        depth = depth_of(self.anchors[0]) if self.kind is Kind.MATMUL else 0
        return self.rows * self.columns * (self.cost + len(self.reads) + 2 + depth)

    def add_columns(self, columns: Dim, along_rows: bool) -> None:
        """Make each point a row of `columns`."""
        self._column_variable = ix.counter("column", columns)
        self.kind, self.along_rows = Kind.REDUCE, along_rows
        self.columns, self.column = columns, ix.of(self._column_variable)

    def split_into_rows(self, rows: Dim, columns: Dim) -> None:
        """Make each run of `columns` points a row."""
        self.kind, self.rows, self.columns = Kind.REDUCE, rows, columns
        self.row, self.column = ix.of(self.point) // columns, ix.of(self.point) % columns
        self.layouts.add((rows, self.row))

    def bindings(self, row: Index, column: Index) -> dict[Variable, Index]:
        """This fusion's variables at a row and a column."""
        if self._column_variable is None:
            return {self.point: row * self.columns + column}
        return {self.point: row, self._column_variable: column}

    def structure(self, *others: Any) -> str:
        """Equal for fusions that get equal kernels. It raises `Indescribable` if that cannot be told."""
        attributes = {name: value for name, value in vars(self).items() if name not in _FUSION_ONLY}
        return _FusionDescriber().describe((attributes, *others))

    def can_overwrite(self, operand: Value, root: Value) -> bool:
        """Whether `root` may take the memory of `operand`: only its writer reads each element."""
        alone = self.kind in (Kind.MAP, Kind.MATMUL) or root.type.size != self.rows
        alike = operand.type.size == root.type.size and operand.type.dtype == root.type.dtype
        indices = self.reads.get(operand)
        if (
            indices is None
            or self.kind in (Kind.SOLO, Kind.FOURIER)
            or root in (*self.pieces, *self.column_partials)
            or not (alone and alike)
        ):
            return False
        return ix.flatten(indices, operand.type.shape) == self.roots[root]


class HorizontalFusion(Fusion):
    def __init__(self, parts: Sequence[Fusion]) -> None:
        super().__init__(Kind.HORIZONTAL, sum(part.size for part in parts), parts[-1].order, parts[-1].reason)
        self.parts = parts
        for part in reversed(parts):
            self.producers.update(part.producers)
        for part in parts:
            self.roots.update(part.roots)
            self.reads.update(dict.fromkeys(part.reads))

    @property
    def instructions(self) -> Dim | None:
        return sum(part.instructions or 0 for part in self.parts)

    def can_overwrite(self, operand: Value, root: Value) -> bool:
        """The parts run at once, so no other may read it."""
        readers = [part for part in self.parts if operand in part.reads]
        return len(readers) == 1 and root in readers[0].roots and readers[0].can_overwrite(operand, root)


def fit_one_kernel(fusions: Sequence[Fusion], target: Target) -> bool:
    """Whether one kernel has room for the buffers and the code of all these."""
    buffers = {value for fusion in fusions for value in (*fusion.reads, *fusion.roots)}
    return len(buffers) <= target.max_buffers and sum(fusion.cost for fusion in fusions) <= MOST_COST


def run_order(fusions: Sequence[Fusion], writers: Mapping[Value, Fusion]) -> list[Fusion]:
    """An order in which each fusion follows those that it reads from, and effects keep their own.

    Among those that are ready, the graph's order decides, so that a matmul whose epilogue came much later
    does not keep its operands alive until then.
    """
    needs = {fusion: {writers[value] for value in fusion.reads if value in writers} for fusion in fusions}
    effects = [fusion for fusion in reversed(fusions) if any(node.has_effect for node in fusion.anchors)]
    for earlier, later in itertools.pairwise(effects):
        needs[later].add(earlier)
    followers: dict[Fusion, list[Fusion]] = {fusion: [] for fusion in fusions}
    for fusion, needed in needs.items():
        for earlier in needed:
            followers[earlier].append(fusion)
    ready = sorted((fusion.priority, fusion.order) for fusion in fusions if not needs[fusion])
    ordered = []
    while ready:
        ordered.append(fusions[heapq.heappop(ready)[1]])
        for follower in followers[ordered[-1]]:
            needs[follower].remove(ordered[-1])
            if not needs[follower]:
                heapq.heappush(ready, (follower.priority, follower.order))
    return ordered
