"""Takes run-time checks out of loops, so that the device can run a loop without asking the host.

A check is a choice between passing values on and a pure callback, which in practice raises. A loop runs as if
its checks passed, and notes in flags whether one did not. Only then is it run again as it was written.
"""

import functools
from collections.abc import Iterable, Mapping, Sequence

from zyxf.graph import array_ops, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.control import COND, SCAN, WHILE
from zyxf.graph.dims import Shape
from zyxf.graph.lists import sections
from zyxf.graph.nodes import Graph, Node, Value, all_nodes, producers_of, subgraphs
from zyxf.graph.opaque import PURE_CALLBACK
from zyxf.lower.rewrite.inlining import Inliner, can_speculate

# For each shape of test, where one has failed so far. Elementwise, a batch's instances stay independent.
Flags = Mapping[Shape, Value]


def defer_checks(graph: Graph) -> Graph:
    return _Deferrer().rebuild(graph) if any(map(_is_check, all_nodes(graph))) else graph


def _passes_on(branch: Graph) -> bool:
    return all(node.primitive in prim.VIEWS or node.primitive is prim.CONSTANT for node in branch.nodes)


def _is_check(node: Node) -> bool:
    if node.primitive is not COND or node.has_effect:
        return False
    others = [branch for branch in COND.params(node)["branches"] if not _passes_on(branch)]
    has_one_other = len(others) == 1 and len(COND.params(node)["branches"]) == 2
    return has_one_other and any(inner.primitive is PURE_CALLBACK for inner in others[0].nodes)


def _may_go_on(node: Node) -> bool:
    """Whether it is harmless after a check has failed. A while loop is, as it then stops."""
    if _is_check(node):
        return True
    if node.primitive in (COND, SCAN, WHILE):
        return all(_may_go_on(inner) for graph in subgraphs(node.params) for inner in graph.nodes)
    return can_speculate([Graph((), (node,), ())])


def _failing(check: Node, producers: Mapping[Value, Node]) -> Value | None:
    """The bool array of which any true element fails the check, if its index is made from one."""
    cast = producers.get(check.operands[0])
    if cast is None or cast.primitive is not prim.CAST or not _passes_on(COND.params(check)["branches"][0]):
        return None
    test = cast.operands[0]
    while (node := producers.get(test)) and node.primitive is array_ops.REDUCE:
        if array_ops.REDUCE.params(node)["op"] is not scalar.OR:
            break
        test = node.operands[0]
    return test if test.type.dtype == dtypes.BOOL else None


def _flag_shapes(node: Node) -> list[Shape]:
    """Those of the checks within a node."""
    shapes: list[Shape] = []
    for graph in subgraphs(node.params) if node.primitive.has_subgraphs else ():
        producers = producers_of(graph.nodes)
        for inner in graph.nodes:
            if _is_check(inner):
                test = _failing(inner, producers)
                shapes.append(() if test is None else test.type.shape)
            else:
                shapes += _flag_shapes(inner)
    return list(dict.fromkeys(shapes))


