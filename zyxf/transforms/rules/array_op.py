"""How a primitive with one result and no nested graph defines its rules, and the rules that many share."""

from collections.abc import Callable, Sequence

from zyxf.core.array import Array
from zyxf.core.tracing import apply, reapply
from zyxf.graph import dtypes
from zyxf.graph import primitives as prim
from zyxf.graph.dims import Dim
from zyxf.graph.nodes import Node, Primitive
from zyxf.transforms.interpreters.batching import MaybeBatched
from zyxf.transforms.interpreters.define import define_rules
from zyxf.transforms.interpreters.jvp import Dual, Tangent, add_tangents, or_zeros
from zyxf.transforms.interpreters.transpose import Sparse

# From the node, its result, its operands and their tangents, to the result's tangent.
TangentRule = Callable[[Node, Array, list[Array], list[Tangent]], Tangent]
# From the node, the result's cotangent and each operand (None if it is linear), to the operands' cotangents.
CotangentRule = Callable[..., Sequence[Tangent | Sparse]]
# From the node, the batch size and each operand, to the result with the batch as its first axis.
BatchedRule = Callable[..., Array]


def define_array_op(
    *primitives: Primitive,
    tangent: TangentRule | None = None,
    transpose: CotangentRule | None = None,
    batch: BatchedRule,
) -> None:
    """A short form of `define_rules`. Only a linear op has a `transpose`."""

    def jvp_rule(node: Node, primals: list[Array], tangents: list[Tangent]) -> list[Dual]:
        assert tangent is not None
        (result,) = reapply(node, primals)
        return [Dual(result, tangent(node, result, primals, tangents))]

    define_rules(
        *primitives,
        jvp=tangent and jvp_rule,
        transpose=transpose and (lambda node, operands, cotangents: transpose(node, *cotangents, *operands)),
        batch=lambda node, operands, size: [MaybeBatched(batch(node, size, *operands), True)],
    )


def linear_tangent(node: Node, result: Array, primals: list[Array], tangents: list[Tangent]) -> Tangent:
    """For a primitive that is linear in its floating-point operands, taken together."""
    operands = [or_zeros(t, x._type) if dtypes.is_inexact(x.dtype) else x for x, t in zip(primals, tangents)]
    return reapply(node, operands)[0]


def bilinear_tangent(node: Node, result: Array, primals: list[Array], tangents: list[Tangent]) -> Tangent:
    """The product rule, for a primitive that is linear in each of its two operands."""
    (a, b), (da, db) = primals, tangents
    return add_tangents(
        None if da is None else reapply(node, [da, b])[0], None if db is None else reapply(node, [a, db])[0]
    )


def batch_with_leading_axis(node: Node, size: Dim, *operands: MaybeBatched) -> Array:
    """The same primitive, told to leave one more axis alone."""
    params = prim.with_leading_axis(node.primitive, node.params, size)
    return apply(node.primitive, [operand.stacked(size) for operand in operands], params)[0]
