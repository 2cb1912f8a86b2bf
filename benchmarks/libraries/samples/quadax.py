"""Adaptive quadrature by three rules, and its derivative"""

import jax
import jax.numpy as jnp
import quadax


def integral(rate: float, rule: object = quadax.quadgk) -> jax.Array:
    return rule(lambda t, rate: t * jnp.exp(-rate * t), [0.0, 3.0], (rate,))[0]


def run() -> dict:
    return {
        "values": [integral(1.5, rule) for rule in (quadax.quadgk, quadax.quadcc, quadax.quadts)],
        "slope": jax.jacfwd(integral)(1.5),
    }
