"""A mistake raises at the line that makes it, and says what is involved and what to do."""

import traceback

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from zyxf import errors, grad, jit, jvp, vjp, vmap

X = np.ones((2, 3), np.float32)
HERE = r"test_errors.py:\d+"


def branch(x, limit):
    return x if x > limit else -x


MISTAKES = [
    (lambda: jit(lambda x: x + x.T)(X), TypeError, r"\(2, 3\) and \(3, 2\).*transpose"),
    (lambda: grad(lambda x: x @ x)(X), TypeError, r"\(2, 3\).*\(2, 3\)"),
    (lambda: vmap(lambda x: x.sum(1))(X), ValueError, r"axis 1 .*\(3,\).*from -1 to 0"),
    (
        lambda: jit(branch, static_argnums=0)(1, 2),
        errors.TracerBoolConversionError,
        rf"{HERE}.*'limit'.*static_argnums",
    ),
    (
        lambda: vmap(branch, (0, None))(X[0], 0),
        errors.TracerBoolConversionError,
        r"vmap\(branch\).*in_axes=None",
    ),
    (lambda: jit(grad(branch))(1.0, 0), errors.TracerBoolConversionError, rf"{HERE}.*jit\(branch\)"),
    (lambda: grad(lambda x: float(x))(1.0), errors.ConcretizationTypeError, rf"{HERE}.*stop_gradient"),
    (lambda: jit(lambda x: np.sin(x))(X), errors.TracerArrayConversionError, rf"NumPy.*{HERE}.*'x'"),
    (lambda: jit(lambda n: range(n))(2), errors.TracerIntegerConversionError, rf"{HERE}.*'n'"),
    (lambda: grad(jnp.sin)(X), TypeError, r"scalar.*sin returned float32\[2,3\].*sum"),
    (lambda: grad(lambda x: (x, x))(1.0), TypeError, "has_aux=True"),
    (lambda: grad(jnp.argmax)(X), TypeError, r"floating-point scalar.*int32\[\]"),
    (lambda: grad(lambda p: p["n"])({"n": 3}), TypeError, r"\['n'\] is ~int32\[\].*allow_int"),
    (lambda: grad(jnp.sin, 1)(1.0), TypeError, "argnums=1.*1 positional"),
    (lambda: grad(jnp.sin, has_aux=True)(1.0), TypeError, "sin must return a pair"),
    (lambda: grad(jnp.sin, holomorphic=True)(1.0), TypeError, "complex"),
    (lambda: grad(3.0), TypeError, "takes a function"),
    (lambda: jvp(jnp.sin, X, X), TypeError, "as tuples"),
    (lambda: jvp(jnp.sin, (X,), (X.T,)), ValueError, r"float32\[2,3\].*float32\[3,2\]"),
    (lambda: jvp(jnp.sin, (1.0,), (1,)), TypeError, r"float32\[\].*int32\[\]"),
    (lambda: vjp(jnp.sin, X)[1]([X]), TypeError, "structure"),
    (lambda: vjp(jnp.sin, 1.0)[1](1), ValueError, r"float32\[\].*is ~int32\[\]"),
    (lambda: vmap(jnp.add)(X, X.T), ValueError, r"2 in argument \[0\].*3 in argument \[1\].*in_axes"),
    (lambda: vmap(jnp.sin)(1.0), ValueError, r"axis 0 of argument \[0\] \(shape \(\)\)"),
    (lambda: vmap(jnp.add, (0,))(X, X), ValueError, "in_axes must have the structure"),
    (lambda: vmap(jnp.sin, None)(X), ValueError, "axis_size"),
    (lambda: vmap(jnp.sin, out_axes=None)(X), ValueError, "varies along the mapped axis"),
    (lambda: jit(branch, static_argnums=0)(1, "low"), TypeError, "'limit'.*is str.*static_argnums"),
    (lambda: jit(branch)({"a": [jnp.sin]}, 1), TypeError, r"'x'\['a'\]\[0\]"),
    (lambda: jit(branch, static_argnums=1)(1, [2]), ValueError, "must be hashable"),
    (lambda: jit(branch, static_argnames="bound"), ValueError, r"\['bound'\].*\['x', 'limit'\]"),
    (lambda: jit(branch, static_argnums=0, donate_argnums=0), ValueError, "both static and donated"),
    (lambda: jit(lambda: "text")(), TypeError, "result of <lambda> must be an array"),
    (lambda: jit(jnp.sin)(2**40), OverflowError, "does not fit in int32"),
    (lambda: zyxf.devices("tpu"), RuntimeError, "Unknown device 'tpu'.*cuda, opencl, numpy"),
    (lambda: zyxf.device_put(X, "cuda"), TypeError, r"zyxf.devices\(\)"),
]


@pytest.mark.parametrize(("call", "error", "message"), MISTAKES)
def test_mistake(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("transform", [jit, grad, vmap])
def test_the_traceback_holds_the_users_line(transform):
    def mistaken(x):
        return x.reshape(7)

    with pytest.raises(TypeError) as caught:
        transform(mistaken)(X)
    assert "return x.reshape(7)" in [frame.line for frame in traceback.extract_tb(caught.tb)]


@pytest.mark.parametrize("transform", [lambda f: jit(f).lower, grad, vmap])
@pytest.mark.parametrize("use", [jnp.sin, np.asarray, jit(jnp.sin), grad(jnp.sum), vmap(jnp.sin)])
def test_an_escaped_tracer(transform, use):
    escaped = []

    def leaky(x):
        escaped.append(x * X[0])
        return x.sum()

    transform(leaky)(X)
    with pytest.raises(errors.UnexpectedTracerError, match=rf"{HERE}.*\(leaky\).*made at .*{HERE}.*Return"):
        use(escaped[0])


def test_a_donated_array_used_again():
    step = jit(lambda x: x + 1, donate_argnums=0)
    x = jnp.asarray(X)
    step(x)
    for use in (step, jnp.sin, np.asarray, grad(jnp.sum), vmap(jnp.sin), lambda _: jit(lambda: x * 2)()):
        with pytest.raises(RuntimeError, match=rf"float32\[2,3\].*donated.*{HERE}.*donate_argnums"):
            use(x)


@pytest.mark.parametrize("transform", [zyxf.jit, zyxf.vmap, lambda f: zyxf.grad(lambda x: f(x).sum() / 2)])
def test_device_get_leaves_a_traced_array_as_it_is(transform):
    x = np.float32([0, 1])
    np.testing.assert_array_equal(transform(lambda x: zyxf.device_get({"x": x})["x"] ** 2)(x), x)
