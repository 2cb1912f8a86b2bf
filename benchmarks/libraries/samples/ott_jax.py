"""Sinkhorn's transport between point clouds, and the gradient of its cost"""

import jax
from ott.geometry import pointcloud
from ott.solvers import linear

from benchmarks.libraries.job import normal


def run() -> dict:
    x, y = normal(12, 2), normal(14, 2, seed=1) + 1

    def solve(x: jax.Array):
        return linear.solve(pointcloud.PointCloud(x, y, epsilon=0.5), threshold=1e-5)

    return {
        "coupling": jax.jit(solve)(x).matrix,
        "gradient": jax.jit(jax.grad(lambda x: solve(x).reg_ot_cost))(x),
        "implicit": jax.jit(jax.grad(lambda x: solve(x).primal_cost))(x),
    }
