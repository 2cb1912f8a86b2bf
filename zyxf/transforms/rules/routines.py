"""Library algorithms that transforms do not look into, since closed forms are cheaper and more accurate."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.bounds import unchecked
from zyxf.core.leniency import mixes_dtypes, mixes_ranks
from zyxf.core.tracing import Closed, apply, trace_body
from zyxf.graph.calls import ROUTINE, RoutineParams
from zyxf.graph.dims import Dim
from zyxf.graph.nodes import Graph, Node
from zyxf.graph.types import ArrayType
from zyxf.settings import config
from zyxf.transforms.interpreters.batching import MaybeBatched
from zyxf.transforms.interpreters.define import define_rules
from zyxf.transforms.interpreters.jvp import Dual, Tangent
from zyxf.transforms.interpreters.transpose import not_linear


class Routine:
    """A function of arrays that share any leading batch axes.

    A subclass is a frozen dataclass of its options, so that equal calls are traced and compiled once.
    """

    # Outside `jit`, whether it is still one compiled program, and not an operation at a time.
    runs_whole: ClassVar[bool] = False

    def __call__(self, *operands: Array) -> list[Array]:
        operands = tuple(ops.cast(x, x.dtype) for x in operands)
        closed = _traced(self, tuple(x._type for x in operands), config.read("enable_x64"))
        params: RoutineParams = {
            "body": closed.graph,
            "routine": self,
            "captures": len(closed.captures),
            "runs_whole": self.runs_whole,
        }
        return apply(ROUTINE, [*closed.captures, *operands], params)

    def compute(self, *operands: Array) -> Sequence[Array]:
        raise NotImplementedError

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any]) -> Sequence[Dual]:
        """The results and their tangents. At least one of `tangents` is not None."""
        raise NotImplementedError

    def transpose(self, others: Sequence[Array], cotangent: Array) -> Array | None:
        """The cotangent of the last operand, or None if the one result is not linear in it."""
        return None

    def cotangents(self, operands: Sequence[Any], cotangents: Sequence[Tangent]) -> list[Tangent] | None:
        """The general form of `transpose`: a cotangent for each operand. The linear operands come as None."""
        if any(other is None for other in operands[:-1]) or cotangents[0] is None:
            return None
        last = self.transpose(operands[:-1], cotangents[0])
        return None if last is None else [*[None] * (len(operands) - 1), last]

    def with_maps(self, change: Callable[[Any], Any]) -> "Routine":
        """A copy with `change` applied to each of the user's functions that this routine runs."""
        raise NotImplementedError

    def batch(self, operands: Sequence[MaybeBatched], size: Dim) -> Sequence[Array]:
        return self(*(operand.stacked(size) for operand in operands))

    def batch_rank(self, first: ArrayType) -> int:
        """How many leading axes of its first operand are sure to be batch axes, which a mesh may split."""
        return first.ndim - 2 if type(self).with_maps is Routine.with_maps else 0

    def body_for(self, whole: tuple[ArrayType, ...], part: tuple[ArrayType, ...]) -> Graph | None:
        """The body for a part of the batch, if it closes over the same arrays as that for the whole."""
        ours, theirs = (_traced(self, types, config.read("enable_x64")) for types in (part, whole))
        tables = [[(x._type, np.asarray(x).tobytes()) for x in closed.captures] for closed in (ours, theirs)]
        return ours.graph if tables[0] == tables[1] else None


@functools.lru_cache(maxsize=256)
def _traced(routine: Routine, types: tuple[ArrayType, ...], x64: bool) -> Closed:
    return trace_body(unchecked(mixes_ranks(mixes_dtypes(routine.compute))), types, type(routine).__name__)


def routine_of(node: Node) -> Routine:
    routine = ROUTINE.params(node)["routine"]
    assert isinstance(routine, Routine)
    return routine


def clear_routines() -> None:
    _traced.cache_clear()


@mixes_ranks
@mixes_dtypes
def _jvp(node: Node, primals: list[Array], tangents: list[Tangent]) -> Sequence[Dual]:
    skipped = ROUTINE.params(node)["captures"]
    return routine_of(node).jvp(primals[skipped:], tangents[skipped:])


@mixes_ranks
@mixes_dtypes
def _transpose(node: Node, operands: list[Any], cotangents: list[Tangent]) -> list[Tangent]:
    skipped = ROUTINE.params(node)["captures"]
    if (parts := routine_of(node).cotangents(operands[skipped:], cotangents)) is None:
        raise not_linear(node)
    return [*[None] * skipped, *parts]


def _batch(node: Node, operands: list[MaybeBatched], size: Dim) -> list[MaybeBatched]:
    return [
        MaybeBatched(x, True)
        for x in routine_of(node).batch(operands[ROUTINE.params(node)["captures"] :], size)
    ]


define_rules(ROUTINE, jvp=_jvp, transpose=_transpose, batch=_batch)
