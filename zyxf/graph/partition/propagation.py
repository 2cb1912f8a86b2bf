"""Decides how every value of a graph is split.

Splits flow forward from the inputs and the constraints. What is still whole then takes the split that all its
users want, so that constants and random numbers are made in parts, and a sum across devices is scattered. Any
outcome is right, since a value is moved wherever its user wants it otherwise, so a few rounds are enough.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from zyxf.graph import mesh_ops, scalar_ops
from zyxf.graph import primitives as prim
from zyxf.graph.calls import ROUTINE
from zyxf.graph.control import COND, SCAN, WHILE, carry_count, loop_params
from zyxf.graph.lists import sections
from zyxf.graph.nodes import Graph, Node, Value
from zyxf.graph.opaque import BARRIER
from zyxf.graph.partition.choosing import Choices, accept, choose, splits_at, weight_of, weights_of
from zyxf.graph.partition.relations import (
    Choice,
    Labels,
    Relation,
    all_but,
    keeps_axes,
    relation_of,
    whole_relation,
)
from zyxf.graph.splits import NONE, Factor, Factors, Split, Splits, factors_of, fits_with, varying_in

_ROUNDS = 2
# A sum across devices can wait until after these.
LINEAR = frozenset({prim.RESHAPE, prim.TRANSPOSE, scalar_ops.ADD, scalar_ops.SUB})


@dataclass(eq=False)
class _Step:
    """A node, or the passage of a value into or out of a graph."""

    relation: Relation
    weights: Sequence[int]
    # The factors that it may not choose for itself.
    barred: Factors
    node: Node | None = None
    fixed: Sequence[Choice] = ()
    # It takes the splits that this one chose, of the leading axes of all its values.
    leader: "_Step | None" = None
    choices: Choices = field(default_factory=dict)
    # What it took from its users: the position of a result, and a split of that.
    adopted: dict[Factor, tuple[int, Split]] = field(default_factory=dict)

    def results(self) -> enumerate[Value]:
        return enumerate(self.relation.results, len(self.relation.operands))


class Propagation:
    """`graph` must have no calls, and share no body between nodes."""

    def __init__(
        self, graph: Graph, inputs: Sequence[Splits | None], outputs: Sequence[Splits], is_cautious: bool
    ) -> None:
        """An input of None may be split as its users like. `outputs` has the splits that each must have.

        If it `is_cautious`, it splits no routine, and no loop whose elements stop at different steps.
        """
        self._is_cautious = is_cautious
        self.splits: dict[Value, Splits] = defaultdict(frozenset)
        self.producers: dict[Value, Node] = {}
        self.users: dict[Value, list[tuple[_Step, int]]] = defaultdict(list)
        self._steps: list[_Step] = []
        self._by_node: dict[Node, _Step] = {}
        # The factors over which a value is a sum that could still be scattered.
        self._summed: dict[Value, Factors] = defaultdict(frozenset)
        for value, splits in zip(graph.inputs, inputs, strict=True):
            if splits is None:
                self._link([], [value])
            else:
                self.splits[value] = splits
        self._add_graph(graph)
        for value, splits in zip(graph.outputs, outputs, strict=True):
            self._add(Relation([value], [], [[None] * value.type.ndim]), fixed=[(s,) for s in splits])
        self._asked = self._constraints()
        self._forward()
        for _ in range(_ROUNDS):
            self._backward()
            self._forward()

    def choices(self, node: Node) -> Choices:
        return self._by_node[node].choices

    def reduced(self, node: Node) -> Factors:
        """The factors along which the node leaves partial results."""
        return self._reduced(self._by_node[node])

    @staticmethod
    def _reduced(step: _Step) -> Factors:
        if step.node is None or step.node.primitive is mesh_ops.TO_LOCAL:
            return NONE
        return frozenset(factor for factor, choice in step.choices.items() if step.relation.reduces(choice))

    def _add(self, relation: Relation, node: Node | None = None, fixed: Sequence[Choice] = ()) -> None:
        values = (*relation.operands, *relation.results)
        weights = [weight_of(value, self.producers) for value in relation.operands]
        step = _Step(
            relation, weights, varying_in(*(value.type for value in values)), node, sorted(fixed, key=str)
        )
        self._steps.append(step)
        for position, operand in enumerate(relation.operands):
            self.users[operand].append((step, position))
        if node is not None:
            self._by_node[node] = step
            step.weights = weights_of(node, self.producers)

    def _link(self, sources: Sequence[Value], targets: Sequence[Value], whole: int = 0) -> None:
        """They are split alike, but for their first `whole` axes, and the first axis of a stack of rows."""
        values = (*sources, *targets)
        shared = min((all_but(value, range(whole)) for value in values), key=len)
        labels: list[Labels] = [[*[None] * (value.type.ndim - len(shared)), *shared] for value in values]
        self._add(Relation(sources, targets, labels))

    def _add_graph(self, graph: Graph) -> None:
        for node in graph.nodes:
            if node.primitive in (SCAN, WHILE):
                self._add_loop(node)
            elif node.primitive is COND:
                self._add_cond(node)
            elif node.primitive is BARRIER:
                for operand, result in zip(node.operands, node.results):
                    self._link([operand], [result])
            elif node.primitive is ROUTINE and self._is_cautious:
                self._add(whole_relation(node), node)
            else:
                self._add(relation_of(node, self.producers), node, _fixed_choices(node))
            if node.primitive is not BARRIER:
                self.producers.update(dict.fromkeys(node.results, node))

    def _add_loop(self, node: Node) -> None:
        params, carries = loop_params(node), carry_count(node)
        body = params["body"]
        graphs = [body, WHILE.params(node)["condition"]] if node.primitive is WHILE else [body]
        inner = list(zip(*(graph.inputs for graph in graphs)))
        fixed, carried, rows = sections(list(zip(node.operands, inner)), params["constants"], carries)
        for outer, inputs in fixed + rows:
            self._link([outer], inputs)
        # Under `vmap` a test has the leading axes of every carry, so all must split those alike.
        lanes, leader = graphs[1].outputs[0].type.ndim if node.primitive is WHILE else 0, None
        if lanes and not self._is_cautious:
            values = [graphs[1].outputs[0], *node.operands[len(fixed) :], *body.outputs]
            self._add(Relation(values, [], [all_but(x, range(lanes, x.type.ndim)) for x in values]))
            leader = self._steps[-1]
        for (initial, inputs), new, final in zip(carried, body.outputs, node.results):
            self._link([initial, new], [*inputs, final], lanes)
            self._steps[-1].leader = leader
            self.producers.update(dict.fromkeys(inputs, node))
        for graph in graphs:
            self._add_graph(graph)
        for row, stack in zip(body.outputs[carries:], node.results[carries:]):
            self._link([row], [stack])

    def _add_cond(self, node: Node) -> None:
        branches = COND.params(node)["branches"]
        for outer, *inputs in zip(node.operands[1:], *(branch.inputs for branch in branches)):
            self._link([outer], inputs)
        for branch in branches:
            self._add_graph(branch)
        for result, *outputs in zip(node.results, *(branch.outputs for branch in branches)):
            self._link(outputs, [result])

    def _constraints(self) -> dict[Value, Splits]:
        """The splits that the program asks of each value, or of a view or an elementwise function of it.

        An input asks for its own of what it is combined with, so that an update leaves a parameter as it was.
        """
        asked: dict[Value, Splits] = {}
        for step in reversed(self._steps):
            relation, choices = step.relation, list(step.fixed)
            primitive = step.node and step.node.primitive
            if primitive and (keeps_axes(primitive) or primitive in LINEAR):
                (result,), inputs = relation.results, (self.splits[x] for x in relation.operands)
                if splits := asked.get(result) or (
                    next(filter(None, inputs), NONE) if keeps_axes(primitive) else NONE
                ):
                    asked[result] = splits
                    choices += filter(
                        None, (relation.follow(len(relation.operands), split) for split in splits)
                    )
            for position, operand in enumerate(relation.operands if choices else ()):
                asked.setdefault(operand, frozenset(filter(None, (choice[position] for choice in choices))))
        return asked

    def _forward(self) -> None:
        for step in self._steps:
            relation = step.relation
            given = [self.splits[operand] for operand in relation.operands]
            asked = self._asked.get(relation.results[-1], NONE) if relation.results else NONE
            if step.leader is not None:
                step.fixed = [
                    (choice[0],) * len(relation.labels or ()) for choice in step.leader.choices.values()
                ]
            step.choices = choose(relation, given, step.weights, step.barred, step.fixed, asked)
            for position, split in step.adopted.values():
                accept(step.choices, relation.follow(position, split), step.barred)
            self._settle(step)

    def _settle(self, step: _Step) -> None:
        summed = reduced = self._reduced(step)
        if step.node is None or step.node.primitive in LINEAR or step.node.primitive is prim.CAST:
            summed = NONE.union(*(self._summed[operand] for operand in step.relation.operands))
        for position, result in step.results():
            splits = splits_at(step.choices, position)
            for factor, (_, split) in step.adopted.items():
                if factor in reduced and fits_with(split, splits):
                    splits |= {split}
            self.splits[result], self._summed[result] = splits, summed

    def _backward(self) -> None:
        for step in reversed(self._steps):
            relation, reduced = step.relation, self._reduced(step)
            wanted = dict.fromkeys(
                (position, splits_at(user.choices, at))
                for position, result in step.results()
                for user, at in self.users[result]
            )
            for position, splits in wanted:
                result = relation.results[position - len(relation.operands)]
                for split in sorted(splits):
                    factor = split.factor
                    if factor in factors_of(self.splits[result]):
                        continue
                    is_agreed = all(self._agrees(relation, position, split, *other) for other in wanted)
                    is_wanted, choice = (
                        is_agreed or factor in self._summed[result],
                        relation.follow(position, split),
                    )
                    if is_wanted and (factor in reduced or accept(step.choices, choice, step.barred)):
                        step.adopted[factor] = position, split
                        self._settle(step)

    @staticmethod
    def _agrees(relation: Relation, position: int, split: Split, other: int, splits: Splits) -> bool:
        if other == position:
            return split in splits
        choice = relation.follow(position, split)
        return choice is not None and choice[other] in splits


def _fixed_choices(node: Node) -> list[Choice]:
    if node.primitive is mesh_ops.CONSTRAIN:
        return [(split, split) for split in mesh_ops.CONSTRAIN.params(node)["splits"]]
    if isinstance(node.primitive, mesh_ops.Boundary):
        splits = node.primitive.params(node)["splits"]
        return [(split, None) if node.primitive is mesh_ops.TO_LOCAL else (None, split) for split in splits]
    return []
