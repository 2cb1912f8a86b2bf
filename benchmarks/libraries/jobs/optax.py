import jax
import jax.numpy as jnp
import optax

from benchmarks.libraries.job import Job, Scale, classified_points


def prepare(scale: Scale) -> Job:
    rows, columns, steps = scale((64, 4, 3), (10_000, 100, 8), (100_000, 500, 8))
    solver = optax.lbfgs()

    @jax.jit
    def fit(x: jax.Array, y: jax.Array) -> dict:
        def loss(weights: jax.Array) -> jax.Array:
            return optax.sigmoid_binary_cross_entropy(x @ weights, y).mean()

        def step(_: int, carry: tuple) -> tuple:
            weights, state = carry
            value, gradient = optax.value_and_grad_from_state(loss)(weights, state=state)
            updates, state = solver.update(
                gradient, state, weights, value=value, grad=gradient, value_fn=loss
            )
            return optax.apply_updates(weights, updates), state

        start = jnp.zeros(columns)
        return {"weights": jax.lax.fori_loop(0, steps, step, (start, solver.init(start)))[0]}

    data = classified_points(rows, columns)
    return Job(f"{steps} steps of L-BFGS on a logistic regression of {rows}x{columns}", lambda: fit(*data))
