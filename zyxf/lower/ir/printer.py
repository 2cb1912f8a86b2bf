"""A fragment as text."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

from zyxf.lower.ir import instructions as ir
from zyxf.lower.ir.instructions import Fragment, Instruction, Register


def format_fragment(fragment: Fragment) -> str:
    numbers = itertools.count()
    return "\n".join(_lines(fragment, defaultdict(lambda: f"%{next(numbers)}")))


def _lines(fragment: Fragment, names: dict[Register, str]) -> Iterator[str]:
    for instruction in fragment:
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
