"""A SymPy expression as a trainable module"""

import equinox
import sympy
import sympy2jax

from benchmarks.libraries.job import normal


def run() -> dict:
    x = sympy.symbols("x")
    module = sympy2jax.SymbolicModule(1.5 * sympy.cos(x) + sympy.erf(2.0 * x))
    return {"fit": equinox.filter_value_and_grad(lambda module: module(x=normal(5)).sum())(module)}
