"""A quadratic program with both kinds of constraint, and a gradient through it"""

import jax
import jax.numpy as jnp
import qpax

from benchmarks.libraries.job import normal


def solution(linear: jax.Array) -> jax.Array:
    simplex = jnp.ones((1, 4)), jnp.ones(1), -jnp.eye(4), jnp.zeros(4)
    return qpax.solve_qp_primal(2 * jnp.eye(4), linear, *simplex)


def run() -> dict:
    return {
        "solution": jax.jit(solution)(normal(4)),
        "gradient": jax.grad(lambda q: (solution(q) ** 2).sum())(normal(4)),
    }
