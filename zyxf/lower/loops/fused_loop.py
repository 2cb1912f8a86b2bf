"""A loop as a single kernel: each work-item runs all the steps for one instance, with its carry in registers.

Whether the instances are independent is found by trying. The body is built for a symbolic instance, and the
attempt fails if any element of a carry is read at another.
"""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from zyxf.graph import array_ops, dims, dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.control import SCAN, WHILE, carry_count, loop_params
from zyxf.graph.dims import Dim, estimate
from zyxf.graph.lists import sections
from zyxf.graph.nodes import Graph, Node, Value, all_nodes, map_subgraphs, producers_of, subgraphs
from zyxf.graph.types import without_axes
from zyxf.lower.analysis import access
from zyxf.lower.analysis.access import Element
from zyxf.lower.analysis.elemental import Computation, ElementalEmitter, memory_dtype
from zyxf.lower.analysis.instances import MOST_CARRIED, DoesNotFit, Instances, LoopLayout, axis_runs
from zyxf.lower.analysis.primitives import FusedLoopParams, unfused
from zyxf.lower.analysis.remat_cost import cost_of, is_inlinable
from zyxf.lower.analysis.rounding import rounded_values
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.index import Index, Indices, Mask
from zyxf.lower.ir.instructions import Buffer, Register
from zyxf.lower.loops.if_conversion import IfConverter
from zyxf.lower.target import Target

_MOST_INSTRUCTIONS = 6000
_MOST_TERMS = 64
# An update that picks among the instances tests every element. Past this many, a launch is quicker.
_MOST_SEARCHED = 8192
# Reading a carry at a computed place takes a select for each element. On a CPU's vectors, a longer chain
# compiles for seconds, and the launches that it would save cost little.
_MOST_PICKED_ON_CPU = 16
# The elements from which an op gains by vectors, and the cost of such ops that pays for calling kernels.
_WIDE, _LEAST_WIDE_COST = 16, 192
# A body within these is sure to fit one sequence.
_SEQUENCE_NODES, _SEQUENCE_KERNELS = 200, 12


class _Held(NamedTuple):
    """An instance's part of an array, in registers."""

    layout: LoopLayout
    registers: Sequence[Register]


Reader = Callable[[Indices, Mask], Register]


