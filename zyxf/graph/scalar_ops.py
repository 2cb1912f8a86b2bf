"""The table of operations that act on each element alone."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from zyxf.graph import dtypes
from zyxf.graph.nodes import Primitive
from zyxf.graph.types import ArrayType, broadcast_shapes

_KIND_NAMES = {
    "b": "bool",
    "i": "signed integer",
    "u": "unsigned integer",
    "f": "floating-point",
    "c": "complex",
}


class ScalarOp(Primitive):
    """An elementwise operation on operands of one dtype. `cost` is roughly its instruction count.

    Operands broadcast by NumPy's rule. Within a graph the builder has made that explicit.
    """

    def __init__(
        self,
        name: str,
        kinds: str,
        function: Callable[..., Any],
        cost: int = 1,
        compares: bool = False,
        internal: bool = False,
    ) -> None:
        super().__init__(name, internal)
        self.kinds = kinds
        self.function = function
        self.cost = cost
        self.compares = compares

    def infer(self, *operands: ArrayType) -> ArrayType:
        shape = operands[0].shape
        if any(operand.shape != shape for operand in operands):
            common = broadcast_shapes(*(operand.shape for operand in operands))
            if common is None:
                shapes = " and ".join(str(operand.shape) for operand in operands)
                raise TypeError(
                    f"[{self.name}] Shapes {shapes} do not broadcast together. Counting from the last "
                    "axis, sizes must be equal or 1: reshape or transpose an operand, or add an axis."
                )
            shape = common
        if self is SELECT:
            self.require(operands[0].dtype == dtypes.BOOL, "The condition must be bool", *operands)
            operands = operands[1:]
        dtype = operands[0].dtype
        self.require(operands[-1].dtype == dtype, "Operands need one dtype (use astype)", *operands)
        if dtypes.kind(dtype) not in self.kinds:
            accepted = " or ".join(_KIND_NAMES[kind] for kind in self.kinds if kind in _KIND_NAMES)
            self.require(False, f"Operands must be {accepted}", *operands)
        if self.compares:
            return ArrayType(shape, dtypes.BOOL)
        return ArrayType(shape, dtype, operands[0].weak_type and operands[-1].weak_type)

    def evaluate(self, *operands: np.ndarray) -> np.ndarray:
        dtype = operands[-1].dtype
        wide = dtypes.arithmetic(dtype)
        if wide == dtype or self in (SELECT, STOP_GRADIENT):
            return self.function(*operands)
        result = self.function(*(operand.astype(wide) for operand in operands))
        return result if self.compares else result.astype(dtype)


def _special(name: str) -> Callable[[np.ndarray], np.ndarray]:
    def function(x: np.ndarray) -> np.ndarray:
        import scipy.special  # Slow to import, and seldom needed.

        return getattr(scipy.special, name)(x.astype(np.float64)).astype(x.dtype)

    return function


def _remainder(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    if x.dtype.kind == "f":
        return np.fmod(x, y)
    return np.where(y == 0, x, np.fmod(x, y))


def _near_one(*operands: np.ndarray) -> list[np.ndarray]:
    """Complex numbers times one power of two. NumPy's formulas overflow at the ends of the range."""
    largest = functools.reduce(np.maximum, (np.abs(part) for z in operands for part in (z.real, z.imag)))
    limit = np.finfo(largest.dtype).maxexp // 2
    exponent = np.frexp(largest)[1]
    shift = np.where(exponent > limit, -4, np.where(exponent < -limit, limit, 0))
    scaled = [np.empty(largest.shape, z.dtype) for z in operands]
    for new, z in zip(scaled, operands):
        new.real, new.imag = np.ldexp(z.real, shift), np.ldexp(z.imag, shift)
    return scaled


