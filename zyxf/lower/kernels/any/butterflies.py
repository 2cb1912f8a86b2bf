"""The Fourier transform of a few registers, as straight-line code."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from zyxf.graph.fourier import roots
from zyxf.graph.scalar_ops import ADD, MUL, NEG, SUB, ScalarOp
from zyxf.lower.analysis.primitives import FMA
from zyxf.lower.ir.emitter import Emitter
from zyxf.lower.ir.instructions import Register


class Complex(NamedTuple):
    real: Register
    imaginary: Register


class Butterflies:
    def __init__(self, emitter: Emitter, has_fma: bool) -> None:
        self._emitter, self._compute, self._has_fma = emitter, emitter.compute, has_fma

    def times(self, z: Complex, w: Complex) -> Complex:
        ir, ii = (self._compute(MUL, z.imaginary, y) for y in w)
        real = self._multiply_add(z.real, w.real, self._compute(NEG, ii))
        return Complex(real, self._multiply_add(z.real, w.imaginary, ir))

    def transform(self, z: Sequence[Complex]) -> list[Complex]:
        """Cooley and Tukey's splitting, down to primes."""
        n = len(z)
        factor = 4 if n % 4 == 0 and n > 4 else next(f for f in range(2, n + 1) if n % f == 0)
        if n == 2:
            return [self._each(ADD, *z), self._each(SUB, *z)]
        if factor == n:
            return self._of_odd_length(z)
        if math.gcd(factor, n // factor) == 1:
            return self._of_coprime_lengths(z, factor, n // factor)
        parts = [self.transform(z[j::factor]) for j in range(factor)]
        columns = [
            self.transform([self._turned(part[k], j * k, n) for j, part in enumerate(parts)])
            for k in range(n // factor)
        ]
        return [column[j] for j in range(factor) for column in columns]

    def _of_coprime_lengths(self, z: Sequence[Complex], m: int, n: int) -> list[Complex]:
        """Good and Thomas's order, in which no roots of unity come between the two steps."""
        rows = [self.transform([z[(i * n + j * m) % (m * n)] for j in range(n)]) for i in range(m)]
        columns = [self.transform(column) for column in zip(*rows)]
        return [columns[k % n][k % m] for k in range(m * n)]

    def _of_odd_length(self, z: Sequence[Complex]) -> list[Complex]:
        """Opposite inputs have equal cosines and opposite sines, and so have opposite outputs."""
        n, steps = len(z), range(1, len(z) // 2 + 1)
        sums, gaps = ([self._each(op, z[j], z[-j]) for j in steps] for op in (ADD, SUB))
        results = [self._sum([z[0], *sums])] * n
        for k in steps:
            w = roots(np.array(steps) * k, n)
            even = self._plus_products(z[0], sums, w.real)
            odd = self._plus_products(self._scaled(gaps[0], -w.imag[0]), gaps[1:], -w.imag[1:])
            odd = self._turned(odd, 1, 4)
            results[k], results[-k] = self._each(ADD, even, odd), self._each(SUB, even, odd)
        return results

    def _each(self, op: ScalarOp, z: Complex, w: Complex) -> Complex:
        return Complex(*(self._compute(op, x, y) for x, y in zip(z, w)))

    def _sum(self, terms: Sequence[Complex]) -> Complex:
        return functools.reduce(functools.partial(self._each, ADD), terms)

    def _multiply_add(self, x: Register, y: Register, z: Register) -> Register:
        return (
            self._compute(FMA, x, y, z) if self._has_fma else self._compute(ADD, self._compute(MUL, x, y), z)
        )

    def _plus_products(self, total: Complex, terms: Sequence[Complex], factors: np.ndarray) -> Complex:
        for z, factor in zip(terms, factors):
            constant = self._emitter.constant(factor, z.real.type.dtype)
            total = Complex(*(self._multiply_add(x, constant, y) for x, y in zip(z, total)))
        return total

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
