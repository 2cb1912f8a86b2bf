"""Runs a function of dense arrays on sparse ones, by a rule for each primitive that keeps zeros zero."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import zyxf.numpy as jnp
from zyxf import Array, lax, tree
from zyxf.core.tracing import interpret, reapply, to_array, trace_body
from zyxf.experimental.sparse import indexing, products, shapes
from zyxf.experimental.sparse.bcoo import BCOO, is_sparse
from zyxf.experimental.sparse.bcsr import BCSR, as_bcoo
from zyxf.experimental.sparse.layouts import bcoo_todense, without_duplicates
from zyxf.graph import array_ops, calls, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as op
from zyxf.graph.control import COND, SCAN, WHILE, carry_count, loop_params
from zyxf.graph.lists import sections
from zyxf.graph.nodes import Graph, Node
from zyxf.graph.types import other_axes
from zyxf.transforms.arguments import wraps

_KEEP_ZERO = {op.ABS, op.SIGN, op.FLOOR, op.CEIL, op.RINT, op.SQRT, op.CBRT, op.EXPM1, op.LOG1P}
_KEEP_ZERO |= {op.SIN, op.TAN, op.ASIN, op.ATAN, op.SINH, op.TANH, op.ASINH, op.ATANH}


class _Broadcast(NamedTuple):
    """A dense broadcast that waits, since it may be far too large to store."""

    node: Node
    operand: Array


_Operand = BCOO | _Broadcast | Array


def _dense(x: _Operand) -> Array:
    if isinstance(x, _Broadcast):
        return reapply(x.node, [x.operand])[0]
    return bcoo_todense(x) if isinstance(x, BCOO) else x


def _scaled(node: Node, x: BCOO, factor: _Broadcast | Array) -> BCOO:
    if isinstance(factor, _Broadcast):
        factors = products.at_entries(x, factor.operand, prim.BROADCAST.params(factor.node)["axes"])
    else:
        factors = products.at_entries(x, factor, range(x.ndim))
    return x.with_data(reapply(node, [jnp.broadcast_to(x.data, factors.shape), factors])[0])


def _matmul(node: Node, left: Any, right: Any) -> _Operand:
    left, right = (x if isinstance(x, BCOO) else _dense(x) for x in (left, right))
    batch = range(left.ndim - 2)
    numbers = (([left.ndim - 1], [left.ndim - 2]), (batch, batch))
    return products.bcoo_dot_general(
        left, right, dimension_numbers=numbers, preferred_element_type=node.result.type.dtype
    )


def _unary(node: Node, x: BCOO) -> _Operand | None:
    params: Any = node.params
    match node.primitive:
        case prim.RESHAPE:
            return shapes.bcoo_reshape(x, new_sizes=params["shape"])
        case prim.TRANSPOSE:
            return shapes.bcoo_transpose(x, permutation=params["permutation"])
        case prim.BROADCAST:
            return shapes.bcoo_broadcast_in_dim(x, shape=params["shape"], broadcast_dimensions=params["axes"])
        case prim.SLICE:
            spans = zip(params["starts"], params["shape"], params["strides"])
            return x[tuple(slice(start, start + length * step, step) for start, length, step in spans)]
        case prim.FLIP:
            return indexing.bcoo_rev(x, params["axes"])
        case array_ops.REDUCE if params["op"] is op.ADD:
            total = shapes.bcoo_reduce_sum(x, axes=params["axes"])
            return total if total.ndim else bcoo_todense(total)
    is_cast = node.primitive is prim.CAST
    is_linear = dtypes.is_inexact(x.dtype) and dtypes.is_inexact(params["dtype"]) if is_cast else False
    if is_linear or node.primitive in (op.NEG, op.STOP_GRADIENT):
        return x.with_data(reapply(node, [x.data])[0])
    if is_cast or node.primitive in _KEEP_ZERO:
        x = without_duplicates(x)
        return x.with_data(reapply(node, [x.data])[0])
    return None


def _binary(node: Node, x: Any, y: Any) -> _Operand | None:
    are_sparse = isinstance(x, BCOO) and isinstance(y, BCOO)
    is_bool = node.result.type.dtype == dtypes.BOOL
    if node.primitive in (op.ADD, op.SUB) or (node.primitive is op.OR and is_bool):
        if not are_sparse:
            return reapply(node, [_dense(x), _dense(y)])[0]
        y = y.with_data(-y.data) if node.primitive is op.SUB else y
        return shapes.overlaid(x, y)
    if node.primitive is op.MUL or (node.primitive is op.AND and is_bool):
        if are_sparse:
            return products.bcoo_multiply_sparse(x, y)
        return _scaled(node, x, y) if isinstance(x, BCOO) else _scaled(node, y, x)
    if node.primitive is op.DIV and not isinstance(y, BCOO):
        return _scaled(node, x if dtypes.is_inexact(x.dtype) else without_duplicates(x), y)
    return _matmul(node, x, y) if node.primitive is array_ops.MATMUL else None


def _step(node: Node, operands: list[Any]) -> Sequence[_Operand]:
    if not any(isinstance(x, BCOO) for x in operands):
        arrays = list(map(_dense, operands))
        return [_Broadcast(node, *arrays)] if node.primitive is prim.BROADCAST else reapply(node, arrays)
    if node.primitive is calls.JIT:
        return _run(calls.body_of(node), operands)
    if node.primitive in (COND, SCAN, WHILE):
        return _control_flow(node, [x if isinstance(x, BCOO) else _dense(x) for x in operands])
    result: _Operand | None = None
    if node.primitive is prim.CONCATENATE and all(isinstance(x, BCOO) for x in operands):
        result = shapes.bcoo_concatenate(operands, dimension=prim.CONCATENATE.params(node)["axis"])
    elif node.primitive is array_ops.GATHER and not any(isinstance(x, BCOO) for x in operands[1:]):
        (x, *indices), axes = operands, array_ops.GATHER.params(node)["axes"]
        leading = shapes.bcoo_transpose(x, permutation=(*axes, *other_axes(x.ndim, axes)))
        result = leading[tuple(jnp.maximum(_dense(index), 0) for index in indices)]
    elif len(operands) <= 2 and not node.primitive.several_results:
        result = _unary(node, *operands) if len(operands) == 1 else _binary(node, *operands)
    if result is None:
        raise NotImplementedError(
            f"sparsify has no rule for `{node.primitive.name}` of sparse arrays. Call their `todense` first."
        )
    return [result]


def _control_flow(node: Node, operands: list[Any]) -> Sequence[_Operand]:
    """The branches must agree on which results are sparse, and on their `nse`. So must a loop's steps."""

    def run(graph: Graph, *groups: Sequence[Any]) -> list[Any]:
        return list(map(_unpromised, _run(graph, [x for group in groups for x in group])))

    if node.primitive is COND:
        branches = [partial(run, branch, operands[1:]) for branch in COND.params(node)["branches"]]
        return lax.switch(operands[0], branches)
    body, count = loop_params(node)["body"], carry_count(node)
    fixed, carry, sequences = sections(operands, loop_params(node)["constants"], count)
    carry = list(map(_unpromised, carry))
    if node.primitive is WHILE:
        condition = WHILE.params(node)["condition"]
        return lax.while_loop(lambda now: run(condition, fixed, now)[0], partial(run, body, fixed), carry)

    def step(now: list[Any], rows: list[Any]) -> tuple[list[Any], list[Array]]:
        after, outputs = sections(run(body, fixed, now, rows), count)
        return after, list(map(_dense, outputs))

    length: Any = SCAN.params(node)["length"]
    if any(isinstance(x, BCOO) for x in sequences):
        raise NotImplementedError(
            "sparsify cannot scan over a sparse array's rows. Index it within the loop."
        )
    carry, stacks = lax.scan(step, carry, sequences, length, SCAN.params(node)["reverse"])
    return [*carry, *stacks]


