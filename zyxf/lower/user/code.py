"""The two kinds of code that a user's kernel can have."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from zyxf.errors import DeviceError
from zyxf.graph import dtypes
from zyxf.graph.user_kernels import MappedAxis, Signature
from zyxf.lower.analysis.elemental import memory_dtype
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.frozen import freeze, thaw
from zyxf.lower.ir.instructions import Buffer, Loop, walk
from zyxf.lower.user.interpreter import Interpreter, unwritten
from zyxf.lower.user.placing import UserProgram, place, whole_grid

_LONGEST_NAME = 40


def identifier(name: str) -> str:
    """What of a user's name can go into source, behind a prefix that keeps it from any other."""
    return "_".join(re.findall(r"[A-Za-z0-9]+", name[:_LONGEST_NAME])) or "unnamed"


def parameter_names(names: Sequence[str], operands: int) -> list[str]:
    return [
        f"{f'in{at}' if at < operands else f'out{at - operands}'}_{identifier(name)}"
        for at, name in enumerate(names)
    ]


class BuiltCode(NamedTuple):
    """A `UserProgram` from the builder."""

    frozen: tuple[Any, ...]

    @staticmethod
    def of(program: UserProgram) -> "BuiltCode":
        return BuiltCode(freeze(tuple(program)))

    @property
    def program(self) -> UserProgram:
        return UserProgram(*thaw(self.frozen))

    def is_safe_on_any_data(self, signature: Signature, is_offered: bool) -> bool:
        return not any(isinstance(step, Loop) and step.condition for step in walk(self.program.snippet))

    def evaluate(
        self, operands: Sequence[np.ndarray], signature: Signature, mapped: tuple[MappedAxis, ...]
    ) -> list[np.ndarray]:
        program, lanes = self.program, [axis.size for axis in mapped]
        results = [unwritten((*lanes, *type.shape), dtypes.storage(type.dtype)) for type in signature.results]
        flat = [
            np.ascontiguousarray(x).reshape(-1).view(memory_dtype(x.dtype)) for x in (*operands, *results)
        ]
        buffers = [
            Buffer(b.name, b.dtype, x.size, "global", b.writable) for b, x in zip(program.parameters, flat)
        ]
        groups: Any = math.prod(whole_grid(signature, mapped))
        if groups:
            group, item = ix.counter("group", groups), ix.counter("item", signature.group_size)
            snippet = place(program, signature, mapped, buffers, ix.of(group), ix.of(item), None)
            interpreter = Interpreter(dict(zip(buffers, flat)), program.arrays, signature.group_size)
            interpreter.launch(snippet, group, item, groups)
        return results

    def __repr__(self) -> str:
        return "built"


class Source(NamedTuple):
    """Jinja templates of a kernel's statements, and of the functions that they call."""

    dialect: str
    body: str
    functions: str


class TemplateCode(NamedTuple):
    sources: tuple[Source, ...]
    # What the templates call the operands, then the results.
    names: tuple[str, ...]
    # Each static parameter's name, value and repr. That tells 1 from 1.0 and 0.0 from -0.0.
    parameters: tuple[tuple[str, Any, str], ...]

    def is_safe_on_any_data(self, signature: Signature, is_offered: bool) -> bool:
        """Nothing checks its source. Even a registered one is likely to trust its indices."""
        return is_offered and not any(dtypes.is_integer(type.dtype) for type in signature.operands)

    def source_for(self, dialect: str, name: str) -> Source:
        for source in self.sources:
            if source.dialect == dialect:
                return source
        known = " and ".join(source.dialect for source in self.sources)
        raise DeviceError(
            f"The kernel {name!r} has source for {known} only, so it cannot run on {dialect}. "
            "Use such a device, or write it with zyxf.kernel.define, whose kernels run on every device."
        )

    def evaluate(
        self, operands: Sequence[np.ndarray], signature: Signature, mapped: tuple[MappedAxis, ...]
    ) -> list[np.ndarray]:
        raise DeviceError(
            f"The kernel {signature.name!r} is a template of source, which NumPy cannot evaluate. Use a cuda "
            "or opencl device, or write it with zyxf.kernel.define, whose kernels run on every device."
        )

    def __repr__(self) -> str:
        return "template"
