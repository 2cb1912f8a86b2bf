"""The primitives that combine the members of a named axis.

The second operand is each member's position along the axis. It ties the node to the vmap that bound the
name, through any nesting of jits, loops and branches, and that vmap replaces the node before anything runs.
No vmap maps the position of a `ProcessAxis`, so those nodes stay, and run across the processes.
"""

from collections.abc import Callable, Hashable
from typing import Any, ClassVar, Literal, NamedTuple, NotRequired, TypeAlias, TypedDict, TypeVar

import numpy as np

from zyxf.graph import array_ops, dtypes
from zyxf.graph.array_ops import Combining
from zyxf.graph.dims import Dim
from zyxf.graph.dtypes import DType
from zyxf.graph.nodes import Graph, Node, Primitive, all_nodes
from zyxf.graph.scalar_ops import ADD, ScalarOp
from zyxf.graph.types import ArrayType
from zyxf.text import describe_array

# What processes can do with their arrays. "scatter" sums, and gives each rank its own slice of the total.
Kind: TypeAlias = Literal["sum", "gather", "scatter"]


class ProcessAxis(NamedTuple):
    """Stands in a node for the name of the axis of processes."""

    size: int
    # How many collectives came before this one, in each trace that has recorded it, the last first. Ranks
    # compare it, since each drops the collectives that it does not use, and the rest may look alike.
    place: tuple[int, ...] = ()


def collective_shape(kind: Kind, shape: tuple[Any, ...], ranks: int) -> tuple[Any, ...]:
    """The shape that each rank gets back for an array of `shape`."""
    return {"sum": shape, "gather": (ranks, *shape), "scatter": shape[1:]}[kind]


def summed_as(dtype: DType) -> np.dtype:
    """Processes add numbers of at least 32 bits, so a narrow sum is rounded or wrapped once, at its end."""
    wide = dtypes.arithmetic(dtype)
    return dtypes.storage(dtypes.INT32 if wide.itemsize < 4 else wide)


class BucketNumber(NamedTuple):
    """A phase's collectives need only those of earlier phases. Buckets start in the order of these."""

    phase: int
    # No other bucket of the program has it.
    number: int


class CollectiveParams(TypedDict):
    axis_name: Hashable
    # Lowering adds it: collectives with the same one are sent together.
    bucket: NotRequired[BucketNumber]


C = TypeVar("C", bound=CollectiveParams)


def collective_params(node: Node) -> CollectiveParams:
    return Collective.params(node)


class Collective(Primitive[C]):
    is_collective = True
    # Runs one across processes, given its kind, a description, this process's array and its place. The
    # runtime sets it.
    communicate: ClassVar[Callable[[Kind, str, np.ndarray, tuple[int, ...]], np.ndarray]]

    def evaluate(
        self, x: np.ndarray, position: np.ndarray, *, axis_name: Hashable, **params: Any
    ) -> np.ndarray:
        if not isinstance(axis_name, ProcessAxis):
            raise NameError(
                f"[{self.name}] It cannot run outside the vmap that names the axis {axis_name!r}."
            )
        kind, described = self.kind(**params), describe(self.label(**params), x.dtype.name, x.shape)
        if kind != "gather":
            wide = x if dtypes.is_complex(x.dtype) else x.astype(summed_as(x.dtype), copy=False)
            return Collective.communicate(kind, described, wide, axis_name.place).astype(x.dtype, copy=False)
        stack = Collective.communicate(kind, described, x, axis_name.place)
        return array_ops.REDUCE.evaluate(stack, op=params["op"], axes=(0,)) if self is ALL_REDUCE else stack

    def kind(self, **params: Any) -> Kind:
        raise NotImplementedError


class AllReduceParams(CollectiveParams):
    op: ScalarOp


class AllReduce(Collective[AllReduceParams], Combining):
    """Every member gets the reduction by `op` of all their values."""

    def infer(self, x: ArrayType, position: ArrayType, *, op: ScalarOp, **others: Any) -> ArrayType:
        op.infer(x, x)
        return x

    def label(self, **params: Any) -> str:
        return "psum" if params["op"] is ADD else f"p{params['op']}"

    def kind(self, **params: Any) -> Kind:
        # MPI's own maximum is undefined for NaN and for the sign of zero.
        return "sum" if params["op"] is ADD else "gather"


class SizedCollectiveParams(CollectiveParams):
    # The number of members.
    size: Dim


class AllGather(Collective[SizedCollectiveParams]):
    """Every member gets all their values, stacked along a new first axis."""

    def infer(self, x: ArrayType, position: ArrayType, *, size: Dim, **others: Any) -> ArrayType:
        return x.with_shape((size, *x.shape))

    def kind(self, **params: Any) -> Kind:
        return "gather"


class SumScatter(Collective[SizedCollectiveParams]):
    """Each member gets the slice at its position, along the first axis, of the sum of all their values."""

    def infer(self, x: ArrayType, position: ArrayType, *, size: Dim, **others: Any) -> ArrayType:
        ADD.infer(x, x)
        self.require(
            x.shape[:1] == (size,), f"The first axis must have a slice for each of {size} members", x
        )
        return x.with_shape(x.shape[1:])

    def kind(self, **params: Any) -> Kind:
        return "scatter"


ALL_REDUCE = AllReduce("all_reduce")
ALL_GATHER = AllGather("all_gather")
SUM_SCATTER = SumScatter("psum_scatter")


def describe(label: str, dtype: str, shape: tuple[Any, ...]) -> str:
    return f"{label} of {describe_array(dtype, shape)}"


def needs_other_processes(graph: Graph) -> bool:
    if "needs other processes" not in graph.derived:
        axes = (
            collective_params(node)["axis_name"] for node in all_nodes(graph) if node.primitive.is_collective
        )
        graph.derived["needs other processes"] = any(isinstance(a, ProcessAxis) and a.size > 1 for a in axes)
    return graph.derived["needs other processes"]
