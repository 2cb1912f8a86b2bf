"""A dense linear program, by restarted primal-dual steps"""

import jax
import jax.numpy as jnp
import mpax


def run() -> dict:
    jax.config.update("jax_enable_x64", True)
    equal, least = (jnp.ones((1, 3)), jnp.ones(1)), (jnp.array([[0.0, 1, 2]]), jnp.array([0.5]))
    program = mpax.create_lp(
        jnp.array([1.0, 2, 4]), *equal, *least, jnp.zeros(3), jnp.ones(3), use_sparse_matrix=False
    )
    return {"solution": mpax.r2HPDHG(eps_abs=1e-6, eps_rel=1e-6).optimize(program).primal_solution}
