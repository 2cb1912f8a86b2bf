"""Taylor-mode differentiation: many derivatives along one curve, at a cost polynomial in their number.

Products and quotients have their own recurrences. Any other operation's series is the integral of its
tangent, and its rule for `jvp` gives that tangent in terms of series that are known to one order less.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.tracing import interpret, reapply, trace_body
from zyxf.core.uses import NotConcrete
from zyxf.graph import dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.array_ops import GATHER, MATMUL
from zyxf.graph.calls import CHECKPOINT, JIT, body_of
from zyxf.graph.convolution import CONVOLUTION
from zyxf.graph.nodes import Node, Value
from zyxf.transforms.arguments import flatten_arrays, name_of
from zyxf.transforms.autodiff.derivatives import WithAux, checked_tangents, finished
from zyxf.transforms.interpreters.jvp import JVP_RULES, Tangent, add_tangents, jvp_graph
from zyxf.transforms.interpreters.recording import RecordingTrace

__all__ = ["jet"]

_BILINEAR = {scalar.MUL, MATMUL, CONVOLUTION}
# Linear near almost every point, so each coefficient passes through as a tangent does.
_LINEAR = {scalar.ADD, scalar.SUB, scalar.NEG, scalar.SELECT, scalar.MAX, scalar.MIN, scalar.ABS, GATHER}
_LINEAR |= {prim.CAST, prim.RESHAPE, prim.TRANSPOSE, prim.BROADCAST, prim.SLICE, prim.PAD, prim.CONCATENATE}


class _Series:
    """A power series whose coefficients are computed when they are first asked for. None is a zero."""

    def __init__(self, value: Callable[[], Array], term: Callable[[int], Tangent] | None = None) -> None:
        self._value, self._term, self._known = value, term, dict[int, Tangent]()
        self.varies = term is not None

    @functools.cached_property
    def value(self) -> Array:
        return self._value()

    def __getitem__(self, order: int) -> Tangent:
        if order == 0:
            return self.value
        if order not in self._known and self._term is not None:
            self._known[order] = self._term(order)
        return self._known.get(order)

    def derivative(self) -> "_Series":
        def first() -> Array:
            slope = self[1]
            return ops.zeros(self.value._type) if slope is None else slope

        return _Series(first, lambda order: _scaled(self[order + 1], order + 1))


def _scaled(term: Tangent, factor: float) -> Tangent:
    return term if term is None or factor == 1 else ops.mul(term, float(factor))


def _known(value: Array, terms: Sequence[Tangent] = ()) -> _Series:
    varies = any(term is not None for term in terms)
    return _Series(lambda: value, (lambda order: terms[order - 1]) if varies else None)


def _convolved(
    multiply: Callable[[Array, Array], Array], x: _Series, y: _Series, order: int, first: int
) -> Tangent:
    """The coefficient of a product, without the orders of `x` that are below `first`."""
    orders = [k for k in range(first, order + 1) if (k == 0 or x.varies) and (k == order or y.varies)]
    pairs = [(x[k], y[order - k]) for k in orders]
    return add_tangents(*(multiply(a, b) for a, b in pairs if a is not None and b is not None))


def _tangents(node: Node, operands: Sequence[_Series], results: Sequence[_Series]) -> list[_Series | None]:
    """The derivatives of the results' series."""
    graph = trace_body(lambda *xs: reapply(node, xs), [x.type for x in node.operands], "jet").graph
    (rule, captures), nonzero = jvp_graph(graph, tuple(x.varies for x in operands))
    # Where the rule uses a result, it gets the series that is being defined, and not a copy.
    own = dict(zip(rule.outputs, results))

    def step(inner: Node, arguments: list[_Series]) -> list[_Series]:
        return [own.get(value, series) for value, series in zip(inner.results, _apply(inner, arguments))]

    inputs = [*map(_known, captures), *operands, *(x.derivative() for x in operands if x.varies)]
    slopes = iter(interpret(rule, dict(zip(rule.inputs, inputs, strict=True)), step)[len(results) :])
    return [next(slopes) if flag else None for flag in nonzero]


