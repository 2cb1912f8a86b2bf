"""A pendulum on a cart, in each of three physics pipelines"""

import jax
import jax.numpy as jnp
from brax import envs


def rollout(backend: str) -> jax.Array:
    world = envs.get_environment("inverted_pendulum", backend=backend)
    # Brax would check this model by reading fields that the pinned MuJoCo lacks.
    world.sys = world.sys.replace(mj_model=None)
    state = jax.jit(jax.vmap(world.reset))(jax.random.split(jax.random.PRNGKey(0), 4))
    step = jax.jit(jax.vmap(world.step))
    for _ in range(5):
        state = step(state, jnp.full((4, world.action_size), 0.1))
    return state.obs


def run() -> dict:
    return {backend: rollout(backend) for backend in ("generalized", "positional", "spring")}
