"""Passes over snippets. Each that rebuilds one does so through an `Emitter`, which folds and shares."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TypeGuard

from zyxf.lower.ir import index as ix
from zyxf.lower.ir import instructions as ir
from zyxf.lower.ir.emitter import Emitter
from zyxf.lower.ir.index import Index, Mask, Variable
from zyxf.lower.ir.instructions import Block, Instruction, Register, Snippet, walk


class Copier:
    """Emits a snippet again, with index variables replaced."""

    def __init__(self, emitter: Emitter, bindings: Mapping[Variable, Index]) -> None:
        self.emitter = emitter
        self.bindings = dict(bindings)
        self.registers: dict[Register, Register] = {}

    def index(self, index: Index) -> Index:
        return index.substitute(self.bindings)

    def mask(self, mask: Mask) -> Mask:
        return ix.conjoin(*map(self.index, mask))

    def copy(self, snippet: Snippet) -> None:
        for instruction in snippet:
            operands = [self.registers[register] for register in instruction.reads]
            self.registers.update(zip(instruction.results, self.emit(instruction, operands)))

    def _block(
        self, block: Block, carried: Sequence[Register] = (), now: Sequence[Register] = ()
    ) -> list[Register]:
        self.registers.update(zip(carried, now))
        self.copy(block.body)
        return [self.registers[register] for register in block.yields]

    def emit(self, instruction: Instruction, operands: Sequence[Register]) -> Sequence[Register]:
        emitter = self.emitter
        match instruction:
            case ir.Compute(result, op):
                return [emitter.compute(op, *operands, dtype=result.type.dtype)]
            case ir.Constant(result, literal):
                return [emitter.constant(literal.value, result.type.dtype)]
            case ir.Position(result, index):
                return [emitter.position(self.index(index), result.type.dtype)]
            case ir.Holds(_, mask):
                return [emitter.holds(self.mask(mask))]
            case ir.Load(result, buffer, index, mask):
                return [emitter.load(buffer, self.index(index), self.mask(mask), result.type.lanes)]
            case ir.Store(buffer, index, mask):
                emitter.store(buffer, self.index(index), operands[0], self.mask(mask))
            case ir.Bind(variable):
                self.bindings[variable] = emitter.bind(operands[0], variable)
            case ir.Pack(result):
                return [emitter.pack(operands, result.type.lanes)]
            case ir.Lane(_, lane):
                return [emitter.lane(operands[0], lane)]
            case ir.If(_, _, then, otherwise):
                return emitter.branch(operands[0], lambda: self._block(then), lambda: self._block(otherwise))
            case ir.Loop(carried, _, counter, condition, body, is_rare):
                test = None if condition is None else lambda *now: self._block(condition, carried, now)
                return emitter.loop(
                    operands, lambda *now: self._block(body, carried, now), counter, test, is_rare
                )
        return []


def substitute(snippet: Snippet, bindings: Mapping[Variable, Index]) -> Snippet:
    copier = Copier(Emitter(), bindings)
    copier.copy(snippet)
    return prune(copier.emitter.snippet)


def prune(snippet: Snippet) -> Snippet:
    """`snippet` without the instructions that no store needs."""
    return _prune(snippet, set())


def _prune(snippet: Snippet, needed: set[Register | Variable]) -> Snippet:
    kept = []
    for instruction in reversed(snippet):
        stores = any(map(ir.has_effect, walk((instruction,))))
        if stores or not needed.isdisjoint(_defined(instruction)):
            blocks = {
                field.name: block
                for field in (dataclasses.fields(instruction) if instruction.blocks else ())  # type: ignore[arg-type]
                if isinstance(block := getattr(instruction, field.name), Block)
            }
            for name, block in blocks.items():
                needed.update(block.yields)
                blocks[name] = Block(_prune(block.body, needed), block.yields)
            kept.append(dataclasses.replace(instruction, **blocks) if blocks else instruction)  # type: ignore[type-var]
            needed.update(_used(instruction))
    return tuple(reversed(kept))


def _defined(instruction: Instruction) -> Sequence[Register | Variable]:
    return (instruction.variable,) if isinstance(instruction, ir.Bind) else instruction.results


def _used(instruction: Instruction) -> list[Register | Variable]:
    return [*instruction.reads, *(variable for index in instruction.indices for variable in index.variables)]


def hoist(snippet: Snippet, *changing: Register | Variable) -> tuple[Snippet, Snippet]:
    """What can run once before a loop in which these change, and what must run inside it."""
    written = {instruction.buffer for instruction in walk(snippet) if isinstance(instruction, ir.Store)}
    varying = set(changing)
    before, inside = [], []
    for instruction in snippet:
        touches_written = isinstance(instruction, ir.Load | ir.Store) and instruction.buffer in written
        if touches_written or instruction.blocks or not varying.isdisjoint(_used(instruction)):
            varying.update(_defined(instruction))
            inside.append(instruction)
        else:
            before.append(instruction)
    return tuple(before), tuple(inside)


def hoist_from_loops(snippet: Snippet) -> Snippet:
    """`snippet` with what is the same at every step of one of its own loops before that loop."""
    result: list[Instruction] = []
    for instruction in snippet:
        if isinstance(instruction, ir.Loop):
            counters = [instruction.counter] if instruction.counter else []
            before, inside = hoist(hoist_from_loops(instruction.body.body), *instruction.carried, *counters)
            result += before
            instruction = dataclasses.replace(instruction, body=Block(inside, instruction.body.yields))
        result.append(instruction)
    return tuple(result)


def jam(snippets: Sequence[Snippet]) -> Snippet:
    """Independent copies of one snippet, with each counted loop merged with its copies: unroll and jam."""
    result: list[Instruction] = []
    rests = [iter(snippet) for snippet in snippets]
    while True:
        loops = []
        for rest in rests:
            for instruction in rest:
                if is_counted(instruction):
                    loops.append(instruction)
                    break
                result.append(instruction)
        if not loops:
            return tuple(result)
        for counter in dict.fromkeys(loop.counter for loop in loops):
            parts = [(x.carried, x.operands, *x.body) for x in loops if x.counter is counter]
            carried, operands, body, yields = (sum(fields, ()) for fields in zip(*parts))
            result.append(ir.Loop(carried, operands, counter, None, Block(body, yields)))


def is_counted(instruction: Instruction) -> TypeGuard[ir.Loop]:
    """Whether it is a loop that takes the same steps in every lane."""
    return isinstance(instruction, ir.Loop) and instruction.condition is None


def is_repeatable(snippet: Snippet) -> bool:
    """Whether running `snippet` twice does the same as once: it loads nothing that it may have stored."""
    written = {instruction.buffer for instruction in walk(snippet) if isinstance(instruction, ir.Store)}
    return not any(isinstance(load, ir.Load) and load.buffer in written for load in walk(snippet))
