"""`odeint` meets closed forms, and its derivatives are JAX's."""

import jax.experimental.ode
import numpy as np
import pytest

import zyxf
from tests.devices import CPU, H100
from tests.lower.harness import plan_of
from tests.support import assert_close
from zyxf import numpy as jnp
from zyxf.experimental.ode import odeint
from zyxf.lower.plan.steps import Launch

TIMES = np.array([0, 0.3, 0.3, 1.1, 4], np.float32)


def test_the_solution_between_steps_meets_the_tolerance(host):
    with zyxf.enable_x64():
        times = np.linspace(0, 6, 200)
        y = odeint(lambda y, t: 1j * t * y, 1 + 0j, times, rtol=1e-9, atol=1e-9)
        np.testing.assert_allclose(y, np.exp(0.5j * times**2), atol=3e-8)


def swing(m, solve, start, times, settings, drive):
    def field(y, t, settings):
        pull = settings["gravity"] * m.numpy.sin(y["angle"]) / settings["length"]
        return {"angle": y["speed"], "speed": drive * m.numpy.cos(t) - pull}

    path = solve(field, {"angle": start, "speed": 0 * start}, times, settings, rtol=1e-6, atol=1e-6)
    return (path["angle"] ** 2).sum() + path["speed"][-1].sum()


@pytest.mark.slow
def test_every_gradient_is_that_of_jax():
    def gradients(m, solve, length):
        def loss(start, times, gravity, drive):
            return swing(m, solve, start, times, {"gravity": gravity, "length": length}, drive)

        mapped = m.vmap(m.value_and_grad(loss, (0, 1, 2, 3)), (None, None, 0, None))
        return m.jit(mapped)(np.float32([0.5, 1]), TIMES[[0, 1, 3, 4]], np.float32([3, 9]), 0.2)

    # JAX cannot differentiate it if an argument is an integer.
    ours, theirs = gradients(zyxf, odeint, 2), gradients(jax, jax.experimental.ode.odeint, 2.0)
    for x, y in zip(zyxf.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(x, y, rtol=1e-3, atol=1e-4)


def test_a_second_derivative(host):
    def end(rate):
        return odeint(lambda y, t: rate * y, 1.0, jnp.array([0.0, 2.0]), rtol=1e-6, atol=1e-6)[1]

    assert zyxf.grad(zyxf.grad(end))(0.5) == pytest.approx(4 * np.e, rel=1e-4)


def test_limits_on_steps(host):
    def pulse(y, t):
        return jnp.where(abs(t - 2) < 0.05, 10.0, 0.0)

    assert odeint(pulse, 0.0, TIMES, hmax=0.04, rtol=1e-5, atol=1e-5)[-1] == pytest.approx(1, abs=1e-2)
    assert np.isnan(odeint(pulse, 0.0, TIMES, hmax=0.04, mxstep=30)).tolist() == [False] * 4 + [True]
    assert_close(odeint(pulse, 1.0, TIMES[:1]), np.ones(1, np.float32))


def test_bad_input_is_refused(host):
    with pytest.raises(TypeError, match="floats"):
        odeint(lambda y, t: y, 1.0, np.arange(3))
    with pytest.raises(TypeError, match="only arrays"):
        odeint(lambda y, t, name: y, 1.0, TIMES, "name")


@pytest.mark.parametrize("times", [[0.0, 0.0, -1.0], [0.0, 5.0, 1.0]])
def test_a_time_that_goes_back_gives_nan(times, host):
    ys = zyxf.experimental.ode.odeint(lambda y, t: -y, 1.0, np.float32(times))
    assert np.isnan(ys).tolist() == [False, False, True]


@pytest.mark.parametrize("target", [H100, CPU], ids=["H100", "CPU"])
def test_one_kernel_takes_every_step_of_a_batch_of_small_systems(target):
    """The others choose the first step's width, and put the batch axis first in the result."""

    def lorenz(state, t, rho):
        x, y, z = state
        return jnp.stack([10 * (y - x), x * (rho - z) - y, x * y - 8 / 3 * z])

    solve = zyxf.vmap(lambda start, times, rho: odeint(lorenz, start, times, rho), (0, None, 0))
    arguments = (
        np.ones((8192, 3), np.float32),
        np.linspace(0, 1, 20, dtype=np.float32),
        np.ones(8192, np.float32),
    )
    plan = plan_of(solve, *arguments, target=target)
    assert {type(step) for step in plan.steps} == {Launch} and len(plan.steps) <= 7
    assert sum(kernel.name.startswith("scan_loop") for kernel in plan.kernels) == 1
