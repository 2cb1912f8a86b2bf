import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.support import sample
from zyxf.test_util import check_grads


def sine_with_slope(slope):
    f = zyxf.custom_jvp(jnp.sin)
    f.defjvps(lambda t, result, x: t * slope(x))
    return f


@pytest.mark.parametrize("mode", ["fwd", "rev"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_wrong_slope_fails_and_a_right_one_passes(mode, dtype):
    check_grads(sine_with_slope(jnp.cos), (dtype(0.5),), 1, [mode])
    with pytest.raises(AssertionError, match="jvp tangent" if mode == "fwd" else "vjp cotangent"):
        check_grads(sine_with_slope(lambda x: 1.2 * jnp.cos(x)), (dtype(0.5),), 1, [mode])


@pytest.mark.parametrize("mode", ["fwd", "rev"])
def test_a_wrong_curvature_fails_only_from_the_second_order(mode):
    f = sine_with_slope(lambda x: zyxf.lax.stop_gradient(jnp.cos(x)))
    check_grads(f, (1.0,), 1, [mode])
    with pytest.raises(AssertionError, match=r"(jvp of jvp|vjp of vjp)"):
        check_grads(f, (1.0,), 2, [mode])


def test_pytrees_and_integer_results_to_third_order():
    check_grads(lambda tree, y: (jnp.tanh(tree["x"] * y), y > 0), ({"x": sample(3)}, 0.7), 3)


def test_bad_arguments():
    with pytest.raises(ValueError, match="'fwd' or 'rev'"):
        check_grads(jnp.sin, (1.0,), 1, ["reverse"])
    with pytest.raises(TypeError, match="close over it"):
        check_grads(jnp.multiply, (1.0, 2), 1)
