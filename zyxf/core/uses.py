"""The ways in which Python asks for an array's contents, and what to write instead if it is traced."""

from typing import NamedTuple

from zyxf import errors
from zyxf.core.source import is_called_by_zyxf, quoted, user_line
from zyxf.graph.types import ArrayType

_CONVERTERS = ("zyxf.core.array", "zyxf.core.tracing", __name__)


class NotConcrete(Exception):
    """A traced value's contents are unknown. The message says why, and what to do."""


class Varies(NotConcrete):
    """The contents differ by call or by batch element. The message says why, and the use adds a remedy."""

    def __init__(self, reason: str, to_make_static: str = "") -> None:
        super().__init__(reason)
        self.to_make_static = to_make_static


class Use(NamedTuple):
    name: str
    error: type[Exception]
    remedy: str = ""
    loses_derivative: bool = True
    # Whether it is often made of a setting, which could be static, and not of data.
    suits_static: bool = True
    # Whether a user writes it. zyxf's own functions make such uses too, and the remedy is not for them.
    is_syntax: bool = True

    def refusal(self, type: ArrayType, reason: NotConcrete) -> Exception:
        use, line = self, user_line()
        if self.is_syntax and is_called_by_zyxf(past=_CONVERTERS):
            use = Use("The call", self.error)
        advice = []
        if isinstance(reason, Varies):
            advice = [use.remedy, reason.to_make_static if use.suits_static else ""]
        sentences = [f"{use.name} at {line} needs the contents of a traced {type}, but {reason}", *advice]
        return self.error(" ".join(filter(None, sentences)) + quoted(line))


_RETURN = "Return the array, and convert it outside. To see it as the program runs, use zyxf.debug.print."
_CAST = "Convert it with astype, and use zyxf.numpy in place of math. To see it, use zyxf.debug.print."
_UNKNOWN = errors.ConcretizationTypeError

NUMPY = Use(
    "Conversion to a NumPy array",
    errors.TracerArrayConversionError,
    "Use zyxf.numpy or zyxf.scipy, as in jnp.exp(x) for np.exp(x). For a function that they lack, use "
    "zyxf.pure_callback.",
    suits_static=False,
)
# NumPy asks for an index as it asks for a function's operand.
_AS_INDEX = f"If it indexes a NumPy array, write jnp.asarray(table)[index]. If not: {NUMPY.remedy}"
_AS_MASK = f"If it masks a NumPy array, write jnp.where(mask, table, 0). If not: {NUMPY.remedy}"
NUMPY_BY_KIND = {
    kind: NUMPY._replace(remedy=remedy) for kind, remedy in zip("iub", (_AS_INDEX, _AS_INDEX, _AS_MASK))
}
CONDITION = Use(
    "A Python condition",
    errors.TracerBoolConversionError,
    "Use jnp.where or lax.cond for `if`, lax.while_loop for `while`, &, | and ~ for `and`, `or` and `not`, "
    "and jnp.maximum for max().",
    loses_derivative=False,
)
INDEX = Use(
    "Use as a Python integer",
    errors.TracerIntegerConversionError,
    "To index a list of numbers, write jnp.asarray(items)[index]; to pick a function, use lax.switch; "
    "and for range(), use lax.fori_loop.",
)
INT = Use("int()", _UNKNOWN, _CAST, loses_derivative=False)
FLOAT = Use("float()", _UNKNOWN, _CAST, suits_static=False)
COMPLEX = FLOAT._replace(name="complex()")
ITEM = Use("item()", _UNKNOWN, _RETURN, loses_derivative=False, suits_static=False)
TOLIST = Use("tolist()", _UNKNOWN, _RETURN, suits_static=False)
TOBYTES = TOLIST._replace(name="tobytes()")
FORMAT = Use(
    "Formatting",
    _UNKNOWN,
    'Print it as the program runs, as in zyxf.debug.print("loss {:.3f}", loss), or return it.',
    loses_derivative=False,
    suits_static=False,
)
MASK = Use(
    "A boolean index",
    errors.NonConcreteBooleanIndexError,
    "The result's shape would depend on them. Keep the shape, as in jnp.where(mask, x, 0) or "
    "x.mean(where=mask), or take a fixed number with jnp.nonzero(mask, size=n).",
    loses_derivative=False,
    suits_static=False,
    is_syntax=False,
)
TEST = Use("A test", _UNKNOWN, loses_derivative=False, is_syntax=False)
