"""Random play in batches of three environments"""

import gymnax
import jax


def rollouts(name: str) -> tuple:
    world, settings = gymnax.make(name)

    def step(state: object, key: jax.Array) -> tuple:
        observation, state, reward, *_ = world.step(
            key, state, world.action_space(settings).sample(key), settings
        )
        return state, (observation, reward)

    def episode(key: jax.Array) -> tuple:
        return jax.lax.scan(step, world.reset(key, settings)[1], jax.random.split(key, 20))[1]

    return jax.jit(jax.vmap(episode))(jax.random.split(jax.random.key(0), 4))


def run() -> dict:
    return {name: rollouts(name) for name in ("CartPole-v1", "Pendulum-v1", "Breakout-MinAtar")}
