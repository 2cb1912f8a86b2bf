"""The Fourier transform of a few registers, as straight-line code."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from zyxf.graph.fourier import roots
from zyxf.graph.scalar_ops import ADD, MUL, NEG, SUB, ScalarOp
from zyxf.lower.ir.emitter import Emitter
from zyxf.lower.ir.instructions import Register


class Complex(NamedTuple):
    real: Register
    imaginary: Register


class Butterflies:
    def __init__(self, emitter: Emitter) -> None:
        self._emitter, self._compute = emitter, emitter.compute

    def times(self, z: Complex, w: Complex) -> Complex:
        (rr, ri), (ir, ii) = ([self._compute(MUL, x, y) for y in w] for x in z)
        return Complex(self._compute(SUB, rr, ii), self._compute(ADD, ri, ir))

    def transform(self, z: Sequence[Complex]) -> list[Complex]:
        """Cooley and Tukey's splitting, down to primes."""
        n = len(z)
        factor = 4 if n % 4 == 0 and n > 4 else next(f for f in range(2, n + 1) if n % f == 0)
        if n == 2:
            return [self._each(ADD, *z), self._each(SUB, *z)]
        if factor == n:
            return self._of_odd_length(z)
        parts = [self.transform(z[j::factor]) for j in range(factor)]
        columns = [
            self.transform([self._turned(part[k], j * k, n) for j, part in enumerate(parts)])
            for k in range(n // factor)
        ]
        return [column[j] for j in range(factor) for column in columns]

    def _of_odd_length(self, z: Sequence[Complex]) -> list[Complex]:
        """Opposite inputs have equal cosines and opposite sines, and so have opposite outputs."""
        n, steps = len(z), range(1, len(z) // 2 + 1)
        sums, gaps = ([self._each(op, z[j], z[-j]) for j in steps] for op in (ADD, SUB))
        results = [self._sum([z[0], *sums])] * n
        for k in steps:
            w = roots(np.array(steps) * k, n)
            even = self._sum([z[0], *map(self._scaled, sums, w.real)])
            odd = self._turned(self._sum(list(map(self._scaled, gaps, -w.imag))), 1, 4)
            results[k], results[-k] = self._each(ADD, even, odd), self._each(SUB, even, odd)
        return results

    def _each(self, op: ScalarOp, z: Complex, w: Complex) -> Complex:
        return Complex(*(self._compute(op, x, y) for x, y in zip(z, w)))

    def _sum(self, terms: Sequence[Complex]) -> Complex:
        return functools.reduce(functools.partial(self._each, ADD), terms)

    def _scaled(self, z: Complex, factor: float) -> Complex:
        constant = self._emitter.constant(factor, z.real.type.dtype)
        return self._each(MUL, z, Complex(constant, constant))

    def _turned(self, z: Complex, power: int, n: int) -> Complex:
        """`z` times a root of unity. A quarter turn needs no multiplication, and an eighth only two."""
        if 8 * power % n:
            w = roots(np.asarray(power), n)
            return self.times(
                z, Complex(*(self._emitter.constant(x, z.real.type.dtype) for x in (w.real, w.imag)))
            )
        quarters, eighth = divmod(8 * power // n, 2)
        if eighth:
            z = self._scaled(Complex(self._compute(ADD, *z), self._compute(SUB, *z[::-1])), 0.5**0.5)
        for _ in range(quarters):
            z = Complex(z.imaginary, self._compute(NEG, z.real))
        return z
