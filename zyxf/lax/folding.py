"""Reductions by a function that the user gives."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zyxf.core import ops, pytree
from zyxf.core.array import Array, ConcreteArray
from zyxf.core.placement import with_out_sharding
from zyxf.core.tracing import trace_body
from zyxf.graph import dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import product
from zyxf.graph.evaluator import evaluate_primitive
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.graph.types import ArrayType, other_axes
from zyxf.lax.axes import normalize_axes
from zyxf.lax.operands import as_operand, require_one_shape
from zyxf.transforms.interpreters.batching import MaybeBatched, vmap_flat

_REDUCIBLE = (scalar.ADD, scalar.MUL, scalar.MAX, scalar.MIN, scalar.AND, scalar.OR, scalar.XOR)


class Fold:
    """A pytree of operands, their initial values, and a computation on two such pytrees of scalars."""

    def __init__(
        self, name: str, operand: Any, init_value: Any, computation: Callable[[Any, Any], Any]
    ) -> None:
        self.name, self._computation = name, computation
        (leaves, self.structure), (inits, structure) = pytree.flatten(operand), pytree.flatten(init_value)
        if self.structure != structure or not leaves:
            raise ValueError(
                f"[{name}] Give at least one operand, and an init_value of the same structure, "
                f"but got {self.structure} and {structure}."
            )
        self.operands, self.inits = (
            [as_operand(name, x, "biufc") for x in group] for group in (leaves, inits)
        )
        require_one_shape(name, self.operands)
        self._types = [ArrayType((), x.dtype) for x in self.operands]

    def _combine_scalars(self, *scalars: Array) -> list[Array]:
        structure, types = self.structure, self._types
        halves = scalars[: len(types)], scalars[len(types) :]
        totals, result_structure = pytree.flatten(self._computation(*map(structure.unflatten, halves)))
        totals = [as_operand(self.name, total) for total in totals]
        if result_structure != structure or not all(x._type.matches(t) for x, t in zip(totals, types)):
            raise TypeError(
                f"[{self.name}] The computation must return what each of its arguments is, "
                f"{structure.unflatten(types)}, but returned "
                f"{result_structure.unflatten([total._type for total in totals])}."
            )
        return totals

    def combine(self, left: Sequence[Array], right: Sequence[Array]) -> list[Array]:
        """The computation on each element of arrays of one shape."""
        shape, size = left[0].shape, left[0].size
        batched = [MaybeBatched(ops.reshape(x, (size,)), True) for x in (*left, *right)]
        combined = vmap_flat(self._combine_scalars, batched, size, self.name)
        return [ops.reshape(total.stacked(size), shape) for total in combined]

    def as_reducible(self) -> ScalarOp | None:
        """The op that the computation consists of, if a reduction can use it."""
        graph = trace_body(self._combine_scalars, self._types * 2, self.name).graph
        if len(graph.nodes) != 1 or len(graph.inputs) != 2:
            return None
        (node,) = graph.nodes
        is_whole = set(node.operands) == set(graph.inputs) and node.results == graph.outputs
        return next((op for op in _REDUCIBLE if is_whole and node.primitive is op), None)

    def starts_at_identity(self, op: ScalarOp) -> bool:
        """An identity may have any dtype: -inf starts a maximum of integers, too."""
        init, dtype = self.inits[0], self.operands[0].dtype
        if not isinstance(init, ConcreteArray) or init.shape or dtypes.is_complex(init.dtype):
            return False
        (converted,) = evaluate_primitive(prim.CAST, [init._read()], {"dtype": dtype, "weak": False})
        is_exact = np.isinf(float(init._read())) or complex(converted) == float(init._read())
        return bool(is_exact and converted == scalar.identity_of(op, dtype))

    def checked_inits(self) -> list[Array]:
        for x, init in zip(self.operands, self.inits):
            if init.shape or init.dtype != x.dtype:
                raise TypeError(
                    f"[{self.name}] init_value must be a {x.dtype} scalar for an operand {x._type}, but got "
                    f"{init._type}. Convert it with zyxf.numpy.asarray(init_value, operand.dtype)."
                )
        return [ops.cast(init, init.dtype) for init in self.inits]


@with_out_sharding
def reduce(
    operands: Any,
    init_values: Any,
    computation: Callable[[Any, Any], Any],
    dimensions: Sequence[int],
    out_sharding: Any = None,
) -> Any:
    """Reduce over some axes with an associative function of two scalars.

    Args:
        operands: An array, or a pytree of arrays of one shape.
        init_values: The scalar to start from for each operand, with its dtype.
        computation: Combines two scalars, or two pytrees of them. It need not commute.
        dimensions: The axes to reduce.
        out_sharding: A sharding or a `PartitionSpec` for the result.

    Returns:
        A pytree like `operands`, without those axes.

    Example:
        >>> print(lax.reduce(jnp.array([[1, 2], [4, 8]]), 0, lax.bitwise_or, (1,)))
        [ 3 12]
    """
    fold = Fold("reduce", operands, init_values, computation)
    first, op = fold.operands[0], fold.as_reducible()
    if op is not None and fold.starts_at_identity(op):
        fold.inits = [ops.full((), scalar.identity_of(op, first.dtype), first.dtype)]
    inits = fold.checked_inits()
    axes = tuple(sorted(normalize_axes(tuple(dimensions), first, "reduce")))
    kept = other_axes(first.ndim, axes)
    shape, count = tuple(first.shape[axis] for axis in kept), product(first.shape[axis] for axis in axes)
    if op is not None:
        return fold.structure.unflatten([ops.elementwise(op, inits[0], ops.reduce(op, first, axes))])
    if not isinstance(count, int):
        raise TypeError(
            f"[reduce] A computation of your own needs axes of fixed sizes, but got {first.shape}."
        )
    rows = [
        ops.reshape(ops.transpose(ops.cast(x, x.dtype), axes + kept), (count, *shape)) for x in fold.operands
    ]
    rows = [ops.concatenate([ops.broadcast_to(init, (1, *shape)), x], 0) for init, x in zip(inits, rows)]
    count += 1
    while count > 1:
        # Neighbours are paired, so the computation need not commute.
        pairs = fold.combine(*([ops.slice_axis(x, 0, at, count // 2, 2) for x in rows] for at in (0, 1)))
        if count % 2:
            pairs = [
                ops.concatenate([new, ops.slice_axis(x, 0, count - 1, 1)], 0) for new, x in zip(pairs, rows)
            ]
        rows, count = pairs, (count + 1) // 2
    return fold.structure.unflatten([ops.reshape(x, shape) for x in rows])
