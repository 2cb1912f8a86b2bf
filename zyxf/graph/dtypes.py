"""Logical dtypes, the formats that store them, and promotion."""

import functools
from dataclasses import dataclass
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from zyxf.settings import config


class extended(np.generic):
    """The category of dtypes that NumPy does not have."""


class prng_key(extended):
    """The category of random key dtypes."""


@dataclass(frozen=True)
class ExtendedDType:
    """A logical dtype that is stored as another one, and has no arithmetic."""

    name: str
    type: type
    storage: np.dtype

    @property
    def itemsize(self) -> int:
        return self.storage.itemsize

    def __repr__(self) -> str:
        return self.name


DType: TypeAlias = np.dtype | ExtendedDType

BOOL: np.dtype = np.dtype("bool")
INT8, INT16, INT32, INT64 = (np.dtype(f"int{bits}") for bits in (8, 16, 32, 64))
UINT8, UINT16, UINT32, UINT64 = (np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64))
FLOAT16, FLOAT32, FLOAT64 = (np.dtype(f"float{bits}") for bits in (16, 32, 64))
BFLOAT16: np.dtype = np.dtype(ml_dtypes.bfloat16)
FLOAT8_E4M3FN, FLOAT8_E5M2 = np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e5m2)
# They have no infinity and no -0, whose bits are their one NaN.
FNUZ = FLOAT8_E4M3FNUZ, FLOAT8_E5M2FNUZ = (
    np.dtype(ml_dtypes.float8_e4m3fnuz),
    np.dtype(ml_dtypes.float8_e5m2fnuz),
)
FLOAT8 = (FLOAT8_E4M3FN, FLOAT8_E5M2, *FNUZ)
# Each element takes the low bits of a byte.
SUB_BYTE = INT2, INT4, UINT2, UINT4 = tuple(
    np.dtype(getattr(ml_dtypes, name)) for name in ("int2", "int4", "uint2", "uint4")
)
COMPLEX64, COMPLEX128 = np.dtype("complex64"), np.dtype("complex128")
# The tangent of an integer: it holds no information.
FLOAT0: np.dtype = np.dtype([("float0", "V")])
# Both 32-bit words of a key share one element, so keys move and batch like any other array.
KEY = ExtendedDType("key<fry>", prng_key, UINT64)

_KINDS: dict[DType, str] = {
    BOOL: "b",
    **dict.fromkeys((INT2, INT4, INT8, INT16, INT32, INT64), "i"),
    **dict.fromkeys((UINT2, UINT4, UINT8, UINT16, UINT32, UINT64), "u"),
    **dict.fromkeys((FLOAT16, BFLOAT16, FLOAT32, FLOAT64, *FLOAT8), "f"),
    **dict.fromkeys((COMPLEX64, COMPLEX128), "c"),
    FLOAT0: "0",
    KEY: "k",
}
NUMERIC = tuple(dtype for dtype, letter in _KINDS.items() if letter in "biufc")
_NARROWED: dict[DType, DType] = {INT64: INT32, UINT64: UINT32, FLOAT64: FLOAT32, COMPLEX128: COMPLEX64}
_BYTES: dict[DType, np.dtype] = {INT2: INT8, INT4: INT8, UINT2: UINT8, UINT4: UINT8}
_FEW_BITS: dict[DType, int] = {INT2: 2, INT4: 4, UINT2: 2, UINT4: 4}
_INTERNED = {dtype: dtype for dtype in _KINDS}


def kind(dtype: DType) -> str:
    """One letter: b(ool), i(nt), u(nsigned), f(loat), c(omplex), k(ey), or 0 for float0."""
    return _KINDS[dtype]


def is_float(dtype: DType) -> bool:
    return _KINDS[dtype] == "f"


def is_complex(dtype: DType) -> bool:
    return _KINDS[dtype] == "c"


def is_inexact(dtype: DType) -> bool:
    return _KINDS[dtype] in "fc"


def real_part(dtype: DType) -> DType:
    """The dtype of a complex number's parts. Any other dtype is its own."""
    return {COMPLEX64: FLOAT32, COMPLEX128: FLOAT64}.get(storage(dtype), dtype)


def complex_of(dtype: DType) -> np.dtype:
    """The complex dtype whose parts hold `dtype`."""
    return COMPLEX128 if real_part(dtype).itemsize == 8 else COMPLEX64


def is_integer(dtype: DType) -> bool:
    return _KINDS[dtype] in "iu"


