"""A module as text: arrays by their types, and one field to a line where they do not fit on one."""

import dataclasses
import textwrap
from typing import Any

from zyxf.nn.module_layout import is_array, is_module

_WIDTH = 100
_INDENT = "    "


def _bracketed(opening: str, items: list[str], closing: str, depth: int) -> str:
    line = opening + ", ".join(items) + closing
    if "\n" not in line and len(line) + depth * len(_INDENT) <= _WIDTH:
        return line
    body = textwrap.indent("".join(f"{item},\n" for item in items), _INDENT)
    return f"{opening}\n{body}{closing.lstrip(',')}"


def describe(value: Any, depth: int = 0) -> str:
    def inner(part: Any) -> str:
        return describe(part, depth + 1)

    is_record = isinstance(value, tuple) and hasattr(value, "_fields")
    if is_module(value) or is_record:
        names = value._fields if is_record else [f.name for f in dataclasses.fields(value) if f.repr]
        # A debugger may ask while `__init__` is still setting them.
        items = [f"{name}={inner(getattr(value, name))}" for name in names if hasattr(value, name)]
        return _bracketed(f"{type(value).__name__}(", items, ")", depth)
    if isinstance(value, list):
        return _bracketed("[", list(map(inner, value)), "]", depth)
    if isinstance(value, tuple):
        return _bracketed("(", list(map(inner, value)), ",)" if len(value) == 1 else ")", depth)
    if isinstance(value, dict):
        return _bracketed("{", [f"{key!r}: {inner(part)}" for key, part in value.items()], "}", depth)
    if is_array(value):
        return f"{value.dtype}[{','.join(map(str, value.shape))}]"
    return value.__name__ if callable(value) and hasattr(value, "__name__") else repr(value)
