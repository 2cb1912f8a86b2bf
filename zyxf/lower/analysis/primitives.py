"""The lowered dialect: the primitives that only lowering makes. No transform has a rule for them."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np

from zyxf.graph import array_ops, dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.array_ops import Combining
from zyxf.graph.collectives import BucketNumber, Kind, collective_shape
from zyxf.graph.control import SCAN, WHILE, LoopParams, loop_params
from zyxf.graph.dims import Dim, Shape
from zyxf.graph.dtypes import DType
from zyxf.graph.nodes import Graph, Node, Primitive
from zyxf.graph.primitives import Concatenate
from zyxf.graph.scalar_ops import ScalarOp, identity_of
from zyxf.graph.types import ArrayType
from zyxf.lower.analysis.instances import Instances
from zyxf.lower.plan.steps import Member

# Makes a second value of the same contents, which can then be stored in a second place, or another layout.
COPY = ScalarOp("copy", "biufk0", lambda x: x, internal=True)
FMA = ScalarOp("fma", "f", lambda x, y, z: x * y + z, internal=True)
POPCOUNT = ScalarOp("popcount", "u", lambda x: np.bitwise_count(x).astype(x.dtype), internal=True)
_ATOMIC_OPS = frozenset({scalar.ADD, scalar.MIN, scalar.MAX, scalar.AND, scalar.OR, scalar.XOR})


class CheckedSumParams(TypedDict):
    axes: tuple[int, ...]


class CheckedSum(Primitive[CheckedSumParams]):
    """`quick` where that is finite. Elsewhere the sum of `terms` along `axes`, taken only then."""

    def infer(self, terms: ArrayType, quick: ArrayType, *, axes: tuple[int, ...]) -> ArrayType:
        return quick


CHECKED_SUM = CheckedSum("checked_sum", internal=True)


class TensorMatmulParams(TypedDict):
    shape: Shape
    dtype: DType
    depth: Dim
    staged: bool
    # At "highest", float32 is multiplied as float64, and otherwise as TF32.
    precision: str
    # Whether the right operand is in TF32 already, and lies along the depth.
    is_rounded: bool


class TensorMatmul(Primitive[TensorMatmulParams]):
    """A matmul on the tensor cores, whose result has `shape`: [splits, *batch, m, n].

    Each split sums its own part of `depth`. The operands may go on past `shape` and `depth`, with zeros.
    If it is `staged` they pass through shared memory, and otherwise go straight to registers.
    A third operand has the bounds of a grouped matmul's groups.
    """

    def infer(self, *operands: ArrayType, shape: Shape, dtype: DType, **others: Any) -> ArrayType:
        return ArrayType(shape, dtype)


TENSOR_MATMUL = TensorMatmul("tensor_matmul", internal=True)


def ragged_axis(node: Node) -> str | None:
    """What a grouped matmul's groups cut: its "rows", if it has a matrix for each, or its "depth"."""
    if node.primitive is not TENSOR_MATMUL or len(node.operands) == 2:
        return None
    return "rows" if node.operands[0].type.ndim == 2 else "depth"


class LibraryMatmulParams(TypedDict):
    shape: Shape
    dtype: DType
    transposed: tuple[bool, bool]
    # Whether float32 operands may be rounded to TF32.
    may_round: bool


class LibraryMatmul(Primitive[LibraryMatmulParams]):
    """Each operand is in memory as it is given, and is `transposed` or not before the matmul."""

    is_step = True

    def infer(self, *operands: ArrayType, shape: Shape, dtype: DType, **others: Any) -> ArrayType:
        return ArrayType(shape, dtype)


LIBRARY_MATMUL = LibraryMatmul("library_matmul", internal=True)


class Join(Concatenate):
    """A concatenation whose pieces are each one run of its memory. They are stored, and copied in."""

    is_step = True


JOIN = Join("join", internal=True)


class AttentionPassParams(TypedDict):
    # "output", or else which of the "queries", "keys" and "values" it gives the gradients of.
    makes: tuple[str, ...]
    types: tuple[ArrayType, ...]
    score: Graph
    dropout: Graph | None
    slope: Graph | None
    # The mask's number among the extras, and the value that lets a score through.
    condition: tuple[int, bool] | None
    # Whether the scores that the mask lets through are only multiplied by one number for each head.
    only_scales: bool
    # A `Tiling` of legalise/attention/tilings.py.
    tiling: Any


