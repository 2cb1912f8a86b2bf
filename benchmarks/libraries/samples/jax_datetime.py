"""Arithmetic on dates under jit, and interpolation between them"""

import jax
import jax.numpy as jnp
import jax_datetime


def run() -> dict:
    start = jax_datetime.to_datetime("2020-02-27")
    times = jax.jit(lambda step: start + step * jnp.arange(5))(jax_datetime.to_timedelta(30, "hours"))
    between = jax_datetime.interp(start + jax_datetime.to_timedelta(2, "days"), times, jnp.arange(5.0))
    return {"times": times, "between": between}
