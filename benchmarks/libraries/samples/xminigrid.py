"""Random play in a grid world, over a batch"""

import jax
import xminigrid


def run() -> dict:
    world, settings = xminigrid.make("MiniGrid-DoorKey-5x5")

    def episode(key: jax.Array) -> jax.Array:
        def step(moment: object, action: jax.Array) -> tuple:
            return world.step(settings, moment, action), moment.observation

        return jax.lax.scan(step, world.reset(settings, key), jax.random.randint(key, (10,), 0, 6))[1]

    return {"seen": jax.jit(jax.vmap(episode))(jax.random.split(jax.random.key(0), 4))}
