"""The primitives that go between complex arrays and real ones."""

from collections.abc import Callable

import numpy as np

from zyxf.graph import dtypes
from zyxf.graph.nodes import Primitive
from zyxf.graph.types import ArrayType


class Part(Primitive):
    """A real number for each complex one."""

    def __init__(self, name: str, function: Callable[[np.ndarray], np.ndarray]) -> None:
        super().__init__(name)
        self.evaluate = function

    def infer(self, z: ArrayType) -> ArrayType:
        self.require(dtypes.is_complex(z.dtype), "The operand must be complex", z)
        return z._replace(dtype=dtypes.real_part(z.dtype))


class Complex(Primitive):
    def infer(self, real: ArrayType, imaginary: ArrayType) -> ArrayType:
        fits = real.matches(imaginary) and real.dtype in (dtypes.FLOAT32, dtypes.FLOAT64)
        self.require(fits, "The parts must both be float32, or float64, of one shape", real, imaginary)
        return ArrayType(real.shape, dtypes.complex_of(real.dtype), real.weak_type and imaginary.weak_type)

    def evaluate(self, real: np.ndarray, imaginary: np.ndarray) -> np.ndarray:
        # Adding 1j times an infinity would make a NaN.
        z = np.empty(real.shape, dtypes.complex_of(real.dtype))
        z.real, z.imag = real, imaginary
        return z


REAL = Part("real", np.real)
IMAG = Part("imag", np.imag)
MODULUS = Part("modulus", np.abs)
COMPLEX = Complex("complex")
