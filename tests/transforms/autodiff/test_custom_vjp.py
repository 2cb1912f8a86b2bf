import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.support import check, sample


def odd_product(m):
    """Its rule is wrong on purpose, which shows that the rule is used."""
    f = m.custom_vjp(lambda x, y: m.numpy.sin(x) * y)
    f.defvjp(lambda x, y: (f(x, y), (x, y)), lambda saved, g: (3 * g * f(*saved), g * saved[0] ** 2))
    return f


def test_the_rule_survives_every_transform():
    def program(m, x, y):
        f, grad, vmap = odd_product(m), m.grad, m.vmap
        return [
            f(x, y),
            vmap(grad(f, (0, 1)))(x, y),
            grad(lambda x, y: vmap(f, (0, None))(x, y).sum(), (0, 1))(x, y[0]),
            grad(lambda x, y: vmap(vmap(f, (0, None)), (None, 0))(x, y).sum(), (0, 1))(x, y),
            m.jacrev(m.jit(f), 1)(x, y),
            grad(grad(grad(f)))(x[0], y[0]),
            grad(grad(m.checkpoint(f)), 1)(x[0], y[0]),
        ]

    check(program, sample(3), sample(3, seed=1))


@pytest.mark.slow
def test_the_rule_survives_loops_and_branches():
    def program(m, xs):
        f = odd_product(m)

        def loop(x, xs):
            return m.lax.scan(lambda carry, x: (f(carry, x), None), x, xs)[0]

        def branch(x):
            return m.lax.cond(x > 0, f, lambda x, y: x * y, x, x)

        return [
            m.grad(loop, (0, 1))(xs[0], xs),
            m.grad(m.grad(loop))(xs[0], xs),
            m.grad(lambda x: m.vmap(loop, (0, None))(x, xs).sum())(xs),
            m.grad(lambda x: m.vmap(branch)(x).sum())(xs),
        ]

    check(program, sample(3))


def test_kinds_of_argument_residual_and_result():
    def program(m, x, n):
        f = m.custom_vjp(
            lambda g, tree, n, unused: {"out": g(tree["x"]) * n, "sign": n > 0, "spare": tree["y"]},
            nondiff_argnums=(0,),
        )

        def forward(g, tree, n, unused):
            return f(g, tree, n, unused), {"n": n, "nothing": None, "factor": 2}

        def backward(g, saved, cotangent):
            part = g(cotangent["out"]) * saved["n"] * saved["factor"] + cotangent["spare"]
            return {"x": part, "y": None}, None, None

        f.defvjp(forward, backward)
        return m.grad(lambda tree, z: f(m.numpy.exp, tree, unused=z, n=n)["out"], (0, 1))(
            {"x": x, "y": x}, [x, x]
        )

    check(program, np.float32(0.5), np.int32(3))


def test_forward_mode_over_reverse_mode():
    def program(m, x):
        f = m.custom_vjp(lambda x: m.numpy.sin(x))
        f.defvjp(lambda x: (m.numpy.sin(x), x), lambda x, g: (g * x**3,))
        return m.hessian(lambda x: (f(x) ** 2).sum())(x)

    check(program, sample(3))


def with_slope(x, slope):
    f = zyxf.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), lambda _, g: (slope * g,))
    return f(x)


def test_the_backward_rule_runs_after_the_traces_that_it_closed_over():
    slopes = np.float32([2, 3])
    total = zyxf.jit(lambda x, slopes: zyxf.vmap(with_slope)(x, slopes).sum())
    assert zyxf.grad(total)(sample(2), slopes).tolist() == [2, 3]
    assert zyxf.grad(lambda x: zyxf.lax.scan(lambda c, s: (with_slope(c, s), None), x, slopes)[0])(1.0) == 6


def test_the_rules_may_branch_and_use_numpy_under_grad():
    f = zyxf.custom_vjp(lambda x: np.abs(np.asarray(x)))
    f.defvjp(lambda x: (f(x), x), lambda x, g: (3 * g if x > 0 and g > 0 else -5 * g,))
    assert [zyxf.grad(f)(x) for x in (1.0, -1.0)] == [3, -5]


