"""`checking_leaks` finds a stored tracer as its function returns, and nothing else."""

import pytest

import zyxf
import zyxf.numpy as jnp
from zyxf import lax

TRANSFORMS = {
    "jit": lambda f, x: zyxf.jit(f)(x),
    "grad": lambda f, x: zyxf.grad(f)(x),
    "aux": lambda f, x: zyxf.grad(lambda x: (f(x), x * x), has_aux=True)(x),
    "vmap": lambda f, x: zyxf.vmap(f)(x[None]),
    "scan": lambda f, x: lax.scan(lambda c, _: (f(c), c), x, length=2),
    "while": lambda f, x: lax.while_loop(lambda c: c < 0, f, x),
    "cond": lambda f, x: lax.cond(x > 0, f, jnp.cos, x),
    "checkpoint": lambda f, x: zyxf.grad(zyxf.checkpoint(f))(x),
}


@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.parametrize("stored", [lambda x, y: x, lambda x, y: y, lambda x, y: {"deep": [x + 1]}])
def test_a_stored_tracer_is_found(name, stored, host):
    kept = []

    def f(x):
        y = jnp.sin(x)
        kept.append(stored(x, y))
        return y

    with zyxf.checking_leaks(), pytest.raises(zyxf.errors.UnexpectedTracerError, match="Leaked trace"):
        TRANSFORMS[name](f, jnp.array(1.0))
    with zyxf.check_tracer_leaks(False):
        TRANSFORMS[name](f, jnp.array(1.0))


@pytest.mark.parametrize("name", TRANSFORMS)
def test_what_zyxf_keeps_is_no_leak(name, host):
    def f(x):
        scale = lax.stop_gradient(x)
        inner = zyxf.custom_jvp(lambda y: scale * y)
        inner.defjvps(lambda t, *_: scale * t)
        cycle = [x + 1]
        cycle.append(cycle)
        return zyxf.jit(lambda y: x * y)(inner(x)) + zyxf.grad(lambda y: x * y)(x)

    with zyxf.checking_leaks():
        checked = TRANSFORMS[name](f, jnp.array(2.0))
    assert str(checked) == str(TRANSFORMS[name](f, jnp.array(2.0)))
