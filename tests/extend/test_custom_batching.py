"""`vmap` calls a custom rule wherever JAX does. The rule here is not the function, so that its use shows."""

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.support import assert_trees_close, check, sample

X, Y = sample((3, 2)), sample(2, seed=1)


def marked(m):
    @m.custom_batching.custom_vmap
    def f(x, y):
        return {"value": m.numpy.sin(x) * y * np.float32([1, 2]), "count": 1, "same": y}

    @f.def_vmap
    def rule(axis_size, in_batched, x, y):
        result = {"value": m.numpy.cos(x) * y, "count": axis_size, "same": y}
        return result, {"value": True, "count": False, "same": in_batched[1]}

    return f


def test_the_rule_is_used_as_in_jax():
    def program(m, x, y):
        f = marked(m)

        def value(x, y):
            return f(x, y=y)["value"]

        def in_loop(x):
            return m.lax.scan(lambda c, _: (value(c, y), None), x, length=2)[0]

        return {
            "plain": value(x[0], y),
            "mapped": m.vmap(f, (0, None))(x, y)["value"],
            "count": m.vmap(f, (0, None))(x, y)["count"] + np.int32(0),
            "other axis": m.vmap(m.jit(value), (None, 1))(y, x.T),
            "twice": m.vmap(m.vmap(value, (0, None)), (None, 0))(x, x),
            "loop": m.vmap(in_loop)(x),
            "jvp of vmap": m.jvp(m.vmap(value), (x, x), (x, 2 * x)),
            "vmap of jvp": m.vmap(lambda x: m.jvp(value, (x, y), (x, y)))(x),
            "grad of vmap": m.grad(lambda x: m.vmap(value)(x, x).sum())(x),
        }

    check(program, X, Y)


def test_reverse_mode_differentiates_the_function():
    def loss(x):
        return marked(zyxf)(x, Y)["value"].sum()

    assert_trees_close(zyxf.grad(loss)(X[0]), np.cos(X[0]) * Y * np.float32([1, 2]))
    assert_trees_close(zyxf.jit(zyxf.vmap(zyxf.grad(loss)))(X), np.cos(X) * Y * np.float32([1, 2]))
    assert_trees_close(zyxf.jacfwd(loss)(X[0]), np.cos(X[0]) * Y * np.float32([1, 2]))
    assert_trees_close(zyxf.hessian(loss)(X[0]), np.diag(-np.sin(X[0]) * Y * np.float32([1, 2])))


def test_a_sequential_function_sees_one_element_at_a_time():
    @zyxf.custom_batching.sequential_vmap
    def f(x, y):
        # vmap cannot map this callback by itself.
        return zyxf.pure_callback(np.dot, zyxf.ShapeDtypeStruct((), x.dtype), x, y)

    assert_trees_close(zyxf.vmap(zyxf.vmap(f, (0, None)), (None, 0))(X, X), X @ X.T)


@pytest.mark.parametrize(
    ("rule", "error", "match"),
    [
        (None, AttributeError, "has no rule"),
        (lambda size, batched, x: x, TypeError, "must return a pair"),
        (lambda size, batched, x: (x, [True]), ValueError, "result's structure"),
        (lambda size, batched, x: (x, False), TypeError, "its result"),
    ],
)
def test_a_bad_rule_is_named(rule, error, match):
    f = zyxf.custom_batching.custom_vmap(jnp.sin)
    f.def_vmap(rule)
    with pytest.raises(error, match=match):
        zyxf.vmap(f)(X)


def test_a_mapped_closure_is_refused():
    with pytest.raises(NotImplementedError, match="closes over a mapped value"):
        zyxf.vmap(lambda x: zyxf.custom_batching.sequential_vmap(lambda y: x * y)(x))(X)