class _Deferrer(Inliner):
    def rewrite(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        if node.primitive not in (SCAN, WHILE) or not _flag_shapes(node) or not _may_go_on(node):
            return super().rewrite(node, operands)
        hopeful = _Hopeful.unfailed(self, [(), *_flag_shapes(node)])
        results = hopeful.add(node, operands)
        inputs = tuple(Value(value.type) for value in (*operands, *results))
        again = Node(node.primitive, inputs[: len(operands)], node.params, node.results, node.source)
        branches = Graph(inputs, (), inputs[len(operands) :]), Graph(inputs, (again,), again.results)
        index = self.cast(hopeful.any_failed(), dtypes.INT32)
        return self.add(COND, [index, *operands, *results], {"branches": branches})


class _Hopeful:
    """Adds nodes to `builder` without their checks, and keeps `flags` up to date."""

    def __init__(self, builder: Inliner, flags: Flags) -> None:
        self.builder, self.flags = builder, dict(flags)

    @classmethod
    def unfailed(cls, builder: Inliner, shapes: Iterable[Shape]) -> "_Hopeful":
        return cls(builder, {shape: builder.full(False, dtypes.BOOL, shape) for shape in shapes})

    def any_failed(self) -> Value:
        either = functools.partial(self.builder.emit, scalar.OR)
        return functools.reduce(either, map(self._any, self.flags.values()))

    def _note(self, failed: Value) -> None:
        shape = failed.type.shape
        self.flags[shape] = self.builder.emit(scalar.OR, self.flags[shape], failed)

    def inline(self, graph: Graph, arguments: Sequence[Value]) -> list[Value]:
        builder, producers = self.builder, producers_of(graph.nodes)
        values = dict(zip(graph.inputs, arguments, strict=True))
        for node in graph.nodes:
            builder.source, operands = node.source, [values[value] for value in node.operands]
            if _is_check(node):
                branches = COND.params(node)["branches"]
                passing = 0 if _passes_on(branches[0]) else 1
                if (test := _failing(node, producers)) is None:
                    self._note(builder.emit(scalar.NE, operands[0], builder.full(passing, dtypes.INT32)))
                else:
                    self._note(values[test])
                results: Sequence[Value] = builder.inline(branches[passing], operands[1:])
            else:
                results = self.add(node, operands)
            values.update(zip(node.results, results))
        return [values[output] for output in graph.outputs]

    def add(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        within = all_nodes(Graph((), (node,), ()))
        if not any(inner.primitive is WHILE or _is_check(inner) for inner in within):
            return self.builder.add(node.primitive, operands, node.params)
        if node.primitive is WHILE:
            return self._while(node, operands)
        flags = list(self.flags.values())
        if node.primitive is SCAN:
            params = SCAN.params(node)
            place, carries = params["constants"], params["carries"] + len(flags)
            results = self.builder.add(
                SCAN,
                [*operands[:place], *flags, *operands[place:]],
                {**params, "body": self._with_flags(params["body"], place), "carries": carries},
            )
        else:
            branches = tuple(self._with_flags(branch, 0) for branch in COND.params(node)["branches"])
            results = self.builder.add(COND, [operands[0], *flags, *operands[1:]], {"branches": branches})
        self.flags = dict(zip(self.flags, results))
        return results[len(flags) :]

    def _with_flags(self, graph: Graph, place: int) -> Graph:
        """`graph`, which takes the flags at `place` and gives them first."""
        inner = _Hopeful(Inliner(), {shape: Value(flag.type) for shape, flag in self.flags.items()})
        inputs = [*graph.inputs[:place], *inner.flags.values(), *graph.inputs[place:]]
        outputs = inner.inline(graph, graph.inputs)
        return inner.builder.finish(inputs, [*inner.flags.values(), *outputs])

    def _while(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        """The loop stops at a failure, since what a check would have refused may keep it going for ever."""
        params, outer = WHILE.params(node), self.builder
        condition, body, place = params["condition"], params["body"], params["constants"]
        lanes = condition.output_types[0].shape
        test, step = _Hopeful.unfailed(Inliner(), self.flags), _Hopeful.unfailed(Inliner(), self.flags)
        # Every carry of a batched loop leads with its lanes, so one flag of that shape stands for them all.
        stopped = outer.broadcast_to(self.any_failed(), lanes)
        inputs = [*body.inputs[:place], flag := Value(stopped.type), *body.inputs[place:]]

        test._note(test._any(flag))
        (going,) = test.inline(condition, body.inputs)
        going = test.builder.emit(scalar.AND, going, test.builder.emit(scalar.NOT, flag))
        # A condition cannot change a flag, so the step repeats the checks in it.
        step.inline(condition, body.inputs)
        carries = step.inline(body, body.inputs)
        failed = step.builder.broadcast_to(step.any_failed(), lanes)
        changed = {
            "condition": test.builder.finish(inputs, [going]),
            "body": step.builder.finish(inputs, [failed, *carries]),
            "names": ("a failed check", *params["names"]),
        }
        fixed, initial = sections(operands, place)
        stopped, *results = outer.add(WHILE, [*fixed, stopped, *initial], {**params, **changed})
        self._note(self._any(stopped))
        # The last test ended the loop, so no step has repeated it.
        self.inline(condition, [*fixed, *results])
        return results

    def _any(self, flag: Value) -> Value:
        axes = tuple(range(flag.type.ndim))
        return self.builder.emit(array_ops.REDUCE, flag, op=scalar.OR, axes=axes) if axes else flag
