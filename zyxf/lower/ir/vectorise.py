"""Turns a snippet for one element into one for several consecutive elements."""

from collections.abc import Sequence

from zyxf.graph import dims, dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.lower.ir import index as ix
from zyxf.lower.ir import instructions as ir
from zyxf.lower.ir.emitter import Emitter
from zyxf.lower.ir.index import Index, Mask, Variable
from zyxf.lower.ir.instructions import Block, Instruction, Register, Snippet
from zyxf.lower.ir.passes import Copier, prune


def vectorise(snippet: Snippet, lane: Variable, vector_arithmetic: bool) -> Snippet:
    """One snippet that does the work of `snippet` for every value of `lane`.

    With `vector_arithmetic`, as on a CPU, it computes on vectors. Without, only aligned accesses to
    device memory become vectors, and the arithmetic is unrolled lane by lane.
    """
    if lane.high == 0:
        return prune(snippet)
    vectoriser = _Vectoriser(lane, vector_arithmetic)
    vectoriser.rewrite(snippet)
    return prune(vectoriser.emitter.snippet)


class _Vectoriser:
    def __init__(self, lane: Variable, vector_arithmetic: bool) -> None:
        self.emitter = Emitter()
        self.lane = lane
        self.width = dims.fixed(lane.high) + 1
        self.vector_arithmetic = vector_arithmetic
        self.copiers = [Copier(self.emitter, {lane: ix.constant(number)}) for number in range(self.width)]
        # What each register became: a scalar for all lanes, a vector, or one scalar for each lane.
        self.forms: dict[Register, Sequence[Register]] = {}
        self.varying: set[Variable] = {lane}

    def is_uniform(self, register: Register) -> bool:
        form = self.forms[register]
        return len(form) == 1 and form[0].type.lanes == 1

    def scalar_of(self, register: Register, lane: int) -> Register:
        form = self.forms[register]
        return self.emitter.lane(form[0], lane) if form[0].type.lanes > 1 else form[lane % len(form)]

    def vector_of(self, register: Register) -> Register:
        form = self.forms[register]
        return form[0] if form[0].type.lanes > 1 else self.emitter.pack(form, self.width)

    def rewrite(self, snippet: Snippet) -> None:
        for instruction in snippet:
            if isinstance(instruction, ir.Loop) and self.vector_arithmetic:
                self._loop(instruction)
            elif isinstance(instruction, ir.Loop):
                is_plain = instruction.condition is None and not any(x.blocks for x in instruction.body.body)
                (self._jammed_loop if is_plain else self._loop_for_each_lane)(instruction)
            else:
                self.forms.update(dict.fromkeys(instruction.results, self._rewrite(instruction)))

    def _rewrite(self, instruction: Instruction) -> Sequence[Register]:
        moves = any(not self.varying.isdisjoint(index.variables) for index in instruction.indices)
        if not moves and all(map(self.is_uniform, instruction.reads)):
            results = self._unroll(instruction, 1)
            if isinstance(instruction, ir.Bind):
                for copier in self.copiers:
                    copier.bindings[instruction.variable] = self.copiers[0].bindings[instruction.variable]
            return results
        match instruction:
            case ir.Load() | ir.Store() if self._is_contiguous(instruction):
                return self._access(instruction)
            case ir.Load() if self.vector_arithmetic and (shuffled := self._shuffled(instruction)):
                return [shuffled]
            case ir.Compute(result, op, operands) if self.vector_arithmetic:
                return [self.emitter.compute(op, *map(self.vector_of, operands), dtype=result.type.dtype)]
            case ir.Position(result, index) if self.vector_arithmetic and self._stride(index) is not None:
                return [self._ramp(index, result.type.dtype)]
            case ir.Holds(_, mask) if (shared := self._shared_mask(mask)) is not None:
                return [self.emitter.holds(shared)]
            case ir.Holds(_, mask) if self.vector_arithmetic and all(map(self._is_small_ramp, mask)):
                return [self._compare_ramps(mask)]
            case ir.Bind(variable):
                self.varying.add(variable)
        return self._unroll(instruction, self.width)

    def _unroll(self, instruction: Instruction, lanes: int) -> list[Register]:
        return [
            result
            for lane, copier in enumerate(self.copiers[:lanes])
            for result in copier.emit(instruction, [self.scalar_of(x, lane) for x in instruction.reads])
        ]

    def _stride(self, index: Index) -> dims.Dim | None:
        return index.stride(self.lane) if index.variables & self.varying <= {self.lane} else None

    def _shared_mask(self, mask: Mask) -> Mask | None:
        """`mask` in a form that no lane appears in, if it holds for all lanes or for none."""
        coarse = [c // self.width if self.lane in c.variables else c for c in mask]
        if any(not self.varying.isdisjoint(condition.variables) for condition in coarse):
            return None
        return self.copiers[0].mask(mask)

    def _is_contiguous(self, access: ir.Load | ir.Store) -> bool:
        if self._stride(access.index) != 1:
            return False
        if self.vector_arithmetic:
            return all(self._stride(c) is not None for c in access.mask)
        aligned = (self.copiers[0].index(access.index) + access.buffer.offset).is_multiple_of(self.width)
        return access.buffer.scope == "global" and aligned and self._shared_mask(access.mask) is not None

    def _access(self, access: ir.Load | ir.Store) -> Sequence[Register]:
        emitter, first = self.emitter, self.copiers[0].index(access.index)

        def together(mask: Mask = ()) -> Sequence[Register]:
            if isinstance(access, ir.Load):
                return [emitter.load(access.buffer, first, mask, self.width)]
            emitter.store(access.buffer, first, self.vector_of(access.operands[0]), mask)
            return []

        def apart() -> Sequence[Register]:
            scalars = self._unroll(access, self.width)
            return [emitter.pack(scalars, self.width)] if scalars else []

        if (shared := self._shared_mask(access.mask)) is not None:
            return together(shared)
        # Each condition is linear in the lane, so it holds throughout if it does at both ends.
        throughout = ix.conjoin(*self.copiers[0].mask(access.mask), *self.copiers[-1].mask(access.mask))
        return emitter.branch(emitter.holds(throughout), lambda: together(throughout), apart)

    def _shuffled(self, load: ir.Load) -> Register | None:
        """Lanes that lie near each other, as under a flip or a small stride, picked from a few vectors."""
        variables = {variable for index in load.indices for variable in index.variables}
        if load.buffer.writable or not variables & self.varying <= {self.lane}:
            return None
        masks = [copier.mask(load.mask) for copier in self.copiers]
        places = {n: self.copiers[n].index(load.index) for n, mask in enumerate(masks) if mask != ix.NEVER}
        if len({(masks[n], Index(place.terms)) for n, place in places.items()}) != 1:
            return None
        if not all(isinstance(place.constant, int) for place in places.values()):
            return None
        offsets = {n: dims.fixed(place.constant) for n, place in places.items()}
        first, low, end = min(places), min(offsets.values()), max(offsets.values()) + 1
        length = min(1 << (end - low).bit_length() - 1, self.width)
        # The last vector overlaps the one before it, so that none reaches past the last lane's element.
        starts = {n: min(x - (x - low) % length, end - length) for n, x in offsets.items()}
        if length == 1 or 2 * len(set(starts.values())) > len(offsets):
            return None
        emitter, base = self.emitter, Index(places[first].terms)
        # Whole vectors from the base serve the neighbouring columns too, where the array reaches that far.
        shared = {n: x - x % length for n, x in offsets.items()}
        is_inside = all((base + x).within(0, load.buffer.size - length) for x in set(shared.values()))
        if is_inside and len(set(shared.values())) <= len(set(starts.values())):
            starts = shared
        lanes = [
            emitter.lane(
                emitter.load(load.buffer, base + starts[n], masks[first], length), offsets[n] - starts[n]
            )
            if n in places
            else emitter.constant(0, load.buffer.dtype)
            for n in range(self.width)
        ]
        return emitter.pack(lanes, self.width)

    def _ramp(self, index: Index, dtype: dtypes.DType) -> Register:
        emitter, storage = self.emitter, dtypes.storage(dtype)
        first = self.copiers[0].index(index)
        steps = [emitter.position(copier.index(index) - first, storage) for copier in self.copiers]
        start = emitter.pack([emitter.position(first, storage)], self.width)
        return emitter.compute(scalar.ADD, start, emitter.pack(steps, self.width))

    def _is_small_ramp(self, index: Index) -> bool:
        return self._stride(index) is not None and index.within(*dtypes.extremes(dtypes.INT32))

    def _compare_ramps(self, mask: Mask) -> Register:
        emitter = self.emitter
        zero = emitter.pack([emitter.constant(0, dtypes.INT32)], self.width)
        result, *others = (emitter.compute(scalar.LE, zero, self._ramp(c, dtypes.INT32)) for c in mask)
        for other in others:
            result = emitter.compute(scalar.AND, result, other)
        return result

    def _jammed_loop(self, loop: ir.Loop) -> None:
        """One loop carries every lane's scalars, so that its accesses can be vectors."""

        def spread(registers: Sequence[Register]) -> list[Register]:
            return [self.scalar_of(register, lane) for lane in range(self.width) for register in registers]

        def hold(now: Sequence[Register]) -> None:
            self.forms.update({old: now[n :: len(loop.carried)] for n, old in enumerate(loop.carried)})

        def step(*now: Register) -> list[Register]:
            hold(now)
            self.rewrite(loop.body.body)
            return spread(loop.body.yields)

        hold(self.emitter.loop(spread(loop.operands), step, loop.counter, None, loop.is_rare))

    def _loop_for_each_lane(self, loop: ir.Loop) -> None:
        steps = list(ir.walk((loop,)))
        used = [x for step in steps for x in step.reads]
        used += [x for step in steps for block in step.blocks for x in block.yields]
        for lane, copier in enumerate(self.copiers):
            copier.registers.update({x: self.scalar_of(x, lane) for x in used if x in self.forms})
        results, count = self._unroll(loop, self.width), len(loop.carried)
        self.forms.update({register: results[number::count] for number, register in enumerate(loop.carried)})

    def _loop(self, loop: ir.Loop) -> None:
        """Everything that a loop carries becomes a vector."""

        def run(block: Block, now: Sequence[Register]) -> list[Register]:
            self.forms.update({old: [new] for old, new in zip(loop.carried, now)})
            self.rewrite(block.body)
            return [self.vector_of(register) for register in block.yields]

        condition = loop.condition
        test = None if condition is None else lambda *now: run(condition, now)
        initial = [self.vector_of(register) for register in loop.operands]
        carried = self.emitter.loop(
            initial, lambda *now: run(loop.body, now), loop.counter, test, loop.is_rare
        )
        self.forms.update({old: [new] for old, new in zip(loop.carried, carried)})
