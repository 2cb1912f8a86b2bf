"""Runs what a function can compute from its known arguments, and traces the rest."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from zyxf.core.array import Array
from zyxf.core.avals import ShapedArray, type_in
from zyxf.core.tracing import to_array
from zyxf.core.uses import NotConcrete
from zyxf.graph.lists import selected
from zyxf.graph.nodes import Graph, Value
from zyxf.transforms.external.jaxprs import Jaxpr, view_of
from zyxf.transforms.external.linear_util import WrappedFun
from zyxf.transforms.interpreters.partial_eval import LinearTrace
from zyxf.transforms.staging.jit import make_jaxpr
from zyxf.transforms.staging.stages import typeof

__all__ = ["PartialVal", "dce_jaxpr", "trace_to_jaxpr_dynamic", "trace_to_jaxpr_nounits"]


class PartialVal(NamedTuple):
    """A value that is known, as `(None, value)`, or of which only the type is, as `(aval, None)`."""

    aval: ShapedArray | None
    const: Any

    @classmethod
    def known(cls, const: Any) -> "PartialVal":
        """One with this value."""
        return cls(None, const)

    @classmethod
    def unknown(cls, aval: ShapedArray) -> "PartialVal":
        """One of this type."""
        return cls(aval, None)

    def is_known(self) -> bool:
        """Whether it has a value."""
        return self.aval is None

    def get_known(self) -> Any:
        """Its value, or None."""
        return self.const

    def get_aval(self) -> ShapedArray:
        """Its type, known or not."""
        return typeof(self.const) if self.aval is None else self.aval


class _UnknownsTrace(LinearTrace):
    def lower_value(self, value: Value, loses_derivative: bool) -> Array:
        raise NotConcrete("they depend on an argument that partial evaluation was told is unknown.")


def trace_to_jaxpr_nounits(
    fun: WrappedFun, pvals: Sequence[PartialVal], instantiate: bool | Sequence[bool] = False
) -> tuple[Jaxpr, list[PartialVal], list[Any]]:
    """Call a function of flat arguments, of which some are unknown.

    Args:
        fun: A function from `extend.linear_util.wrap_init` that returns a list.
        pvals: Its arguments.
        instantiate: For all the results or for each, whether it counts as unknown even if it is known.

    Returns:
        A jaxpr from the unknown arguments to the unknown results, every result, and the jaxpr's consts.

    Example:
        >>> pe, scalar = zyxf.interpreters.partial_eval, zyxf.typeof(1.0)
        >>> fun = zyxf.extend.linear_util.wrap_init(lambda x, y: [x + 1, x * y])
        >>> arguments = [pe.PartialVal.known(2), pe.PartialVal.unknown(scalar)]
        >>> _, results, _ = pe.trace_to_jaxpr_nounits(fun, arguments)
        >>> [result.get_known() for result in results]
        [3, None]
    """
    with _UnknownsTrace("partial evaluation") as trace:
        results = fun.call_wrapped(
            *(x if aval is None else trace.new_input(type_in(aval)) for aval, x in pvals)
        )
        forced = _for_each(instantiate, results)
        unknown = [trace.owns(result) or flag for result, flag in zip(results, forced, strict=True)]
        closed = view_of(trace.close(list(map(to_array, selected(results, unknown)))))
    outputs = [
        PartialVal.unknown(typeof(x)) if flag else PartialVal.known(x) for x, flag in zip(results, unknown)
    ]
    return closed.jaxpr, outputs, closed.consts


def trace_to_jaxpr_dynamic(
    fun: WrappedFun, in_avals: Sequence[ShapedArray]
) -> tuple[Jaxpr, list[ShapedArray], list[Any]]:
    """The jaxpr of all that a function of flat arguments does, its results' types, and its consts."""
    closed = make_jaxpr(fun.call_wrapped)(*in_avals)
    return closed.jaxpr, list(closed.out_avals), list(closed.consts)


def dce_jaxpr(
    jaxpr: Jaxpr, used_outputs: bool | Sequence[bool], instantiate: bool | Sequence[bool] = False
) -> tuple[Jaxpr, list[bool]]:
    """A jaxpr with only the `used_outputs` and what they and its effects need, and which `invars` it keeps.

    It also keeps those that are flagged in `instantiate`, and all its `constvars`. An equation stays whole.
    """
    graph, count = jaxpr._graph, len(jaxpr.constvars)
    outputs = selected(graph.outputs, _for_each(used_outputs, graph.outputs))
    needed = {*outputs, *graph.inputs[:count]}
    needed.update(selected(graph.inputs[count:], _for_each(instantiate, graph.inputs[count:])))
    nodes = []
    for node in reversed(graph.nodes):
        if node.has_effect or not needed.isdisjoint(node.results):
            nodes.append(node)
            needed.update(node.operands)
    kept = [value in needed for value in graph.inputs]
    pruned = Graph(tuple(selected(graph.inputs, kept)), tuple(reversed(nodes)), tuple(outputs))
    return Jaxpr(pruned, count), kept[count:]


def _for_each(flags: bool | Sequence[bool], items: Sequence[Any]) -> Sequence[bool]:
    if not isinstance(flags, bool) and len(flags) != len(items):
        raise ValueError(f"Give one bool, or one for each of {len(items)} values, but got {len(flags)}.")
    return [flags] * len(items) if isinstance(flags, bool) else flags
