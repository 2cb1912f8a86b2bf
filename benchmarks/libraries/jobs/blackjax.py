import blackjax
import jax
import jax.numpy as jnp

from benchmarks.libraries.job import Job, Scale, classified_points, posterior


def prepare(scale: Scale) -> Job:
    chains, rows, columns = scale((8, 200, 3), (8, 1000, 25), (256, 1000, 25))
    x, y = classified_points(rows, columns)

    def log_density(weights: jax.Array) -> jax.Array:
        return jax.nn.log_sigmoid((2 * y - 1) * (x @ weights)).sum() - weights @ weights / 2

    def chain(key: jax.Array) -> jax.Array:
        warmup_key, key = jax.random.split(key)
        warmup = blackjax.window_adaptation(blackjax.nuts, log_density)
        (state, tuned), _ = warmup.run(warmup_key, jnp.zeros(columns), num_steps=200)
        sampler = blackjax.nuts(log_density, **tuned)

        def step(state: tuple, key: jax.Array) -> tuple:
            state, _ = sampler.step(key, state)
            return state, state.position

        return jax.lax.scan(step, state, jax.random.split(key, 200))[1]

    def sample(key: jax.Array) -> jax.Array:
        return jax.vmap(chain)(jax.random.split(key, chains)).reshape(-1, columns)

    return posterior(
        f"NUTS on a logistic regression of {rows}x{columns}, {chains} chains of 400 steps", sample
    )
