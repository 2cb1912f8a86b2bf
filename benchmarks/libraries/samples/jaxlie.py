"""Rigid motions: exponentials, products, logarithms and a gradient on the manifold"""

import jax
import jaxlie

from benchmarks.libraries.job import normal


def run() -> dict:
    motion, other = jaxlie.SE3.exp(normal(6)), jaxlie.SE3.sample_uniform(jax.random.key(0))
    return {
        "matrix": (motion @ other.inverse()).as_matrix(),
        "twist": jaxlie.SE3.from_matrix(motion.as_matrix()).log(),
        "points": jax.vmap(motion.apply)(normal(4, 3)),
        "gradient": jaxlie.manifold.grad(lambda pose: ((pose @ other).log() ** 2).sum())(motion),
    }
