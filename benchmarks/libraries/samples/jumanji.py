"""Steps of Snake, 2048 and a travelling salesman"""

import jax
import jumanji


def played(name: str) -> object:
    world = jumanji.make(name)
    state, seen = jax.jit(world.reset)(jax.random.PRNGKey(0))
    step = jax.jit(world.step)
    for turn in range(3):
        state, seen = step(state, world.action_spec.generate_value() + turn)
    return seen


def run() -> dict:
    return {name: played(name) for name in ("Snake-v1", "Game2048-v1", "TSP-v1")}
