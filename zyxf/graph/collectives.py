"""The primitives that combine the members of a named axis.

The second operand is each member's position along the axis. It ties the node to whatever bound the name,
through any nesting of jits, loops and branches, and that binder replaces the node before anything runs.
"""

from collections.abc import Hashable
from typing import Any

from zyxf.graph.dims import Dim
from zyxf.graph.nodes import Primitive
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.graph.types import ArrayType


class Collective(Primitive):
    def evaluate(self, *operands: Any, axis_name: Hashable, **others: Any) -> Any:
        raise NameError(f"[{self.name}] It cannot run outside the vmap that names the axis {axis_name!r}.")


class AllReduce(Collective):
    """Every member gets the reduction by `op` of all their values."""

    def infer(self, x: ArrayType, position: ArrayType, *, op: ScalarOp, axis_name: Hashable) -> ArrayType:
        op.infer(x, x)
        return x


class AllGather(Collective):
    """Every member gets all their values, stacked along a new first axis."""

    def infer(self, x: ArrayType, position: ArrayType, *, size: Dim, axis_name: Hashable) -> ArrayType:
        return x.with_shape((size, *x.shape))


ALL_REDUCE = AllReduce("all_reduce")
ALL_GATHER = AllGather("all_gather")
