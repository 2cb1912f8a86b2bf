"""Runs a graph with the evaluator, to find the node that first made a NaN that reached its outputs.

The same search finds an infinity, given the test for one.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from zyxf.graph import array_ops, calls, dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph.builder import specialise
from zyxf.graph.control import COND, SCAN, WHILE
from zyxf.graph.evaluator import evaluate_primitive
from zyxf.graph.lists import sections
from zyxf.graph.nodes import Graph, Node, Value
from zyxf.graph.opaque import BARRIER, EFFECT_CALLBACK
from zyxf.graph.scalar_ops import SELECT, ScalarOp

_NOBODY = np.iinfo(np.int32).max
# These only move elements, so they move their blame alike.
_MOVES = frozenset({*prim.VIEWS, prim.PAD, prim.CONCATENATE, array_ops.GATHER, SELECT})


def has_nan(contents: np.ndarray, test: np.ufunc = np.isnan) -> bool:
    return dtypes.is_inexact(contents.dtype) and bool(test(contents).any())


def maker_of_nan(
    graph: Graph, arguments: Sequence[np.ndarray], test: np.ufunc = np.isnan
) -> Node | Value | None:
    """The earliest input or node that an output's NaN came from. One that `where` dropped is passed over."""
    search = _Search(test)
    outputs = search.run(graph, [search.blamed(x, value) for value, x in zip(graph.inputs, arguments)])
    first = _earliest(outputs)
    return None if first == _NOBODY else search.makers[first]


class _Tracked(NamedTuple):
    contents: np.ndarray
    # For each element, the number of its NaN's maker, or `_NOBODY`. None if there is no NaN.
    blame: np.ndarray | None

    def blames(self) -> np.ndarray:
        return np.full(self.contents.shape, _NOBODY, np.int32) if self.blame is None else self.blame

    def row(self, position: int) -> "_Tracked":
        return _Tracked(
            self.contents[position, ...], None if self.blame is None else self.blame[position, ...]
        )


def _earliest(arrays: Sequence[_Tracked]) -> int:
    return min((int(x.blame.min(initial=_NOBODY)) for x in arrays if x.blame is not None), default=_NOBODY)


class _Search:
    def __init__(self, test: np.ufunc) -> None:
        self._test = test
        # In the order in which they made their NaNs. A node in a loop is here for each step that did.
        self.makers: list[Node | Value] = []

    def blamed(self, contents: np.ndarray, maker: Node | Value, inherited: Any = _NOBODY) -> _Tracked:
        """Track `contents`, blaming `maker` for each NaN that has not `inherited` an earlier maker."""
        if not has_nan(contents, self._test):
            return _Tracked(contents, None)
        self.makers.append(maker)
        blame = np.where(self._test(contents), np.minimum(inherited, len(self.makers) - 1), _NOBODY)
        return _Tracked(contents, blame.astype(np.int32))

    def run(self, graph: Graph, arguments: Sequence[_Tracked]) -> list[_Tracked]:
        known = dict(zip(graph.inputs, arguments, strict=True))
        # Equal constants are one node, with the first one's line, so a literal NaN counts where it is used.
        literals: dict[Value, Node] = {}
        for node in graph.nodes:
            operands = [known[value] for value in node.operands]
            if node.primitive.has_subgraphs or node.primitive.is_step:
                pairs = zip(node.operands, operands)
                operands = [self.blamed(x.contents, node) if value in literals else x for value, x in pairs]
            if node.primitive is prim.CONSTANT or (
                node.primitive is prim.BROADCAST and node.operands[0] in literals
            ):
                literals[node.result] = node
                known[node.result] = _Tracked(self._evaluate(node, operands)[0], None)
            else:
                known.update(zip(node.results, self._step(node, operands)))
            for value in graph.last_uses[node]:
                del known[value]
        return [
            self.blamed(known[v].contents, literals[v]) if v in literals else known[v] for v in graph.outputs
        ]

    def _evaluate(self, node: Node, operands: Sequence[_Tracked]) -> list[np.ndarray]:
        return evaluate_primitive(node.primitive, [x.contents for x in operands], node.params)

    def _step(self, node: Node, operands: list[_Tracked]) -> list[_Tracked]:
        primitive = node.primitive
        if primitive is EFFECT_CALLBACK and not node.results:
            return []  # It has printed once already.
        if primitive is BARRIER:
            return operands
        if primitive is SCAN and SCAN.params(node)["length"]:
            return self._scan(node, operands)
        if primitive is WHILE:
            return self._while(node, operands)
        if primitive is COND:
            return self.run(COND.params(node)["branches"][int(operands[0].contents)], operands[1:])
        # A routine's body is shared by all its calls, so its nodes have the first one's line.
        if isinstance(primitive, calls.Call) and primitive is not calls.ROUTINE:
            body = calls.body_of(node)
            sizes = dict(calls.JIT.params(node).get("sizes", ())) if primitive is calls.JIT else {}
            return self.run(specialise(body, sizes) if sizes else body, operands)
        results, inherited = self._evaluate(node, operands), _inherited(node, operands)
        return [self.blamed(result, node, inherited) for result in results]

    def _scan(self, node: Node, operands: list[_Tracked]) -> list[_Tracked]:
        params = SCAN.params(node)
        fixed, carry, sequences = sections(operands, params["constants"], params["carries"])
        steps, order = [], -1 if params["reverse"] else 1
        for step in range(dims.fixed(params["length"]))[::order]:
            outputs = self.run(params["body"], fixed + carry + [x.row(step) for x in sequences])
            carry, rows = sections(outputs, len(carry))
            steps.append(rows)
        return carry + [
            _Tracked(np.stack([row.contents for row in rows]), np.stack([row.blames() for row in rows]))
            for rows in zip(*steps[::order])
        ]

    def _while(self, node: Node, operands: list[_Tracked]) -> list[_Tracked]:
        fixed, carry = sections(operands, WHILE.params(node)["constants"])
        while (going := self.run(WHILE.params(node)["condition"], fixed + carry)[0].contents).any():
            stepped = self.run(WHILE.params(node)["body"], fixed + carry)
            carry = (
                [_per_element(going, new, old) for new, old in zip(stepped, carry)] if going.ndim else stepped
            )
        return carry


def _per_element(going: np.ndarray, new: _Tracked, old: _Tracked) -> _Tracked:
    pairs = (new.contents, old.contents), (new.blames(), old.blames())
    return _Tracked(*(np.where(going.T, x.T, y.T).T for x, y in pairs))


def _inherited(node: Node, operands: list[_Tracked]) -> Any:
    """For each element of the result, the earliest blame among those that it is computed from."""
    primitive, params = node.primitive, node.params
    if all(x.blame is None for x in operands):
        return _NOBODY
    if primitive in _MOVES:
        moved = [x.blames() if dtypes.is_inexact(x.contents.dtype) else x.contents for x in operands]
        return evaluate_primitive(primitive, moved, params)[0]
    if isinstance(primitive, ScalarOp) or primitive is prim.CAST:
        return np.minimum.reduce(np.broadcast_arrays(*(x.blames() for x in operands)))
    if primitive is array_ops.REDUCE:
        return operands[0].blames().min(array_ops.REDUCE.params(node)["axes"], initial=_NOBODY)
    if primitive is array_ops.MATMUL:
        rows, columns = (
            x.blames().min(a, keepdims=True, initial=_NOBODY) for x, a in zip(operands, (-1, -2))
        )
        return np.minimum(rows, columns)
    return _earliest(operands)
