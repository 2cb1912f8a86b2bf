"""POT: exact, entropic and sliced optimal transport"""

import jax.numpy as jnp
import ot

from benchmarks.libraries.job import normal


def run() -> dict:
    x, y, mass = normal(8, 2), normal(8, 2, seed=1), jnp.full(8, 1 / 8)
    return {
        "exact": ot.emd(mass, mass, ot.dist(x, y)),
        "entropic": ot.sinkhorn(mass, mass, ot.dist(x, y), 1.0, stopThr=1e-6),
        "sliced": ot.sliced_wasserstein_distance(x, y, projections=normal(2, 5)),
    }