class AttentionPass(Primitive[AttentionPassParams]):
    """One kernel of flash attention. That of the queries' gradient also gives the learned extras'.

    Its operands are each own tile's ranges of streamed tiles; for a gradient, each query's statistics, and
    the cotangent; then q, k, v and the extras. `condition` is the extra that a clear tile need not read.
    """

    several_results = has_subgraphs = True

    def infer(self, *operands: ArrayType, types: tuple[ArrayType, ...], **others: Any) -> Sequence[ArrayType]:
        return types


ATTENTION_PASS = AttentionPass("attention_pass", internal=True)


def tables_of(node: Node) -> int:
    """How many of a pass's leading operands its template reads from memory itself."""
    return 1 if ATTENTION_PASS.params(node)["makes"] == ("output",) else 2


def has_atomic(op: ScalarOp | None, dtype: DType) -> bool:
    """Whether every GPU can apply `op` to memory atomically, with a result that no order can change."""
    is_wide_sum = op is scalar.ADD and dtype in (dtypes.INT64, dtypes.UINT64)
    return is_wide_sum or (op in _ATOMIC_OPS and dtype in (dtypes.INT32, dtypes.UINT32))


class RunTotalsParams(TypedDict):
    op: ScalarOp
    chunk: int
    is_nested: bool
    # Whether it is not defined for a run of one either, unless that is the first.
    skips_lone: bool


class RunTotals(Primitive[RunTotalsParams], Combining):
    """For sorted keys [n] and values [n, r]: at the start of each run of equal keys, that run's total.

    `partials` holds the total of the first run in each `chunk` of positions. If it `is_nested`, it holds the
    run totals of those instead. Elsewhere than at a run's start, the result is not defined.
    """

    def infer(self, keys: ArrayType, values: ArrayType, partials: ArrayType, **params: Any) -> ArrayType:
        return values

    def evaluate(
        self, keys: np.ndarray, values: np.ndarray, partials: np.ndarray, *, op: ScalarOp, **others: Any
    ) -> Any:
        starts = np.searchsorted(keys, keys)
        empty = np.full_like(values, identity_of(op, values.dtype))
        return array_ops.SCATTER.evaluate(empty, values, starts, op=op, axes=(0,), unique=False)


RUN_TOTALS = RunTotals("run_totals", internal=True)


# A radix sort takes this many bits of its keys at a time.
DIGIT_BITS = 8
DIGITS = 2**DIGIT_BITS


class RadixPassParams(TypedDict):
    tile: int


class RadixPass(Primitive[RadixPassParams]):
    """Each array of 32-bit `words` [rows, n] in the stable order of `digits`, stacked.

    `starts` [rows, DIGITS, tiles] has where the first element of each digit in each `tile` of a row goes.
    """

    def infer(self, starts: ArrayType, digits: ArrayType, *words: ArrayType, tile: int) -> ArrayType:
        return words[0].with_shape((len(words), *digits.shape))

    def evaluate(self, starts: np.ndarray, digits: np.ndarray, *words: np.ndarray, tile: int) -> np.ndarray:
        return np.stack([array_ops.SORT.evaluate(digits, each) for each in words])


RADIX_PASS = RadixPass("radix_pass", internal=True)


class FusedLoopParams(LoopParams):
    """It also has all the parameters of its `loop`, which are read through `unfused`."""

    loop: Primitive
    instances: Instances


class FusedLoop(Primitive[FusedLoopParams]):
    """A scan or a while `loop`, with its own parameters, whose `instances` are independent."""

    several_results = has_subgraphs = True

    def infer(
        self, *operands: ArrayType, loop: Primitive, instances: object, **params: Any
    ) -> list[ArrayType]:
        return loop.infer(*operands, **params)


FUSED_LOOP = FusedLoop("fused_loop", internal=True)


class Deal(NamedTuple):
    """Each operand, and then each result, is dealt to the `parts` in runs of so many elements. With None,
    every part has all of it."""

    parts: Dim
    runs: tuple[Dim | None, ...]


