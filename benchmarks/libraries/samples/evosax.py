"""Three evolution strategies on a quadratic"""

import jax
import jax.numpy as jnp
from evosax import algorithms


def searched(name: str) -> jax.Array:
    strategy = getattr(algorithms, name)(population_size=16, solution=jnp.zeros(4))
    settings = strategy.default_params
    state = strategy.init(jax.random.key(0), jnp.ones(4), settings)
    for key in jax.random.split(jax.random.key(1), 5):
        population, state = strategy.ask(key, state, settings)
        state, _ = strategy.tell(key, population, jnp.sum((population - 0.3) ** 2, 1), state, settings)
    return state.mean


def run() -> dict:
    # Full CMA-ES samples along eigenvectors, whose signs depend on rounding.
    return {name: searched(name) for name in ("Sep_CMA_ES", "Open_ES", "SNES")}