def _apply(node: Node, operands: list[_Series]) -> list[_Series]:
    is_varied = any(x.varies for x in operands)
    if is_varied and node.primitive in (JIT, CHECKPOINT):
        return interpret(body_of(node), dict(zip(body_of(node).inputs, operands, strict=True)), _apply)
    values = functools.cache(lambda: reapply(node, [x.value for x in operands]))
    tangents = functools.cache(lambda: _tangents(node, operands, results))

    def term(place: int, order: int) -> Tangent:
        if node.primitive in _BILINEAR:
            return _convolved(lambda a, b: reapply(node, [a, b])[0], operands[0], operands[1], order, 0)
        if node.primitive is scalar.DIV:
            excess = _convolved(ops.mul, operands[1], results[0], order, 1)
            top = add_tangents(operands[0][order], _scaled(excess, -1))
            return None if top is None else reapply(node, [_like(top, results[0]), operands[1].value])[0]
        if node.primitive in _LINEAR:
            terms = [x[order] for x in operands]
            if all(each is None for each in terms):
                return None
            return JVP_RULES[node.primitive](node, [x.value for x in operands], terms)[0].tangent
        slope = tangents()[place]
        return None if slope is None else _scaled(slope[order - 1], 1 / order)

    def series(place: int, result: Value) -> _Series:
        varies = is_varied and dtypes.is_inexact(result.type.dtype)
        return _Series(lambda: values()[place], functools.partial(term, place) if varies else None)

    results = [series(place, result) for place, result in enumerate(node.results)]
    return results


def _like(term: Array, series: _Series) -> Array:
    return ops.broadcast_to(term, series.value.shape)


class _JetTrace(RecordingTrace[_Series]):
    def __init__(self, name: str, order: int) -> None:
        def step(node: Node, operands: list[_Series]) -> list[_Series]:
            if not any(x.varies for x in operands) or not node.results:
                return list(map(_known, reapply(node, [x.value for x in operands])))
            if node.primitive in (JIT, CHECKPOINT):
                return interpret(body_of(node), dict(zip(body_of(node).inputs, operands, strict=True)), step)
            # Each node is finished before the next, so that recursion never spans the program.
            return [_known(y.value, [y[k + 1] for k in range(order)]) for y in _apply(node, operands)]

        super().__init__(name, _known, step)

    def array_for(self, meaning: _Series) -> Array:
        return self.argument(meaning.value._type, meaning) if meaning.varies else meaning.value

    def lower_value(self, value: Value, loses_derivative: bool) -> Array:
        series = self.meaning(value)
        if series.varies and loses_derivative:
            raise NotConcrete(
                f"it is being differentiated by {self.name}, and its series would be lost. "
                "Compute with zyxf.numpy, or apply zyxf.lax.stop_gradient to it first."
            )
        return series.value


def jet(
    fun: Callable[..., Any],
    primals: Sequence[Any],
    series: Sequence[Sequence[Any]],
    factorial_scaled: bool = True,
) -> tuple[Any, Any]:
    """The value and the first few derivatives of `fun` along a curve, from those of the curve.

    Nested `jvp` gives the same, at a cost that doubles with each order. Here that holds only within loops and
    branches.

    Args:
        fun: The function. Its arguments and its result may be pytrees of arrays.
        primals: A tuple of the arguments: the point at which the curve starts.
        series: For each argument, a sequence of its derivatives along the curve, from the first on. All have
            one length.
        factorial_scaled: If False, the terms that are given and returned are Taylor coefficients: the `k`th
            derivative over `k!`.

    Returns:
        The result, and a pytree like it that has a list of derivatives in place of each array.

    Example:
        >>> from zyxf.experimental.jet import jet
        >>> value, derivatives = jet(lambda x: x**3, (2.0,), ((1.0, 0.0, 0.0),))
        >>> print(value, *derivatives)
        8.0 12.0 12.0 6.0
    """
    lengths = {len(terms) for terms in series}
    if len(series) != len(primals) or len(lengths) != 1:
        raise ValueError(
            f"jet needs a series of one length for each of its {len(primals)} primals, but got lengths "
            f"{[len(terms) for terms in series]}."
        )
    arrays, structure = flatten_arrays(tuple(primals), "primals")
    types, factors = [x._type for x in arrays], [math.factorial(k + 1) for k in range(lengths.pop())]
    factors = factors if factorial_scaled else [1] * len(factors)
    by_order = [checked_tangents(terms, structure, types, "series") for terms in zip(*series)]
    arguments = [
        _known(x, [_scaled(terms[place], 1 / factor) for terms, factor in zip(by_order, factors)])
        for place, x in enumerate(arrays)
    ]
    function = WithAux(fun, structure, False)
    with _JetTrace(f"jet({name_of(fun)})", len(factors)) as trace:
        results = trace.finish(function(*map(trace.array_for, arguments)))
    rebuild = function.flat.result_structure.unflatten
    return rebuild(y.value for y in results), rebuild(
        [finished(_scaled(y[k + 1], factor), y.value._type) for k, factor in enumerate(factors)]
        for y in results
    )
