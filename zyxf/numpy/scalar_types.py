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


def _scalar_type(dtype: np.dtype, *, doc: str) -> ScalarType:
    return ScalarType(dtype.name, (), {"dtype": dtype, "__module__": "zyxf.numpy", "__doc__": doc})


bool_ = _scalar_type(dtypes.BOOL, doc="The dtype of True and False.")
int2 = _scalar_type(dtypes.INT2, doc="The dtype of 2-bit signed integers. Each takes a byte.")
int4 = _scalar_type(dtypes.INT4, doc="The dtype of 4-bit signed integers. Each takes a byte.")
int8 = _scalar_type(dtypes.INT8, doc="The dtype of 8-bit signed integers.")
int16 = _scalar_type(dtypes.INT16, doc="The dtype of 16-bit signed integers.")
int32 = _scalar_type(dtypes.INT32, doc="The dtype of 32-bit signed integers.")
int64 = _scalar_type(dtypes.INT64, doc="The dtype of 64-bit signed integers. It needs `enable_x64`.")
uint2 = _scalar_type(dtypes.UINT2, doc="The dtype of 2-bit unsigned integers. Each takes a byte.")
uint4 = _scalar_type(dtypes.UINT4, doc="The dtype of 4-bit unsigned integers. Each takes a byte.")
uint8 = _scalar_type(dtypes.UINT8, doc="The dtype of 8-bit unsigned integers.")
uint16 = _scalar_type(dtypes.UINT16, doc="The dtype of 16-bit unsigned integers.")
uint32 = _scalar_type(dtypes.UINT32, doc="The dtype of 32-bit unsigned integers.")
uint64 = _scalar_type(dtypes.UINT64, doc="The dtype of 64-bit unsigned integers. It needs `enable_x64`.")
bfloat16 = _scalar_type(
    dtypes.BFLOAT16, doc="The dtype of 16-bit floats with float32's range: 8 exponent and 7 fraction bits."
)
float16 = _scalar_type(dtypes.FLOAT16, doc="The dtype of IEEE half-precision floats, which reach 65504.")
float32 = _scalar_type(dtypes.FLOAT32, doc="The dtype of IEEE single-precision floats.")
float64 = _scalar_type(
    dtypes.FLOAT64, doc="The dtype of IEEE double-precision floats. It needs `enable_x64`."
)
float8_e4m3fn = _scalar_type(
    dtypes.FLOAT8_E4M3FN,
    doc="The dtype of 8-bit floats with 4 exponent and 3 fraction bits, and no infinity.",
)
float8_e5m2 = _scalar_type(
    dtypes.FLOAT8_E5M2, doc="The dtype of 8-bit floats with 5 exponent and 2 fraction bits."
)
float8_e4m3fnuz = _scalar_type(
    dtypes.FLOAT8_E4M3FNUZ, doc="AMD's variant of `float8_e4m3fn`, which has no -0 and reaches 240."
)
float8_e5m2fnuz = _scalar_type(
    dtypes.FLOAT8_E5M2FNUZ, doc="AMD's variant of `float8_e5m2`, which has no -0 and no infinity."
)
complex64 = _scalar_type(dtypes.COMPLEX64, doc="The dtype of complex numbers with float32 parts.")
complex128 = _scalar_type(
    dtypes.COMPLEX128, doc="The dtype of complex numbers with float64 parts. It needs `enable_x64`."
)
