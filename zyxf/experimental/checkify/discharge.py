"""Turns the checks of a graph, which are effects, into an `Error` among its results."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.bounds import BoundsReport, has_checks, is_check
from zyxf.core.tracing import Closed, apply, interpret, reapply, replay, to_array, trace_body
from zyxf.experimental.checkify.categories import Categories, OOBError, float_checks
from zyxf.experimental.checkify.floats import FloatChecker, has_users_code
from zyxf.experimental.checkify.outcomes import (
    Collector,
    Error,
    Failure,
    Layout,
    first_of,
    init_error,
    slots_for,
    unbatched,
)
from zyxf.graph.calls import CHECKPOINT, CUSTOM_JVP, JIT, ROUTINE, CustomJvpParams, body_of
from zyxf.graph.control import COND, SCAN, WHILE
from zyxf.graph.lists import sections
from zyxf.graph.nodes import Graph, Node, remove_dead_nodes
from zyxf.graph.opaque import EFFECT_CALLBACK
from zyxf.graph.types import ArrayType
from zyxf.transforms.arguments import memoised
from zyxf.transforms.interpreters.jvp import Dual, Tangent, called_through
from zyxf.transforms.rules.bodies import apply_cond, apply_scan, apply_while
from zyxf.transforms.rules.routines import routine_of

Outcome = tuple[list[Array], Error]


class _Checked(NamedTuple):
    """A graph whose outputs end with the arrays of an error."""

    closed: Closed
    layout: Layout
    # How many outputs come before those.
    own_outputs: int

    def outcome(self, outputs: Sequence[Array]) -> Outcome:
        return list(outputs[: self.own_outputs]), Error(self.layout, outputs[self.own_outputs :])

    def __call__(self, arguments: Sequence[Array]) -> Outcome:
        return self.outcome(replay(self.closed.graph, [*self.closed.captures, *arguments]))

    def error_alone(self, arguments: Sequence[Array]) -> Error:
        """For a graph that also runs elsewhere. No effect is repeated, and no derivative is asked for."""
        graph = self.closed.graph
        needed = remove_dead_nodes(
            Graph(graph.inputs, graph.nodes, graph.outputs[self.own_outputs :]), effects=False
        )
        return Error(self.layout, replay(needed, [*self.closed.captures, *map(ops.stop_gradient, arguments)]))

    def results_alone(self) -> Closed:
        graph = self.closed.graph
        needed = remove_dead_nodes(Graph(graph.inputs, graph.nodes, graph.outputs[: self.own_outputs]))
        return Closed(needed, self.closed.captures)


def discharge(graph: Graph, arguments: Sequence[Array], categories: Categories) -> Outcome:
    """Apply the nodes of `graph`. The error is the first failure that is in one of the `categories`."""
    collector = Collector()
    floats = FloatChecker(graph, categories, collector) if categories & float_checks else None

    def step(node: Node, operands: list[Array]) -> list[Array]:
        if is_check(node):
            collector.add(_of_check(node, operands, categories))
            return []
        is_users = floats is not None and has_users_code(node)
        if is_users or has_checks(Graph((), (node,), ())):
            inner = categories if is_users else categories - float_checks
            results, error = _RULES.get(node.primitive, _other_call)(node, operands, inner)
            collector.add(error)
        else:
            results = reapply(node, operands)
        if floats is not None and not is_users:
            floats.visit(node, operands, results)
        return results

    return interpret(graph, dict(zip(graph.inputs, arguments, strict=True)), step), collector.error


def _checked(graph: Graph, categories: Categories) -> _Checked:
    def derive() -> _Checked:
        layouts = []

        def run(*arguments: Array) -> list[Array]:
            results, error = discharge(graph, arguments, categories)
            layouts.append(error._layout)
            return results + error._arrays

        return _Checked(trace_body(run, graph.input_types, "checkify"), layouts[0], len(graph.outputs))

    return memoised(graph, ("checkify", categories), derive)


@dataclass(frozen=True)
class _OutOfBounds:
    report: BoundsReport

    def __call__(self, outcome: Array) -> str:
        return f"out-of-bounds indexing: {self.report.message(np.asarray(outcome))}"


def _of_check(node: Node, operands: list[Array], categories: Categories) -> Error:
    function = EFFECT_CALLBACK.params(node)["function"]
    if isinstance(function, Layout):
        wanted = [failure.category in categories for failure in function.failures]
        if not any(wanted):
            return init_error
        if not all(wanted):
            codes = to_array(np.arange(len(wanted) + 1, dtype=np.int32) * np.array([False, *wanted]))
            operands = [ops.gather(codes, operands[:1], (0,)), *operands[1:]]
        return Error(function, operands)
    assert isinstance(function, BoundsReport)
    if OOBError not in categories:
        # It is there for `debug_bounds`, or for a `checkify` further out.
        reapply(node, operands)
        return init_error
    if function.operation == "switch":
        # Programs count on its clamping.
        return init_error
    collector, failed = Collector(), ops.reshape(ops.slice_axis(operands[0], 0, 0, 1), ())
    collector.check(failed, Failure(OOBError, _OutOfBounds(function), tuple(slots_for(operands))), operands)
    return collector.error


def _types(arrays: Sequence[Array]) -> list[ArrayType]:
    return [x._type for x in arrays]


def _unless_failed(earlier: Sequence[Array], later: Error) -> list[Array]:
    """Of two errors with one layout, the arrays of the first that failed. `earlier` may be batched."""
    if not earlier:
        return []
    passed = ops.eq(earlier[0], 0)
    return [
        ops.select(ops.broadcast(passed, old.shape, range(passed.ndim)), new, old)
        for old, new in zip(earlier, later._arrays)
    ]


def _scan(node: Node, operands: list[Array], categories: Categories) -> Outcome:
    params = SCAN.params(node)
    body, count = _checked(params["body"], categories), params["carries"]
    constants, carries, sequences = sections(operands, params["constants"], count)
    start = body.layout.passed()._arrays

    def step(*arguments: Array) -> list[Array]:
        so_far, own = sections(arguments, len(start))
        results, error = body([*constants, *own])
        return _unless_failed(so_far, error) + results

    closed = trace_body(step, _types(start) + params["body"].input_types[len(constants) :], "checkify")
    final, rows = apply_scan(closed, [], start + carries, sequences, params["length"], params["reverse"])
    return final[len(start) :] + rows, Error(body.layout, final[: len(start)])


def _while(node: Node, operands: list[Array], categories: Categories) -> Outcome:
    params = WHILE.params(node)
    condition, body = (_checked(graph, categories) for graph in (params["condition"], params["body"]))
    constants, carries = sections(operands, params["constants"])
    passed = first_of([condition.layout.passed(), body.layout.passed()])
    # A condition for each batch element needs its axes on every carry.
    batch = params["condition"].output_types[0].shape
    start = [ops.broadcast_to(x, (*batch, *x.shape)) for x in passed._arrays]

    def test(*arguments: Array) -> list[Array]:
        return condition([*constants, *arguments[len(start) :]])[0]

    def step(*arguments: Array) -> list[Array]:
        so_far, own = sections(arguments, len(start))
        results, error = body(constants + own)
        return _unless_failed(so_far, first_of([condition.error_alone(constants + own), error])) + results

    types = _types(start) + params["body"].input_types[len(constants) :]
    tested, stepped = (trace_body(function, types, "checkify") for function in (test, step))
    final = apply_while(tested, stepped, [], start + carries, [*["the error"] * len(start), *params["names"]])
    errors, results = sections(final, len(start))
    last_test = condition.error_alone(constants + results)
    return results, first_of([unbatched(Error(passed._layout, errors)), last_test])


def _cond(node: Node, operands: list[Array], categories: Categories) -> Outcome:
    graphs = COND.params(node)["branches"]
    branches = [_checked(graph, categories) for graph in graphs]
    passed = [branch.layout.passed() for branch in branches]

    def run(chosen: int, *arguments: Array) -> list[Array]:
        results, error = branches[chosen](arguments)
        joint = first_of([*passed[:chosen], error, *passed[chosen + 1 :]])
        return results + joint._arrays

    closed = [trace_body(functools.partial(run, n), g.input_types, "checkify") for n, g in enumerate(graphs)]
    results, arrays = sections(apply_cond(operands[0], closed, operands[1:]), len(node.results))
    return results, Error(first_of(passed)._layout, arrays)


def _jit(node: Node, operands: list[Array], categories: Categories) -> Outcome:
    return _checked(body_of(node), categories)(operands)


def _checkpoint(node: Node, operands: list[Array], categories: Categories) -> Outcome:
    body = _checked(body_of(node), categories)
    params = {**node.params, "body": body.closed.graph}
    return body.outcome(apply(node.primitive, [*body.closed.captures, *operands], params))


def _call_unchecked(
    categories: Categories, function: Callable[..., list[Array]], *arrays: Array
) -> list[Array]:
    graph, captures = trace_body(function, _types(arrays), "checkify")
    return discharge(graph, [*captures, *arrays], categories - float_checks)[0]


def _custom_jvp(node: Node, operands: list[Array], categories: Categories) -> Outcome:
    """The error's layout is fixed before the rule is traced, so it comes from the function alone."""
    body = _checked(body_of(node), categories)
    skipped = len(body.closed.captures)
    quiet = functools.partial(_call_unchecked, categories)

    def rule(primals: Sequence[Array], tangents: Sequence[Tangent]) -> list[Dual]:
        duals = called_through(quiet, CUSTOM_JVP.params(node)["rule"], primals[skipped:], tangents[skipped:])
        return duals + [Dual(x, None) for x in body.error_alone(primals[skipped:])._arrays]

    arguments = [*body.closed.captures, *operands]
    return body.outcome(apply(CUSTOM_JVP, arguments, CustomJvpParams(body=body.closed.graph, rule=rule)))


def _other_call(node: Node, operands: list[Array], categories: Categories) -> Outcome:
    """A call with rules of its own keeps its results as they are, and its checks run beside it."""
    body = _checked(body_of(node), categories)
    graph, captures = body.results_alone()
    if node.primitive is ROUTINE:
        routine = routine_of(node).with_maps(lambda f: functools.partial(_call_unchecked, categories, f))
        results = routine(*operands[ROUTINE.params(node)["captures"] :])
    elif captures:
        return body(operands)
    else:
        results = apply(node.primitive, operands, {**node.params, "body": graph})
    return results, body.error_alone(operands)


_RULES = {
    SCAN: _scan,
    WHILE: _while,
    COND: _cond,
    JIT: _jit,
    CHECKPOINT: _checkpoint,
    CUSTOM_JVP: _custom_jvp,
}
