"""Vector arithmetic on pytrees"""

import jax
import tree_math

from benchmarks.libraries.job import normal


@tree_math.wrap
def rejection(x: tree_math.Vector, y: tree_math.Vector) -> tree_math.Vector:
    return x - (x @ y) / (y @ y) * y


def run() -> dict:
    return {"rest": jax.jit(rejection)({"a": normal(3), "b": 2.0}, {"a": normal(3, seed=1), "b": 1.0})}
