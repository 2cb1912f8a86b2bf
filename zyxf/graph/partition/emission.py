"""Writes the graph of one device, once it is known how each value is split."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from zyxf.graph import array_ops, dtypes, mesh_ops
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.calls import ROUTINE, Call, body_of
from zyxf.graph.collectives import ALL_GATHER, DeviceGroups, MeshAxis, collective_params, communicates
from zyxf.graph.control import COND, SCAN, WHILE, CondParams, carry_count, loop_params
from zyxf.graph.nodes import Graph, Node, Value, map_subgraphs, used_values
from zyxf.graph.opaque import BARRIER, EFFECT_CALLBACK, Callback
from zyxf.graph.partition.choosing import PRODUCTS, splits_at
from zyxf.graph.partition.moving import DeviceBuilder, Part
from zyxf.graph.partition.propagation import LINEAR, Propagation
from zyxf.graph.partition.relations import batch_axes, combiner, relation_of
from zyxf.graph.splits import (
    NONE,
    Factor,
    Factors,
    Splits,
    along,
    part_shape,
    plain,
    shifted,
    varying_in,
)
from zyxf.graph.types import ArrayType

# Partitions a nested graph on its own, given the splits of its inputs and its outputs.
Nested = Callable[[Graph, Sequence[Splits], Sequence[Splits]], Graph]
_HAVE_SHAPES = (prim.RESHAPE, prim.SLICE, prim.PAD, prim.WINDOWS)
# These are made afresh in whatever parts each user wants.
_MADE_TO_ORDER = (prim.IOTA, prim.BROADCAST)


class TooBold(Exception):
    """A split has turned out not to work, which a cautious `Propagation` would not have made."""


def part_type(type: ArrayType, splits: Splits) -> ArrayType:
    return plain(type).with_shape(part_shape(type.shape, splits))


class Emitter:
    """Its graph takes the device's number, and then its part of each input."""

    def __init__(
        self, plan: Propagation, factors: Sequence[Factor], causes: dict[Node, str], nested: Nested
    ) -> None:
        self._plan, self._factors, self._nested = plan, factors, nested
        self._graph = DeviceBuilder(math.prod(factor.size for factor in factors), causes)
        self._parts: dict[Value, Part] = {}
        self._moved: dict[tuple[Value, Splits], Value] = {}

    def emit(self, graph: Graph, outputs: Sequence[Splits], partial: Sequence[Factors] = ()) -> Graph:
        """`partial` has the factors over which each input is still to be summed."""
        inputs = [Value(part_type(value.type, self._plan.splits[value])) for value in graph.inputs]
        for value, local, factors in zip(graph.inputs, inputs, partial or [NONE] * len(inputs)):
            self._parts[value] = Part(local, self._plan.splits[value], factors)
        for node in graph.nodes:
            self._graph.source = node.source
            self._node(node)
        results = [
            self._local(value, splits, f"result {number} is split otherwise")
            for number, (value, splits) in enumerate(zip(graph.outputs, outputs, strict=True))
        ]
        return self._graph.finish([self._graph.device, *inputs], results)

    def _local(self, value: Value, wanted: Splits, cause: str, after: Value | None = None) -> Value:
        if (value, wanted) in self._moved:
            return self._moved[value, wanted]
        graph, maker = self._graph, self._plan.producers.get(value)
        if maker is not None and maker.primitive is prim.IOTA:
            local = graph.positions(value.type.size, wanted, value.type.dtype)
        elif maker is not None and maker.primitive is prim.BROADCAST:
            choices = (relation_of(maker, {}).follow(1, split) for split in wanted)
            repeated = self._local(maker.operands[0], frozenset(c[0] for c in choices if c and c[0]), cause)
            axes = prim.BROADCAST.params(maker)["axes"]
            local = graph.emit(
                prim.BROADCAST, repeated, shape=part_shape(value.type.shape, wanted), axes=axes
            )
        else:
            local = graph.moved(self._complete(value), value.type, wanted, cause, after)
        self._moved[value, wanted] = local
        return local

    def _complete(self, value: Value) -> Part:
        """Combines partial results, once for all users."""
        part, maker = self._parts[value], self._plan.producers.get(value)
        if part.partial:
            while maker and maker.primitive in LINEAR:
                maker = self._plan.producers.get(maker.operands[0])
            cause = f"{_named(maker)} reduces over a split axis" if maker else "an argument is unreduced"
            splits = self._plan.splits[value]
            part = self._parts[value] = Part(self._graph.moved(part, value.type, splits, cause), splits)
        return part

    def _hold(self, values: Sequence[Value], locals: Sequence[Value]) -> None:
        for value, local in zip(values, locals, strict=True):
            self._parts[value] = Part(local, self._plan.splits[value])

    def _node(self, node: Node) -> None:
        primitive = node.primitive
        if primitive in (SCAN, WHILE):
            self._loop(node)
        elif primitive is COND:
            self._cond(node)
        elif primitive is BARRIER:
            operands = self._passed(node, node.operands, [self._plan.splits[y] for y in node.results])
            self._hold(node.results, self._graph.add(BARRIER, operands, {}))
        elif primitive not in _MADE_TO_ORDER and not self._passes_partial_on(node):
            self._compute(node)

    def _passes_partial_on(self, node: Node) -> bool:
        """Partial sums that are only added together, or viewed, need one collective between them."""
        if node.primitive not in LINEAR:
            return False
        parts = [self._parts.get(operand) for operand in node.operands]
        first, choices = parts[0], self._plan.choices(node)
        if first is None or not first.partial or first.op is not scalar.ADD:
            return False
        chosen = {factor: choice for factor, choice in choices.items() if factor not in first.partial}
        for position, (operand, part) in enumerate(zip(node.operands, parts)):
            is_alike = part is not None and part[1:] == (splits_at(chosen, position), *first[2:])
            if not is_alike or len(self._plan.users[operand]) > 1:
                return False
        locals = [self._parts[operand].local for operand in node.operands]
        wide = max((local.type.dtype for local in locals), key=lambda dtype: dtype.itemsize)
        splits = splits_at(chosen, -1)
        operands = [self._graph.as_dtype(local, wide) for local in locals]
        (result,) = self._graph.add(node.primitive, operands, _resized(node, splits))
        self._parts[node.result] = first._replace(local=result, splits=splits)
        return True

    def _operands(self, node: Node, wanted: Sequence[Splits]) -> list[Value]:
        locals: dict[int, Value] = {}
        stays = [
            x in self._parts and self._parts[x].splits <= splits for x, splits in zip(node.operands, wanted)
        ]
        for position in sorted(range(len(wanted)), key=lambda position: not stays[position]):
            operand = node.operands[position]
            # Weights are gathered as their layer comes due, so that the whole model is never on one device.
            waits = node.primitive in PRODUCTS and not dtypes.is_complex(operand.type.dtype)
            cause = f"{_named(node)} needs operand {position} split otherwise"
            locals[position] = self._local(
                operand, wanted[position], cause, locals.get(1 - position) if waits else None
            )
        return [locals[position] for position in range(len(wanted))]

    def _compute(self, node: Node) -> None:
        graph, primitive, choices = self._graph, node.primitive, self._plan.choices(node)
        count, partial = len(node.operands), self._plan.reduced(node)
        splits = [splits_at(choices, position) for position in range(count + len(node.results))]
        operands = self._operands(node, splits[:count])
        params: Any = _resized(node, splits[-1]) if splits else node.params
        if isinstance(primitive, mesh_ops.MeshOp):
            results: Sequence[Value] = operands
        elif primitive.is_collective:
            results = [self._collective(node, operands[0])]
        elif isinstance(primitive, Callback):
            results = self._callback(node, operands)
        elif primitive.has_subgraphs:
            results = self._call(node, operands, splits[:count], splits[count:])
        elif primitive in (array_ops.GATHER, array_ops.SCATTER):
            results = [self._indexing(node, operands, splits, partial)]
        else:
            if partial and dtypes.is_float(dtype := node.result.type.dtype):
                # The total is rounded once, as it is on one device.
                if primitive in PRODUCTS:
                    params = {**params, "dtype": array_ops.matmul_accumulator(operands[0].type.dtype, dtype)}
                else:
                    operands = [graph.as_dtype(operands[0], dtypes.arithmetic(dtype))]
            results = graph.add(primitive, operands, params)
        for result, local, own in zip(node.results, results, splits[count:], strict=True):
            self._parts[result] = Part(local, own, partial, combiner(node))

    def _collective(self, node: Node, x: Value) -> Value:
        axis = collective_params(node)["axis_name"]
        if not isinstance(axis, MeshAxis):
            raise NotImplementedError(
                f"{_named(node)} names the axis of distributed.initialize in a program that runs on a mesh. "
                "Use a mesh of every process's devices for both."
            )
        peers = self._graph.among(axis.factors)
        if axis.subgroups:
            peers = DeviceGroups(
                tuple(tuple(g[at] for at in own) for g in peers.groups for own in axis.subgroups)
            )
        params: Any = {name: param for name, param in node.params.items() if name != "axis_name"}
        is_derived = node.source is not None and node.source.is_backward
        cause = f"{'the gradient of the line' if is_derived else 'written'} at {node.source}"
        return self._graph.collective(node.primitive, x, peers, cause, **params)

    def _indexing(
        self, node: Node, operands: list[Value], splits: Sequence[Splits], partial: Factors
    ) -> Value:
        graph = self._graph
        axes: Any = node.params["axes"]
        is_gather, batch = node.primitive is array_ops.GATHER, batch_axes(node, self._plan.producers)
        arrays, indices = operands[: -len(axes)], operands[-len(axes) :]
        is_here = None
        for number, (axis, index) in enumerate(zip(axes, indices)):
            shape, dtype, cuts = index.type.shape, index.type.dtype, along(splits[0], axis)
            if cuts and axis in batch:
                counting = graph.emit(prim.IOTA, size=shape[batch[axis]], dtype=dtype)
                indices[number] = graph.emit(prim.BROADCAST, counting, shape=shape, axes=(batch[axis],))
            elif cuts:
                last: Any = node.operands[0].type.shape[axis] - 1
                clamped = graph.with_number(scalar.MIN, graph.with_number(scalar.MAX, index, 0), last)
                own, is_own = graph.own_index(clamped, cuts)
                if not is_gather:
                    is_own = graph.emit(scalar.AND, is_own, graph.emit(scalar.EQ, index, clamped))
                    own = graph.emit(scalar.SELECT, is_own, own, graph.full(-1, dtype))
                indices[number] = own
                is_here = is_own if is_here is None else graph.emit(scalar.AND, is_here, is_own)
        if is_gather:
            picked = graph.emit(
                node.primitive,
                *arrays,
                *indices,
                axes=axes,
                unique=False if is_here else node.params["unique"],
            )
            return picked if is_here is None else graph.only_where(is_here, picked)
        if partial:
            wide = (
                dtypes.arithmetic(node.result.type.dtype) if dtypes.is_float(node.result.type.dtype) else None
            )
            arrays = [x if wide is None else graph.as_dtype(x, wide) for x in arrays]
            arrays[0] = graph.only_where(graph.is_first(partial), arrays[0])
        return graph.emit(node.primitive, *arrays, *indices, **node.params)

    def _callback(self, node: Node, operands: list[Value]) -> Sequence[Value]:
        """An effect happens once for all the devices that would do the same."""
        graph, types = self._graph, tuple(plain(result.type) for result in node.results)
        params: Any = {**node.params, "types": types}
        varying = varying_in(*(operand.type for operand in node.operands))
        alike = [factor for factor in self._factors if factor not in varying]
        if node.primitive is not EFFECT_CALLBACK or not alike:
            return graph.add(node.primitive, operands, params)

        def branch(calls: bool) -> Graph:
            inner, inputs = DeviceBuilder(1, {}), [Value(operand.type) for operand in operands]
            inner.source = node.source
            zeros = [inner.full(0, type.dtype, type.shape) for type in types]
            return inner.finish(inputs, inner.add(node.primitive, inputs, params) if calls else zeros)

        index = graph.cast(graph.is_first(alike), dtypes.INT32)
        results = graph.add(COND, [index, *operands], CondParams(branches=(branch(False), branch(True))))
        cause = f"{_named(node)} runs on one device"
        stacks = [graph.collective(ALL_GATHER, result, graph.among(alike), cause) for result in results]
        return [
            graph.emit(array_ops.GATHER, x, graph.full(0, dtypes.INT32), axes=(0,), unique=True)
            for x in stacks
        ]

    def _call(
        self, node: Node, operands: list[Value], inputs: Sequence[Splits], outputs: Sequence[Splits]
    ) -> Sequence[Value]:
        """A call that lowering looks for stays whole, unless its body needs to know of the other devices."""
        own = body_of(node) if isinstance(node.primitive, Call) else None
        if node.primitive is ROUTINE and any(inputs):
            return self._graph.inline(self._routine(node, operands), [self._graph.device, *operands])
        if own is not None:
            body = self._nested(own, inputs, outputs)
            if _needs_device(body):
                return self._graph.inline(body, [self._graph.device, *operands])

        def alone(inner: Graph) -> Graph:
            local = (
                body
                if inner is own
                else self._nested(inner, [NONE] * len(inner.inputs), [NONE] * len(inner.outputs))
            )
            return _anywhere(local)

        return self._graph.add(node.primitive, operands, map_subgraphs(node.params, alone))

    def _routine(self, node: Node, operands: Sequence[Value]) -> Graph:
        """It is traced again for a part of its batch, which may suit another algorithm."""
        routine: Any = ROUTINE.params(node)["routine"]
        skipped = ROUTINE.params(node)["captures"]
        body = routine.body_for(
            *(tuple(plain(x.type) for x in each[skipped:]) for each in (node.operands, operands))
        )
        if body is None or len(body.inputs) != len(operands):
            raise TooBold
        return self._nested(body, [NONE] * len(body.inputs), [NONE] * len(body.outputs))

    def _passed(self, node: Node, values: Sequence[Value], wanted: Sequence[Splits]) -> list[Value]:
        cause = f"{_named(node)} takes a value that is split otherwise"
        return [self._local(value, splits, cause) for value, splits in zip(values, wanted, strict=True)]

    def _bodies(
        self, bodies: Sequence[Graph], outputs: Sequence[Sequence[Splits]]
    ) -> tuple[list[Graph], list[Value]]:
        """Graphs for one device, and the operand that they take first, if any needs the device's number."""
        emitters = (Emitter(self._plan, self._factors, self._graph.causes, self._nested) for _ in bodies)
        graphs = list(map(Emitter.emit, emitters, bodies, outputs))
        return (
            (graphs, [self._graph.device])
            if any(map(_needs_device, graphs))
            else (list(map(_anywhere, graphs)), [])
        )

    def _loop(self, node: Node) -> None:
        splits, body, carries = self._plan.splits, loop_params(node)["body"], carry_count(node)
        constants = loop_params(node)["constants"]
        wanted = [shifted(splits[x], int(at >= constants + carries)) for at, x in enumerate(body.inputs)]
        outputs = [shifted(splits[y], -int(at >= carries)) for at, y in enumerate(node.results)]
        if node.primitive is WHILE:
            condition = WHILE.params(node)["condition"]
            rank = condition.outputs[0].type.ndim
            lanes = frozenset(split for own in outputs for split in own if split.dim < rank)
            graphs, device = self._bodies([body, condition], [outputs, [lanes]])
            # Each device stops when its own elements have, so none could wait for another.
            if lanes and any(map(communicates, graphs)):
                raise TooBold
        else:
            graphs, device = self._bodies([body], [outputs])
        params = {
            **node.params,
            **dict(zip(("body", "condition"), graphs)),
            "constants": constants + len(device),
        }
        operands = [*device, *self._passed(node, node.operands, wanted)]
        self._hold(node.results, self._graph.add(node.primitive, operands, params))

    def _cond(self, node: Node) -> None:
        splits, branches = self._plan.splits, COND.params(node)["branches"]
        index, *operands = self._passed(node, node.operands, [NONE, *(splits[x] for x in branches[0].inputs)])
        graphs, device = self._bodies(branches, [[splits[y] for y in node.results]] * len(branches))
        self._hold(
            node.results,
            self._graph.add(COND, [index, *device, *operands], CondParams(branches=tuple(graphs))),
        )


def _needs_device(graph: Graph) -> bool:
    return graph.inputs[0] in used_values(graph)


def _anywhere(graph: Graph) -> Graph:
    """Without its first input, the device's number."""
    return Graph(graph.inputs[1:], graph.nodes, graph.outputs)


def _resized(node: Node, splits: Splits) -> Any:
    """The parameters for one device."""
    if node.primitive in _HAVE_SHAPES:
        return {**node.params, "shape": part_shape(node.result.type.shape, splits)}
    return {name: _without_mesh(param) for name, param in node.params.items()}


def _without_mesh(param: Any) -> Any:
    if isinstance(param, ArrayType):
        return plain(param)
    return (
        getattr(type(param), "_make", tuple)(map(_without_mesh, param)) if isinstance(param, tuple) else param
    )


def _named(node: Node) -> str:
    name = node.primitive.label(**node.params)
    is_derived = node.source is not None and node.source.is_backward
    return f"the {name} {'in the gradient of' if is_derived else 'at'} {node.source}"
