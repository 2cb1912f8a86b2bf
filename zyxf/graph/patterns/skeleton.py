"""The loose half of matching: it proposes a pattern's inputs, from primitives and wiring alone."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.array_ops import combiner_of
from zyxf.graph.nodes import Graph, Node, Primitive, Value, dependents, producers_of

COMMUTATIVE = frozenset(
    {scalar.ADD, scalar.MUL, scalar.MAX, scalar.MIN, scalar.AND, scalar.OR, scalar.XOR, scalar.EQ, scalar.NE}
)
# These come and go with the shapes and dtypes that a function is traced at.
_INCIDENTAL = frozenset({prim.BROADCAST, prim.RESHAPE, prim.TRANSPOSE, prim.CAST})
_MOST_VARIANTS = 8
# The search from one node gives up after this many steps for each node of the pattern.
_EFFORT = 64


class Wiring:
    """A graph, seen through its incidental nodes. A value's core is what those nodes made it from."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.producers = producers_of(graph.nodes)
        self._cores: dict[Value, Value] = {}
        self.made_by: dict[Primitive, list[Value]] = defaultdict(list)
        for node in graph.nodes:
            if node.primitive in _INCIDENTAL:
                self._cores[node.result] = self.core(node.operands[0])
            else:
                self.made_by[node.primitive] += node.results

    def core(self, value: Value) -> Value:
        return self._cores.get(value, value)

    def variants(self, value: Value) -> list[Value]:
        """`value`, and each value that views and casts made it from, back to its core."""
        chain = [value]
        while chain[-1] in self._cores and len(chain) < _MOST_VARIANTS:
            chain.append(self.producers[chain[-1]].operands[0])
        return chain

    @functools.cached_property
    def users(self) -> dict[tuple[Value, Primitive], list[Value]]:
        """The results of the nodes of each primitive that use each core."""
        users: dict[tuple[Value, Primitive], list[Value]] = defaultdict(list)
        for node in self.graph.nodes:
            for core in dict.fromkeys(map(self.core, node.operands)):
                users[core, node.primitive] += node.results
        return users


class _Branch(NamedTuple):
    """A partial match, in the backtracking search."""

    # Values of the pattern, each with the value of the program that it must be like.
    pending: list[tuple[Value, Value]]
    cores: dict[Value, Value]
    # The values of the program that each input may be.
    choices: dict[Value, list[Value]]

    def fork(self, pairs: list[tuple[Value, Value]]) -> "_Branch":
        return _Branch(self.pending + pairs, dict(self.cores), dict(self.choices))


class Skeleton:
    """The steps of a pattern that depend on its inputs. It raises ValueError if there is nothing to find."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._wiring = Wiring(graph)
        self._varying = dependents(graph, graph.inputs)
        cores = [self._wiring.core(output) for output in graph.outputs]
        if not cores or any(core in graph.inputs or core not in self._varying for core in cores):
            raise ValueError(
                "each of its results must be computed from its arguments, and not be a constant or an "
                "argument that is at most reshaped, transposed, broadcast or cast"
            )
        if len(set(graph.outputs)) < len(cores):
            raise ValueError("it returns the same value twice")
        reaches = {input: dependents(graph, [input]) for input in graph.inputs}
        needs = {core: [input for input in graph.inputs if core in reaches[input]] for core in cores}
        # The search starts at this result.
        self._anchor = max(cores, key=lambda core: len(needs[core]))
        # Results that have inputs of their own, each with a path to it from an input that is found before.
        self._later: list[list[Value]] = []
        found = set(needs[self._anchor])
        while len(found) < len(graph.inputs):
            fresh = [core for core in cores if not found.issuperset(needs[core])]
            links = [(input, core) for core in fresh for input in needs[core] if input in found]
            if not links:
                raise ValueError("its results share no argument, so register each as a pattern of its own")
            self._later.append(self._path(links[0][1], reaches[links[0][0]]))
            found.update(needs[links[0][1]])

    def _path(self, end: Value, reached: set[Value]) -> list[Value]:
        path = [end]
        while node := self._wiring.producers.get(path[-1]):
            path.append(self._wiring.core(next(v for v in node.operands if v in reached)))
        return path[::-1]

    def proposals(self, program: Wiring) -> Iterator[Iterator[list[list[Value]]]]:
        """For each place where the pattern may be, its embeddings there: the candidates for each input."""
        for start in program.made_by.get(self._wiring.producers[self._anchor].primitive, ()):
            yield self._search(program, start)

    def _search(self, program: Wiring, start: Value) -> Iterator[list[list[Value]]]:
        branches = [_Branch([(self._anchor, start)], {}, {})]
        for _ in range(_EFFORT * len(self.graph.nodes)):
            if not branches:
                return
            branch = branches.pop()
            if branch.pending:
                branches += self._advance(program, branch)
            elif path := next((path for path in self._later if path[-1] not in branch.cores), None):
                ends = self._ends(program, path, branch.cores[path[0]])
                branches += [branch.fork([(path[-1], end)]) for end in reversed(ends)]
            else:
                yield [branch.choices[input] for input in self.graph.inputs]

    def _ends(self, program: Wiring, path: list[Value], start: Value) -> list[Value]:
        """Where the steps of `path` lead in the program."""
        ends = [start]
        for value in path[1:]:
            primitive = self._wiring.producers[value].primitive
            ends = [user for end in ends for user in program.users.get((end, primitive), ())[:_EFFORT]]
            ends = list(dict.fromkeys(ends))[:_EFFORT]
        return ends

    def _advance(self, program: Wiring, branch: _Branch) -> list[_Branch]:
        """What `branch` becomes once one more pair is compared. The last is to be tried first."""
        wanted, given = branch.pending.pop()
        if wanted not in self._varying:
            return [branch]
        wanted, core = self._wiring.core(wanted), program.core(given)
        is_new = wanted not in branch.cores
        if branch.cores.setdefault(wanted, core) is not core:
            return []
        ours, theirs = self._wiring.producers.get(wanted), program.producers.get(core)
        if ours is None:
            variants = program.variants(given)
            branch.choices[wanted] = [v for v in branch.choices.get(wanted, variants) if v in variants]
        elif is_new:
            if theirs is None or _outline(ours, wanted) != _outline(theirs, core):
                return []
            swaps = ours.primitive in COMMUTATIVE and ours.operands[0] is not ours.operands[1]
            swapped = [branch.fork(list(zip(ours.operands, theirs.operands[::-1])))] if swaps else []
            branch.pending.extend(zip(ours.operands, theirs.operands))
            return [*swapped, branch]
        return [branch]


def _outline(node: Node, result: Value) -> tuple[object, ...]:
    return node.primitive, len(node.operands), node.results.index(result), combiner_of(node)