class InstanceEmitter(ElementalEmitter):
    """A body for one instance. It also writes out small matmuls, scatters and whole inner loops."""

    def __init__(
        self,
        producers: Mapping[Value, Node],
        rounded: Collection[Value],
        buffer_of: Any,
        instances: Instances,
        instance: Index,
        outer: "InstanceEmitter | None" = None,
    ) -> None:
        super().__init__(producers, buffer_of, outer.emitter if outer else None, rounded)
        self.instances, self.instance, self.outer = instances, instance, outer
        self.held: dict[Value, _Held] = {}
        self.readers: dict[Value, Reader] = {}
        self.intercept = self._provided

    def _provided(self, element: Element) -> Register | None:
        if self.buffer_of is _trial_buffer and len(self.emitter.definitions) > _MOST_INSTRUCTIONS:
            raise DoesNotFit
        value, indices, mask = element
        if mask == ix.NEVER or value not in self.held:
            return self.readers[value](indices, mask) if value in self.readers else None
        layout, (chosen, *others) = self.held[value]
        position = layout.own_position(indices, self.instance)
        if position.terms and len(others) >= self.instances.most_picked:
            raise DoesNotFit
        for number, register in enumerate(others, 1):
            here = self.emitter.holds(ix.conjoin(position - number, -position + number))
            chosen = self.combine(scalar.SELECT, here, register, chosen)
        return chosen

    def compute(self, node: Node, indices: Indices, mask: Mask) -> Computation:
        if node.primitive is array_ops.MATMUL:
            return (yield from self._dot(node, indices, mask))
        if node.primitive is array_ops.SCATTER:
            return (yield from self._scattered(node, indices, mask))
        return (yield from super().compute(node, indices, mask))

    def _dot(self, node: Node, indices: Indices, mask: Mask) -> Computation:
        (a, b), (*batch, row, column) = node.operands, indices
        wide = array_ops.matmul_accumulator(a.type.dtype, node.result.type.dtype)
        products = []
        for k in map(ix.constant, range(dims.fixed(a.type.shape[-1]))):
            left = yield Element(a, (*batch, row, k), mask)
            right = yield Element(b, (*batch, k, column), mask)
            products.append(
                self.combine(scalar.MUL, self.emitter.cast(left, wide), self.emitter.cast(right, wide))
            )
        total = functools.reduce(functools.partial(self.combine, scalar.ADD), products)
        return self.emitter.cast(total, dtypes.arithmetic(node.result.type.dtype))

    def _scattered(self, node: Node, indices: Indices, mask: Mask) -> Computation:
        (x, updates, *index_arrays), op, axes = (
            node.operands,
            array_ops.SCATTER.params(node)["op"],
            array_ops.SCATTER.params(node)["axes"],
        )
        layout = self.instances.layout(x.type.shape)
        if (
            any(layout.start <= axis < layout.stop for axis in axes)
            and estimate(x.type.size) > _MOST_SEARCHED
        ):
            raise DoesNotFit
        number = yield Element(x, indices, mask)
        for position in range(dims.fixed(index_arrays[0].type.size)):
            update = ix.unflatten(ix.constant(position), index_arrays[0].type.shape)
            gaps = []
            for axis, array in zip(axes, index_arrays):
                gap = (
                    self.clamped_index((yield Element(array, update, mask)), -1, x.type.shape[axis])
                    - indices[axis]
                )
                gaps += [gap, -gap]
            if (lands := ix.conjoin(*gaps)) != ix.NEVER:
                new = yield Element(updates, update + without_axes(indices, axes), mask)  # type: ignore[arg-type, operator]
                new = new if op is None else self.combine(op, number, new)
                number = self.combine(scalar.SELECT, self.emitter.holds(lands), new, number)
        return number

    def own_part(self, value: Value) -> list[Register]:
        """This instance's elements of `value`, rounded as memory would round them."""
        elements = self.instances.layout(value.type.shape).elements(self.instance)
        numbers = [self.at(value, indices) for indices in elements]
        return [self.emitter.rounded(number, dtypes.storage(value.type.dtype)) for number in numbers]

    def store(self, value: Value, buffer: Buffer, offset: Index = ix.ZERO) -> None:
        """Stores a value. If every instance holds the same one, only the first stores it."""
        layout = self.instances.layout(value.type.shape)
        mask = ix.conjoin(-self.instance) if layout.start == layout.stop else ()
        for indices in layout.elements(self.instance):
            self.write(buffer, offset + ix.flatten(indices, layout.shape), self.at(value, indices), mask)

    def run_loop(self, node: Node) -> None:
        """Emit a loop. Its final carries are then held here, and its rows are in their buffers."""
        params, count = loop_params(node), carry_count(node)
        constants, initial, sequences = sections(node.operands, params["constants"], count)
        starts = [self.own_part(value) for value in initial]
        if sum(map(len, starts)) > MOST_CARRIED:
            raise DoesNotFit
        counter, step = None, ix.ZERO
        if node.primitive is SCAN:
            counter = ix.counter("step", SCAN.params(node)["length"])
            step = -ix.of(counter) + counter.high if SCAN.params(node)["reverse"] else ix.of(counter)

        def hold(body: InstanceEmitter, values: Sequence[Value], registers: Sequence[Register]) -> None:
            for value, own in zip(values, sections(registers, *map(len, starts))):
                body.held[value] = _Held(self.instances.layout(value.type.shape), own)

        def reader(operand: Value, *row: Index) -> Reader:
            return lambda indices, mask: self.element(Element(operand, (*row, *indices), mask))

        def block(
            graph: Graph, finish: Callable[[InstanceEmitter], list[Register]], *carried: Register
        ) -> list[Register]:
            producers = producers_of(graph.nodes)
            inner = InstanceEmitter(
                producers, rounded_values(graph), self.buffer_of, self.instances, self.instance, self
            )
            fixed, carries, rows = sections(graph.inputs, len(constants), count)
            inner.readers.update(
                zip(fixed + rows, [*map(reader, constants), *(reader(x, step) for x in sequences)])
            )
            hold(inner, carries, carried)
            with contextlib.ExitStack() as scopes:
                for body in self._enclosing():
                    scopes.enter_context(body.scope())
                for nested in graph.nodes:
                    if nested.primitive.has_subgraphs:
                        inner.run_loop(nested)
                return finish(inner)

        def advance(inner: InstanceEmitter) -> list[Register]:
            carries, rows = sections(params["body"].outputs, count)
            for row, stack in zip(rows, node.results[count:]):
                inner.store(row, self.buffer_of(stack), step * row.type.size)
            return [register for value in carries for register in inner.own_part(value)]

        def test(inner: InstanceEmitter) -> list[Register]:
            (going,) = WHILE.params(node)["condition"].outputs
            leading = all(self.instances.layout(value.type.shape).start == 0 for value in initial)
            if going.type.size != 1 and (going.type.size != self.instances.size or not leading):
                raise DoesNotFit
            return inner.own_part(going)

        condition = (
            functools.partial(block, WHILE.params(node)["condition"], test) if counter is None else None
        )
        flat = [register for start in starts for register in start]
        hold(
            self,
            node.results[:count],
            self.emitter.loop(flat, functools.partial(block, params["body"], advance), counter, condition),
        )

    def _enclosing(self) -> list["InstanceEmitter"]:
        return [self, *(self.outer._enclosing() if self.outer else ())]

    def run_and_store(self, node: Node) -> None:
        loop = unfused(node)
        self.run_loop(loop)
        for result in node.results[: carry_count(loop)]:
            self.store(result, self.buffer_of(result))


