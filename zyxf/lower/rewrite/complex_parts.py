"""Rewrites a graph so that it holds no complex value, and the rest of lowering need know of none.

Within a graph a complex value becomes two real ones. Where it passes in or out of a graph it is a real array
with one more axis of size 2, which has the same bytes.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from zyxf.graph import array_ops, complex_ops, dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.array_ops import ScatterParams
from zyxf.graph.control import SCAN, WHILE, ScanParams
from zyxf.graph.convolution import CONVOLUTION, contraction_params
from zyxf.graph.libraries import LibraryRoutine
from zyxf.graph.nodes import Graph, Node, Value, all_nodes, map_subgraphs
from zyxf.graph.opaque import Callback, HostFunction, Shapes
from zyxf.graph.types import ArrayType, other_axes, without_axes
from zyxf.lower.rewrite.complex_functions import FUNCTIONS, Pair, Real, modulus, multiply, ordered
from zyxf.lower.rewrite.inlining import Inliner

# One value if it is real, or else its real and imaginary parts.
Parts = tuple[Value, ...]


def without_complex(graph: Graph) -> Graph:
    values = (value for node in all_nodes(graph) for value in node.results)
    if not any(_is_complex(value.type) for value in (*graph.inputs, *values)):
        return graph
    return _Splitter().split(Inliner().rebuild(graph))


def _is_complex(type: ArrayType) -> bool:
    return dtypes.is_complex(type.dtype)


def _as_pairs(type: ArrayType) -> ArrayType:
    return ArrayType((*type.shape, 2), dtypes.real_part(type.dtype)) if _is_complex(type) else type


def _on_pairs(function: HostFunction, node: Node) -> HostFunction:
    def call(*arrays: np.ndarray, shapes: Shapes) -> Sequence[np.ndarray]:
        arguments = [
            np.ascontiguousarray(x).view(dtypes.storage(value.type.dtype))[..., 0]
            if _is_complex(value.type)
            else x
            for x, value in zip(arrays, node.operands)
        ]
        results = function(
            *arguments, shapes=[shape[: y.type.ndim] for shape, y in zip(shapes, node.results)]
        )
        return [np.stack([x.real, x.imag], -1) if np.iscomplexobj(x) else x for x in results]

    return call


class _Splitter(Inliner):
    def __init__(self) -> None:
        super().__init__()
        # The array of pairs that some parts were taken from, which need not be made again.
        self._wholes: dict[Parts, Value] = {}

    def split(self, graph: Graph) -> Graph:
        inputs = [Value(_as_pairs(value.type)) for value in graph.inputs]
        parts = {old: self._apart(new, old.type) for old, new in zip(graph.inputs, inputs)}
        for node in graph.nodes:
            self.source, operands = node.source, [parts[value] for value in node.operands]
            results = (
                self._step(node, operands) if node.primitive.several_results else [self._node(node, operands)]
            )
            parts.update(zip(node.results, results))
        return self.finish(inputs, [self._joined(parts[value]) for value in graph.outputs])

    def _apart(self, x: Value, type: ArrayType) -> Parts:
        if not _is_complex(type):
            return (x,)
        parts = tuple(self.reshape(self.sliced(x, type.ndim, part, 1), type.shape) for part in (0, 1))
        self._wholes[parts] = x
        return parts

    def _joined(self, parts: Parts) -> Value:
        if len(parts) == 1:
            return parts[0]
        if parts in self._wholes:
            return self._wholes[parts]
        columns = [self.reshape(part, (*part.type.shape, 1)) for part in parts]
        return self.emit(prim.CONCATENATE, *columns, axis=parts[0].type.ndim)

    def _step(self, node: Node, operands: list[Parts]) -> list[Parts]:
        params = map_subgraphs(node.params, lambda body: _Splitter().split(body))
        if isinstance(node.primitive, Callback):
            callback = Callback.params(node)
            types = tuple(map(_as_pairs, callback["types"]))
            params = {**params, "function": _on_pairs(callback["function"], node), "types": types}
        elif isinstance(node.primitive, LibraryRoutine):
            params = {**params, "types": tuple(map(_as_pairs, LibraryRoutine.params(node)["types"]))}
        results = self.add(node.primitive, list(map(self._joined, operands)), params)
        return [self._apart(new, old.type) for new, old in zip(results, node.results)]

    def _pair(self, parts: Parts) -> Pair:
        return Pair(*(Real(self, part) for part in parts))

    def _node(self, node: Node, operands: list[Parts]) -> Parts:
        primitive, params, result = node.primitive, node.params, node.result.type
        if not _is_complex(result) and all(len(parts) == 1 for parts in operands):
            return (self.emit(primitive, *(parts[0] for parts in operands), **params),)
        if primitive is prim.CONSTANT:
            z = prim.CONSTANT.params(node)["literal"].value
            return tuple(self.full(part, dtypes.real_part(result.dtype)) for part in (z.real, z.imag))
        if primitive is prim.CAST:
            return self._cast(operands[0], result)
        if primitive is complex_ops.COMPLEX:
            return operands[0] + operands[1]
        if primitive is complex_ops.MODULUS:
            return (modulus(self._pair(operands[0])).value,)
        if primitive in (complex_ops.REAL, complex_ops.IMAG):
            return (operands[0][primitive is complex_ops.IMAG],)
        if isinstance(primitive, scalar.ScalarOp) and primitive in FUNCTIONS:
            return _values(FUNCTIONS[primitive](*map(self._pair, operands)))
        if primitive in (scalar.LT, scalar.LE):
            return (ordered(primitive, *map(self._pair, operands)).value,)
        if array_ops.combiner_of(node) in (scalar.MAX, scalar.MIN):
            return self._extreme(node, operands)
        if primitive in (array_ops.MATMUL, CONVOLUTION):
            return self._bilinear(node, *operands)
        if array_ops.combiner_of(node) is scalar.MUL:
            return self._product(node, operands)
        # What is left moves, adds or compares each part alone.
        each = tuple(self.emit(primitive, *(x[part % len(x)] for x in operands), **params) for part in (0, 1))
        if primitive in (scalar.EQ, scalar.NE):
            return (self.emit(scalar.AND if primitive is scalar.EQ else scalar.OR, *each),)
        return each

    def _cast(self, parts: Parts, result: ArrayType) -> Parts:
        converted = [self.cast(part, dtypes.real_part(result.dtype)) for part in parts]
        if not _is_complex(result):
            return (self.emit(scalar.OR, *converted) if result.dtype == dtypes.BOOL else converted[0],)
        return (*converted, self.full(0, converted[0].type.dtype, result.shape))[:2]

    def _bilinear(self, node: Node, a: Parts, b: Parts) -> Parts:
        params = {**node.params, "dtype": dtypes.real_part(contraction_params(node)["dtype"])}
        (rr, ri), (ir, ii) = ([self.emit(node.primitive, x, y, **params) for y in b] for x in a)
        return self.emit(scalar.SUB, rr, ii), self.emit(scalar.ADD, ri, ir)

    def _extreme(self, node: Node, operands: list[Parts]) -> Parts:
        """Finds the best real part, and then the best imaginary part of those that have it. NaN wins."""
        primitive, params, op = node.primitive, node.params, array_ops.combiner_of(node)
        assert op is not None
        z = _spread_nan(self._pair(operands[0]))
        if primitive is array_ops.CUMULATIVE:
            return self._running(
                functools.partial(_better, op), _values(z), array_ops.CUMULATIVE.params(node)["axis"]
            )
        if primitive is array_ops.REDUCE:
            best, shape = self.emit(primitive, z.re.value, **params), z.re.value.type.shape
            everywhere = Real(
                self,
                self.arranged(best, other_axes(len(shape), array_ops.REDUCE.params(node)["axes"]), shape),
            )
            return best, self.emit(primitive, _contender(op, z, everywhere).value, **params)
        w, places = _spread_nan(self._pair(operands[1])), [index for (index,) in operands[2:]]
        best = self.emit(primitive, z.re.value, w.re.value, *places, **params)
        scatter = array_ops.SCATTER.params(node)
        met = self.emit(array_ops.GATHER, best, *places, axes=scatter["axes"], unique=scatter["unique"])
        old, new = _contender(op, z, Real(self, best)), _contender(op, w, Real(self, met))
        return best, self.emit(primitive, old.value, new.value, *places, **params)

    def _product(self, node: Node, operands: list[Parts]) -> Parts:
        if node.primitive is array_ops.SCATTER:
            return self._scatter_product(array_ops.SCATTER.params(node), *operands)
        if node.primitive is array_ops.CUMULATIVE:
            return self._running(multiply, operands[0], array_ops.CUMULATIVE.params(node)["axis"])
        shape, axes = node.operands[0].type.shape, array_ops.REDUCE.params(node)["axes"]
        kept, length = without_axes(shape, axes), dims.product(shape[axis] for axis in axes)
        order = other_axes(len(shape), axes) + axes
        rows = tuple(self.reshape(self.transpose(part, order), (*kept, length)) for part in operands[0])
        totals = self._running(multiply, rows, len(kept))
        return tuple(self.reshape(self.sliced(part, len(kept), length - 1, 1), kept) for part in totals)

    def _running(self, combine: Callable[[Pair, Pair], Pair], parts: Parts, axis: int) -> Parts:
        """Each round takes in the result that ends twice as far back."""
        length, distance = parts[0].type.shape[axis], 1
        if not isinstance(length, int):
            return self._running_in_a_loop(combine, parts, axis)
        while distance < length:
            parts = self._round(combine, parts, axis, self.full(distance, dtypes.INT64))
            distance *= 2
        return parts

    def _round(
        self, combine: Callable[[Pair, Pair], Pair], parts: Parts, axis: int, distance: Value
    ) -> Parts:
        shape = parts[0].type.shape
        positions = [
            self.arranged(self.emit(prim.IOTA, size=size, dtype=dtypes.INT64), [at], shape)
            for at, size in enumerate(shape)
        ]
        positions[axis] = self.emit(scalar.SUB, positions[axis], distance)
        params = {"axes": tuple(range(len(shape))), "unique": False}
        earlier = self._pair(tuple(self.emit(array_ops.GATHER, x, *positions, **params) for x in parts))
        so_far = self._pair(parts)
        return _values(combine(earlier, so_far).unless(Real(self, positions[axis]) < 0, so_far))

    def _running_in_a_loop(self, combine: Callable[[Pair, Pair], Pair], parts: Parts, axis: int) -> Parts:
        initial = [self.full(1, dtypes.INT64), *parts]
        carries, test, step = [Value(x.type) for x in initial], _Splitter(), _Splitter()
        going = test.emit(scalar.LT, carries[0], test.number(parts[0].type.shape[axis], dtypes.INT64))
        condition, carries = test.finish(carries, [going]), [Value(x.type) for x in initial]
        stepped = step._round(combine, tuple(carries[1:]), axis, carries[0])
        body = step.finish(carries, [step.emit(scalar.ADD, carries[0], carries[0]), *stepped])
        names = ("distance", "real", "imaginary")
        return tuple(
            self.add(WHILE, initial, {"condition": condition, "body": body, "constants": 0, "names": names})
        )[1:]

    def _scatter_product(self, params: ScatterParams, x: Parts, updates: Parts, *indices: Parts) -> Parts:
        places = [index for (index,) in indices]
        if not params["unique"] and places[0].type.size != 1:
            return self._scatter_product_in_turn(params, x, [*updates, *places])
        old = tuple(
            self.emit(array_ops.GATHER, part, *places, axes=params["axes"], unique=True) for part in x
        )
        new = _values(multiply(self._pair(old), self._pair(updates)))
        return tuple(
            self.emit(array_ops.SCATTER, *pair, *places, **{**params, "op": None}) for pair in zip(x, new)
        )

    def _scatter_product_in_turn(self, params: ScatterParams, x: Parts, sequences: list[Value]) -> Parts:
        """`sequences` holds the updates' parts, and then the indices."""
        count, rank = sequences[-1].type.size, sequences[-1].type.ndim
        rows = [self.reshape(value, (count, *value.type.shape[rank:])) for value in sequences]
        inputs = [Value(v.type) for v in x] + [Value(v.type.with_shape(v.type.shape[1:])) for v in rows]
        step, (real, imaginary, *row) = _Splitter(), inputs
        updated = step._scatter_product(params, (real, imaginary), tuple(row[:2]), *((i,) for i in row[2:]))
        body = step.finish(inputs, updated)
        loop: ScanParams = {"body": body, "length": count, "reverse": False, "constants": 0, "carries": 2}
        return tuple(self.add(SCAN, [*x, *rows], loop))


def _spread_nan(z: Pair) -> Pair:
    return z.unless(z.re.apply(scalar.NE, z.re).apply(scalar.OR, z.im.apply(scalar.NE, z.im)), [math.nan] * 2)


def _contender(op: scalar.ScalarOp, z: Pair, best: Real) -> Real:
    """The imaginary part of `z`, or one that cannot win if its real part loses to `best`."""
    return z.im.unless(z.re < best, -math.inf) if op is scalar.MAX else z.im.unless(best < z.re, math.inf)


def _better(op: scalar.ScalarOp, z: Pair, w: Pair) -> Pair:
    best = z.re.apply(op, w.re)
    return Pair(best, _contender(op, z, best).apply(op, _contender(op, w, best)))


def _values(pair: Pair) -> Parts:
    return pair.re.value, pair.im.value
