"""How transforms pass through a scan."""

from collections.abc import Sequence
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.tracing import Closed, replay, trace_body
from zyxf.graph.control import SCAN, ScanParams
from zyxf.graph.dims import Dim
from zyxf.graph.lists import presence, present, sections, selected, spread
from zyxf.graph.nodes import Graph, Node, Value, dependents, remove_dead_nodes
from zyxf.transforms.interpreters.batching import MaybeBatched, batch_graph
from zyxf.transforms.interpreters.define import define_rules
from zyxf.transforms.interpreters.jvp import Dual, Tangent, add_tangents, jvp_graph, or_zeros
from zyxf.transforms.interpreters.partial_eval import (
    LinearTrace,
    PartialEval,
    merge,
    partial_eval_graph,
)
from zyxf.transforms.interpreters.transpose import transpose_replay
from zyxf.transforms.rules.bodies import Flags, apply_scan, arguments_of, fixed_point, joined, rewired


class _Scan:
    """The parameters of a scan, and how its operands and results divide."""

    def __init__(self, params: ScanParams) -> None:
        self.body = params["body"]
        self.constants, self.carries = params["constants"], params["carries"]
        self.length, self.reverse = params["length"], params["reverse"]

    def apply(
        self, body: Closed, constants: list[Array], carries: list[Array], sequences: list[Array]
    ) -> list[list[Array]]:
        """A scan like this one, of another body."""
        return apply_scan(body, constants, carries, sequences, self.length, self.reverse)

    def operands(self, items: Sequence[Any]) -> list[list[Any]]:
        return sections(items, self.constants, self.carries)

    def to_fixed_point(self, derive: Any, flags: Sequence[bool], outputs_field: str) -> tuple[Any, Flags]:
        """The result of `derive(body, flags, forced)` once it flags no more carries, and the flags."""
        constants, carries, sequences = self.operands(flags)
        rows = (False,) * (len(self.body.outputs) - self.carries)

        def attempt(carried: Flags) -> Any:
            return derive(self.body, joined(constants, carried, sequences), carried + rows)

        carried = fixed_point(
            carries, lambda carried: getattr(attempt(carried), outputs_field)[: self.carries]
        )
        return attempt(carried), joined(constants, carried, sequences)


def _jvp(node: Node, primals: list[Array], tangents: list[Tangent]) -> list[Dual]:
    """One loop carries the primals and the tangents together."""
    scan = _Scan(SCAN.params(node))
    (closed, nonzero_outputs), nonzero = scan.to_fixed_point(jvp_graph, presence(tangents), "nonzero_outputs")
    counts = [sum(flags) for flags in scan.operands(nonzero)]

    def paired(items: Sequence[Any]) -> list[list[Any]]:
        primal, tangent = scan.operands(items[: len(primals)]), sections(items[len(primals) :], *counts[:2])
        return [first + second for first, second in zip(primal, tangent)]

    rows = len(node.results) - scan.carries
    carry, row, carry_tangent, row_tangent = sections(closed.graph.outputs, scan.carries, rows, counts[1])
    body = rewired(closed, joined(*paired(arguments_of(closed))), carry + carry_tangent + row + row_tangent)
    changes = [or_zeros(t, x._type) for x, t, flag in zip(primals, tangents, nonzero) if flag]
    constants, carries, sequences = paired(primals + changes)
    final, stacks = scan.apply(body, constants, carries, sequences)
    results = final[: scan.carries] + stacks[:rows]
    return list(map(Dual, results, spread(final[scan.carries :] + stacks[rows:], nonzero_outputs)))


def _partial_eval(trace: LinearTrace, operands: Sequence[Array], params: ScanParams) -> list[Array]:
    scan = _Scan(params)
    parts, unknown = scan.to_fixed_point(
        partial_eval_graph, [trace.owns(x) for x in operands], "unknown_outputs"
    )
    by_kind = list(zip(scan.operands(operands), scan.operands(unknown)))
    known = [selected(arrays, [not flag for flag in flags]) for arrays, flags in by_kind]
    known_results, fixed, varying = _run_known_part(scan, parts, *known)

    constants, carries, sequences = (selected(arrays, flags) for arrays, flags in by_kind)
    residuals, *others = sections(parts.linear.inputs, len(parts.forwarded), len(constants) + len(carries))
    inputs = joined([residuals[r] for r in fixed], others[0], [residuals[r] for r in varying], others[1])
    body = Graph(inputs, parts.linear.nodes, parts.linear.outputs)
    linear_params: ScanParams = {
        **params,
        "body": body,
        "constants": len(fixed) + len(constants),
        "carries": len(carries),
    }
    linear_operands = [*fixed.values(), *constants, *carries, *varying.values(), *sequences]
    return merge(
        parts.unknown_outputs, known_results, trace.record_whole(SCAN, linear_operands, linear_params)
    )


