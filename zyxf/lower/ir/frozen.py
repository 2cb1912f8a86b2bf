"""The IR as nested tuples. Registers, variables and buffers are numbered, so equal code has equal tuples."""

import dataclasses
from typing import Any

from zyxf.lower.ir import instructions as ir
from zyxf.lower.ir.index import Div, Index, Mod, Variable

_BY_IDENTITY = (ir.Register, ir.Buffer, Variable)
_INSTRUCTIONS = [
    kind for kind in vars(ir).values() if isinstance(kind, type) and issubclass(kind, ir.Instruction)
]
_KINDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (*_BY_IDENTITY, *_INSTRUCTIONS, Div, Mod, ir.Block, ir.MatrixView, ir.Type)
}


def freeze(code: tuple[Any, ...]) -> tuple[Any, ...]:
    """Each object becomes its class's name and its fields. Dimensions stay, so that sizes can be fixed."""
    numbers: dict[Any, int] = {}

    def visit(item: Any) -> Any:
        kind = type(item).__name__
        if isinstance(item, tuple):
            return (kind, *map(visit, item))
        if isinstance(item, Index):
            return (kind, visit(tuple(item.terms.items())), item.constant)
        if kind not in _KINDS:
            return item
        if isinstance(item, _BY_IDENTITY):
            if item in numbers:
                return ("again", numbers[item])
            numbers[item] = len(numbers)
        return (kind, *(visit(getattr(item, field.name)) for field in dataclasses.fields(item)))

    return visit(code)


def thaw(frozen: tuple[Any, ...]) -> tuple[Any, ...]:
    numbered: list[Any] = []

    def visit(item: Any) -> Any:
        if not isinstance(item, tuple):
            return item
        kind, *fields = map(visit, item)
        if kind == "tuple":
            return tuple(fields)
        if kind == "Index":
            return Index(dict(fields[0]), fields[1])
        if kind == "again":
            return numbered[fields[0]]
        made = _KINDS[kind](*fields)
        if isinstance(made, _BY_IDENTITY):
            numbered.append(made)
        return made

    return visit(frozen)