class GroupLoopParams(LoopParams):
    """It also has all the parameters of its `loop`, whose graphs are those of one group's tile of lanes."""

    loop: Primitive
    # Those of a tile's operands, and of the whole results.
    tile_types: tuple[ArrayType, ...]
    types: tuple[ArrayType, ...]
    # A second deal divides each part of the first among a crew of groups, which exchange values.
    deals: tuple[Deal, ...]
    groups: Dim
    group_size: int
    resident_groups: int
    # How long it is estimated to take, and why it has this level.
    seconds: float
    reason: str


class GroupLoop(Primitive[GroupLoopParams]):
    """A scan or a while `loop`, of which each group runs every step for its own lanes."""

    several_results = has_subgraphs = True

    def infer(self, *operands: ArrayType, types: tuple[ArrayType, ...], **others: Any) -> Sequence[ArrayType]:
        return types


GROUP_LOOP = GroupLoop("group_loop", internal=True)


class GroupNumberParams(TypedDict):
    level: int


class GroupNumber(Primitive[GroupNumberParams]):
    """In a group loop's graphs, which part this group has of the deal at that `level`."""

    def infer(self, *, level: int) -> ArrayType:
        return ArrayType((), dtypes.INT32)


GROUP_NUMBER = GroupNumber("group_number", internal=True)


class ExchangeParams(TypedDict):
    groups: int


class Exchange(Primitive[ExchangeParams]):
    """In a group loop, the operand of each of the `groups`, stacked. They all wait for each other."""

    def infer(self, x: ArrayType, *, groups: int) -> ArrayType:
        return x.with_shape((groups, *x.shape))


EXCHANGE = Exchange("exchange", internal=True)


# In the `derived` of a legal loop's body: why the plan runs its steps.
WHY_STEPPED = "why stepped"
# In that of a scan's: each of its steps is a tile of another loop's lanes, for a core of its own.
IS_PARALLEL = "is parallel"


def why_this_level(node: Node) -> str:
    """For a GPU's loop that no work-item could run. Otherwise it is empty."""
    if node.primitive is GROUP_LOOP:
        return GROUP_LOOP.params(node)["reason"]
    return loop_params(node)["body"].derived.get(WHY_STEPPED, "") if node.primitive in (SCAN, WHILE) else ""


def unfused(node: Node) -> Node:
    """The scan or the while loop that a resident loop stands for. Any other node is returned as it is."""
    if node.primitive not in (FUSED_LOOP, GROUP_LOOP):
        return node
    params = FUSED_LOOP.params(node) if node.primitive is FUSED_LOOP else GROUP_LOOP.params(node)
    return Node(params["loop"], node.operands, node.params, node.results, node.source)


class LoweredCollectiveParams(TypedDict):
    kind: Kind
    ranks: int
    member: Member
    bucket: BucketNumber


class LoweredCollective(Primitive[LoweredCollectiveParams]):
    """One array's collective, in the dtype that travels. It is gone once the buckets are made."""

    is_collective = True

    def infer(self, x: ArrayType, *, kind: Kind, ranks: int, **others: Any) -> ArrayType:
        return x.with_shape(collective_shape(kind, x.shape, ranks))


class StartCollectiveParams(TypedDict):
    kind: Kind
    ranks: int
    size: Dim
    sent: Dim
    starts: Shape
    members: tuple[Member, ...]


class StartCollective(Primitive[StartCollectiveParams]):
    """Copies its operands to `starts` in a flat bucket of `size`, and sends the first `sent` elements.

    A sum comes back in their place, and any other result after them.
    """

    is_step = has_effect = True

    def infer(self, *operands: ArrayType, size: Dim, **others: Any) -> ArrayType:
        return ArrayType((size,), operands[0].dtype)


class FinishCollective(Primitive):
    """The same bucket, once its results are in it."""

    is_step = has_effect = True

    def infer(self, bucket: ArrayType) -> ArrayType:
        return bucket


LOWERED_COLLECTIVE = LoweredCollective("lowered_collective", internal=True)


START_COLLECTIVE = StartCollective("start_collective", internal=True)


FINISH_COLLECTIVE = FinishCollective("finish_collective", internal=True)
