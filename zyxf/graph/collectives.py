"""The primitives that combine the members of a named axis.

The second operand is each member's position along the axis. It ties the node to the vmap that bound the
name, through any nesting of jits, loops and branches, and that vmap replaces the node before anything runs.
No vmap maps the position of a `ProcessAxis`, so those nodes stay, and run across the processes. Those
of a `MeshAxis` stay too, until partitioning puts `DeviceGroups` in its place.
"""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, ClassVar, Literal, NamedTuple, NotRequired, TypeAlias, TypedDict, TypeVar

import numpy as np

from zyxf.graph import array_ops, dtypes
from zyxf.graph.array_ops import Combining
from zyxf.graph.dims import Dim
from zyxf.graph.dtypes import DType
from zyxf.graph.nodes import Graph, Node, Primitive, all_nodes
from zyxf.graph.scalar_ops import ADD, ScalarOp
from zyxf.graph.splits import Factor, count_of
from zyxf.graph.types import ArrayType
from zyxf.text import describe_array

# What members can do with their arrays. "scatter" sums, and gives each its own slice of the total. "exchange"
# gives each its own slice of every other's, and "permute" the whole of one other's.
Kind: TypeAlias = Literal["sum", "gather", "scatter", "exchange", "permute"]
SUMS: tuple[Kind, ...] = ("sum", "scatter")
Groups: TypeAlias = tuple[tuple[int, ...], ...]


class ProcessAxis(NamedTuple):
    """Stands in a node for the name of the axis of processes."""

    size: int
    # How many collectives came before this one, in each trace that has recorded it, the last first. Ranks
    # compare it, since each drops the collectives that it does not use, and the rest may look alike.
    place: tuple[int, ...] = ()


class MeshAxis(NamedTuple):
    """Stands for the names of some manual axes of a mesh of several devices."""

    mesh: Any
    factors: tuple[Factor, ...]
    # The members that combine with each other, if not all do.
    subgroups: Groups = ()

    @property
    def size(self) -> int:
        return len(self.subgroups[0]) if self.subgroups else count_of(self.factors)


class DeviceGroups(NamedTuple):
    """In one device's graph: the devices that combine with each other, by their numbers in the mesh."""

    groups: Groups

    @property
    def size(self) -> int:
        return len(self.groups[0])


class Route(NamedTuple):
    """Who takes part in a collective. With no `groups`, it is every process."""

    groups: Groups = ()
    # For "permute": the member of its group that each hears from, or -1 if it gets zeros.
    sources: tuple[int, ...] = ()


class Transfer(NamedTuple):
    """A collective that is about to run, of one array or of a bucket of them."""

    kind: Kind
    dtype: np.dtype
    route: Route
    # What each array is, and where it was written. All who take part must agree on these.
    members: tuple[str, ...]
    places: tuple[object, ...] = ()


def route_of(params: Mapping[str, Any]) -> Route:
    return Route(getattr(params["axis_name"], "groups", ()), params.get("sources", ()))


def collective_shape(kind: Kind, shape: tuple[Any, ...], ranks: int) -> tuple[Any, ...]:
    """The shape that each rank gets back for an array of `shape`."""
    return {"gather": (ranks, *shape), "scatter": shape[1:]}.get(kind, shape)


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
    # Runs one, given this member's array and the shape of what it gets back. The runtime sets it.
    communicate: ClassVar[Callable[[Transfer, np.ndarray, tuple[int, ...]], np.ndarray]]

    def evaluate(self, x: np.ndarray, position: np.ndarray, **params: Any) -> np.ndarray:
        axis = params["axis_name"]
        if not isinstance(axis, ProcessAxis | DeviceGroups):
            raise NameError(f"[{self.name}] It cannot run outside the vmap that names the axis {axis!r}.")
        kind, described = self.kind(**params), describe(self.label(**params), x.dtype.name, x.shape)
        is_widened = kind in SUMS and not dtypes.is_complex(x.dtype)
        sent = x.astype(summed_as(x.dtype), copy=False) if is_widened else x
        transfer = Transfer(kind, sent.dtype, route_of(params), (described,), (getattr(axis, "place", ()),))
        shape = collective_shape(kind, x.shape, axis.size)
        result = sent.reshape(shape) if axis.size == 1 else Collective.communicate(transfer, sent, shape)
        if self is ALL_REDUCE and kind == "gather":
            return array_ops.REDUCE.evaluate(result, op=params["op"], axes=(0,))
        return result.astype(x.dtype, copy=False)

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


class AllToAll(Collective[SizedCollectiveParams]):
    """Row `j` of member `i` becomes row `i` of member `j`."""

    def infer(self, x: ArrayType, position: ArrayType, *, size: Dim, **others: Any) -> ArrayType:
        self.require(x.shape[:1] == (size,), f"The first axis must have a row for each of {size} members", x)
        return x

    def kind(self, **params: Any) -> Kind:
        return "exchange"


class PermuteParams(SizedCollectiveParams):
    # As in a `Route`.
    sources: tuple[int, ...]


class Permute(Collective[PermuteParams]):
    def infer(self, x: ArrayType, position: ArrayType, **others: Any) -> ArrayType:
        return x

    def kind(self, **params: Any) -> Kind:
        return "permute"


ALL_REDUCE = AllReduce("all_reduce")
ALL_GATHER = AllGather("all_gather")
SUM_SCATTER = SumScatter("psum_scatter")
# Only meshes have these. Over any other axis they are picked from a gather.
ALL_TO_ALL = AllToAll("all_to_all", internal=True)
PERMUTE = Permute("ppermute", internal=True)


def describe(label: str, dtype: str, shape: tuple[Any, ...]) -> str:
    return f"{label} of {describe_array(dtype, shape)}"


def _peers(graph: Graph) -> set[type]:
    if "peers" not in graph.derived:
        axes = (
            collective_params(node)["axis_name"] for node in all_nodes(graph) if node.primitive.is_collective
        )
        graph.derived["peers"] = {
            type(axis) for axis in axes if isinstance(axis, ProcessAxis | DeviceGroups) and axis.size > 1
        }
    return graph.derived["peers"]


def needs_other_processes(graph: Graph) -> bool:
    return ProcessAxis in _peers(graph)


def communicates(graph: Graph) -> bool:
    """Whether it has collectives with other processes, or with other devices of a mesh."""
    return bool(_peers(graph))
