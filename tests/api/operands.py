"""The operands that a row's calls name, and the dtypes, shapes and data that they take in turn."""

import functools
import zlib
from typing import NamedTuple

import ml_dtypes
import numpy as np

# Name: (axes, kind of data, dtype if it is fixed). "*" is "kn", and also takes rank 0 and broadcasts.
OPERANDS = {
    **dict.fromkeys("xyz", ("*", "real", None)),
    **dict.fromkeys("abc", ("*", "positive", None)),
    **dict.fromkeys("pq", ("*", "unit", None)),
    "count": ("*", "count", None),
    "e": ("*", "count", "int32"),
    "mask": ("*", "real", "bool"),
    "s": ("", "real", None),
    "s2": ("", "positive", None),
    "u": ("k", "real", None),
    "v": ("n", "real", None),
    "w": ("n", "real", None),
    "weights": ("n", "positive", None),
    "rising": ("n", "rising", None),
    "vmask": ("n", "real", "bool"),
    "m": ("kn", "real", None),
    "m2": ("kn", "real", None),
    "tall": ("nk", "real", None),
    "t": ("jkn", "real", None),
    "t2": ("jnk", "real", None),
    "image": ("jknn", "real", None),
    "filters": ("jkjk", "real", None),
    "square": ("nn", "regular", None),
    "squares": ("jnn", "regular", None),
    "definite": ("nn", "definite", None),
    "i": ("n", "index", "int32"),
    "i0": ("", "index", "int32"),
    "im": ("kn", "index", "int32"),
    "wild": ("n", "wild", "int32"),
    "bits": ("2", "count", "uint32"),
}
SIZES = {
    "odd": {"j": 2, "k": 3, "n": 5},
    "size 1": {"j": 1, "k": 1, "n": 1},
    "no rows": {"j": 2, "k": 0, "n": 5},
    "no columns": {"j": 2, "k": 3, "n": 0},
}
BROADCAST = [(3, 1), (5,), ()]
SPECIAL = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 0.5, -0.5, 2.5, 2.0**-12, 30.0, -30.0, 100.0, 2.0]


class Variant(NamedTuple):
    """`dtypes` is that of the first operand, then that of the others. "float" and "int" are weak."""

    dtypes: tuple[str, str]
    shape: str = "odd"
    x64: bool = False

    def __str__(self):
        return f"{' with '.join(dict.fromkeys(self.dtypes))}, {self.shape}{', x64' * self.x64}"


class Operand(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str


def operands_of(names, variant, sizes=None):
    sizes = sizes or SIZES.get(variant.shape, SIZES["odd"])
    found, free, starred = [], 0, 0
    for name in names:
        axes, _, dtype = OPERANDS[name]
        shape = tuple(sizes[axis] if axis in sizes else int(axis) for axis in axes.replace("*", "kn"))
        if axes == "*" and variant.shape in ("rank 0", "broadcast"):
            shape = () if variant.shape == "rank 0" else BROADCAST[starred % 3]
            starred += 1
        if dtype is None:
            dtype = variant.dtypes[min(free, 1)]
            free += 1
        found.append(Operand(name, shape, dtype))
    return tuple(found)


def numpy_dtype(name):
    return np.dtype({"float": "float32", "int": "int32", "bfloat16": ml_dtypes.bfloat16}.get(name, name))


@functools.cache
def data(operand, flavour):
    """`flavour` is "plain", "other", "kinks" (whole numbers, with ties) or "extreme" and a digit."""
    kind, dtype = OPERANDS[operand.name][1], numpy_dtype(operand.dtype)
    random = np.random.default_rng(zlib.crc32(f"{operand.name} {flavour}".encode()))
    if kind in ("regular", "definite"):
        return _matrix(random, kind, operand.shape, dtype)
    values = _numbers(random, kind, operand.shape, dtype, flavour)
    if dtype.kind == "c" and kind == "real":
        values = values + 1j * _numbers(random, kind, operand.shape, dtype, flavour)
    return np.asarray(values).astype(dtype)


def _numbers(random, kind, shape, dtype, flavour):
    size = int(np.prod(shape))

    def draw(pool):
        return np.resize(random.permutation(pool), size).reshape(shape)

    if kind in ("index", "wild", "count"):
        return draw({"index": [0, 1, 2], "wild": [-9, -2, 0, 1, 7], "count": [0, 1, 2, 3, 4]}[kind])
    if kind == "rising" and dtype.kind == "b":
        return np.arange(size) > 1
    if kind == "rising":
        return np.cumsum(draw([1, 2, 1])) - (0 if dtype.kind == "u" else 3)
    if dtype.kind == "b":
        return draw([True, False, True] if kind == "real" else [True])
    if dtype.kind in "iu":
        if kind != "real":
            return draw([1, 2, 3, 5] if kind == "positive" else [0, 1])
        limits = np.iinfo(dtype)
        if flavour.startswith("extreme"):
            return draw(
                [limits.min, limits.min + 1, limits.max, limits.max - 1, 0, 1, 2, max(-1, limits.min)]
            )
        return draw(np.arange(max(-7, limits.min), 8))
    if flavour.startswith("extreme"):
        return draw(SPECIAL)
    if flavour == "kinks":
        return draw({"real": [-2, -1, 0, 0, 1, 1, 3], "positive": [1, 2, 3], "unit": [0, 0.5, 1]}[kind])
    # Every float dtype holds these exactly, so float32's results also say what 16-bit ones should be.
    low, high = {"real": (-95, 96), "positive": (17, 128), "unit": (1, 32)}[kind]
    return draw(np.arange(low, high, 2) / 32)


def _matrix(random, kind, shape, dtype):
    """Well conditioned, with its rows out of order so that elimination must pivot."""
    entries = random.integers(-8, 9, shape) / 8
    if dtype.kind == "c":
        entries = entries + 1j * random.integers(-8, 9, shape) / 8
    if dtype.kind in "biu":
        entries = np.abs(np.round(entries))
    if kind == "definite":
        entries = np.tril(entries, -1) + np.tril(entries, -1).conj().T
    entries = entries + np.diag(5 + np.arange(shape[-1]))
    return (entries if kind == "definite" else np.roll(entries, 1, -2)).astype(dtype)
