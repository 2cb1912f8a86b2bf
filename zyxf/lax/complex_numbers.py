"""Making complex arrays, and taking them apart."""

from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.graph import dtypes
from zyxf.lax.elementwise import operand_pair
from zyxf.lax.operands import as_operand


def complex(x: Any, y: Any) -> Array:
    """Complex numbers with real parts `x` and imaginary parts `y`. An infinite `y` makes no NaN."""
    return ops.complex(*operand_pair("complex", x, y, "f"))


def real(x: Any) -> Array:
    """The real part of each complex number."""
    return ops.real(as_operand("real", x, "c"))


def imag(x: Any) -> Array:
    """The imaginary part of each complex number, as a float."""
    return ops.imag(as_operand("imag", x, "c"))


def conj(x: Any) -> Array:
    """The complex conjugate of each element. The result is complex even if `x` is real."""
    z = as_operand("conj", x, "fc")
    return ops.conjugate(ops.cast(z, dtypes.complex_of(z.dtype), z.weak_type))
