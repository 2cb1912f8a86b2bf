import numpy as np
import pytest

import zyxf
from tests.support import check, sample


@pytest.mark.slow
def test_reductions_of_the_users_own_match_jax():
    def program(m, x):
        lax, jnp = m.lax, m.numpy

        def greater(a, b):
            return jnp.maximum(a[0], b[0]), jnp.where(a[0] >= b[0], a[1], b[1])

        def length(x):
            return lax.reduce(x, np.float32(0), lambda a, b: a + b + a * b / 8, (0, 2)).sum()

        positions = lax.broadcasted_iota(np.int32, x.shape, 2)
        with_gaps = x.at[:, 0].set(-np.inf) * 100
        return {
            "sum": lax.reduce(x, np.float32(0), lax.add, (1,)),
            "argmax": lax.reduce((x, positions), (np.float32(-np.inf), np.int32(-1)), greater, (2,)),
            "empty": lax.reduce(x[:0], np.float32(0), jnp.hypot, (0,)),
            "gradient": m.value_and_grad(length)(x),
            "running": [lax.cumlogsumexp(with_gaps, 1), lax.cumlogsumexp(x, 2, reverse=True)],
            "running gradient": m.grad(lambda x: lax.cumlogsumexp(x, 2).sum())(x),
        }

    check(program, sample((2, 3, 5)))


def test_a_wrong_initial_value_is_named():
    with pytest.raises(TypeError, match=r"\[reduce\] init_value must be a float32 scalar"):
        zyxf.lax.reduce(np.ones(3, np.float32), 3, zyxf.lax.add, (0,))
