"""Ridge regression by L-BFGS, differentiated implicitly; a lasso; a quadratic program"""

import jax
import jax.numpy as jnp
import jaxopt

from benchmarks.libraries.job import normal


def run() -> dict:
    x, y = normal(30, 5), normal(30, seed=1)

    def loss(weights: jax.Array, penalty: float = 0.0) -> jax.Array:
        return jnp.mean((x @ weights - y) ** 2) + penalty * weights @ weights

    def fitted(penalty: float) -> jax.Array:
        return jaxopt.LBFGS(loss, tol=1e-5, maxiter=50).run(jnp.zeros(5), penalty).params

    lasso = jaxopt.ProximalGradient(loss, jaxopt.prox.prox_lasso, tol=1e-6).run(jnp.zeros(5), 0.05)
    program = jaxopt.EqualityConstrainedQP().run(params_obj=(x.T @ x, y[:5]), params_eq=(x[:2], y[:2]))
    return {
        "weights": fitted(0.1),
        "slope": jax.jacobian(fitted)(0.1),
        "lasso": lasso.params,
        "program": program.params.primal,
    }