def test_a_tangent_that_an_earlier_rule_made_of_zeros():
    frozen = zyxf.custom_jvp(lambda x: x)
    frozen.defjvps(lambda t, result, x: jnp.zeros_like(x))
    assert zyxf.grad(lambda x: x + with_slope(frozen(x), 2.0))(1.0) == 1


@pytest.mark.parametrize("wrap", [lambda f: f, zyxf.jit], ids=["un-jitted", "jitted"])
def test_forward_mode_raises(wrap):
    with pytest.raises(TypeError, match=r"custom_vjp.*forward-mode.*custom_jvp"):
        wrap(zyxf.jacfwd(odd_product(zyxf)))(1.0, 2.0)


@pytest.mark.parametrize(
    ("backward", "error", "message"),
    [
        (lambda g: g, TypeError, r"like \(\{'w': float32\[2\]\},\), but returned float32\[2\]"),
        (lambda g: ({"w": g}, g), TypeError, "a cotangent or None for each"),
        (lambda g: ({"w": g[0]},), ValueError, r"result\[0\]\['w'\] must be float32\[2\].*float32\[\]"),
        (lambda g: ({"w": g.astype(np.float16)},), TypeError, r"\['w'\] must be float32\[2\].*float16\[2\]"),
    ],
)
def test_a_bad_backward_rule(backward, error, message):
    f = zyxf.custom_vjp(lambda tree: tree["w"])
    f.defvjp(lambda tree: (f(tree), None), lambda _, g: backward(g))
    with pytest.raises(error, match=message):
        zyxf.grad(lambda tree: f(tree).sum())({"w": sample(2)})


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda x: {"y": x}, r"must return a pair \(result, residuals\)"),
        (lambda x: ([x], None), r"\{'y': float32\[\]\}, but is \[float32\[\]\]"),
        (lambda x: ({"y": x[None]}, None), r"result\['y'\] must be float32\[\].*float32\[1\]"),
    ],
)
def test_a_bad_forward_rule(forward, message):
    f = zyxf.custom_vjp(lambda x: {"y": x})
    f.defvjp(forward, lambda _, g: (g["y"],))
    with pytest.raises(TypeError, match=message):
        zyxf.grad(lambda x: f(x)["y"])(np.float32(1))


def test_missing_rules():
    f = zyxf.custom_vjp(jnp.sin)
    with pytest.raises(AttributeError, match="defvjp"):
        f(1.0)


def test_custom_gradient_keeps_what_its_closure_holds():
    def program(m, x):
        @m.custom_gradient
        def product(a, b):
            return a * b, lambda g: (g * b * 3, g * m.numpy.sin(a))

        @m.custom_gradient
        def clipped(a):
            return a, lambda g: m.numpy.clip(g, -0.5, 0.5)

        def loss(a, b):
            return m.lax.scan(lambda c, _: (product(clipped(c), b), None), a, length=2)[0]

        return loss(x, x), m.vmap(m.grad(loss, (0, 1)))(x, x + 1)

    check(program, sample(4))


def test_zeros_of_a_symbolic_size_pass_forwards_through_a_custom_vjp():
    double = zyxf.custom_vjp(lambda x: 2 * x)
    double.defvjp(lambda x: (2 * x, None), lambda _, cotangent: (2 * cotangent,))
    jitted = zyxf.jit(lambda x: x + zyxf.jvp(double, (x,), (jnp.zeros_like(x),))[1], dynamic_axes=({0: "n"},))
    for n in (3, 5):
        assert jitted(np.ones(n, np.float32)).tolist() == [1] * n


def test_a_backward_rule_runs_after_one_that_gave_none():
    """Flax's float8 layers return their new scales as cotangents."""

    def program(m, x):
        first, second = m.custom_vjp(lambda x: x), m.custom_vjp(lambda x, y: x * y)
        first.defvjp(lambda x: (x, None), lambda _, g: (g + 7,))
        second.defvjp(lambda x, y: (x * y, None), lambda _, g: (None, g))
        functions = [lambda x: second(2 * first(x), x), lambda x: m.lax.stop_gradient(first(x)) + x]
        return [m.grad(lambda x, f=f: m.vmap(f)(x).sum())(x) for f in functions]

    check(program, sample(3))
