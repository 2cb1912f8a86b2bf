"""Questions about dtypes, including those that NumPy does not have."""

from typing import Any

import ml_dtypes
import numpy as np

from zyxf.graph import dtypes
from zyxf.graph.dtypes import ExtendedDType, extended, prng_key

__all__ = [
    "bfloat16",
    "canonicalize_dtype",
    "extended",
    "finfo",
    "float0",
    "iinfo",
    "issubdtype",
    "prng_key",
]

bfloat16 = ml_dtypes.bfloat16
float0 = dtypes.FLOAT0
finfo = ml_dtypes.finfo
iinfo = ml_dtypes.iinfo


def _scalar_type(description: Any) -> type:
    if isinstance(description, ExtendedDType):
        return description.type
    if isinstance(description, type) and issubclass(description, np.generic):
        return description
    return np.dtype(description).type


def issubdtype(a: Any, b: Any) -> bool:
    """Whether `a` is the dtype `b`, or in the category `b`. Unlike in NumPy, bfloat16 is `floating`."""
    member, category = _scalar_type(a), _scalar_type(b)
    if member in (bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2) and category in (
        np.floating,
        np.inexact,
        np.number,
    ):
        return True
    return issubclass(member, category)


def canonicalize_dtype(dtype: Any, allow_extended_dtype: bool = False) -> Any:
    """The dtype that arrays get when `dtype` is asked for: 32 bits at most, unless `enable_x64` is on."""
    if isinstance(dtype, ExtendedDType) and not allow_extended_dtype:
        raise ValueError(f"canonicalize_dtype takes {dtype} only with allow_extended_dtype=True.")
    return dtypes.canonical(dtype)
