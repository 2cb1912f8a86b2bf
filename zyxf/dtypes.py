"""Questions about dtypes, including those that NumPy does not have."""

from typing import Any

import ml_dtypes
import numpy as np

from zyxf.core.array import is_array_like, type_of
from zyxf.graph import dtypes
from zyxf.graph.dtypes import DType, ExtendedDType, extended, prng_key
from zyxf.settings import config

__all__ = [
    "TypePromotionError",
    "bfloat16",
    "canonicalize_dtype",
    "extended",
    "finfo",
    "float0",
    "iinfo",
    "issubdtype",
    "itemsize_bits",
    "prng_key",
    "scalar_type_of",
    "result_type",
]

bfloat16 = ml_dtypes.bfloat16
float0 = dtypes.FLOAT0
finfo = ml_dtypes.finfo
iinfo = ml_dtypes.iinfo

# As dtypes, Python's number types stand for weak values.
_WEAK_TYPES = {int: dtypes.INT64, float: dtypes.FLOAT64, complex: dtypes.COMPLEX128}
# NumPy puts these in none.
_CATEGORIES = {
    dtype.type: {"f": np.floating, "i": np.signedinteger, "u": np.unsignedinteger}[dtypes.kind(dtype)]
    for dtype in (dtypes.BFLOAT16, *dtypes.FLOAT8, *dtypes.SUB_BYTE)
}


class TypePromotionError(ValueError):
    """Operands had different dtypes, while `numpy_dtype_promotion` was "strict"."""


def _scalar_type(description: Any) -> type:
    if isinstance(description, ExtendedDType):
        return description.type
    if isinstance(description, type) and issubclass(description, np.generic):
        return description
    return np.dtype(description).type


def issubdtype(a: Any, b: Any) -> bool:
    """Whether `a` is the dtype `b`, or in the category `b`. Unlike in NumPy, bfloat16 is `floating`."""
    member, category = _scalar_type(a), _scalar_type(b)
    return issubclass(member, category) or issubclass(_CATEGORIES.get(member, member), category)


def canonicalize_dtype(dtype: Any, allow_extended_dtype: bool = False) -> Any:
    """The dtype that arrays get when `dtype` is asked for: 32 bits at most, unless `enable_x64` is on."""
    if isinstance(dtype, ExtendedDType) and not allow_extended_dtype:
        raise ValueError(f"canonicalize_dtype takes {dtype} only with allow_extended_dtype=True.")
    return dtypes.canonical(dtype)


def described(x: Any) -> tuple[DType, bool]:
    """The dtype that an array, a number or a dtype stands for, and whether it is weak."""
    if is_array_like(x):
        return type_of(x)[1:]
    if x is int or x is float or x is complex:
        return _WEAK_TYPES[x], True
    if not isinstance(x, type) and hasattr(x, "dtype"):
        return dtypes.as_dtype(x.dtype), getattr(x, "weak_type", False)
    return dtypes.as_dtype(x), False


def dtype_of(x: Any) -> Any:
    """The dtype that `x` has, or would have as an array."""
    return dtypes.canonical(described(x)[0])


def itemsize_bits(dtype: Any) -> int:
    """The bits of one element. An int4 has 4, though it takes a byte."""
    return dtypes.bits(dtypes.as_dtype(dtype))


def scalar_type_of(x: Any) -> type:
    """The type of Python's numbers that an element of `x` would convert to."""
    if (dtype := dtype_of(x)) not in dtypes.NUMERIC:
        raise TypeError(f"Python has no number for {dtype}.")
    return {"b": bool, "f": float, "c": complex}.get(dtypes.kind(dtype), int)


def promote_implicitly(name: str, *operands: tuple[DType, bool]) -> tuple[DType, bool]:
    """The common (dtype, is weak) pair, if the option `numpy_dtype_promotion` allows it."""
    common = dtypes.promote(*operands)
    if config.read("numpy_dtype_promotion") == "strict" and any(
        not weak and dtypes.canonical(dtype) != common[0] for dtype, weak in operands
    ):
        listed = " and ".join(dict.fromkeys(f"{'weak ' * weak}{dtype}" for dtype, weak in operands))
        raise TypePromotionError(
            f"[{name}] {listed} are not promoted while numpy_dtype_promotion is 'strict'. "
            "Convert the operands to one dtype with astype."
        )
    return common


def result_type(*args: Any, return_weak_type_flag: bool = False) -> Any:
    """The dtype that an operation on these arrays, numbers and dtypes computes in."""
    if not args:
        raise ValueError("[result_type] Give at least one array or dtype.")
    operands = [(dtypes.canonical(dtype), weak) for dtype, weak in map(described, args)]
    common = promote_implicitly("result_type", *operands)
    return common if return_weak_type_flag else common[0]
