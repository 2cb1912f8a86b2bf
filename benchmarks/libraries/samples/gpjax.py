"""Fits a Gaussian process's hyperparameters, and predicts"""

import gpjax
import jax
import jax.numpy as jnp
import optax


def run() -> dict:
    jax.config.update("jax_enable_x64", True)
    x = jnp.linspace(-3, 3, 20)[:, None]
    data = gpjax.Dataset(x, jnp.sin(x) + 0.1 * jax.random.normal(jax.random.key(0), x.shape))
    prior = gpjax.gps.Prior(mean_function=gpjax.mean_functions.Zero(), kernel=gpjax.kernels.RBF())
    fitted, losses = gpjax.fit(
        model=prior * gpjax.likelihoods.Gaussian(),
        objective=lambda model, data: -gpjax.objectives.conjugate_mll(model, data),
        train_data=data,
        optim=optax.adam(0.05),
        num_iters=20,
    )
    predicted = fitted.likelihood(fitted(x + 0.1, data))
    return {"losses": losses, "mean": predicted.mean, "variance": predicted.variance}
