"""`custom_jvp`: a function with a forward derivative of its own."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from zyxf.core import ops, pytree
from zyxf.core.array import Array
from zyxf.core.avals import type_in
from zyxf.core.tracing import apply
from zyxf.graph import dtypes
from zyxf.graph.calls import CUSTOM_JVP, CustomJvpParams
from zyxf.graph.dims import Dim
from zyxf.graph.lists import presence, present, selected, spread
from zyxf.graph.nodes import Node
from zyxf.transforms.arguments import flatten_arrays
from zyxf.transforms.autodiff.custom import (
    CustomCall,
    CustomFunction,
    FlatRule,
    require_pair,
)
from zyxf.transforms.autodiff.derivatives import checked_tangents
from zyxf.transforms.autodiff.zeros import SymbolicZero, shown
from zyxf.transforms.interpreters.batching import MaybeBatched, batch_graph, element_type, vmap_flat
from zyxf.transforms.interpreters.define import define_rules
from zyxf.transforms.interpreters.jvp import Dual, Tangent, or_zeros, pair_up
from zyxf.transforms.interpreters.partial_eval import inline_body


class custom_jvp(CustomFunction):
    """Give a function a forward derivative of your own, which `defjvp` then sets.

    Reverse mode transposes the rule, so it serves both modes, and must be linear in its tangents.

    Args:
        fun: The function.
        nondiff_argnums: The positions of arguments that are not differentiated, such as functions and
            settings. The rule gets them first.
        nondiff_argnames: The same, by name.

    Example:
        >>> @zyxf.custom_jvp
        ... def log1p_exp(x):
        ...     return jnp.log(1 + jnp.exp(x))
        >>> @log1p_exp.defjvp
        ... def rule(primals, tangents):
        ...     return log1p_exp(*primals), tangents[0] * nn.sigmoid(primals[0])
        >>> print(zyxf.grad(log1p_exp)(100.0))  # Without the rule it is NaN.
        1.0
    """

    jvp: Callable[..., Any] | None = None

    def defjvp(self, jvp: Callable[..., Any], symbolic_zeros: bool = False) -> Callable[..., Any]:
        """Set the rule.

        Args:
            jvp: Called as `jvp(*nondiff_args, primals, tangents)`, with two tuples that have an item for each
                other argument. It returns `(result, tangent)`.
            symbolic_zeros: Whether a tangent that is known to be zero comes as a
                `custom_derivatives.SymbolicZero`, and not as an array of zeros.

        Returns:
            `jvp`, so that this can be a decorator.
        """
        self.jvp, self.symbolic_zeros = jvp, symbolic_zeros
        return jvp

    def defjvps(self, *jvps: Callable[..., Any] | None) -> None:
        """Set the rule as one part for each argument. The result's tangent is the sum of the parts.

        Args:
            *jvps: Each is called as `jvp(tangent, result, *primals)`. None stands for a derivative of zero.
        """
        if self.nondiff_argnums:
            raise TypeError("defjvps cannot be used with nondiff_argnums. Use defjvp.")

        def rule(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
            result = self(*primals)
            leaves, structure = flatten_arrays(result, "result")
            totals = [or_zeros(None, leaf._type) for leaf in leaves]
            for position, (jvp, tangent) in enumerate(pair for pair in zip(jvps, tangents) if pair[0]):
                part = flatten_arrays(jvp(tangent, result, *primals), "tangent")[0]  # type: ignore[misc]
                totals = list(map(ops.add, totals, part)) if position else part
            return result, structure.unflatten(totals)

        self.defjvp(rule)

    def _rules(self) -> Sequence[Callable[..., Any]]:
        if self.jvp is None:
            raise AttributeError(f"{self} has no rule. Give it one with defjvp before calling it.")
        return [self.jvp]

    def _flat_rule(self, call: CustomCall) -> FlatRule:
        (jvp,), show = self._rules(), functools.partial(shown, symbolic_zeros=self.symbolic_zeros)

        def rule(primals: Sequence[Array], tangents: Sequence[Tangent]) -> list[Dual]:
            call.refuse_capture_tangents(tangents)
            captures, arguments = call.partition(primals)
            directions = map(show, call.partition(tangents)[1], [x._type for x in arguments])
            rebuild = call.argument_structure.unflatten
            with call.resumed(captures):
                pair = jvp(*call.fixed, rebuild(arguments), rebuild(directions))
                result, tangent = require_pair(pair, f"The rule of {call.name}", "tangent")
                results = call.checked_results(result)
                root = f"tangent from the rule of {call.name}"
                return list(map(Dual, results, _checked_changes(call, tangent, root)))

        return rule


def _checked_changes(call: CustomCall, returned: Any, root: str) -> list[Tangent]:
    leaves, structure = pytree.flatten(returned)
    is_zero = [isinstance(leaf, SymbolicZero) for leaf in leaves]
    # Zeros stand in for the symbolic ones while their types are checked.
    filled = structure.unflatten(
        ops.zeros(type_in(x.aval)) if zero else x for x, zero in zip(leaves, is_zero)
    )
    changes = checked_tangents(filled, call.result_structure, call.body.output_types, root, TypeError)
    return [None if zero else change for change, zero in zip(changes, is_zero)]


def _batch(node: Node, operands: list[MaybeBatched], size: Dim) -> list[MaybeBatched]:
    batched = tuple(operand.batched for operand in operands)
    # A float's tangent may vary though the float does not.
    floats = tuple(dtypes.is_inexact(result.type.dtype) for result in node.results)
    closed, is_batched = batch_graph(CUSTOM_JVP.params(node)["body"], batched, size, floats)
    skipped = len(closed.captures)

    def rule(primals: Sequence[Array], tangents: Sequence[Tangent]) -> list[Dual]:
        primals, tangents = primals[skipped:], tangents[skipped:]
        nonzero = presence(tangents)
        nonzero_results: list[bool] = []

        def one_element(*arrays: Array) -> list[Array]:
            duals = CUSTOM_JVP.params(node)["rule"](
                arrays[: len(primals)], spread(arrays[len(primals) :], nonzero)
            )
            nonzero_results.extend(dual.tangent is not None for dual in duals)
            return [dual.primal for dual in duals] + present([dual.tangent for dual in duals])

        values = list(
            map(MaybeBatched, [*primals, *present(tangents)], [*batched, *selected(batched, nonzero)])
        )
        results = vmap_flat(one_element, values, size, "vmap")
        flags = itertools.chain(is_batched, itertools.repeat(True))
        return pair_up(
            [x.stacked(size) if flag else _shared(x) for x, flag in zip(results, flags)], nonzero_results
        )

    arrays = [*closed.captures, *(operand.array for operand in operands)]
    return list(
        map(
            MaybeBatched, apply(CUSTOM_JVP, arrays, CustomJvpParams(body=closed.graph, rule=rule)), is_batched
        )
    )


def _shared(result: MaybeBatched) -> Array:
    """A rule's result that the function gives all elements alike, even if the rule computes it for each."""
    array, shape = result.array, result.array.shape[1:]
    if not result.batched:
        return array
    return (
        ops.zeros(element_type(array._type))
        if array.shape[0] == 0
        else ops.reshape(ops.slice_axis(array, 0, 0, 1), shape)
    )


define_rules(
    CUSTOM_JVP,
    jvp=lambda node, primals, tangents: CUSTOM_JVP.params(node)["rule"](primals, tangents),
    # Applied to tangents the function is linear, so it is transposed as it is written.
    partial_eval=inline_body,
    batch=_batch,
)
