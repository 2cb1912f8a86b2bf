"""Cubic and monotonic splines in one dimension and two"""

import interpax
import jax
import jax.numpy as jnp


def run() -> dict:
    knots, points = jnp.linspace(0, 6, 20), jnp.linspace(0.1, 5.9, 33)
    values = jnp.sin(knots)
    methods = "cubic", "cubic2", "monotonic", "akima"
    return {
        **{method: interpax.interp1d(points, knots, values, method=method) for method in methods},
        "surface": interpax.interp2d(points, points[::-1], knots, knots, jnp.outer(values, knots)),
        "slope": jax.vmap(jax.grad(interpax.CubicSpline(knots, values)))(points),
    }
