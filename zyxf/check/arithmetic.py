"""Programs that between them use every scalar op, and so every helper function."""

from typing import Any

import ml_dtypes
import numpy as np

import zyxf.numpy as jnp
from zyxf import Array, lax
from zyxf.check.program import CheckProgram, whole
from zyxf.graph import dtypes

_OF_FRACTIONS = (
    *(lax.exp, lax.expm1, lax.log1p, lax.logistic, lax.erf, lax.erfc, lax.erf_inv, lax.cbrt, lax.sign),
    *(lax.sin, lax.cos, lax.tan, lax.asin, lax.acos, lax.atan),
    *(lax.sinh, lax.cosh, lax.tanh, lax.asinh, lax.atanh),
)
_OF_POSITIVES = (lax.log, lax.sqrt, lax.rsqrt, lax.acosh, lax.floor, lax.ceil, jnp.rint)
_OF_PAIRS = (lax.div, lax.rem, lax.max, lax.min)
_NARROW_FLOATS = (np.float16, ml_dtypes.bfloat16, *dtypes.FLOAT8)


def functions(x: Array, y: Array) -> Any:
    fraction, positive = x / 16, abs(y) / 4 + 1
    return (
        [function(fraction) for function in _OF_FRACTIONS],
        [function(positive) for function in _OF_POSITIVES],
        [function(positive, fraction + 1) for function in (*_OF_PAIRS, lax.pow, lax.atan2)],
    )


def integers(*arrays: Array) -> Any:
    def of(x: Array, y: Array) -> Any:
        shifts = (lax.shift_left, lax.shift_right_arithmetic, lax.shift_right_logical)
        pairs = [function(x * 13, y) for function in (*_OF_PAIRS, *shifts)]
        return pairs, abs(x), lax.sign(x), ~x ^ -y & x, x // 3, (x * 1e9).astype(x.dtype)

    return [of(x, y) for x, y in arrays]


def narrow_floats(x: Array, *narrow: Array) -> Any:
    return [(x * 1.234).astype(y.dtype) for y in narrow], [y.astype(np.float32) for y in narrow]


def activations(x: Array) -> Any:
    return lax.exp(x / 4), lax.tanh(x / 4), lax.logistic(x / 4)


_SIZE = 203
PROGRAMS = {
    "float32": CheckProgram(functions, whole((_SIZE,), (_SIZE,)), 1e-5),
    "integers": CheckProgram(
        integers, [whole((2, _SIZE), dtype=t)[0] for t in (np.int8, np.uint16, np.int32)]
    ),
    "narrow floats": CheckProgram(
        narrow_floats, [whole((_SIZE,), dtype=t)[0] for t in (np.float32, *_NARROW_FLOATS)]
    ),
    "bfloat16": CheckProgram(activations, whole((_SIZE,), dtype=ml_dtypes.bfloat16), 2**-7),
}
FLOAT64 = {"float64": CheckProgram(functions, whole((_SIZE,), (_SIZE,), dtype=np.float64), 1e-12)}
