"""Scalar types such as `float32`, which name a dtype and, when called, make an array of it."""

from typing import Any

import numpy as np

from zyxf.core.array import Array
from zyxf.graph import dtypes
from zyxf.numpy.conversion import asarray


class ScalarType(type):
    """The class of scalar types. Each equals NumPy's type of the same name."""

    # NumPy takes any object with this attribute as a dtype.
    dtype: np.dtype

    def __call__(cls, x: Any) -> Array:
        return asarray(x, cls.dtype)

    def __eq__(cls, other: object) -> bool:
        return cls is other or cls.dtype.type == other

    def __ne__(cls, other: object) -> bool:
        return not cls == other

    def __hash__(cls) -> int:
        return hash(cls.dtype.type)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.dtype.type)


def _scalar_type(dtype: np.dtype) -> ScalarType:
    return ScalarType(dtype.name, (), {"dtype": dtype, "__module__": "zyxf.numpy"})


bool_ = _scalar_type(dtypes.BOOL)
int8 = _scalar_type(dtypes.INT8)
int16 = _scalar_type(dtypes.INT16)
int32 = _scalar_type(dtypes.INT32)
int64 = _scalar_type(dtypes.INT64)
uint8 = _scalar_type(dtypes.UINT8)
uint16 = _scalar_type(dtypes.UINT16)
uint32 = _scalar_type(dtypes.UINT32)
uint64 = _scalar_type(dtypes.UINT64)
bfloat16 = _scalar_type(dtypes.BFLOAT16)
float16 = _scalar_type(dtypes.FLOAT16)
float32 = _scalar_type(dtypes.FLOAT32)
float64 = _scalar_type(dtypes.FLOAT64)
float8_e4m3fn = _scalar_type(dtypes.FLOAT8_E4M3FN)
float8_e5m2 = _scalar_type(dtypes.FLOAT8_E5M2)
complex64 = _scalar_type(dtypes.COMPLEX64)
complex128 = _scalar_type(dtypes.COMPLEX128)