def as_dtype(description: Any) -> DType:
    """The supported dtype that `description` names, at its full width."""
    try:
        dtype = description if isinstance(description, ExtendedDType) else np.dtype(description)
    except TypeError:
        if not isinstance(description, int | float):
            raise
        raise TypeError(
            f"The number {description} was given where a dtype goes. Give a shape as one tuple, as in "
            "zeros((2, 3)), elements as one list, and other options by name."
        ) from None
    if dtype not in _INTERNED:
        raise TypeError(f"zyxf does not support dtype {dtype}. It has: {', '.join(map(str, NUMERIC))}.")
    return _INTERNED[dtype]


def canonical(description: Any) -> DType:
    """Like `as_dtype`, but 64-bit dtypes narrow to 32 bits unless `enable_x64` is on."""
    dtype = as_dtype(description)
    return _NARROWED[dtype] if dtype in _NARROWED and not config.read("enable_x64") else dtype


def storage(dtype: DType) -> np.dtype:
    """The format that holds `dtype` in memory."""
    if isinstance(dtype, ExtendedDType):
        return dtype.storage
    return BOOL if dtype is FLOAT0 else dtype


def is_narrow_float(dtype: DType) -> bool:
    return is_float(dtype) and dtype.itemsize < 4


def arithmetic(dtype: DType) -> np.dtype:
    """The format that `dtype` is computed in."""
    return FLOAT32 if is_narrow_float(dtype) else storage(_BYTES.get(dtype, dtype))


def is_sub_byte(dtype: DType) -> bool:
    return dtype in _FEW_BITS


def bits(dtype: DType) -> int:
    return _FEW_BITS.get(dtype) or 8 * dtype.itemsize


def unsigned(dtype: DType) -> np.dtype:
    return np.dtype(f"uint{bits(dtype)}")


def signed(dtype: DType) -> np.dtype:
    return np.dtype(f"int{bits(dtype)}")


@functools.cache
def extremes(dtype: DType) -> tuple[Any, Any]:
    """The least and the greatest value of `dtype`."""
    if dtype in (FLOAT8_E4M3FN, *FNUZ):
        greatest = float(ml_dtypes.finfo(storage(dtype)).max)
        return -greatest, greatest
    if is_complex(dtype):
        return complex(-np.inf, -np.inf), complex(np.inf, np.inf)
    if is_inexact(dtype):
        return -np.inf, np.inf
    if kind(dtype) == "b":
        return False, True
    limits = ml_dtypes.iinfo(storage(dtype))
    return limits.min, limits.max


# The promotion lattice, as what each member promotes to directly. Python's types stand for weak values.
_PROMOTES_TO: dict[Any, tuple[Any, ...]] = {
    "bool": (int,),
    int: ("uint8", "int8", *map(str, SUB_BYTE)),
    "uint8": ("uint16", "int16"),
    "uint16": ("uint32", "int32"),
    "uint32": ("uint64", "int64"),
    "uint64": (float,),
    "int8": ("int16",),
    "int16": ("int32",),
    "int32": ("int64",),
    "int64": (float,),
    float: ("bfloat16", "float16", *map(str, FLOAT8), complex),
    **dict.fromkeys(map(str, (*SUB_BYTE, *FLOAT8)), ()),
    "bfloat16": ("float32",),
    "float16": ("float32",),
    "float32": ("float64", "complex64"),
    "float64": ("complex128",),
    complex: ("complex64",),
    "complex64": ("complex128",),
    "complex128": (),
}


@functools.cache
def _above(member: Any) -> frozenset[Any]:
    return frozenset({member}).union(*map(_above, _PROMOTES_TO[member]))


@functools.cache
def _join(operands: tuple[tuple[DType, bool], ...]) -> tuple[DType, bool]:
    if len({dtype for dtype, _ in operands}) == 1:
        return operands[0][0], all(weak for _, weak in operands)
    if any(dtype not in NUMERIC for dtype, _ in operands):
        names = " and ".join(str(dtype) for dtype, _ in operands)
        raise TypeError(f"The dtypes {names} have no common dtype. For keys, see zyxf.random.key_data.")
    all_weak = all(weak for _, weak in operands)
    members = [
        {"f": float, "c": complex}.get(kind(dtype), int) if weak and not all_weak else dtype.name
        for dtype, weak in operands
    ]
    common = frozenset.intersection(*map(_above, members))
    if not common:
        names = " and ".join(str(dtype) for dtype, _ in operands)
        raise ValueError(
            f"{names} have no common dtype, since float8 and sub-byte integers never promote. Use astype."
        )
    least = next(member for member in common if _above(member) == common)
    return as_dtype(least), all_weak or least in (int, float, complex)


def promote(*operands: tuple[DType, bool]) -> tuple[DType, bool]:
    """The (dtype, is weak) pair that operands with these pairs are computed in."""
    dtype, weak = _join(operands)
    return canonical(dtype), weak