def _trial_buffer(value: Value) -> Buffer:
    return Buffer("trial", memory_dtype(value.type.dtype), value.type.size)


def _terms(node: Node) -> Dim | None:
    """How many terms one element of a node's result takes, or None if it cannot be computed alone."""
    if node.primitive is array_ops.REDUCE:
        return dims.product(access.reduced_shape(node))
    if node.primitive is array_ops.MATMUL:
        return node.operands[0].type.shape[-1]
    if node.primitive is array_ops.SCATTER:
        return node.operands[2].type.size
    has_no_rows = node.primitive is SCAN and SCAN.params(node)["carries"] == len(node.results)
    return 1 if is_inlinable(node.primitive) or node.primitive is WHILE or has_no_rows else None


def has_short_nodes(nodes: Iterable[Node], most: int = _MOST_TERMS) -> bool:
    """Whether one work-item could compute any element of theirs."""
    return all(count is not None and dims.is_fixed_within(count, most) for count in map(_terms, nodes))


def _is_better_on_vectors(body: Graph) -> bool:
    """A lone instance has only scalars. On a CPU, a few kernels in one sequence have vectors instead."""
    nodes = list(all_nodes(body))
    wide = (
        node
        for node in nodes
        if isinstance(node.primitive, scalar.ScalarOp) and estimate(node.result.type.size) >= _WIDE
    )
    is_short = (
        len(nodes) <= _SEQUENCE_NODES
        and sum(not is_inlinable(n.primitive) for n in nodes) <= _SEQUENCE_KERNELS
    )
    return (
        is_short and sum(cost_of(node) * estimate(node.result.type.size) for node in wide) >= _LEAST_WIDE_COST
    )


def fuse_loop(loop: Node, operands: Sequence[Value], target: Target) -> FusedLoopParams | None:
    """The parameters of the `FUSED_LOOP` that does the same, if there is one."""
    params = map_subgraphs(loop_params(loop), lambda graph: IfConverter().rebuild(graph))
    body = params["body"]
    if not body.outputs or len(operands) + len(body.outputs) > target.max_buffers // 2:
        return None
    if not has_short_nodes(node for graph in subgraphs(params) for node in all_nodes(graph)):
        return None
    results = tuple(map(Value, loop.primitive.result_types([operand.type for operand in operands], params)))
    node = Node(loop.primitive, tuple(operands), params, results, None)
    largest = max((type.shape for type in body.output_types), key=lambda shape: estimate(dims.product(shape)))
    counts = {dims.product(largest[start:stop]): None for start, stop in axis_runs(largest)} | {1: None}
    most_picked = MOST_CARRIED if target.is_gpu else _MOST_PICKED_ON_CPU
    for count in sorted((count for count in counts if count != 0), key=lambda count: -estimate(count)):
        if count == 1 and not target.is_gpu and _is_better_on_vectors(body):
            return None
        for instances in (Instances(count, False, most_picked), Instances(count, True, most_picked)):
            try:
                InstanceEmitter(
                    {}, (), _trial_buffer, instances, ix.of(ix.counter("lane", count))
                ).run_and_store(node)
            except DoesNotFit:
                continue
            return {**params, "loop": loop.primitive, "instances": instances}
    return None