def _unpromised(x: _Operand) -> Any:
    """Promises about the indices are part of a pytree's structure, which a loop cannot change."""
    return BCOO((x.data, x.indices), shape=x.shape) if isinstance(x, BCOO) else _dense(x)


def _run(graph: Graph, operands: Sequence[_Operand]) -> list[_Operand]:
    return interpret(graph, dict(zip(graph.inputs, operands, strict=True)), _step)


def sparsify(f: Callable[..., Any], use_tracer: bool = False) -> Callable[..., Any]:
    """Make a function that also takes sparse arrays by position. Keyword arguments are passed as they are.

    A sparse result is a BCOO, unless it is a matrix and every sparse argument is a BCSR.
    `use_tracer` picks one of JAX's two ways to do this, which give the same results.
    """

    @wraps(f)
    def on_sparse(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = tree.flatten(args, is_sparse)
        operands = [as_bcoo(x) if is_sparse(x) else to_array(x) for x in leaves]
        compresses = not any(isinstance(x, BCOO) for x in leaves)
        structures = []

        def flat(*arrays: Array) -> list[Array]:
            results, structure_of_results = tree.flatten(f(*structure.unflatten(arrays), **kwargs))
            structures.append(structure_of_results)
            return list(map(to_array, results))

        types = [x.data._type.with_shape(x.shape) if isinstance(x, BCOO) else x._type for x in operands]
        graph, captures = trace_body(flat, types, "sparsify")
        results = _run(graph, [*captures, *operands])

        def finished(x: _Operand) -> Any:
            if not isinstance(x, BCOO):
                return _dense(x)
            return BCSR.from_bcoo(x) if compresses and x.n_sparse == 2 else x

        return structures[0].unflatten(map(finished, results))

    return on_sparse