def _divide(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Integers round towards zero, and give all ones when divided by zero."""
    if x.dtype.kind == "f":
        return x / y
    if x.dtype.kind == "c":
        x, y = _near_one(x, y)
        return x / y
    return np.where(y == 0, ~np.zeros_like(x), (x - np.fmod(x, y)) // y)


def _ordering(compare: np.ufunc) -> Callable[..., np.ndarray]:
    """Complex numbers are ordered by their real parts, and then by their imaginary ones."""

    def function(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        if x.dtype.kind != "c":
            return compare(x, y)
        return np.where(x.real == y.real, compare(x.imag, y.imag), compare(x.real, y.real))

    return function


def _extremum(choose: np.ufunc, beats: np.ufunc, merge_bits: np.ufunc) -> Callable[..., np.ndarray]:
    """NumPy returns either zero when 0 meets -0. Here -0 is the lesser."""

    def function(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        if x.dtype.kind == "c":
            return np.where(_ordering(beats)(x, y), x, y)
        if x.dtype.kind != "f" or not (tied := x == y).any():
            return choose(x, y)
        bits = dtypes.unsigned(x.dtype)
        return np.where(tied, merge_bits(x.view(bits), y.view(bits)).view(x.dtype), choose(x, y))

    return function


def _sign(x: np.ndarray) -> np.ndarray:
    return np.where(x == 0, x, np.sign(*_near_one(x)) if x.dtype.kind == "c" else np.sign(x))


def _log1p(x: np.ndarray) -> np.ndarray:
    if x.dtype.kind != "c":
        return np.log1p(x)
    # NumPy adds the 1 first, which loses a small complex number's digits.
    near = np.log1p(x.real * (x.real + 2) + x.imag * x.imag) / 2
    result = np.asarray(np.log(1 + x))
    result.real = np.where(np.abs(x) < 0.5, near, result.real)
    return result


def _expm1(x: np.ndarray) -> np.ndarray:
    # NumPy's overflows with the modulus, where neither part need.
    return np.where(x.real > 1, np.exp(x) - 1, np.expm1(x)) if x.dtype.kind == "c" else np.expm1(x)


def _erfinv(x: np.ndarray) -> np.ndarray:
    # SciPy gives 0 for -0.
    return np.where(x == 0, x, _special("erfinv")(x))


def _atan2(y: np.ndarray, x: np.ndarray) -> np.ndarray:
    if x.dtype.kind != "c":
        return np.arctan2(y, x)
    y, x = _near_one(y, x)
    size = np.maximum(np.abs(x), np.abs(y))
    y, x = y / size, x / size
    angle = -1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y))
    # The logarithm loses a small angle.
    return np.where(np.abs(angle) < 0.5, np.arctan(y / x), angle)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    if x.dtype.kind != "c":
        return _special("expit")(x)
    small = np.exp(np.where(x.real < 0, x, -x))
    return np.where(x.real < 0, small, 1) / (1 + small)


def _power(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    # NumPy takes a square root for a scalar exponent of 0.5, which differs from pow at -0 and -inf.
    result = np.power(x, y)
    if x.dtype.kind == "c":
        return result
    return np.where((y == 0.5) & ((x == 0) | np.isinf(x)), np.abs(x), result)


ADD = ScalarOp("add", "iufc", np.add)
SUB = ScalarOp("sub", "iufc", np.subtract)
MUL = ScalarOp("mul", "iufc", np.multiply)
DIV = ScalarOp("div", "iufc", _divide, cost=4)
REM = ScalarOp("rem", "iuf", _remainder, cost=16)
POW = ScalarOp("pow", "fc", _power, cost=40)
ATAN2 = ScalarOp("atan2", "fc", _atan2, cost=30)
MAX = ScalarOp("max", "biufc", _extremum(np.maximum, np.greater, np.bitwise_and))
MIN = ScalarOp("min", "biufc", _extremum(np.minimum, np.less, np.bitwise_or))

NEG = ScalarOp("neg", "iufc", np.negative)
ABS = ScalarOp("abs", "if", np.abs)
SIGN = ScalarOp("sign", "iufc", _sign, cost=2)
FLOOR = ScalarOp("floor", "f", np.floor)
CEIL = ScalarOp("ceil", "f", np.ceil)
RINT = ScalarOp("rint", "f", np.rint)

SQRT = ScalarOp("sqrt", "fc", np.sqrt, cost=4)
RSQRT = ScalarOp("rsqrt", "fc", lambda x: np.reciprocal(np.sqrt(x)), cost=4)
CBRT = ScalarOp("cbrt", "f", np.cbrt, cost=20)
EXP = ScalarOp("exp", "fc", np.exp, cost=8)
EXPM1 = ScalarOp("expm1", "fc", _expm1, cost=16)
LOG = ScalarOp("log", "fc", np.log, cost=16)
LOG1P = ScalarOp("log1p", "fc", _log1p, cost=16)
SIN = ScalarOp("sin", "fc", np.sin, cost=20)
COS = ScalarOp("cos", "fc", np.cos, cost=20)
TAN = ScalarOp("tan", "fc", np.tan, cost=30)
ASIN = ScalarOp("asin", "fc", np.arcsin, cost=20)
ACOS = ScalarOp("acos", "fc", np.arccos, cost=20)
ATAN = ScalarOp("atan", "fc", np.arctan, cost=20)
SINH = ScalarOp("sinh", "fc", np.sinh, cost=20)
COSH = ScalarOp("cosh", "fc", np.cosh, cost=20)
TANH = ScalarOp("tanh", "fc", np.tanh, cost=12)
ASINH = ScalarOp("asinh", "fc", np.arcsinh, cost=30)
ACOSH = ScalarOp("acosh", "fc", np.arccosh, cost=30)
ATANH = ScalarOp("atanh", "fc", np.arctanh, cost=30)
SIGMOID = ScalarOp("sigmoid", "fc", _sigmoid, cost=12)
ERF = ScalarOp("erf", "f", _special("erf"), cost=20)
ERFC = ScalarOp("erfc", "f", _special("erfc"), cost=30)
ERFINV = ScalarOp("erfinv", "f", _erfinv, cost=40)

AND = ScalarOp("and", "biu", np.bitwise_and)
OR = ScalarOp("or", "biu", np.bitwise_or)
XOR = ScalarOp("xor", "biu", np.bitwise_xor)
NOT = ScalarOp("not", "biu", np.invert)
# A count that is negative, or not below the width, shifts every bit out. Signed values keep their sign.
SHIFT_LEFT = ScalarOp("shift_left", "iu", np.left_shift)
SHIFT_RIGHT = ScalarOp("shift_right", "iu", np.right_shift)

EQ = ScalarOp("eq", "biufck", np.equal, compares=True)
NE = ScalarOp("ne", "biufck", np.not_equal, compares=True)
LT = ScalarOp("lt", "biufc", _ordering(np.less), compares=True)
LE = ScalarOp("le", "biufc", _ordering(np.less_equal), compares=True)

SELECT = ScalarOp("select", "biufck0", np.where)
STOP_GRADIENT = ScalarOp("stop_gradient", "biufck0", lambda x: x, cost=0)


def identity_of(op: ScalarOp, dtype: dtypes.DType) -> np.generic:
    """The value that a reduction with `op` starts from."""
    least, greatest = dtypes.extremes(dtype)
    if op is AND:
        return ~dtypes.storage(dtype).type(0)
    return dtypes.storage(dtype).type({ADD: 0, OR: 0, XOR: 0, MUL: 1, MAX: least, MIN: greatest}[op])