def _run_known_part(
    scan: _Scan, parts: PartialEval, constants: list[Array], carries: list[Array], sequences: list[Array]
) -> tuple[list[Array], dict[int, Array], dict[int, Array]]:
    """Returns the known results, the residuals that all steps share, and the stacked ones, by number."""
    graph, constants = parts.known.graph, [*parts.known.captures, *constants]
    constant_inputs, carry_inputs, row_inputs = sections(graph.inputs, len(constants), len(carries))
    outputs, computed = sections(graph.outputs, parts.unknown_outputs.count(False))
    residuals: list[Value] = parts.residuals(graph.inputs, computed)
    changing = dependents(graph, carry_inputs + row_inputs)

    shared = {number: value for number, value in enumerate(residuals) if value not in changing}
    steady = tuple(node for node in graph.nodes if not node.has_effect and changing.isdisjoint(node.results))
    fixed = replay(
        remove_dead_nodes(Graph(tuple(constant_inputs), steady, tuple(shared.values()))), constants
    )

    stacks = dict(zip(row_inputs, sequences))
    stacked = [value for value in dict.fromkeys(residuals) if value in changing and value not in stacks]
    body = Closed(remove_dead_nodes(Graph(graph.inputs, graph.nodes, joined(outputs, stacked))), ())
    results = [*joined(*scan.apply(body, constants, carries, sequences))]
    stacks.update(zip(stacked, results[len(outputs) :]))
    varying = {number: stacks[value] for number, value in enumerate(residuals) if value in changing}
    return results[: len(outputs)], dict(zip(shared, fixed)), varying


def _transpose(node: Node, operands: list[Any], cotangents: list[Tangent]) -> list[Tangent]:
    """A scan in the opposite direction, which also carries the totals for the linear constants."""
    scan = _Scan(SCAN.params(node))
    constants, _, sequences = scan.operands(operands)
    constant_types, carry_types, row_types = scan.operands(scan.body.input_types)
    final, stacks = sections(cotangents, scan.carries)
    is_summed = [constant is None for constant in constants]
    total_types = selected(constant_types, is_summed)
    known_row_types = selected(row_types, presence(sequences))
    nonzero_rows: list[bool] = []

    def step(*arguments: Array) -> list[Array]:
        totals, carry, known_rows, rows = sections(
            arguments, len(total_types), scan.carries, len(known_row_types)
        )
        inputs = [*constants, *[None] * scan.carries, *spread(known_rows, presence(sequences))]
        parts = scan.operands(transpose_replay(scan.body, inputs, [*carry, *spread(rows, presence(stacks))]))
        summed = present(list(map(add_tangents, totals, selected(parts[0], is_summed))))
        nonzero_rows.extend(presence(parts[2]))
        return summed + list(map(or_zeros, parts[1], carry_types)) + present(parts[2])

    incoming_types = selected(scan.body.output_types[scan.carries :], presence(stacks))
    body = trace_body(step, total_types + carry_types + known_row_types + incoming_types, "transpose")
    initial = list(map(ops.zeros, total_types)) + list(map(or_zeros, final, carry_types))
    carried, rows = apply_scan(
        body,
        [],
        initial,
        present(sequences) + present(stacks),
        scan.length,
        not scan.reverse,
    )
    totals, carry = sections(carried, len(total_types))
    return [*spread(totals, is_summed), *carry, *spread(rows, nonzero_rows)]


def _batch(node: Node, operands: list[MaybeBatched], size: Dim) -> list[MaybeBatched]:
    scan = _Scan(SCAN.params(node))

    def derive(body: Graph, batched: Flags, forced: Flags) -> Any:
        return batch_graph(body, batched, size, forced)

    (body, batched_results), batched = scan.to_fixed_point(
        derive, [x.batched for x in operands], "batched_outputs"
    )
    constants, carries, sequences = scan.operands(
        [x.stacked(size) if b else x.array for x, b in zip(operands, batched)]
    )

    def swapped(arrays: Sequence[Array], flags: Sequence[bool]) -> list[Array]:
        return [ops.move_axis(array, 0, 1) if flag else array for array, flag in zip(arrays, flags)]

    sequences = swapped(sequences, scan.operands(batched)[2])
    final, stacks = scan.apply(body, constants, carries, sequences)
    return list(map(MaybeBatched, final + swapped(stacks, batched_results[scan.carries :]), batched_results))


define_rules(SCAN, jvp=_jvp, partial_eval=_partial_eval, transpose=_transpose, batch=_batch)
