"""Constant folding and algebraic simplification.

Every rewrite keeps NaN, infinity, the sign of zero and integer wrap-around. Weak types are not
kept: promotion is over by now.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from zyxf.graph import array_ops, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.builder import GraphBuilder
from zyxf.graph.convolution import CONVOLUTION
from zyxf.graph.dims import Dim, Shape, provably_le
from zyxf.graph.dtypes import DType
from zyxf.graph.evaluator import evaluate_primitive
from zyxf.graph.nodes import Graph, KnowsProducers, Node, Primitive, Value, map_subgraphs
from zyxf.graph.scalar_ops import ScalarOp, identity_of
from zyxf.graph.types import ArrayType

# A product's error grows with its factors, and past these it would be many times that of `pow`.
_LARGEST_EXPONENT = 6
_LARGEST_ROOT_POWER = 5


def simplify(graph: Graph) -> Graph:
    return Simplifier().rebuild(graph)


def is_elementwise(primitive: Primitive) -> bool:
    return isinstance(primitive, ScalarOp) or primitive is prim.CAST or primitive is prim.BITCAST


class Simplifier(GraphBuilder, KnowsProducers):
    """A builder that simplifies each node as it is added. Operands are simplified already."""

    def copy(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        params = map_subgraphs(node.params, simplify) if node.primitive.has_subgraphs else node.params
        return self.add(node.primitive, operands, params)

    def add(
        self, primitive: Primitive, operands: Sequence[Value], params: Mapping[str, Any]
    ) -> Sequence[Value]:
        if primitive.several_results or primitive.is_step or primitive is prim.CONSTANT:
            return super().add(primitive, operands, params)
        (result,) = primitive.result_types([operand.type for operand in operands], params)
        if isinstance(primitive, ScalarOp):
            operands = [self.broadcast_to(operand, result.shape) for operand in operands]
        simpler = self._fold(primitive, operands, params, result)
        if simpler is None and primitive in _RULES:
            simpler = _RULES[primitive](self, *operands, **params)
        if simpler is None and is_elementwise(primitive):
            simpler = self._compute_before_broadcast(primitive, operands, params)
        return super().add(primitive, operands, params) if simpler is None else (simpler,)

    def uniform(self, value: Value) -> np.ndarray | None:
        """The constant that every element of `value` is, if there is one."""
        if spread := self.made_by(value, prim.BROADCAST):
            value = spread.operands[0]
        constant = self.made_by(value, prim.CONSTANT)
        return None if constant is None else prim.CONSTANT.params(constant)["literal"].value

    def is_all(self, value: Value, number: float) -> bool:
        """Whether every element is `number`. A floating-point zero must have its sign, too."""
        constant = self.uniform(value)
        if constant is None or dtypes.is_complex(value.type.dtype) or float(constant) != number:
            return False
        same_sign = math.copysign(1, float(constant)) == math.copysign(1, number)
        return same_sign or not dtypes.is_float(value.type.dtype)

    def is_count(self, value: Value) -> bool:
        """Whether it is 0, 1, 2 and so on, and too short to wrap around."""
        if self.made_by(value, prim.IOTA) is None:
            return False
        return provably_le(value.type.size, dtypes.extremes(value.type.dtype)[1])

    def _fold(
        self, primitive: Primitive, operands: Sequence[Value], params: Mapping[str, Any], result: ArrayType
    ) -> Value | None:
        if primitive is prim.BROADCAST and self.made_by(operands[0], prim.CONSTANT):
            return None
        if result.size == 0:
            return self.full(0, result.dtype, result.shape)
        if primitive in prim.VIEWS or primitive is array_ops.GATHER:
            constant = self.uniform(operands[0])
            return None if constant is None else self.full(constant, result.dtype, result.shape)
        if not is_elementwise(primitive):
            return None
        constants = [constant for constant in map(self.uniform, operands) if constant is not None]
        if len(constants) < len(operands):
            return None
        return self.full(evaluate_primitive(primitive, constants, params)[0], result.dtype, result.shape)

    def _compute_before_broadcast(
        self, primitive: Primitive, operands: Sequence[Value], params: Mapping[str, Any]
    ) -> Value | None:
        """f(broadcast(x)) is broadcast(f(x)), which computes each element once."""
        spreads = [node for operand in operands if (node := self.made_by(operand, prim.BROADCAST))]
        if len(spreads) < len(operands):
            return None
        shape = operands[0].type.shape
        axes = tuple(sorted({axis for node in spreads for axis in prim.BROADCAST.params(node)["axes"]}))
        if len(axes) == len(shape):
            return None
        core = tuple(shape[axis] for axis in axes)
        narrow = [
            self.emit(
                prim.BROADCAST,
                *n.operands,
                shape=core,
                axes=tuple(map(axes.index, prim.BROADCAST.params(n)["axes"])),
            )
            for n in spreads
        ]
        return self.emit(prim.BROADCAST, self.emit(primitive, *narrow, **params), shape=shape, axes=axes)


Rule = Callable[..., Value | None]
_RULES: dict[Primitive, Rule] = {}


def _rule(*primitives: Primitive) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(primitives, rule))
        return rule

    return register


@_rule(scalar.ADD)
def _add(graph: Simplifier, x: Value, y: Value) -> Value | None:
    # Only -0 leaves every float alone: -0 + 0 is 0.
    return x if graph.is_all(y, -0.0) else y if graph.is_all(x, -0.0) else None


@_rule(scalar.SUB)
def _subtract(graph: Simplifier, x: Value, y: Value) -> Value | None:
    return x if graph.is_all(y, 0.0) else None


@_rule(scalar.MUL)
def _multiply(graph: Simplifier, x: Value, y: Value) -> Value | None:
    for factor, other in ((x, y), (y, x)):
        if graph.is_all(factor, 1):
            return other
        if dtypes.is_integer(x.type.dtype) and graph.is_all(factor, 0):
            return factor
    return None


@_rule(scalar.DIV)
def _divide(graph: Simplifier, x: Value, y: Value) -> Value | None:
    divisor = graph.uniform(y)
    if divisor is None or not dtypes.is_float(x.type.dtype):
        return x if graph.is_all(y, 1) else None
    # The reciprocal of a power of two is exact, if it is a normal number.
    fraction, exponent = math.frexp(float(divisor))
    if abs(fraction) == 0.5 and abs(exponent) < -ml_dtypes.finfo(divisor.dtype).minexp:
        return graph.emit(scalar.MUL, x, graph.full(1 / float(divisor), x.type.dtype))
    return None


@_rule(scalar.POW)
def _power(graph: Simplifier, x: Value, y: Value) -> Value | None:
    if graph.is_all(y, 2):
        return graph.emit(scalar.MUL, x, x)
    dtype, constant = x.type.dtype, graph.uniform(y)
    if graph.is_all(y, 1):
        return x
    if constant is None or not dtypes.is_float(dtype):
        return None
    exponent = float(constant)
    if not (abs(exponent) <= _LARGEST_EXPONENT and (2 * exponent).is_integer()):
        return None
    wide = graph.cast(x, dtypes.arithmetic(dtype))
    return graph.cast((_whole_power if exponent.is_integer() else _half_power)(graph, wide, exponent), dtype)


def _whole_power(graph: Simplifier, x: Value, exponent: float) -> Value:
    """By squaring. The reciprocal comes first, so that no step leaves the range before the result does."""
    one = graph.full(1, x.type.dtype, x.type.shape)
    factor, product = graph.emit(scalar.DIV, one, x) if exponent < 0 else x, one
    for bit in f"{int(abs(exponent)):b}":
        product = graph.emit(scalar.MUL, product, product)
        product = graph.emit(scalar.MUL, product, factor) if bit == "1" else product
    return product


def _half_power(graph: Simplifier, x: Value, exponent: float) -> Value:
    """Unlike a square root, such a power of -inf or of -0 is that of inf or of 0."""
    infinity = graph.full(math.inf, x.type.dtype)
    base = graph.emit(scalar.SELECT, graph.emit(scalar.EQ, x, graph.emit(scalar.NEG, infinity)), infinity, x)
    root = graph.emit(scalar.SQRT if exponent > 0 else scalar.RSQRT, base)
    if -_LARGEST_ROOT_POWER <= 2 * exponent < 0:
        return graph.emit(scalar.ABS, _whole_power(graph, root, -2 * exponent))
    return graph.emit(
        scalar.ABS, graph.emit(scalar.MUL, _whole_power(graph, base, math.trunc(exponent)), root)
    )


def _cancels_itself(op: ScalarOp) -> Rule:
    return lambda graph, x: inner.operands[0] if (inner := graph.made_by(x, op)) else None


def _boolean(absorbing: bool) -> Rule:
    def rule(graph: Simplifier, x: Value, y: Value) -> Value | None:
        for known, other in ((x, y), (y, x)):
            if x.type.dtype == dtypes.BOOL and graph.uniform(known) is not None:
                return known if graph.is_all(known, absorbing) else other
        return x if x is y else None

    return rule


_RULES[scalar.NEG] = _cancels_itself(scalar.NEG)
_RULES[scalar.NOT] = _cancels_itself(scalar.NOT)
_RULES[scalar.AND] = _boolean(absorbing=False)
_RULES[scalar.OR] = _boolean(absorbing=True)


@_rule(scalar.LT)
def _less(graph: Simplifier, x: Value, y: Value) -> Value | None:
    """Indexing tests whether a count is negative, which would hide that it is one."""
    if not (dtypes.is_integer(x.type.dtype) and graph.is_all(y, 0)):
        return None
    source = x
    while view := graph.made_by(source, prim.BROADCAST) or graph.made_by(source, prim.RESHAPE):
        source = view.operands[0]
    return graph.full(False, dtypes.BOOL, x.type.shape) if graph.is_count(source) else None


@_rule(scalar.SELECT)
def _select(graph: Simplifier, condition: Value, x: Value, y: Value) -> Value | None:
    if (known := graph.uniform(condition)) is not None:
        return x if known else y
    if x is y:
        return x
    for new, old, applies in ((x, y, True), (y, x, False)):
        scatter = graph.made_by(new, array_ops.SCATTER)
        if scatter is None or scatter.operands[0] is not old:
            continue
        if provably_le(4 * scatter.operands[1].type.size, old.type.size):
            return _masked_scatter(
                graph, condition if applies else graph.emit(scalar.NOT, condition), scatter
            )
    return None


def _masked_scatter(graph: Simplifier, mask: Value, scatter: Node) -> Value | None:
    """The scatter only where `mask` holds. Unlike a choice between whole arrays, it can work in place."""
    (old, updates, first, *others), params = scatter.operands, array_ops.SCATTER.params(scatter)
    axes, spread = params["axes"], graph.made_by(mask, prim.BROADCAST)

    def picked(x: Value, axes: tuple[int, ...]) -> Value:
        return graph.emit(array_ops.GATHER, x, first, *others, axes=axes, unique=False)

    varying = prim.BROADCAST.params(spread)["axes"] if spread else ()
    is_per_index = set(varying) <= set(axes) and axes == tuple(sorted(axes))
    if spread and is_per_index and dtypes.kind(first.type.dtype) == "i":
        shape = tuple(old.type.shape[axis] for axis in axes)
        narrow = graph.emit(
            prim.BROADCAST, *spread.operands, shape=shape, axes=tuple(map(axes.index, varying))
        )
        # An update out of range is skipped.
        beyond = graph.full(-1, first.type.dtype)
        index = graph.emit(scalar.SELECT, picked(narrow, tuple(range(len(axes)))), first, beyond)
        return graph.emit(array_ops.SCATTER, old, updates, index, *others, **params)
    if params["op"] is not None:
        return None
    chosen = graph.emit(scalar.SELECT, picked(mask, axes), updates, picked(old, axes))
    return graph.emit(array_ops.SCATTER, old, chosen, first, *others, **params)


@_rule(prim.CAST, prim.BITCAST)
def _convert(graph: Simplifier, x: Value, *, dtype: DType, weak: bool = False) -> Value | None:
    return x if x.type.dtype == dtype else None


@_rule(prim.RESHAPE)
def _reshape(graph: Simplifier, x: Value, *, shape: Shape) -> Value | None:
    if x.type.shape == shape:
        return x
    if inner := graph.made_by(x, prim.RESHAPE):
        return graph.reshape(inner.operands[0], shape)
    return None


@_rule(prim.TRANSPOSE)
def _transpose(graph: Simplifier, x: Value, *, permutation: tuple[int, ...]) -> Value | None:
    moved = [axis for axis in permutation if x.type.shape[axis] != 1]
    if moved == sorted(moved):
        return graph.reshape(x, tuple(x.type.shape[axis] for axis in permutation))
    if inner := graph.made_by(x, prim.TRANSPOSE):
        return graph.transpose(
            inner.operands[0], (prim.TRANSPOSE.params(inner)["permutation"][a] for a in permutation)
        )
    return None


@_rule(prim.BROADCAST)
def _broadcast(graph: Simplifier, x: Value, *, shape: Shape, axes: tuple[int, ...]) -> Value | None:
    """A simplified broadcast only adds axes: its operand has none of size 1."""
    if x.type.shape == shape:
        return x
    if inner := graph.made_by(x, prim.BROADCAST):
        through = tuple(axes[axis] for axis in prim.BROADCAST.params(inner)["axes"])
        return graph.emit(prim.BROADCAST, *inner.operands, shape=shape, axes=through)
    if 1 in x.type.shape:
        kept = tuple(axis for axis, dim in zip(axes, x.type.shape) if dim != 1)
        squeezed = graph.reshape(x, tuple(shape[axis] for axis in kept))
        return graph.emit(prim.BROADCAST, squeezed, shape=shape, axes=kept)
    if x.type.size == ArrayType(shape, x.type.dtype).size and graph.uniform(x) is None:
        return graph.reshape(x, shape)
    return None


@_rule(prim.SLICE)
def _slice(graph: Simplifier, x: Value, *, starts: Shape, shape: Shape, strides: Any) -> Value | None:
    if x.type.shape == shape:
        return x
    if inner := graph.made_by(x, prim.SLICE):
        steps = prim.SLICE.params(inner)["strides"]
        starts = tuple(a + b * step for a, b, step in zip(prim.SLICE.params(inner)["starts"], starts, steps))
        strides = tuple(a * b for a, b in zip(steps, strides))
        return graph.emit(prim.SLICE, *inner.operands, starts=starts, shape=shape, strides=strides)
    if joined := graph.made_by(x, prim.CONCATENATE):
        axis = prim.CONCATENATE.params(joined)["axis"]
        first: Dim = starts[axis]
        for piece in joined.operands:
            last = first + (shape[axis] - 1) * strides[axis]
            inside = provably_le(0, first) and provably_le(last + 1, piece.type.shape[axis])
            # Following a chain of concatenations, sliced or not, would recurse once for each link.
            sliced = graph.made_by(piece, prim.SLICE)
            if inside and not graph.made_by(sliced.operands[0] if sliced else piece, prim.CONCATENATE):
                within = (*starts[:axis], first, *starts[axis + 1 :])
                return graph.emit(prim.SLICE, piece, starts=within, shape=shape, strides=strides)
            first -= piece.type.shape[axis]
    return None


@_rule(prim.PAD)
def _pad(graph: Simplifier, x: Value, fill: Value, *, shape: Shape, **placement: Any) -> Value | None:
    if x.type.size == 0:
        return graph.broadcast_to(fill, shape)
    return x if x.type.shape == shape else None


@_rule(prim.FLIP)
def _flip(graph: Simplifier, x: Value, *, axes: tuple[int, ...]) -> Value | None:
    if inner := graph.made_by(x, prim.FLIP):
        return graph.emit(
            prim.FLIP, *inner.operands, axes=tuple(sorted({*axes} ^ {*prim.FLIP.params(inner)["axes"]}))
        )
    return x if all(x.type.shape[axis] == 1 for axis in axes) else None


@_rule(prim.CONCATENATE)
def _concatenate(graph: Simplifier, *pieces: Value, axis: int) -> Value | None:
    kept = [piece for piece in pieces if piece.type.shape[axis] != 0]
    if len(kept) == 1:
        return kept[0]
    return graph.emit(prim.CONCATENATE, *kept, axis=axis) if len(kept) < len(pieces) else None


@_rule(array_ops.REDUCE)
def _reduce(graph: Simplifier, x: Value, *, op: ScalarOp, axes: tuple[int, ...]) -> Value | None:
    result = array_ops.REDUCE.infer(x.type, op=op, axes=axes)
    if x.type.size == 0:
        return graph.full(identity_of(op, result.dtype), result.dtype, result.shape)
    return graph.reshape(x, result.shape) if x.type.size == result.size else None


@_rule(array_ops.CUMULATIVE)
def _cumulative(graph: Simplifier, x: Value, *, op: ScalarOp, axis: int) -> Value | None:
    return x if x.type.shape[axis] == 1 else None


@_rule(array_ops.MATMUL)
def _matmul(graph: Simplifier, a: Value, b: Value, *, dtype: DType, precision: str) -> Value | None:
    return graph.full(0, dtype, (*a.type.shape[:-1], b.type.shape[-1])) if a.type.size == 0 else None


@_rule(CONVOLUTION)
def _convolution(graph: Simplifier, x: Value, kernel: Value, **params: Any) -> Value | None:
    result = CONVOLUTION.infer(x.type, kernel.type, **params)
    return graph.full(0, result.dtype, result.shape) if 0 in (x.type.size, kernel.type.size) else None


@_rule(array_ops.SCATTER)
def _scatter(graph: Simplifier, x: Value, updates: Value, *indices: Value, **params: Any) -> Value | None:
    return x if updates.type.size == 0 else None


@_rule(array_ops.ARGSORT)
def _argsort(graph: Simplifier, keys: Value) -> Value | None:
    return graph.full(0, dtypes.INT32, keys.type.shape) if keys.type.shape[-1] == 1 else None
