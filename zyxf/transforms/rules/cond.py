"""How transforms pass through a choice of branches."""

import functools
from collections.abc import Sequence
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.tracing import Closed, replay, trace_body
from zyxf.graph import dtypes
from zyxf.graph.control import COND, CondParams
from zyxf.graph.dims import Dim
from zyxf.graph.lists import presence, present, sections, selected, spread
from zyxf.graph.nodes import Graph, Node
from zyxf.transforms.interpreters.batching import MaybeBatched, batch_graph
from zyxf.transforms.interpreters.define import define_rules
from zyxf.transforms.interpreters.jvp import Dual, Tangent, jvp_graph, pair_up
from zyxf.transforms.interpreters.partial_eval import (
    LinearTrace,
    merge,
    partial_eval_graph,
)
from zyxf.transforms.interpreters.transpose import transpose_graph
from zyxf.transforms.rules.bodies import apply_cond, arguments_of, either, share_captures
from zyxf.transforms.rules.inactive_elements import guarded, may_check


def _jvp(node: Node, primals: list[Array], tangents: list[Tangent]) -> list[Dual]:
    branches, nonzero = COND.params(node)["branches"], presence(tangents[1:])
    in_any = either(*(jvp_graph(branch, nonzero).nonzero_outputs for branch in branches))
    joint = [jvp_graph(branch, nonzero, in_any).closed for branch in branches]
    return pair_up(apply_cond(primals[0], joint, primals[1:] + present(tangents)), in_any)


def _partial_eval(trace: LinearTrace, operands: Sequence[Array], params: CondParams) -> list[Array]:
    """Each known branch gives its own residuals, and zeros in place of the others'."""
    index, *arguments = operands
    if trace.owns(index):
        return trace.record_whole(COND, operands, params)
    unknown = tuple(map(trace.owns, arguments))
    in_any = either(*(partial_eval_graph(branch, unknown).unknown_outputs for branch in params["branches"]))
    branch_parts = [partial_eval_graph(branch, unknown, in_any) for branch in params["branches"]]
    known, count = [x for x in arguments if not trace.owns(x)], in_any.count(False)
    residual_types = [parts.known.graph.output_types[count:] for parts in branch_parts]

    def known_branch(chosen: int, *inputs: Array) -> list[Array]:
        graph, captures = branch_parts[chosen].known
        results, own = sections(replay(graph, [*captures, *inputs]), count)
        for number, types in enumerate(residual_types):
            results += own if number == chosen else map(ops.zeros, types)
        return results

    types = [value.type for value in arguments_of(branch_parts[0].known)]
    branches = [
        trace_body(functools.partial(known_branch, n), types, "linearize") for n in range(len(branch_parts))
    ]
    results, *computed = sections(apply_cond(index, branches, known), count, *map(len, residual_types))
    linear = [
        _closed_over(parts.linear, parts.residuals([*parts.known.captures, *known], own))
        for parts, own in zip(branch_parts, computed)
    ]
    graphs, residuals = share_captures(linear)
    linear_operands = [index, *residuals, *selected(arguments, unknown)]
    return merge(in_any, results, trace.record_whole(COND, linear_operands, {"branches": tuple(graphs)}))


def _closed_over(graph: Graph, leading: Sequence[Array]) -> Closed:
    """`graph` with its first inputs given. An array that is given twice is captured once."""
    return trace_body(
        lambda *rest: replay(graph, [*leading, *rest]), graph.input_types[len(leading) :], "linearize"
    )


def _transpose(node: Node, operands: list[Any], cotangents: list[Tangent]) -> list[Tangent]:
    index, *arguments = operands
    linear = tuple(argument is None for argument in arguments)
    branches = [
        transpose_graph(b, linear, presence(cotangents), force=True).closed
        for b in COND.params(node)["branches"]
    ]
    return [None, *spread(apply_cond(index, branches, present(arguments) + present(cotangents)), linear)]


def _batch(node: Node, operands: list[MaybeBatched], size: Dim) -> list[MaybeBatched]:
    index, *arguments = operands
    if index.batched:
        branches = COND.params(node)["branches"]
        results = _all_branches(branches, index.array, arguments, size)
        return [
            MaybeBatched(result, True) if position is None else arguments[position]
            for result, position in zip(results, _forwarded(branches))
        ]
    batched = tuple(argument.batched for argument in arguments)
    in_any = either(
        *(batch_graph(branch, batched, size).batched_outputs for branch in COND.params(node)["branches"])
    )
    mapped = [batch_graph(branch, batched, size, in_any).closed for branch in COND.params(node)["branches"]]
    return list(map(MaybeBatched, apply_cond(index.array, mapped, [x.array for x in arguments]), in_any))


def _forwarded(branches: Sequence[Graph]) -> list[int | None]:
    """For each result, the position of the argument that every branch returns as that, if there is one."""
    places = [{value: place for place, value in enumerate(branch.inputs)} for branch in branches]
    sources = zip(*([own.get(value) for value in branch.outputs] for own, branch in zip(places, branches)))
    return [found[0] if len(set(found)) == 1 else None for found in sources]


def _all_branches(
    branches: Sequence[Graph], index: Array, arguments: Sequence[MaybeBatched], size: Dim
) -> list[Array]:
    """Run every branch on the whole batch, and keep for each element the results of its own."""

    def where(chosen: Array, x: Array, y: Array) -> Array:
        return ops.select(ops.broadcast(chosen, x.shape, (0,)), x, y)

    results: list[Array] = []
    for number, branch in enumerate(branches):
        chosen = ops.eq(index, number)
        batched = tuple(x.batched or dtypes.is_inexact(x.array.dtype) for x in arguments)
        inputs = [x.stacked(size) if flag else x.array for x, flag in zip(arguments, batched)]
        # A branch may have no finite derivative for elements that do not take it, so none may flow from them.
        inputs = [where(chosen, x, ops.stop_gradient(x)) if dtypes.is_inexact(x.dtype) else x for x in inputs]
        if may_check(branch):
            branch, batched, inputs = guarded(branch), (True, *batched), [chosen, *inputs]
        graph, captures = batch_graph(branch, batched, size, (True,) * len(branch.outputs)).closed
        outputs = replay(graph, [*captures, *inputs])
        results = [where(chosen, new, old) for new, old in zip(outputs, results)] if number else outputs
    return results


define_rules(COND, jvp=_jvp, partial_eval=_partial_eval, transpose=_transpose, batch=_batch)
