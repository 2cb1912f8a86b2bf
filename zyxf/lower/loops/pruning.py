"""Removes the carries, rows and results of loops and branches that nothing needs."""

import dataclasses
from collections.abc import Sequence

from zyxf.graph.control import COND, SCAN, WHILE, carry_count, loop_params
from zyxf.graph.lists import sections, selected
from zyxf.graph.nodes import Graph, Node, Value, remove_dead_nodes, used_values


def prune(graph: Graph) -> Graph:
    live = set(graph.outputs)
    kept = []
    for node in reversed(graph.nodes):
        if not live.isdisjoint(node.results) or node.has_effect:
            wanted = [result in live for result in node.results]
            if node.primitive is COND:
                node = _prune_branches(node, wanted)
            elif node.primitive in (SCAN, WHILE):
                node = _prune_loop(node, wanted)
            kept.append(node)
            live.update(node.operands)
    return Graph(graph.inputs, tuple(reversed(kept)), graph.outputs)


def _with_outputs(graph: Graph, wanted: Sequence[bool]) -> Graph:
    return Graph(graph.inputs, graph.nodes, tuple(selected(graph.outputs, wanted)))


def _with_inputs(graph: Graph, needed: Sequence[bool]) -> Graph:
    return Graph(tuple(selected(graph.inputs, needed)), graph.nodes, graph.outputs)


def _inputs_used(*graphs: Graph) -> list[bool]:
    used: set[Value] = set().union(*map(used_values, graphs))
    return [not used.isdisjoint(inputs) for inputs in zip(*(graph.inputs for graph in graphs))]


def _prune_branches(node: Node, wanted: list[bool]) -> Node:
    branches = [prune(_with_outputs(branch, wanted)) for branch in COND.params(node)["branches"]]
    needed = _inputs_used(*branches)
    params = {"branches": tuple(_with_inputs(branch, needed) for branch in branches)}
    operands, results = tuple(selected(node.operands, [True, *needed])), tuple(selected(node.results, wanted))
    return dataclasses.replace(node, operands=operands, params=params, results=results)


def _prune_loop(node: Node, wanted: list[bool]) -> Node:
    params = loop_params(node)
    constants, carries = params["constants"], carry_count(node)
    tests = [prune(WHILE.params(node)["condition"])] if node.primitive is WHILE else []
    carried, rows = sections(wanted, carries)
    while True:
        used = _inputs_used(remove_dead_nodes(_with_outputs(params["body"], carried + rows)), *tests)
        grown = [before or now for before, now in zip(carried, used[constants:])]
        if grown == carried:
            break
        carried = grown
    body = prune(_with_outputs(params["body"], carried + rows))
    fixed, _, sequences = sections(_inputs_used(body, *tests), constants, carries)
    needed = fixed + carried + sequences
    changes: dict[str, object] = {"body": _with_inputs(body, needed), "constants": sum(fixed)}
    if tests:
        changes |= {
            "condition": _with_inputs(tests[0], needed),
            "names": tuple(selected(WHILE.params(node)["names"], carried)),
        }
    else:
        changes["carries"] = sum(carried)
    operands, results = tuple(selected(node.operands, needed)), tuple(selected(node.results, carried + rows))
    return dataclasses.replace(node, operands=operands, params={**params, **changes}, results=results)
