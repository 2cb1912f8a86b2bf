"""The elemental emitter: turns the nodes of a fusion into IR, one element at a time."""

import contextlib
from collections.abc import Callable, Collection, Generator, Iterator, Mapping

import numpy as np

from zyxf.graph import array_ops, dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dims import Dim
from zyxf.graph.dtypes import DType
from zyxf.graph.nodes import Node, Value
from zyxf.graph.quantised import DEQUANTISE
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.lower.analysis import access
from zyxf.lower.analysis.access import Element
from zyxf.lower.analysis.decoding import decode
from zyxf.lower.analysis.primitives import CHECKED_SUM, COPY
from zyxf.lower.ir import index as ix
from zyxf.lower.ir import instructions as ir
from zyxf.lower.ir.emitter import Emitter
from zyxf.lower.ir.index import Index, Indices, Mask, Variable
from zyxf.lower.ir.instructions import Buffer, Register

# Asks for the elements that it needs by yielding them, so that long chains do not recurse.
Computation = Generator[Element, Register, Register]
_AFFINE_DEPTH = 6
_SUMMED_BLOCK = 128
# A result with bfloat16's 8 bits may come from a GPU's approximate instructions, which are good to 11.
_ROUGH = {
    op: ScalarOp(f"rough_{op.name}", op.kinds, op.function, internal=True)
    for op in (scalar.EXP, scalar.TANH, scalar.SIGMOID)
}


def memory_dtype(dtype: DType) -> np.dtype:
    storage = dtypes.storage(dtype)
    return dtypes.UINT8 if storage == dtypes.BOOL else storage


def accumulator_dtype(dtype: DType) -> np.dtype:
    """The format of a value that a template holds for a snippet."""
    return memory_dtype(dtypes.arithmetic(dtype))


