"""A snippet, or all of a kernel's, as text."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, cast

from zyxf.lower.ir import instructions as ir
from zyxf.lower.ir.index import Variable
from zyxf.lower.ir.instructions import Instruction, Register, Snippet


class NamedSnippet(NamedTuple):
    # What the template knows it as.
    name: str
    snippet: Snippet
    # The template's variables.
    counters: Sequence[Variable]


def format_snippet(snippet: Snippet) -> str:
    numbers = itertools.count()
    return "\n".join(_lines(snippet, defaultdict(lambda: f"%{next(numbers)}")))


def format_kernel(name: str, snippets: Sequence[NamedSnippet]) -> str:
    """Its buffers, and each named snippet within the counters that the template runs it for."""
    instructions = [instruction for named in snippets for instruction in ir.walk(named.snippet)]
    buffers = dict.fromkeys(buffer for instruction in instructions for buffer in _buffers_of(instruction))
    ordered = sorted(buffers, key=lambda buffer: (buffer.scope, buffer.name))
    declared = (f"  {b.scope} {b.name}: {b.dtype.name}[{b.size}]" for b in ordered)
    lines = list(dict.fromkeys(declared))
    for label, snippet, variables in snippets:
        counters = _free_variables(snippet, variables)
        lines.append(f"  {label}:")
        lines += [f"{'  ' * depth}for {v.name} in {v.low}..{v.high}" for depth, v in enumerate(counters, 2)]
        lines += ["  " * (2 + len(counters)) + line for line in format_snippet(snippet).splitlines()]
    return "\n".join([f"kernel {name}", *lines])


def _buffers_of(instruction: Instruction) -> Iterator[ir.Buffer]:
    for field in dataclasses.fields(cast(Any, instruction)):
        part = getattr(instruction, field.name)
        if isinstance(part, ir.Buffer | ir.MatrixView):
            yield part.buffer if isinstance(part, ir.MatrixView) else part


def _free_variables(snippet: Snippet, counters: Sequence[Variable]) -> list[Variable]:
    instructions = list(ir.walk(snippet))
    bound = {getattr(each, "variable", None) or getattr(each, "counter", None) for each in instructions}
    used = {variable for each in instructions for index in each.indices for variable in index.variables}
    return [counter for counter in counters if counter in used - bound]


def _lines(snippet: Snippet, names: dict[Register, str]) -> Iterator[str]:
    for instruction in snippet:
        results = ", ".join(f"{names[result]}: {result.type}" for result in instruction.results)
        words = [_describe(instruction), *(names[register] for register in instruction.reads)]
        if mask := getattr(instruction, "mask", ()):
            words.append("where " + " and ".join(f"{condition} >= 0" for condition in mask))
        yield f"{results} = " * bool(results) + " ".join(words)
        for block in instruction.blocks:
            yield from (f"  {line}" for line in _lines(block.body, names))
            yield " ".join(["  yield", *(names[register] for register in block.yields)])


def _describe(instruction: Instruction) -> str:
    name = type(instruction).__name__.lower()
    match instruction:
        case ir.Compute(op=op):
            return op.name
        case ir.GroupReduce(op=op):
            return f"{name} {op.name}"
        case ir.MultiplyAccumulate(sums, left, right):
            tiles = (f"{tile.buffer.name}[{tile.start}] {tile.shape}" for tile in (left, right))
            return f"{name} {sums.name} += {' @ '.join(tiles)}"
        case ir.Load(buffer=buffer, index=index) | ir.Store(buffer=buffer, index=index):
            return (
                f"{name} {buffer.scope} {buffer.name}[{index}] ({index.low}..{index.high} of {buffer.size})"
            )
        case ir.Bind(variable=variable) | ir.Loop(counter=variable) if variable is not None:
            return f"{name} {variable.name} ({variable.low}..{variable.high})"
        case ir.Constant(literal=detail) | ir.Position(index=detail) | ir.Lane(lane=detail):
            return f"{name} {detail}"
    return name
