"""Operands of any size. Those of tests/api repeat a few values, which would flatter sorts and branches."""

import functools
import re
import zlib

import numpy as np

from benchmarks.inputs import Definite, Regular
from tests.api.operands import OPERANDS, numpy_dtype

_RANGES = {"real": (-3, 3), "positive": (0.5, 4), "unit": (0.03, 0.97)}
# These get factors whose products are exact. Others would overflow, at a place that depends on their order.
_MULTIPLIES = re.compile(r"prod\b|multiply|lax\.mul\b|_mul\b|\.poly(val|div)?\b|vander|lax\.(scan|reduce)\b")


def recipes(sized):
    """For each operand, the arguments of `draw`."""
    multiplies = _MULTIPLIES.search(f"{sized.call.name} {sized.call.text}")
    extents = [extent for operand in sized.operands for extent in operand.shape]
    found = []
    for operand in sized.operands:
        kind = OPERANDS[operand.name][1]
        # An index may be for any axis, or choose among three arrays, or be a count whose total must fit.
        bound = (
            3 if re.search("select_n|choose|multinomial", sized.call.name) else min(extents, default=3)
        ) * (kind in ("index", "wild"))
        is_factor = multiplies and kind == "real" and operand.dtype == "float32"
        kind = "distinct" if bound and "unique_indices=True" in sized.call.text else kind
        found.append((operand.name, "factors" if is_factor else kind, operand.shape, operand.dtype, bound))
    return found


@functools.lru_cache(16)
def draw(name, kind, shape, dtype, bound=0):
    random, dtype = np.random.default_rng(zlib.crc32(name.encode())), numpy_dtype(dtype)
    if kind == "definite":
        values = Definite(*shape[:-2], size=shape[-1]).draw(random)
    elif kind == "regular":
        # Halved, so that the determinant is near 1.
        values = Regular(*shape[:-2], size=shape[-1]).draw(random) / 2
    elif kind == "factors":
        values = random.choice(np.float32([-1, 1]), shape)
        if shape:
            values.flat[random.integers(0, values.size, 8)] = [0.5, 2] * 4
    elif kind == "distinct":
        # Repeats would break the call's promise. A fifth of them are out of range, or more if they must be.
        count = int(np.prod(shape))
        values = random.permutation(max(bound + bound // 4, count))[:count].reshape(shape)
    elif kind == "rising":
        values = np.linspace(-3, 3, shape[0])
    elif kind in ("index", "wild", "count"):
        low, high = {"index": (0, bound), "wild": (-bound - bound // 4, bound + bound // 4), "count": (0, 5)}[
            kind
        ]
        values = random.integers(low, high, shape)
    elif dtype.kind in "biu":
        values = random.integers(*{"b": (0, 2), "i": (-30, 31), "u": (0, 256)}[dtype.kind], shape)
    else:
        low, high = _RANGES[kind]
        values = low + (high - low) * random.random(shape, np.float32)
        if dtype.kind == "c":
            values = values + 1j * random.random(shape, np.float32)
    return np.asarray(values).astype(dtype, copy=False)
