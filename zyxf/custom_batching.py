"""Functions that tell `vmap` how to map them."""

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from zyxf import lax
from zyxf.core import pytree
from zyxf.core.array import Array
from zyxf.core.avals import aval_of
from zyxf.core.tracing import Closed, replay, state, trace_body
from zyxf.graph import dtypes
from zyxf.graph.dims import Dim
from zyxf.graph.lists import sections, selected, spread
from zyxf.graph.nodes import Graph
from zyxf.transforms.arguments import FlatFunction, checked_arrays, flatten_arrays, name_of, require_callable
from zyxf.transforms.autodiff.custom import by_position, require_pair
from zyxf.transforms.autodiff.linear_maps import linear_transpose
from zyxf.transforms.external import rules
from zyxf.transforms.external.primitive import Lowering, Primitive
from zyxf.transforms.interpreters.batching import MaybeBatched, batch_graph, stacked_type
from zyxf.transforms.interpreters.jvp import jvp_graph, or_zeros
from zyxf.transforms.interpreters.partial_eval import merge

__all__ = ["custom_vmap", "sequential_vmap"]

_FlatRule = Callable[[Dim, Sequence[MaybeBatched]], list[MaybeBatched]]
_CALL = Primitive("custom_vmap_call")
_CALL.multiple_results = True


class _Call(NamedTuple):
    name: str
    body: Graph
    rule: _FlatRule
    # How many of the leading operands the function closed over.
    captures: int


def _run(closed: Closed, arguments: Sequence[Array]) -> list[Array]:
    return replay(closed.graph, [*closed.captures, *arguments])


def _apply(*operands: Array, call: _Call) -> list[Array]:
    return replay(call.body, operands)


def _batch(axis: rules.AxisData, arrays: Sequence[Array], axes: Sequence[int | None], call: _Call) -> Any:
    results = call.rule(axis.size, [MaybeBatched(x, place is not None) for x, place in zip(arrays, axes)])
    return [x.array for x in results], [0 if x.batched else None for x in results]


def _tangents_of(graph: Graph, primals: Sequence[Array], tangents: Sequence[Any]) -> list[Array]:
    """Those of the inexact outputs. A tangent of None is zero."""
    inexact = tuple(dtypes.is_inexact(type.dtype) for type in graph.output_types)
    nonzero = tuple(tangent is not None for tangent in tangents)
    joint = jvp_graph(graph, nonzero, inexact).closed
    return _run(joint, [*primals, *selected(tangents, nonzero)])[len(inexact) :]


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], call: _Call) -> Any:
    """The tangents come from a second call, whose rule is the derivative of the first one's."""
    nonzero = [not isinstance(tangent, rules.Zero) for tangent in tangents]
    inexact = [dtypes.is_inexact(type.dtype) for type in call.body.output_types]

    def linear(*operands: Array) -> list[Array]:
        return _tangents_of(call.body, operands[: len(primals)], spread(operands[len(primals) :], nonzero))

    def rule(size: Dim, operands: Sequence[MaybeBatched]) -> list[MaybeBatched]:
        points, directions = sections(operands, len(primals))
        if not any(x.batched for x in points):
            # As under jacfwd, where the function itself is not mapped.
            mapped, flags = batch_graph(body, (False,) * len(kept) + tuple(x.batched for x in operands), size)
            return list(map(MaybeBatched, _run(mapped, [*kept, *(x.array for x in operands)]), flags))
        if any(nonzero[: call.captures]):
            raise NotImplementedError(f"{call.name} closes over a differentiated value. Make it an argument.")
        pairs = list(zip(points, spread(directions, nonzero)))
        batched = [x.batched or (t is not None and t.batched) for x, t in pairs]
        at = [x.stacked(size) if flag else x.array for x, flag in zip(points, batched)]
        along = [t and (t.stacked(size) if flag else t.array) for (_, t), flag in zip(pairs, batched)]
        mapped_results: list[bool] = []

        def mapped_call(*arrays: Array) -> list[Array]:
            results = call.rule(size, list(map(MaybeBatched, arrays, batched)))
            mapped_results.extend(x.batched for x in results)
            return [x.array for x in results]

        graph, captures = trace_body(mapped_call, [x._type for x in at], call.name)
        changes = _tangents_of(graph, [*captures, *at], [*[None] * len(captures), *along])
        return list(map(MaybeBatched, changes, selected(mapped_results, inexact)))

    operands = [*primals, *selected(tangents, nonzero)]
    body, kept = trace_body(linear, [x._type for x in operands], call.name)
    derivative = _Call(call.name, body, lambda size, mapped: rule(size, mapped[len(kept) :]), len(kept))
    return _CALL.bind(*primals, call=call), spread(_CALL.bind(*kept, *operands, call=derivative), inexact)


