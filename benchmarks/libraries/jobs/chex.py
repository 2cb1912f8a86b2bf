import chex
import jax
import jax.numpy as jnp

from benchmarks.libraries.job import Job, Scale, normal

DISCOUNT, DECAY = 0.99, 0.95


@chex.dataclass(frozen=True)
class Steps:
    reward: chex.Array
    value: chex.Array
    next_value: chex.Array
    is_last: chex.Array


def advantages(steps: Steps) -> dict:
    chex.assert_equal_shape(jax.tree.leaves(steps))
    chex.assert_rank(steps.reward, 2)
    chex.assert_type(steps.is_last, bool)

    def look_back(later: chex.Array, step: Steps) -> tuple[chex.Array, chex.Array]:
        future = jnp.where(step.is_last, 0, DISCOUNT * (step.next_value + DECAY * later))
        return 2 * (step.reward + future - step.value,)

    _, found = jax.lax.scan(look_back, jnp.zeros_like(steps.reward[0]), steps, reverse=True)
    return {"advantages": (found - found.mean()) / found.std()}


def prepare(scale: Scale) -> Job:
    shape = scale((8, 4), (128, 1024), (512, 8192))
    reward, value, next_value, chance = (normal(*shape, seed=seed) for seed in range(4))
    steps = Steps(reward=reward, value=value, next_value=next_value, is_last=chance > 1.5)
    estimate = jax.jit(chex.assert_max_traces(advantages, n=1))
    return Job(f"Advantages over {shape[0]} steps of {shape[1]} environments", lambda: estimate(steps))
