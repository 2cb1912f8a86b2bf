"""Renders a user's Jinja templates."""

import dataclasses
import functools
import hashlib
import re
import traceback
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2

from zyxf.graph import dtypes
from zyxf.graph.types import ArrayType
from zyxf.graph.user_kernels import Signature
from zyxf.lower.ir.index import Indices
from zyxf.lower.ir.instructions import Buffer, Type
from zyxf.lower.ir.verifier import InvalidKernel
from zyxf.lower.render.layout import reindent
from zyxf.lower.user.code import TemplateCode, identifier

# What every template is given, beside its arrays and its static parameters.
PROVIDED = ("group", "groups", "item", "group_size", "index", "d", "ptx", "ctype", "number", "prefix")
_WHOLE_GRID = re.compile(r"\b(blockIdx|gridDim|get_(group_id|num_groups|global_(id|size|linear_id)))\b")
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_MACRO = re.compile(r"^\s*#\s*define\s+(\w+)", re.MULTILINE)
_ENVIRONMENT = jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True)


@functools.lru_cache(maxsize=256)
def compiled_template(text: str, kernel: str) -> jinja2.Template:
    try:
        return _ENVIRONMENT.from_string(text)
    except jinja2.TemplateSyntaxError as error:
        raise _template_error(kernel, text, error.lineno, error.message) from None


def _render(text: str, kernel: str, context: Mapping[str, Any]) -> str:
    template = compiled_template(text, kernel)
    try:
        return template.render(context)
    except Exception as error:
        lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == "<template>"]
        raise _template_error(kernel, text, lines[-1] or 1, f"{type(error).__name__}: {error}") from None


def _template_error(kernel: str, text: str, number: int, cause: str | None) -> InvalidKernel:
    line = "".join(text.splitlines()[number - 1 : number]).strip()
    return InvalidKernel(
        f"Line {number} of the template of the kernel {kernel!r}: {cause}\n{number:5} | {line}"
    )


class Pointer:
    """An argument or a result, as a template sees it. It prints as its name in the source."""

    def __init__(self, rendering: "Rendering", buffer: Buffer, type: ArrayType, tools: Any) -> None:
        self.shape, self.size, self.ndim, self.dtype = type.shape, type.size, type.ndim, type.dtype
        self.ctype = tools["ctype"](buffer.dtype)
        self._rendering, self._buffer, self._tools = rendering, buffer, tools

    def __str__(self) -> str:
        self._rendering.used.add(self._buffer)
        return self._tools["array"](self._buffer)

    def load(self, position: object) -> str:
        """An expression for an element. A float of under 32 bits, which is stored as its bits, is widened."""
        if dtypes.arithmetic(self.dtype) == self.dtype:
            return f"{self}[{position}]"
        return self._tools["call"](f"widen_{self.dtype.name}", Type(dtypes.FLOAT32), f"{self}[{position}]")

    def store(self, position: object, value: object) -> str:
        """The reverse of `load`, as a statement without its semicolon."""
        if dtypes.arithmetic(self.dtype) != self.dtype:
            value = self._tools["call"](f"round_to_{self.dtype.name}", Type(dtypes.FLOAT32), str(value))
        return f"{self}[{position}] = ({value}){' != 0' * (self.dtype == dtypes.BOOL)}"


@dataclasses.dataclass
class Rendering:
    code: TemplateCode
    signature: Signature
    buffers: Sequence[Buffer]
    coordinates: Indices
    is_mapped: bool
    # What `body` finds.
    used: set[Buffer] = dataclasses.field(default_factory=set)
    functions: tuple[str, ...] = ()

    def body(self, tools: Any) -> str:
        """The kernel's statements. `tools` is the context of the skeleton around them."""
        name, context = self.signature.name, self._context(tools)
        source = self.code.source_for(tools["d"].name, name)
        # A program holds many kernels, so each one's functions are named after their own text.
        draft = _render(source.functions, name, {**context, "prefix": ""})
        owner = f"user_{identifier(name)}_{hashlib.sha256(draft.encode()).hexdigest()[:8]}"
        functions, body = (
            _render(text, name, {**context, "prefix": f"{owner}_"})
            for text in (source.functions, source.body)
        )
        if functions.strip():
            self.functions = (reindent(f"// {owner}\n{_self_contained(functions)}"),)
            # A kernel is named after its statements, which must differ if its functions do.
            body = f"// Its functions are those of {owner}.\n{body}"
        self._check(_COMMENT.sub("", f"{functions}\n{body}"))
        return _self_contained(body)

    def _context(self, tools: Any) -> dict[str, Any]:
        signature = self.signature
        types = (*signature.operands, *signature.results)
        pointers = [Pointer(self, buffer, type, tools) for buffer, type in zip(self.buffers, types)]
        places = [f"({tools['position'](coordinate)})" for coordinate in self.coordinates]
        return {
            **{name: tools[name] for name in ("group_size", "index", "d", "ptx")},
            "ctype": lambda dtype: tools["ctype"](dtypes.as_dtype(dtype)),
            "number": lambda value, dtype="float32": tools["number"](value, dtypes.as_dtype(dtype)),
            "group": places[0] if len(places) == 1 else places,
            "groups": signature.grid[0] if len(places) == 1 else signature.grid,
            "item": f"((int){tools['d'].local_id})",
            **dict(zip(self.code.names, pointers)),
            **{name: value for name, value, _ in self.code.parameters},
        }

    def _check(self, source: str) -> None:
        name, operands = self.signature.name, len(self.signature.operands)
        if self.is_mapped and (found := _WHOLE_GRID.search(source)):
            raise InvalidKernel(
                f"The kernel {name!r} uses {found[0]}, but vmap adds groups to its launch. "
                "Use {{ group }} and {{ groups }}, which count within one slice."
            )
        for result, buffer in zip(self.code.names[operands:], self.buffers[operands:]):
            if buffer not in self.used and buffer.size != 0:
                raise InvalidKernel(f"The template of the kernel {name!r} never uses its result {result!r}.")


def _self_contained(source: str) -> str:
    """`source`, whose macros do not reach the kernels that follow it."""
    return "\n".join([source, *(f"#undef {macro}" for macro in dict.fromkeys(_MACRO.findall(source)))])