def _transpose(cotangents: Sequence[Any], *operands: Any, call: _Call) -> list[Any]:
    linear = [isinstance(x, rules.UndefinedPrimal) for x in operands]
    known = [x for x, flag in zip(operands, linear) if not flag]
    transposed = linear_transpose(
        lambda *unknown: replay(call.body, merge(linear, known, unknown)),
        *(x.aval for x in selected(operands, linear)),
    )
    given = (None if isinstance(x, rules.Zero) else x for x in cotangents)
    return spread(transposed(list(map(or_zeros, given, call.body.output_types))), linear)


_CALL.def_impl(_apply)
_CALL.def_abstract_eval(lambda *_, call: list(map(aval_of, call.body.output_types)))
_CALL._lowerings[None] = Lowering(_apply, multiple_results=True)
rules.fancy_primitive_batchers[_CALL] = _batch
rules.primitive_jvps[_CALL] = _jvp
rules.primitive_transposes[_CALL] = _transpose


class custom_vmap:
    """Decorate a function so that `vmap` calls a rule of yours in its place.

    Forward mode differentiates the rule. The backward pass of `vmap(grad(f))` is mapped without it.

    Args:
        fun: A function of pytrees of arrays. It must not close over a mapped value.

    Example:
        >>> @zyxf.custom_batching.custom_vmap
        ... def norm(x):
        ...     return jnp.sqrt(x @ x)
        >>> @norm.def_vmap
        ... def norms(axis_size, in_batched, rows):
        ...     return jnp.linalg.norm(rows, axis=1), True
        >>> print(zyxf.vmap(norm)(jnp.array([[3.0, 4.0], [0.0, 2.0]])))
        [5. 2.]
    """

    def __init__(self, fun: Callable[..., Any]) -> None:
        require_callable(fun, "custom_vmap")
        functools.update_wrapper(self, fun, updated=())
        self.fun = fun
        self.vmap_rule: Callable[..., Any] | None = None

    def def_vmap(self, vmap_rule: Callable[..., Any]) -> Callable[..., Any]:
        """Set `vmap_rule(axis_size, in_batched, *args)`, which returns `(result, out_batched)`.

        `in_batched` and `out_batched` are pytrees of bools, like the list of arguments and like the result.
        They say which arrays have the mapped axis, which comes first.
        """
        self.vmap_rule = vmap_rule
        return vmap_rule

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        name, vmap_rule = f"custom_vmap({name_of(self.fun)})", self.vmap_rule
        if vmap_rule is None:
            raise AttributeError(f"{name} has no rule. Give it one with def_vmap.")
        if not state.stack:
            return self.fun(*args, **kwargs)
        arrays, structure = flatten_arrays(
            list(by_position(self.fun, name, args, kwargs)), f"{name}'s argument "
        )
        flat = FlatFunction(self.fun, structure, name_of(self.fun))
        body, captures = trace_body(flat, [x._type for x in arrays], name)
        count = len(captures)

        def rule(size: Dim, operands: Sequence[MaybeBatched]) -> list[MaybeBatched]:
            if any(x.batched for x in operands[:count]):
                raise NotImplementedError(f"{name} closes over a mapped value. Make it an argument.")
            in_batched = structure.unflatten(x.batched for x in operands[count:])
            returned = vmap_rule(size, in_batched, *structure.unflatten(x.array for x in operands[count:]))
            result, out_batched = require_pair(returned, f"The rule of {name}", "out_batched")
            flags, flag_structure = pytree.flatten(out_batched)
            if flag_structure != flat.result_structure:
                raise ValueError(
                    f"The rule of {name} must give out_batched the result's structure, "
                    f"{flat.result_structure}, but gave {flag_structure}."
                )
            wanted = [
                stacked_type(type, size) if flag else type for type, flag in zip(body.output_types, flags)
            ]
            root = f"The rule of {name}: its result"
            results = checked_arrays(result, flat.result_structure, wanted, root, "the mapped function's")
            return list(map(MaybeBatched, results, map(bool, flags)))

        results = _CALL.bind(*captures, *arrays, call=_Call(name, body, rule, count))
        return flat.result_structure.unflatten(results)


def sequential_vmap(f: Callable[..., Any]) -> custom_vmap:
    """Decorate a function so that `vmap` runs it in a loop, one batch element at a time."""
    function = custom_vmap(f)

    @function.def_vmap
    def loop(axis_size: Dim, in_batched: Any, *args: Any) -> tuple[Any, Any]:
        flags, (leaves, structure) = pytree.flatten(in_batched)[0], pytree.flatten(args)
        shared = [x for x, flag in zip(leaves, flags) if not flag]
        result = lax.map(
            lambda rows: function(*structure.unflatten(merge(flags, shared, rows))), selected(leaves, flags)
        )
        return result, pytree.map_leaves(lambda _: True, result)

    return function
