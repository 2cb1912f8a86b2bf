"""Puts a name, a header comment and a signature around a kernel's statements."""

import functools
import hashlib
from collections.abc import Iterable
from typing import Any, NamedTuple

from zyxf.graph import dtypes
from zyxf.lower.plan.steps import Kernel, TensorMap, item_function_name
from zyxf.lower.render.dialects import DIALECTS
from zyxf.lower.render.environment import template
from zyxf.lower.render.layout import reindent
from zyxf.lower.target import Target


class Parameter(NamedTuple):
    """A buffer that a kernel is passed."""

    name: str
    # The C type of its elements.
    element: str
    is_writable: bool
    # For the header: its dtype and shape, and what the kernel does with it.
    type: str = ""
    role: str = ""
    # A C expression for the elements that the kernel must skip, if there are any.
    offset: str | None = None
    may_alias: bool = False


class Frame(NamedTuple):
    """All that a kernel's source depends on, apart from its target. Its name ends in a digest of this."""

    # The start of its name.
    label: str
    # What it computes, and how its work is divided.
    summary: str
    body: str
    buffers: tuple[Parameter, ...]
    sizes: tuple[str, ...]
    # The C type of an index.
    index: str  # type: ignore[assignment]
    ops: tuple[str, ...] = ()
    group_size: int = 1
    # Whether the body goes in a function of its own, which a CPU's sequences can call too.
    has_item_function: bool = False
    # With more than 1, the item function does the work of this many groups in turn.
    turns: int = 1
    dynamic_local_bytes: int = 0
    tensor_maps: tuple[TensorMap, ...] = ()
    # CUDA is asked to leave registers for this many groups on a compute unit.
    resident_groups: int | None = None
    needs_registers: bool = False
    # CUDA is told that the buffers are aligned, so that it can join neighbouring scalar accesses.
    promises_alignment: bool = False
    is_cooperative: bool = False

    def kernel(self, target: Target, definitions: Iterable[str]) -> Kernel:
        """`definitions` are those of the functions, types and constants that the body uses."""
        name = f"{self.label}_{hashlib.sha256(repr(self).encode()).hexdigest()[:8]}"
        dialect = DIALECTS[target.dialect]
        names = {"name": name, "item_function": item_function_name(name)}
        context = {"d": dialect, "target": target, "size_type": dialect.type_name(dtypes.INT64)}
        parts: Any = template("kernel").make_module({**self._asdict(), **names, **context})
        preamble = dict.fromkeys([_prelude(target), *definitions])
        if self.has_item_function:
            preamble[reindent(parts.function_definition)] = None
        counts = self.group_size, len(self.buffers), len(self.sizes), self.dynamic_local_bytes
        definition = reindent(parts.kernel_definition)
        return Kernel(
            name, tuple(preamble), definition, *counts, self.tensor_maps, is_cooperative=self.is_cooperative
        )


@functools.cache
def _prelude(target: Target) -> str:
    return reindent(template("prelude").render(target=target))
