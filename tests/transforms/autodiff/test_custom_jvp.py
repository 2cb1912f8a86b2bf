import numpy as np
import pytest

import zyxf
from tests.support import check, sample


def doubled_sine(m):
    """Its rule is wrong on purpose, which shows that the rule is used."""
    f = m.custom_jvp(lambda x: m.numpy.sin(x))
    f.defjvp(lambda primals, tangents: (f(*primals), 2 * f(*primals) * tangents[0]))
    return f


def test_the_rule_survives_every_transform():
    def program(m, x):
        f, grad, vmap = doubled_sine(m), m.grad, m.vmap
        return [
            f(x),
            m.jvp(f, (x,), (x,)),
            vmap(grad(f))(x),
            grad(lambda x: vmap(f)(x).sum())(x),
            grad(lambda x: vmap(vmap(f))(x[None]).sum())(x),
            grad(grad(grad(f)))(x[0]),
            grad(grad(m.jit(f)))(x[0]),
        ]

    check(program, sample(3))


def test_kinds_of_argument():
    def program(m, x, n):
        scaled = m.custom_jvp(lambda g, tree, n=2: {"out": g(tree["x"]) * n}, nondiff_argnums=(0,))
        scaled.defjvp(lambda g, primals, tangents: (scaled(g, *primals), {"out": g(tangents[0]["x"])}))
        product = m.custom_jvp(lambda a, b: a * b)
        product.defjvps(None, lambda t, result, a, b: t * result)
        return [
            m.grad(lambda x: scaled(m.numpy.negative, {"x": x})["out"])(x),
            m.grad(lambda x: scaled(m.numpy.negative, n=n, tree={"x": x})["out"])(x),
            m.grad(product, (0, 1))(x, x + 1),
        ]

    check(program, np.float32(2), np.int32(3))


def test_a_rule_may_close_over_traced_values():
    def program(m, x, slopes):
        def with_slope(x, slope):
            f = m.custom_jvp(lambda x: x)
            f.defjvp(lambda primals, tangents: (primals[0], slope * tangents[0]))
            return f(x)

        return m.grad(with_slope)(x, slopes[0]), m.vmap(m.grad(with_slope), (None, 0))(x, slopes)

    check(program, np.float32(2), sample(3))


def test_a_rule_runs_after_the_traces_that_it_closed_over():
    def with_slope(x, slope):
        f = zyxf.custom_jvp(lambda x: x)
        f.defjvp(lambda primals, tangents: (primals[0], slope * tangents[0]))
        return f(x)

    slopes = np.float32([2, 3])
    total = zyxf.jit(lambda x, slopes: zyxf.vmap(with_slope)(x, slopes).sum())
    assert zyxf.grad(total)(sample(2), slopes).tolist() == [2, 3]


def test_the_function_and_its_rule_may_branch_under_grad():
    ramp = zyxf.custom_jvp(lambda x: x if x > 0 else 0 * x)
    ramp.defjvp(lambda primals, tangents: (ramp(*primals), (3 if primals[0] > 0 else 5) * tangents[0]))
    assert [zyxf.grad(ramp)(x) for x in (1.0, -1.0)] == [3, 5]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda x, t: x, "must return a pair"),
        (lambda x, t: ((x, x), t), r"like the function's, ~float32\[\], but is \(~float32"),
        (lambda x, t: (x[None], t), r"its result must be ~float32\[\].*float32\[1\]"),
        (lambda x, t: (x, {"t": t}), r"structure ~float32\[\], but got \{'t': ~float32"),
        (lambda x, t: (x, t.astype(np.float16)), r"must be ~float32\[\].*float16\[\]"),
        (lambda x, t: (x, t[None]), r"must be ~?float32\[\].*float32\[1\]"),
        (lambda x, t: (x, t * t), r"`mul` at .*test_custom_jvp.py:\d+.*not linear"),
    ],
)
def test_a_bad_rule(rule, message):
    f = zyxf.custom_jvp(lambda x: x)
    f.defjvp(lambda primals, tangents: rule(*primals, *tangents))
    with pytest.raises(TypeError, match=message):
        zyxf.grad(f)(1.0)


def test_differentiating_a_capture_raises():
    def outer(y):
        f = zyxf.custom_jvp(lambda x: x * y)
        f.defjvp(lambda primals, tangents: (f(*primals), tangents[0]))
        return f(y)

    with pytest.raises(TypeError, match=r"closes over a value that is being differentiated.*as an argument"):
        zyxf.grad(outer)(1.0)


@pytest.mark.slow
def test_the_rule_survives_loops_and_branches():
    def program(m, xs):
        f = doubled_sine(m)

        def loop(x):
            return m.lax.scan(lambda carry, x: (f(carry * x), None), x, xs)[0]

        def branch(x):
            return m.lax.cond(x > 0, f, lambda x: x * f(x), x)

        return m.grad(loop)(xs[0]), m.grad(m.grad(loop))(xs[0]), m.vmap(m.grad(branch))(xs)

    check(program, sample(3))


def test_a_rule_may_close_over_a_scan_input_held_by_an_object():
    class Holder:
        def __init__(self, slope):
            self.slope = slope

    def step(carry, slope):
        holder = Holder(slope)
        f = zyxf.custom_jvp(lambda x: x)
        f.defjvps(lambda t, result, x: holder.slope * t)
        return f(carry), None

    assert zyxf.grad(lambda x: zyxf.lax.scan(step, x, np.float32([2, 3]))[0])(1.0) == 6


def test_the_rule_alone_may_capture_a_differentiated_value():
    def outer(x, slope):
        f = zyxf.custom_jvp(lambda x: x)
        f.defjvps(lambda t, result, x: slope * t)
        return f(x)

    assert zyxf.grad(outer, (0, 1))(1.0, 3.0) == (3, 0)
