import numpy as np
import pytest

import zyxf.numpy as jnp
import zyxf.numpy.linalg  # noqa: F401
from tests.support import assert_close, check_unjitted, sample


@pytest.mark.slow
def test_matches_jax():
    def program(module, x, y, p):
        fit = module.numpy.polyfit
        return {
            "full": fit(x, y, 2, full=True),
            "covariances": fit(x, y, 1, cov=True),
            "weighted": fit(x, y[:, 0], 1, w=abs(x), cov="unscaled"),
            "gradient": module.grad(lambda y: fit(x, y, 1)[0])(y[:, 0]),
            "roots": module.numpy.roots(p, strip_zeros=False),
        }

    check_unjitted(program, sample(6), sample((6, 2), seed=1), np.float32([0, 1, -3, 2, 0]))


def test_roots_leave_out_leading_zeros():
    assert_close(jnp.roots(jnp.array([0, 1, -3, 2])).sort(), np.complex64([1, 2]))
    assert jnp.roots(jnp.zeros(3)).shape == (0,)
