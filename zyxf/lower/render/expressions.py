"""Scalar ops and conversions as C expressions, and the helper functions that some of them call."""

import functools
from typing import Any

import numpy as np

from zyxf.errors import DeviceError
from zyxf.graph import dtypes
from zyxf.lower.ir.instructions import Type
from zyxf.lower.render.dialects import CUDA, DIALECTS
from zyxf.lower.render.environment import template
from zyxf.lower.render.layout import reindent
from zyxf.lower.target import Target

_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*"}
_BITWISE = {"and": "&", "or": "|", "xor": "^"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<="}
_LIBRARY_NAMES = {"abs": "fabs", "rem": "fmod"}
_FLOAT_HELPERS = {"max", "min", "sign", "sigmoid"}
# OpenCL's own are function calls on a CPU, and several times slower.
_CPU_FLOAT32_HELPERS = {
    "exp",
    "expm1",
    "log",
    "log1p",
    "pow",
    "rem",
    "tanh",
    "sin",
    "cos",
    "erf",
    "erfc",
    "rint",
}
# With AVX-512, PoCL's are wrong in some lanes of 8 doubles, and its fmod may never return.
_FOUR_DOUBLES_AT_MOST = {"pow", "rem"}


class Expressions:
    """Spells expressions for one kernel, and collects the helpers that they need. Operands are atoms."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.dialect = DIALECTS[target.dialect]
        # Each helper's source, after those that it calls.
        self.helpers: dict[str, None] = {}

    def ctype(self, type: Type | np.dtype) -> str:
        if _typed(type).dtype == dtypes.FLOAT64 and not self.target.has_float64:
            raise DeviceError("This device has no float64 arithmetic. Use float32, or another device.")
        if self.dialect is CUDA and _typed(type).lanes > 1:
            self.define("vector")
        return self.dialect.type_name(type)

    def define(self, helper: str) -> None:
        """Have a helper defined that is the same for all types."""
        self.helpers[_definition(helper)] = None

    def number(self, value: object, type: Type | np.dtype) -> str:
        dtype, lanes = type = _typed(type)
        literal = self.dialect.literal(value, dtype)
        if dtype in (dtypes.FLOAT32, dtypes.FLOAT64) and not np.isfinite(np.asarray(value, dtype)):
            literal = self._named(np.asarray(value, dtype), literal)
        if self.target.is_rusticl and lanes == 1 and dtype.itemsize == 1 and dtype != dtypes.BOOL:
            return self.call("unseen", type, literal)
        return literal if lanes == 1 else self.dialect.pack(type, [literal])

    def _named(self, value: np.ndarray, literal: str) -> str:
        """A name for an infinity or the usual NaN, which C can spell only by their bits."""
        names = {"infinity": np.inf, "minus_infinity": -np.inf, "nan": np.nan}
        for name, known in names.items():
            if np.asarray(known, value.dtype).tobytes() == value.tobytes():
                macro = f"{name}_{value.dtype}".upper()
                self.helpers[f"#define {macro} {literal}\n"] = None
                return macro
        return literal

    def apply(self, op: str, type: Type | np.dtype, *operands: str) -> str:
        """A scalar op on operands of `type`."""
        type = _typed(type)
        x, y = operands[0], operands[-1]
        if op == "select":
            return f"{self._mask_for(x, type)} ? {operands[1]} : {y}"
        if op in _COMPARISONS:
            comparison = f"{x} {_COMPARISONS[op]} {y}"
            as_wide_as_int = type.lanes == 1 or type.dtype.itemsize == 4 or type.dtype == dtypes.BOOL
            return comparison if as_wide_as_int else f"CONVERT({comparison}, int{type.lanes})"
        if op in _BITWISE:
            return f"{x} {_BITWISE[op]} {y}"
        if op == "not":
            return f"!{x}" if type.dtype == dtypes.BOOL else f"~{x}"
        return (self._float_op if dtypes.is_float(type.dtype) else self._integer_op)(op, type, *operands)

    def _mask_for(self, condition: str, type: Type) -> str:
        if type.lanes == 1 or type.dtype.itemsize == 4 or type.dtype == dtypes.BOOL:
            return condition
        return self.cast(
            condition, Type(dtypes.INT32, type.lanes), Type(dtypes.signed(type.dtype), type.lanes)
        )

    def _float_op(self, op: str, type: Type, *operands: str) -> str:
        if op in _ARITHMETIC or op == "div":
            return f" {_ARITHMETIC.get(op, '/')} ".join(operands)
        if op == "neg":
            return f"-{operands[0]}"
        single, cuda = type.dtype == dtypes.FLOAT32, self.dialect is CUDA
        if op.startswith("rough_") and self.target.has_ptx:
            return self.call(op, type, *operands)
        op = op.removeprefix("rough_")
        if op in _FOUR_DOUBLES_AT_MOST and not single and type.lanes > 4:
            half = Type(type.dtype, type.lanes // 2)
            sides = [[f"({operand}).{side}" for operand in operands] for side in ("lo", "hi")]
            return self.dialect.pack(type, [self._float_op(op, half, *side) for side in sides])
        is_ours = single and not self.target.is_gpu and op in _CPU_FLOAT32_HELPERS
        is_ours = is_ours and (op not in ("pow", "rem") or self.target.has_float64)
        is_ours = is_ours or (op == "tan" and single and type.lanes > 1)
        if is_ours or op in _FLOAT_HELPERS or (op == "erfinv" and not cuda):
            return self.call(f"float_{op}", type, *operands)
        if op == "tanh" and single and not self.target.has_ptx:
            return self.call("saturating_tanh", type, *operands)
        return f"{_LIBRARY_NAMES.get(op, op)}{'f' * (cuda and single)}({', '.join(operands)})"

    def _integer_op(self, op: str, type: Type, *operands: str) -> str:
        x, y = operands[0], operands[-1]
        if op in ("max", "min"):
            return f"{x} {'>' if op == 'max' else '<'} {y} ? {x} : {y}"
        if op == "neg":
            return self.wrapping("-", type, self.number(0, type), x)
        if op in _ARITHMETIC:
            return self.wrapping(_ARITHMETIC[op], type, x, y)
        return self.call(f"integer_{op}", type, *operands)

    def wrapping(self, symbol: str, type: Type, x: str, y: str) -> str:
        """Arithmetic that wraps around, which C promises only of unsigned types as wide as int."""
        unsigned = Type(dtypes.unsigned(type.dtype), type.lanes)
        if type.lanes == 1 and type.dtype.itemsize < 4:
            unsigned = Type(dtypes.UINT32)
        if unsigned == type:
            return f"{x} {symbol} {y}"
        return self.bits(
            f"({self.bits(x, type, unsigned)} {symbol} {self.bits(y, type, unsigned)})", unsigned, type
        )

    def bits(self, x: str, source: Type, result: Type) -> str:
        """The same bits as another type."""
        if self.ctype(source) == self.ctype(result):
            return x
        if source.lanes == 1 and not {source.dtype, result.dtype} & {dtypes.FLOAT32, dtypes.FLOAT64}:
            return f"({self.ctype(result)}){x}"
        if self.dialect is not CUDA:
            return f"as_{self.ctype(result)}({x})"
        integer, real = ("int", "float") if source.dtype.itemsize == 4 else ("longlong", "double")
        if dtypes.is_float(result.dtype):
            return f"__{integer}_as_{real}({x})"
        return f"({self.ctype(result)})__{real}_as_{integer}({x})"

    def convert(self, x: str, result: Type) -> str:
        """C's own conversion."""
        return f"({self.ctype(result)})({x})" if result.lanes == 1 else f"CONVERT({x}, {self.ctype(result)})"

    def cast(self, x: str, source: Type, result: Type) -> str:
        if dtypes.is_narrow_float(source.dtype):
            return self.call(f"widen_{source.dtype.name}", result, x)
        if dtypes.is_narrow_float(result.dtype):
            return self.call(f"round_to_{result.dtype.name}", source, x)
        if dtypes.is_float(source.dtype) and not dtypes.is_float(result.dtype):
            return self.call("saturate", source, x, other=result)
        is_widened = source.dtype.itemsize < result.dtype.itemsize and dtypes.kind(result.dtype) in "iu"
        if self.target.is_rusticl and is_widened:
            return self.call("unseen", result, self.convert(x, result))
        return self.convert(x, result)

    def call(self, helper: str, type: Type | np.dtype, *operands: str, other: Type | None = None) -> str:
        return f"{self.require(helper, type, other)}({', '.join(operands)})"

    def require(self, helper: str, type: Type | np.dtype, other: Type | None = None) -> str:
        """Have a helper defined for these types, and return its name."""
        name, sources = _helper(helper, _typed(type), other, self.target)
        self.helpers.update(sources)
        return name

    def template_context(self) -> dict[str, Any]:
        methods = ("ctype", "number", "apply", "wrapping", "bits", "convert", "call", "require")
        shared = {"d": self.dialect, "ptx": self.target.has_ptx, "dtypes": dtypes, "Type": Type}
        return {**shared, "target": self.target, **{method: getattr(self, method) for method in methods}}


def _typed(type: Type | np.dtype) -> Type:
    return type if isinstance(type, Type) else Type(type)


@functools.cache
def _definition(helper: str) -> str:
    return reindent(template(f"helpers/{helper}").render())


@functools.cache
def _helper(helper: str, type: Type, other: Type | None, target: Target) -> tuple[str, dict[str, None]]:
    """A helper's name, and its source after that of the helpers that it calls."""
    expressions = Expressions(target)
    name = "_".join(
        [helper.removeprefix("float_").removeprefix("integer_"), *map(str, filter(None, (type, other)))]
    )
    context = {"name": name, "type": type, "other": other, "T": expressions.ctype(type)}
    source = template(f"helpers/{helper}").render(
        **expressions.template_context(), **context, on_cpu=not target.is_gpu
    )
    return name, {**expressions.helpers, reindent(source): None}
