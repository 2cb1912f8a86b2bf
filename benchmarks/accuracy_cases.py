"""The elementwise functions whose error is measured, each with its operands and a wider reference."""

import ctypes
import ctypes.util
import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from scipy import special


class Case(NamedTuple):
    # The function's name in `lax`, and the arguments that follow the operands.
    name: str
    reference: Callable[..., np.ndarray]
    # A key of `operand_sets`.
    operands: str = "one"
    extra: tuple[Any, ...] = ()
    # Beside a root, an ulp of the result shrinks without limit. So it is never taken at less than this.
    floor: float = 0


class _LongDouble(ctypes.c_longdouble):
    """ctypes leaves a result of a subclass as it is, and would round any other to a Python float."""


def _from_libm(name: str, narrow: Callable[[np.ndarray], np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
    """SciPy's function in float64, and the C library's in long double, which SciPy lacks."""

    def reference(x: np.ndarray) -> np.ndarray:
        if x.dtype != np.longdouble:
            return narrow(x)
        function = getattr(ctypes.CDLL(ctypes.util.find_library("m")), name)
        function.argtypes, function.restype = [ctypes.c_longdouble], _LongDouble
        return np.frombuffer(b"".join(bytes(function(v)) for v in x.astype(float).tolist()), np.longdouble)

    return reference


def _in_float64(function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    return lambda *operands: function(*(x.astype(np.float64) for x in operands))


_erf, _erfc = _from_libm("erfl", special.erf), _from_libm("erfcl", special.erfc)
# SciPy gives -inf for -inf, against C's rule.
_lgamma = _from_libm("lgammal", lambda x: np.where(np.isinf(x), np.inf, special.gammaln(x)))


def _erf_inv(y: np.ndarray) -> np.ndarray:
    """SciPy's value, and a step of Newton's method in the reference's precision."""
    size = np.abs(y)
    x = special.erfinv(size.astype(np.float64)).astype(y.dtype)
    excess = np.where(size < 0.5, _erf(x) - size, (1 - size) - _erfc(x))
    refined = x - excess * np.exp(x * x) * np.sqrt(np.arctan(y.dtype.type(1)))
    return np.copysign(np.where(np.isfinite(x), refined, x), y)


def _extremum(choose: np.ufunc, zero: float) -> Callable[..., np.ndarray]:
    return lambda x, y: np.where((x == 0) & (y == 0) & (np.signbit(x) != np.signbit(y)), zero, choose(x, y))


def _round_away(x: np.ndarray) -> np.ndarray:
    fraction, whole = np.modf(x)
    return np.where(np.abs(fraction) >= 0.5, whole + np.sign(x), whole)


def _digamma(x: np.ndarray) -> np.ndarray:
    """SciPy's reflection loses digits beside a pole. As in JAX, the pole at 0 gives NaN like the others."""
    pi, offset = 4 * np.arctan(x.dtype.type(1)), x - np.rint(x)
    value = special.digamma(np.where(x > 0, x, 1 - x).astype(np.float64))
    return np.where(x > 0, value, np.where(offset == 0, np.nan, value - pi / np.tan(pi * offset)))


_NUMPY_NAMES = {
    **{
        name: name for name in ("abs", "floor", "ceil", "square", "reciprocal", "sqrt", "cbrt", "exp", "exp2")
    },
    **{name: name for name in ("expm1", "log", "log1p", "sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}
CASES = {
    "add": Case("add", np.add, "two"),
    "sub": Case("sub", np.subtract, "two"),
    "mul": Case("mul", np.multiply, "two"),
    "div": Case("div", np.divide, "two"),
    "rem": Case("rem", np.fmod, "two"),
    "max": Case("max", _extremum(np.maximum, 0.0), "two"),
    "min": Case("min", _extremum(np.minimum, -0.0), "two"),
    "pow": Case("pow", np.power, "powers"),
    "atan2": Case("atan2", np.arctan2, "two"),
    "neg": Case("neg", np.negative),
    "sign": Case("sign", lambda x: np.where(x == 0, x, np.sign(x))),
    "round": Case("round", _round_away),
    "round, to even": Case("round", np.rint, extra=(1,)),
    "integer_pow, 5": Case("integer_pow", lambda x: x * x * x * x * x, extra=(5,)),
    **{name: Case(name, getattr(np, theirs)) for name, theirs in _NUMPY_NAMES.items()},
    "rsqrt": Case("rsqrt", lambda x: 1 / np.sqrt(x)),
    "logistic": Case("logistic", special.expit),
    "erf": Case("erf", _erf),
    "erfc": Case("erfc", _erfc),
    "erf_inv": Case("erf_inv", _erf_inv),
    "lgamma, x > 0": Case("lgamma", _lgamma, "positive"),
    "lgamma": Case("lgamma", _lgamma, floor=1),
    "digamma, x > 0": Case("digamma", _digamma, "positive", floor=1),
    "digamma": Case("digamma", _digamma, floor=1),
    "bessel_i0e": Case("bessel_i0e", _in_float64(special.i0e)),
    "bessel_i1e": Case("bessel_i1e", _in_float64(lambda x: np.copysign(special.i1e(x), x))),
    "polygamma": Case("polygamma", _in_float64(special.polygamma), "orders"),
    "zeta": Case("zeta", _in_float64(special.zeta), "exponents"),
    "igamma": Case("igamma", _in_float64(special.gammainc), "shapes"),
    "igammac": Case("igammac", _in_float64(special.gammaincc), "shapes"),
    "betainc": Case("betainc", _in_float64(special.betainc), "shapes and a fraction"),
}


@functools.cache
@np.errstate(all="ignore")
def operand_sets(dtype: np.dtype, count: int) -> dict[str, tuple[np.ndarray, ...]]:
    """Seeded operands, `count` of each. With 65,536, a 16-bit dtype's "one" holds every value."""
    random, limits, bits = np.random.default_rng(0), ml_dtypes.finfo(dtype), np.dtype(f"u{dtype.itemsize}")
    sizes = [0, limits.smallest_subnormal, limits.tiny, 0.5, 1, 2, 2.5, 3, limits.max, np.inf]
    edges = np.array([*(sign * float(size) for size in sizes for sign in (1, -1)), np.nan])
    least, most = np.log2(float(limits.smallest_subnormal)), float(limits.maxexp)

    def spread(low: float, high: float) -> np.ndarray:
        return np.exp(random.uniform(np.log(low), np.log(high), count))

    def anywhere() -> np.ndarray:
        """Bit patterns, so every magnitude; the middle; the range of `exp`; and the floats beside ±1."""
        patterns = random.integers(0, np.iinfo(bits).max, count, bits, True).view(dtype).astype(np.float64)
        beside_one = (1 + random.choice([-1, 1], count) * spread(float(limits.eps), 1)) * np.sign(patterns)
        middle = [random.uniform(-reach, reach, count) for reach in (1, 10, 30, -least * np.log(2) + 2)]
        return np.choose(random.integers(0, 8, count), [patterns] * 3 + [beside_one, *middle])

    def with_edges(*operands: np.ndarray) -> tuple[np.ndarray, ...]:
        corners = np.array(list(itertools.product(edges, repeat=len(operands)))).T
        return tuple(np.concatenate([first, rest])[:count] for first, rest in zip(corners, operands))

    is_exhaustive = count == 2 ** (8 * dtype.itemsize)
    (one,) = (np.arange(count).astype(bits).view(dtype),) if is_exhaustive else with_edges(anywhere())
    # Most exponents keep the power in range, and half are whole, as a negative base needs.
    bases = anywhere().astype(dtype).astype(np.float64)
    exponents = random.uniform(least - 2, most + 2, count) / np.log2(np.abs(bases))
    sets = {
        "one": (one,),
        "positive": (np.abs(one),),
        "two": with_edges(anywhere(), anywhere()),
        "powers": with_edges(bases, np.where(random.random(count) < 0.5, np.rint(exponents), exponents)),
        "orders": (random.integers(1, 5, count), spread(0.01, 100)),
        "exponents": (1 + spread(0.02, 10), spread(0.01, 100)),
        # At a smaller x, SciPy's float64 results underflow early.
        "shapes": (spread(0.01, 100), spread(0.05, 100)),
        "shapes and a fraction": (spread(0.01, 100), spread(0.01, 100), random.random(count)),
    }
    return {name: tuple(x.astype(dtype) for x in operands) for name, operands in sets.items()}
