"""Rewrites a loop as the part of it that one group runs: the same steps, for a tile of its lanes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from zyxf.graph import array_ops, dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.control import COND, WHILE, carry_count, loop_params
from zyxf.graph.dims import Dim, Shape
from zyxf.graph.nodes import Graph, Node, Value, all_nodes, map_subgraphs, subgraphs
from zyxf.lower.analysis.instances import DoesNotFit
from zyxf.lower.analysis.primitives import EXCHANGE, GROUP_NUMBER
from zyxf.lower.loops.groups.lanes import LaneAxis, counter_of, index_arrays, reshaped_lanes, ties
from zyxf.lower.rewrite.inlining import Inliner

# What a group has of an array: its own lanes, a term of the sum over all groups, or with None the whole.
Share: TypeAlias = LaneAxis | Literal["partial"] | None
PARTIAL: Literal["partial"] = "partial"
# The sum of these over partial operands is the same as these of the sums.
_LINEAR = prim.VIEWS | {scalar.ADD, scalar.SUB, scalar.NEG, prim.CAST, prim.PAD, prim.CONCATENATE}


class _Rule(NamedTuple):
    """With these shares of its operands, a node gives this share of its result."""

    operands: tuple[Share, ...]
    result: Share


class Shares:
    """The share of each value of a loop that follows from its operands' shares. Any share can be made of
    a value that has none. Unless groups `may_exchange`, it raises `DoesNotFit` if a lane needs another's."""

    def __init__(
        self,
        loop: Node,
        guesses: Mapping[Value, LaneAxis],
        count: Dim,
        producers: Mapping[Value, Node],
        may_exchange: bool,
    ) -> None:
        self.may_exchange = may_exchange
        self.count, self.producers, self._guesses = count, producers, guesses
        self.of: dict[Value, Share] = {operand: guesses.get(operand) for operand in loop.operands}
        self.rules: dict[Node, _Rule] = {}
        self.conditions: dict[Node, Share] = {}
        # Whether all the float64 terms of partial sums come from narrower numbers.
        self._are_widened = True
        self._control(loop)

    def _graph(self, graph: Graph, inputs: Sequence[Share]) -> list[Share]:
        self.of.update(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            if node.primitive.has_subgraphs:
                self._control(node)
            else:
                self.rules[node] = self._forward(node)
                self.of[node.result] = self.rules[node].result
        return [self.of[output] for output in graph.outputs]

    def _control(self, node: Node) -> None:
        given = [self.of[operand] for operand in node.operands]
        if node.primitive is COND:
            outputs = [self._graph(branch, given[1:]) for branch in COND.params(node)["branches"]]
            results = [self._joined(self._guesses.get(x), *each) for x, *each in zip(node.results, *outputs)]
            if given[0] is not None and not self.may_exchange:
                raise DoesNotFit
        else:
            results = self._loop(node, given)
        self.of.update(zip(node.results, results))

    def _loop(self, node: Node, given: list[Share]) -> list[Share]:
        body, first, count = loop_params(node)["body"], loop_params(node)["constants"], carry_count(node)
        inputs = [*given[: first + count], *(_shifted(share, -1) for share in given[first + count :])]
        inputs = [self._joined(share, self._guesses.get(x)) for share, x in zip(inputs, body.inputs)]
        while True:
            outputs = self._graph(body, inputs)
            carries = list(map(self._carried, node.results, inputs[first : first + count], outputs))
            if carries == inputs[first : first + count]:
                break
            inputs[first : first + count] = carries
        if node.primitive is WHILE:
            condition = WHILE.params(node)["condition"]
            (going,) = self._graph(condition, inputs)
            own = [x for x in carries if isinstance(x, LaneAxis) and x.axis < condition.outputs[0].type.ndim]
            going = self.conditions[node] = self._joined(going, *own)
            if going is PARTIAL or (going and any(share != going for share in carries)):
                raise DoesNotFit
        rows = [_shifted(share, 1) for share in outputs[count:]]
        return [*carries, *(share or self._guesses.get(x) for share, x in zip(rows, node.results[count:]))]

    def _carried(self, carry: Value, *shares: Share) -> Share:
        """Groups' totals over many steps may be far larger than their sum, so they need bits to spare."""
        dtype, share = carry.type.dtype, self._joined(*shares)
        if (
            share is not PARTIAL
            or not dtypes.is_float(dtype)
            or (dtype == dtypes.FLOAT64 and self._are_widened)
        ):
            return share
        if not self.may_exchange:
            raise DoesNotFit
        return None

    def _is_widened(self, value: Value) -> bool:
        while (node := self.producers.get(value)) and node.primitive in prim.VIEWS:
            value = node.operands[0]
        return value.type.dtype != dtypes.FLOAT64 or (node is not None and node.primitive is prim.CAST)

    def _joined(self, *shares: Share) -> Share:
        distinct = [share for share in dict.fromkeys(shares) if share]
        if len(distinct) > 1 and not self.may_exchange:
            raise DoesNotFit
        return distinct[0] if distinct else None

    def _forward(self, node: Node) -> _Rule:
        given = [self.of[operand] for operand in node.operands]
        divided = [(at, x) for at, x in enumerate(given) if isinstance(x, LaneAxis)]
        if node.primitive is array_ops.MATMUL:
            # If they disagree, the larger stays where it is.
            divided.sort(key=lambda each: -dims.estimate(node.operands[each[0]].type.size))
        place, lanes = divided[0] if divided else (0, None)
        if lanes is not None:
            rule = self.rule_at(node, place, lanes)
        elif PARTIAL in given and _is_linear(node):
            rule = _Rule((PARTIAL,) * len(given), PARTIAL)
        else:
            rule = _Rule((None,) * len(given), None)
        if rule and rule.result is PARTIAL and dtypes.is_narrow_float(node.result.type.dtype):
            rule = None
        if rule and rule.result is PARTIAL:
            pairs = zip(node.operands, rule.operands)
            self._are_widened &= all(self._is_widened(x) for x, share in pairs if isinstance(share, LaneAxis))
        if rule and all(share in (None, wanted) for share, wanted in zip(given, rule.operands)):
            return rule
        if not self.may_exchange:
            raise DoesNotFit
        if node.primitive is array_ops.REDUCE and lanes and _may_regroup(node):
            return _Rule((lanes,), None)
        return rule or _Rule((None,) * len(given), None)

    def rule_at(self, node: Node, place: int, lanes: LaneAxis) -> _Rule | None:
        """The rule in which the operand at `place`, or at -1 the result, has these `lanes`."""
        if node.primitive is prim.RESHAPE:
            shapes = node.operands[0].type.shape, node.result.type.shape
            other = reshaped_lanes(lanes, self.count, shapes[place], shapes[place + 1])
            return other and (_Rule((other,), lanes) if place else _Rule((lanes,), other))
        tie = next((tie for tie in ties(node, self.producers) if tie[place] == lanes.axis), None)
        if tie is None:
            return None
        shares: list[Share] = [None if axis is None else lanes._replace(axis=axis) for axis in tie]
        if shares[-1] is None and node.primitive is array_ops.SCATTER:
            shares[0] = PARTIAL
        return _Rule(tuple(shares[:-1]), shares[-1] or PARTIAL)


def _may_regroup(reduction: Node) -> bool:
    """Whether each group may combine its own lanes first, with no loss."""
    op, dtype = array_ops.combiner_of(reduction), reduction.result.type.dtype
    return op not in (scalar.ADD, scalar.MUL) or not dtypes.is_float(dtype)


def _is_linear(node: Node) -> bool:
    if node.primitive is prim.CAST:
        source, result = node.operands[0].type.dtype, node.result.type.dtype
        return dtypes.is_float(source) and dtypes.is_float(result) and source.itemsize <= result.itemsize
    is_sum = node.primitive is array_ops.REDUCE and array_ops.combiner_of(node) is scalar.ADD
    return is_sum or node.primitive in _LINEAR


def _shifted(share: Share, axes: int) -> Share:
    """From a row's share to its stack's, or back."""
    if not isinstance(share, LaneAxis):
        return share
    if share.axis + axes < 0:
        raise DoesNotFit
    return share._replace(axis=share.axis + axes)


class Tiler:
    def __init__(self, shares: Shares, tile: int, level: int) -> None:
        """At `level` 1 it divides a tile again."""
        self.shares, self.tile, self.groups, self.level = shares, tile, shares.count // tile, level

    def shape(self, value: Value, share: Share) -> Shape:
        shape = list(value.type.shape)
        if isinstance(share, LaneAxis):
            shape[share.axis] = shape[share.axis] // self.shares.count * self.tile
        return tuple(shape)

    def operand_shares(self, node: Node) -> list[Share]:
        """Those of a loop or a branch."""
        graph = next(subgraphs(node.params))
        inner = [self.shares.of[value] for value in graph.inputs]
        if node.primitive is COND:
            return [None, *inner]
        pairs = zip(inner, node.operands, graph.inputs)
        return [_shifted(share, operand.type.ndim - x.type.ndim) for share, operand, x in pairs]

    def params(self, node: Node) -> dict[str, Any]:
        """Those of a loop or a branch."""
        of = self.shares.of

        def tiled(graph: Graph) -> Graph:
            if node.primitive is WHILE and graph is WHILE.params(node)["condition"]:
                return self._graph(graph, [self.shares.conditions[node]])
            pairs = zip(node.results, graph.outputs)
            return self._graph(graph, [_shifted(of[x], row.type.ndim - x.type.ndim) for x, row in pairs])

        params = dict(map_subgraphs(node.params, tiled))
        nodes = (inner for graph in subgraphs(params) for inner in all_nodes(graph))
        if self.shares.conditions.get(node) and any(inner.primitive is EXCHANGE for inner in nodes):
            # A group whose lanes had stopped would keep the others waiting.
            raise DoesNotFit
        return params

    def _graph(self, graph: Graph, outputs: Sequence[Share]) -> Graph:
        of, builder = self.shares.of, _TileBuilder(self)
        wanted: dict[Value, dict[Share, None]] = defaultdict(dict)
        for value, share in zip(graph.outputs, outputs, strict=True):
            wanted[value][share] = None
        rules: dict[Node, list[_Rule]] = {}
        for node in reversed(graph.nodes):
            if node.primitive.has_subgraphs:
                rules[node] = [_Rule(tuple(self.operand_shares(node)), None)]
            else:
                rules[node] = list(dict.fromkeys(self._rule(node, share) for share in wanted[node.result]))
            for rule in rules[node]:
                for operand, share in zip(node.operands, rule.operands):
                    wanted[operand][share] = None
        inputs = [Value(value.type.with_shape(self.shape(value, of[value]))) for value in graph.inputs]
        builder.parts.update({(value, of[value]): own for value, own in zip(graph.inputs, inputs)})
        for node in graph.nodes:
            builder.source = node.source
            for rule in rules[node]:
                builder.add_tiled(node, rule)
        return builder.finish(inputs, list(map(builder.part, graph.outputs, outputs)))

    def _rule(self, node: Node, share: Share) -> _Rule:
        """A value with no share of its own is computed for a tile alone, if its node can be."""
        usual = self.shares.rules[node]
        is_free = (
            not any((usual.result, *usual.operands))
            and isinstance(share, LaneAxis)
            and node.primitive is not prim.IOTA
        )
        return (is_free and self.shares.rule_at(node, -1, share)) or usual  # type: ignore[arg-type]


class _TileBuilder(Inliner):
    def __init__(self, tiler: Tiler) -> None:
        super().__init__()
        self._tiler = tiler
        self.parts: dict[tuple[Value, Share], Value] = {}

    def part(self, value: Value, share: Share) -> Value:
        if (value, share) in self.parts:
            return self.parts[value, share]
        own = self._tiler.shares.of[value]
        if own is PARTIAL:
            terms = self._exchanged(self.parts[value, own])
            terms = self._own_lanes(terms, value, share, 1) if isinstance(share, LaneAxis) else terms
            return self.emit(array_ops.REDUCE, terms, op=scalar.ADD, axes=(0,))
        whole = self._joined_lanes(value, own) if isinstance(own, LaneAxis) else self.parts[value, None]
        if share is not PARTIAL:
            return self._own_lanes(whole, value, share) if isinstance(share, LaneAxis) else whole
        zero = self.full(-0.0 if dtypes.is_float(value.type.dtype) else 0, value.type.dtype)
        return self.emit(scalar.SELECT, self.with_number(scalar.EQ, self._number(), 0), whole, zero)

    def _number(self) -> Value:
        return self.emit(GROUP_NUMBER, level=self._tiler.level)

    def _exchanged(self, x: Value) -> Value:
        return self.emit(EXCHANGE, x, groups=self._tiler.groups)

    def _runs(self, value: Value, lanes: LaneAxis) -> tuple[Dim, Dim]:
        """A group's part is so many runs, each of so many elements."""
        run = self._tiler.tile * lanes.stride * dims.product(value.type.shape[lanes.axis + 1 :])
        return dims.product(self._tiler.shape(value, lanes)) // run if run != 0 else 0, run

    def _own_lanes(self, whole: Value, value: Value, lanes: LaneAxis, leading: int = 0) -> Value:
        front, (count, run) = whole.type.shape[:leading], self._runs(value, lanes)
        split = self.reshape(whole, (*front, count, self._tiler.groups, run))
        own = self.emit(array_ops.GATHER, split, self._number(), axes=(leading + 1,), unique=True)
        return self.reshape(own, (*front, *self._tiler.shape(value, lanes)))

    def _joined_lanes(self, value: Value, lanes: LaneAxis) -> Value:
        parts = self._exchanged(self.reshape(self.parts[value, lanes], self._runs(value, lanes)))
        return self.reshape(self.transpose(parts, (1, 0, 2)), value.type.shape)

    def add_tiled(self, node: Node, rule: _Rule) -> None:
        operands, params = list(map(self.part, node.operands, rule.operands)), dict(node.params)
        if node.primitive.has_subgraphs:
            results = self.add(node.primitive, operands, self._tiler.params(node))
            self.parts.update({(x, self._tiler.shares.of[x]): own for x, own in zip(node.results, results)})
            return
        if "shape" in params:
            params["shape"] = self._tiler.shape(node.result, rule.result)
        if node.primitive in (array_ops.GATHER, array_ops.SCATTER) and isinstance(rule.operands[0], LaneAxis):
            self._count_within_tile(node, rule, operands)
        (result,) = self.add(node.primitive, operands, params)
        if rule.result is None and any(rule.operands):
            # A reduction over the lanes, which each group has done for its own.
            result = self.emit(array_ops.REDUCE, self._exchanged(result), op=params["op"], axes=(0,))
        self.parts[node.result, rule.result] = result

    def _count_within_tile(self, node: Node, rule: _Rule, operands: list[Value]) -> None:
        """Replaces the index that picks each lane's own part, if there is one."""
        axes: Any = node.params["axes"]
        lanes, share, indices = rule.operands[0], rule.operands[-1], index_arrays(node)
        if not (isinstance(lanes, LaneAxis) and lanes.axis in axes):
            return
        place = axes.index(lanes.axis) - len(indices)
        counter = counter_of(indices[place], self._tiler.shares.producers)
        assert counter is not None
        shape, dtype = operands[place].type.shape, operands[place].type.dtype
        index = self.iota(shape, counter.axis, dtype)
        for mask in counter.masks:
            index = self.emit(scalar.SELECT, self.part(mask, share), index, self.full(-1, dtype))
        operands[place] = index
