"""Generates a world of Craftax Classic, and takes steps in it"""

import jax
from craftax.craftax_env import make_craftax_env_from_name


def run() -> dict:
    world = make_craftax_env_from_name("Craftax-Classic-Symbolic-v1", auto_reset=False)
    seen, state = world.reset(jax.random.PRNGKey(0), world.default_params)
    for action, key in enumerate(jax.random.split(jax.random.PRNGKey(1), 5)):
        seen, state, *_ = world.step(key, state, action, world.default_params)
    return {"seen": seen, "map": state.map}
