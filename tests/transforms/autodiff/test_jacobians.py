import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.support import assert_close, check, sample


def layer(m, params, x):
    hidden = m.numpy.tanh(params["w"] @ x + params["b"])
    return {"hidden": hidden, "energy": (hidden**2).sum()}


def test_jacobians_of_pytrees():
    def program(m, params, x):
        def f(params, x):
            return layer(m, params, x)

        def with_aux(x, *, scale):
            return scale * x**3, {"count": (x > 0).sum()}

        return [
            m.jacfwd(f, (0, 1))(params, x),
            m.jacrev(f)(params, x),
            m.hessian(lambda x, b: f({**params, "b": b}, x)["energy"], (0, 1))(x, params["b"]),
            [
                transform(with_aux, has_aux=True)(x, scale=2)
                for transform in (m.jacfwd, m.jacobian, m.hessian)
            ],
        ]

    check(program, {"w": sample((2, 3)), "b": np.float32(0.5)}, sample(3, seed=1))


def test_the_dtypes_of_jacobians():
    def program(m, x):
        def mixed(a, b):
            return a * 2, b.astype(np.float16)

        return [
            m.jacfwd(mixed, (0, 1))(1.0, x),
            m.jacrev(mixed, (0, 1))(1.0, x),
            m.jacfwd(lambda x: x.astype(np.int32))(x),
            m.jacrev(lambda n: n * 2.0, allow_int=True)(m.numpy.arange(2)),
            m.jacfwd(m.numpy.sin)(x[:0]),
        ]

    check(program, sample(2))


def test_linearize_and_linear_transpose():
    def program(m, x, w):
        result, push, aux = m.linearize(m.jit(lambda x, w: (m.numpy.sin(w @ x), x[0])), x, w, has_aux=True)
        # The jitted function has a result that is known, which must be split off before it is transposed.
        pair = m.jit(lambda x, w: (2 * x, m.numpy.cos(w)))

        def linear(tree):
            doubled, matrix = pair(tree["x"], w)
            return matrix @ doubled

        like = m.ShapeDtypeStruct(x.shape, x.dtype)
        return [
            (result, aux, push(x, w), m.jit(lambda push: push(-x, w))(push)),
            m.linear_transpose(push, x, w)(result),
            m.linear_transpose(linear, {"x": like, "unused": like})(result),
            m.linear_transpose(lambda n: 3 * n[::-1], np.arange(3))(m.numpy.arange(3)),
        ]

    check(program, sample(3), sample((2, 3), seed=1))


def test_linearize_runs_the_function_once():
    calls = []
    _, push = zyxf.linearize(lambda x: (calls.append(1), x**2)[1], 3.0)
    assert (push(1.0), push(2.0), len(calls)) == (6, 12, 1)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: zyxf.jacfwd(jnp.sin)(1), TypeError, "floating-point inputs"),
        (lambda: zyxf.jacrev(lambda x: {"n": x > 0})(1.0), TypeError, r"result\['n'\] is bool.*has_aux"),
        (lambda: zyxf.hessian(jnp.sin, holomorphic=True)(1.0), TypeError, "complex"),
        (lambda: zyxf.linearize(jnp.sin, sample(2))[1](1.0), ValueError, r"float32\[2\].*float32\[\]"),
        (lambda: zyxf.linear_transpose(lambda x: x * x, 1.0)(1.0), TypeError, "not linear"),
        (lambda: zyxf.linear_transpose(lambda n: n * 0.5, 1), TypeError, "floats to floats"),
        (lambda: zyxf.linear_transpose(lambda x: [x], 1.0)([sample(2)]), TypeError, r"cotangents\[0\]"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_disable_jit():
    ramp = zyxf.jit(lambda x: x if x > 0 else 0 * x)
    with zyxf.disable_jit():
        assert_close(ramp(jnp.float32(2)), np.float32(2))
        assert zyxf.grad(ramp)(-1.0) == 0
        assert zyxf.eval_shape(jnp.sin, 1.0).shape == ()
        with zyxf.disable_jit(False), pytest.raises(zyxf.errors.TracerBoolConversionError):
            ramp(1.0)
    with pytest.raises(zyxf.errors.TracerBoolConversionError):
        ramp(1.0)


def test_jacfwd_of_a_mapped_while_loop(host):
    def powers(x, counts):
        return zyxf.vmap(lambda n: zyxf.lax.fori_loop(0, n, lambda _, total: total * x, 1.0))(counts)

    assert zyxf.jacfwd(powers)(2.0, host(np.array([1, 3]))).tolist() == [1, 12]
