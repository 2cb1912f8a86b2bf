import functools
import itertools

import jax
import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.support import assert_close, assert_trees_close, check, sample
from zyxf.graph.evaluator import evaluate
from zyxf.graph.simplify import simplify

POINT = np.float32(0.7)


def wrappers(m):
    """Transforms that turn a scalar function into another."""
    return {
        "grad": m.grad,
        "jvp": lambda f: lambda x: m.jvp(f, (x,), (m.numpy.ones_like(x),))[1],
        "vmap": lambda f: lambda x: m.vmap(f)(m.numpy.stack([x, 0.5 * x])).sum(),
        "jit": m.jit,
    }


def curve(m, x):
    return m.numpy.sin(x) * x**3


def test_every_nesting_of_three_transforms():
    def program(m, x):
        def nested(names):
            return functools.reduce(lambda f, name: wrappers(m)[name](f), names, lambda x: curve(m, x))

        orders = itertools.product(["grad", "jvp", "vmap"], repeat=3)
        return {" ".join(names): nested(names)(x) for names in orders}

    check(program, POINT)


@pytest.mark.parametrize("order", ["jit grad grad", "grad jit jvp", "jit vmap grad", "vmap jit grad"])
def test_transforms_pass_through_jit(order):
    def run(m):
        f = functools.reduce(lambda f, name: wrappers(m)[name](f), order.split(), lambda x: curve(m, x))
        return f(POINT)

    assert_close(run(zyxf), run(jax))


def test_closures_are_not_confused_with_arguments():
    def program(m, y):
        grad = m.grad
        return [
            grad(lambda x: x * y)(y),
            grad(lambda y: grad(lambda x: x * y)(y))(y),
            grad(lambda x: x * grad(lambda z: x + z)(x))(y),
            grad(lambda x, z: x * z**2, (0, 1))(y, y),
            grad(lambda x: m.jit(lambda z: x * z)(y))(y),
            m.jvp(lambda x: m.jvp(lambda z: x * z, (x,), (x,))[1], (y,), (y,)),
        ]

    check(program, POINT)


def test_arguments_and_auxiliary_data():
    def program(m, params, x):
        def loss(params, x, scale=1.0):
            hidden = m.numpy.tanh(x * params["w"] + params["b"][0])
            return scale * hidden.sum(), {"hidden": hidden, "count": 3}

        result, pull_back, aux = m.vjp(loss, params, x, has_aux=True)
        return [
            m.grad(loss, has_aux=True)(params, x, scale=2.0),
            m.value_and_grad(loss, (-1, 0), has_aux=True)(params, x),
            m.jvp(loss, (params, x), (params, x), has_aux=True),
            (pull_back(result), aux),
        ]

    def only_arrays(m, *args):
        return m.tree.map(m.numpy.asarray, program(m, *args))

    check(
        only_arrays, {"w": sample(3), "b": (sample(3, seed=1), None), "unused": sample(2)}, sample(3, seed=2)
    )


def test_weak_types_and_narrow_floats():
    def program(m, x):
        half = x.astype(np.float16)
        return [
            m.grad(lambda x: x * 2)(3.0),
            m.grad(lambda x: 1.0)(3.0),
            m.grad(lambda x: x)(x),
            m.value_and_grad(m.numpy.sin)(3.0),
            m.grad(lambda s: s * half)(3.0),
            m.grad(lambda h: h * x)(half),
            m.jvp(lambda x: (x * x, 1.0), (3.0,), (1.0,)),
        ]

    check(program, np.float32(0.75))


def test_integers_have_float0_tangents():
    def run(m):
        gradient = m.grad(lambda x, n: x * n, (0, 1), allow_int=True)(POINT, 3)
        _, tangent = m.jvp(lambda x, n: (x * n, n + 1), (POINT, 3), (POINT, gradient[1]))
        _, pull_back = m.vjp(lambda x: (2 * x, x > 0), POINT)
        return gradient, tangent, pull_back((POINT, gradient[1])), pull_back((POINT, True))

    assert_trees_close(run(zyxf), run(jax))


def test_python_control_flow_under_grad():
    def newton_root(x):
        root = x
        while abs(root * root - x) > 1e-5:
            root = (root + x / root) / 2
        return root if int(x) > 1 else -root

    assert_close(zyxf.grad(newton_root)(4.0), np.float32(0.25), 1e-4)
    assert_close(zyxf.grad(zyxf.grad(lambda x: x**3 if x > 0 else x))(2.0), np.float32(12))
    assert zyxf.grad(lambda x: x * x.item())(3.0) == 3
    assert zyxf.jvp(lambda x: x * float(zyxf.lax.stop_gradient(x)), (3.0,), (1.0,))[1] == 3


def test_a_pullback_can_cross_a_jit():
    _, pull_back = zyxf.jit(lambda x: zyxf.vjp(jnp.sin, x))(POINT)
    assert_close(zyxf.jit(lambda f, ct: f(ct))(pull_back, np.float32(2))[0], 2 * np.cos(POINT))


def test_a_long_chain_does_not_recurse():
    def chain(x):
        for _ in range(5_000):
            x = -(x + 1)
        return x

    # It is traced, not run: ten thousand launches would say nothing more.
    graph = zyxf.jit(zyxf.vmap(zyxf.value_and_grad(chain))).trace(sample(2)).closed.graph
    values, slopes = evaluate(simplify(graph), [np.float32([1, 2])])
    assert (values.tolist(), slopes.tolist()) == ([1, 2], [1, 1])