class ElementalEmitter:
    """Emits elements on demand, each once. A register holds its value's `dtypes.arithmetic` format."""

    def __init__(
        self,
        producers: Mapping[Value, Node],
        buffer_of: Callable[[Value], Buffer],
        emitter: Emitter | None = None,
        rounded: Collection[Value] = (),
    ) -> None:
        self.producers = producers
        self.rounded = rounded
        self.buffer_of = buffer_of
        self.emitter = emitter or Emitter()
        self.computed: dict[Element, Register] = {}
        # Elements that the template holds, such as accumulators, are not computed: this gives them.
        self.intercept: Callable[[Element], Register | None] = lambda element: None

    def at(self, value: Value, indices: Indices) -> Register:
        return self.element(Element(value, indices))

    def at_position(self, value: Value, position: Index) -> Register:
        return self.at(value, ix.unflatten(position, value.type.shape))

    def element(self, wanted: Element) -> Register:
        stack = [(wanted, self._find(wanted))]
        reply = None
        while stack:
            current, computation = stack[-1]
            try:
                needed = computation.send(reply)  # type: ignore[arg-type]
                reply = self.computed.get(needed)
                if reply is None:
                    stack.append((needed, self._find(needed)))
            except StopIteration as finished:
                reply = finished.value
                if current.value in self.rounded:
                    reply = self.emitter.rounded(reply, dtypes.storage(current.value.type.dtype))
                self.computed[current] = reply
                stack.pop()
        return self.computed[wanted]

    def read(self, buffer: Buffer, position: Index, dtype: DType, mask: Mask = ()) -> Register:
        return self.emitter.cast(self.emitter.load(buffer, position, mask), dtypes.arithmetic(dtype))

    def write(self, buffer: Buffer, position: Index, number: Register, mask: Mask = ()) -> None:
        self.emitter.store(buffer, position, self.emitter.cast(number, buffer.dtype), mask)

    def combine(self, op: ScalarOp, *operands: Register) -> Register:
        """A scalar op. Bools are ordered as integers, since a vector of them holds masks."""
        emitter = self.emitter
        if operands[-1].type.dtype == dtypes.BOOL:
            op = {scalar.MAX: scalar.OR, scalar.MIN: scalar.AND}.get(op, op)
            if op.compares:
                operands = tuple(emitter.cast(operand, dtypes.INT32) for operand in operands)
        return emitter.compute(op, *operands)

    def _find(self, element: Element) -> Computation:
        value, indices, mask = element
        known = self.computed.get(element) or self.intercept(element)
        if known is not None:
            return known
        node = self.producers.get(value)
        if mask == ix.NEVER:
            return self.emitter.constant(0, dtypes.arithmetic(value.type.dtype))
        if node is None:
            position = ix.flatten(indices, value.type.shape)
            # A mask only guards the load, so one that is in range anyway can do without.
            guard = () if position.within(0, value.type.size - 1) else mask
            return self.read(self.buffer_of(value), position, value.type.dtype, guard)
        return (yield from self.compute(node, indices, mask))

    def compute(self, node: Node, indices: Indices, mask: Mask) -> Computation:
        if node.primitive is COPY:
            return (yield Element(node.operands[0], indices, mask))
        if access.moves_elements(node):
            return (yield from self._choose(access.sources(node, indices), mask))
        if node.primitive is array_ops.GATHER:
            return (yield from self._gather(node, indices, mask))
        if node.primitive is array_ops.REDUCE:
            return (yield from self._short_reduction(node, indices, mask))
        if node.primitive is CHECKED_SUM:
            return self._checked_sum(node, indices, mask, (yield Element(node.operands[1], indices, mask)))
        operands = []
        if node.primitive is DEQUANTISE:
            for element in access.word_elements(node, indices):
                operands.append((yield element._replace(mask=mask)))
            return decode(self.emitter, node, indices, operands)
        for operand in node.operands:
            operands.append((yield Element(operand, indices, mask)))
        return self._elementwise(node, operands, indices)

    def _choose(self, candidates: list[Element], mask: Mask) -> Computation:
        chosen = None
        candidates = [c for c in candidates if c.mask != ix.NEVER] or candidates[:1]
        certain = next((position for position, c in enumerate(candidates) if not c.mask), len(candidates))
        for value, indices, condition in reversed(candidates[: certain + 1]):
            number = yield Element(value, indices, ix.conjoin(*mask, *condition) if condition else mask)
            chosen = (
                number
                if chosen is None
                else self.combine(scalar.SELECT, self.emitter.holds(condition), number, chosen)
            )
        assert chosen is not None
        return chosen

    def _gather(self, node: Node, indices: Indices, mask: Mask) -> Computation:
        x, *index_arrays = node.operands
        axes, leading = array_ops.GATHER.params(node)["axes"], index_arrays[0].type.ndim
        picks = []
        for axis, index_array in zip(axes, index_arrays):
            number = yield Element(index_array, indices[:leading], mask)
            picks.append(self.clamped_index(number, 0, x.type.shape[axis] - 1))
        return (yield Element(x, access.placed(axes, picks, indices[leading:]), mask))

    def update(self, scatter: Node, number: Index) -> tuple[Index, Mask, Register]:
        """Of one update: its position in the scatter's result, whether that is in range, and its value."""
        x, updates, *index_arrays = scatter.operands
        axes, leading = array_ops.SCATTER.params(scatter)["axes"], index_arrays[0].type.ndim
        indices, extents = ix.unflatten(number, updates.type.shape), [x.type.shape[axis] for axis in axes]
        # An index is clamped to just outside the array, where the mask then skips it.
        picks = [
            self.clamped_index(self.at(a, indices[:leading]), -1, n) for a, n in zip(index_arrays, extents)
        ]
        inside = ix.conjoin(
            *(condition for pick, n in zip(picks, extents) for condition in ix.below(pick, n))
        )
        position = ix.flatten(access.placed(axes, picks, indices[leading:]), x.type.shape)
        return position, inside, self.at(updates, indices)

    def _short_reduction(self, node: Node, indices: Indices, mask: Mask) -> Computation:
        op, total = array_ops.REDUCE.params(node)["op"], None
        for column in range(dims.fixed(dims.product(access.reduced_shape(node)))):
            number = yield access.summand(node, indices, ix.constant(column))._replace(mask=mask)
            total = number if total is None else self.combine(op, total, number)
        assert total is not None
        return total

    def _checked_sum(self, node: Node, indices: Indices, mask: Mask, quick: Register) -> Register:
        """A loop that runs at most once stands for a branch, since each lane of a vector can leave it."""
        emitter, dtype = self.emitter, quick.type.dtype
        count, zero = dims.product(access.reduced_shape(node)), emitter.constant(0, dtype)
        block = ix.counter("block", dims.ceil_div(count, _SUMMED_BLOCK))
        step = ix.counter("term", _SUMMED_BLOCK)
        column = ix.of(block) * _SUMMED_BLOCK + ix.of(step)
        inside = ix.conjoin(*ix.below(column, count))

        def add_term(total: Register) -> list[Register]:
            with self.scope():
                term = self.element(access.summand(node, indices, column)._replace(mask=(*mask, *inside)))
            term = self.combine(scalar.SELECT, emitter.holds(inside), emitter.cast(term, dtype), zero)
            return [self.combine(scalar.ADD, total, term)]

        def add_block(total: Register) -> list[Register]:
            return [self.combine(scalar.ADD, total, *emitter.loop([zero], add_term, step))]

        # The gap is 0 for a finite number, and NaN for any other.
        return emitter.loop(
            [quick, self.combine(scalar.SUB, quick, quick)],
            lambda total, gap: [*emitter.loop([zero], add_block, block), zero],
            condition=lambda total, gap: [self.combine(scalar.NE, gap, zero)],
            is_rare=True,
        )[0]

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """For a nested block: what is computed within it is forgotten afterwards."""
        count = len(self.computed)
        yield
        while len(self.computed) > count:
            self.computed.popitem()

    def _elementwise(self, node: Node, operands: list[Register], indices: Indices) -> Register:
        emitter, op = self.emitter, node.primitive
        storage, wide = dtypes.storage(node.result.type.dtype), dtypes.arithmetic(node.result.type.dtype)
        if op is prim.CONSTANT:
            return emitter.constant(prim.CONSTANT.params(node)["literal"].value.astype(wide), wide)
        if op is prim.IOTA or op is prim.DIMENSION:
            return emitter.position(
                indices[0] if indices else ix.constant(prim.DIMENSION.params(node)["dim"]), storage
            )
        if isinstance(op, ScalarOp) and not op.compares:
            return self.combine(_ROUGH.get(op, op) if storage == dtypes.BFLOAT16 else op, *operands)
        # Comparisons and casts see a 16-bit float as it would be stored, whether or not it was.
        exact = [
            emitter.cast(x, dtypes.storage(value.type.dtype)) for x, value in zip(operands, node.operands)
        ]
        if isinstance(op, ScalarOp):
            return self.combine(op, *(emitter.cast(x, operands[0].type.dtype) for x in exact))
        if op is prim.BITCAST:
            return emitter.cast(emitter.compute(op, exact[0], dtype=storage), wide)
        return emitter.cast(emitter.cast(exact[0], storage), wide)

    def clamped_index(self, number: Register, low: int, high: Dim) -> Index:
        """An integer as an index, brought within `low` and `high`."""
        affine = self._affine(number, _AFFINE_DEPTH)
        if affine is not None and affine.within(low, high):
            return affine
        emitter, dtype = self.emitter, number.type.dtype
        if dtype != dtypes.UINT64 and not dims.provably_le(high, dtypes.extremes(dtype)[1]):
            dtype = dtypes.INT32 if dtype.itemsize < 4 and dims.provably_lt(high, 2**31) else dtypes.INT64
        number = emitter.cast(number, dtype)
        if dtypes.kind(dtype) == "i":
            number = emitter.compute(scalar.MAX, number, emitter.constant(low, dtype))
        number = emitter.compute(scalar.MIN, number, emitter.position(ix.constant(high), dtype))
        return emitter.bind(number, Variable("pick", low, high))

    def _affine(self, number: Register, depth: int) -> Index | None:
        """`number` as an affine index, if it is plain arithmetic that cannot wrap around.

        This is what keeps a dynamic slice contiguous: its indices are a clamped start plus an iota.
        """
        index = None
        match self.emitter.definitions.get(number):
            case ir.Constant(_, literal):
                index = ix.constant(int(literal.value))
            case ir.Position(_, position):
                index = position
            case ir.Compute(_, op, operands) if depth and dtypes.is_integer(operands[0].type.dtype):
                if op in (scalar.MIN, scalar.MAX):
                    low, high = self._interval(number, depth)
                    return (
                        self.emitter.bind(number, Variable("start", low, high))
                        if high - low < 2**31 - 1
                        else None
                    )
                if op in (prim.CAST, scalar.ADD, scalar.SUB, scalar.MUL):
                    index = _arithmetic(op, [self._affine(operand, depth - 1) for operand in operands])
        return index if index is not None and index.within(*dtypes.extremes(number.type.dtype)) else None

    def _interval(self, number: Register, depth: int) -> tuple[int, int]:
        match self.emitter.definitions.get(number):
            case ir.Constant(_, literal):
                return int(literal.value), int(literal.value)
            case ir.Compute(_, op, operands) if depth and op in (scalar.MIN, scalar.MAX):
                lows, highs = zip(*(self._interval(operand, depth - 1) for operand in operands))
                return (min(lows), min(highs)) if op is scalar.MIN else (max(lows), max(highs))
        return dtypes.extremes(number.type.dtype)


def _arithmetic(op: object, operands: list[Index | None]) -> Index | None:
    x, y = operands[0], operands[-1]
    if x is None or y is None:
        return None
    if op is scalar.MUL:
        return None if x.terms and y.terms else x * y.constant if x.terms else y * x.constant
    return x if op is prim.CAST else x + y if op is scalar.ADD else x - y
