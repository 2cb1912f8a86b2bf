"""Loops and branches against JAX, alone and under each transform."""

import functools
import itertools

import jax
import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.support import assert_trees_close, check, sample
from zyxf import lax
from zyxf.errors import ConcretizationTypeError


def scans(m, x, w, **options):
    def step(carry, row):
        state = m.numpy.tanh(carry["state"] * w + row[0]) + carry["fixed"]
        return {"state": state, "count": carry["count"] + 1, "fixed": carry["fixed"]}, (
            state.sum() * row[1],
            carry["count"],
        )

    start = {"state": x[0], "count": 0, "fixed": w * 2}
    final, (ys, counts) = m.lax.scan(step, start, (x, x[:, 0]), **options)
    return final["state"].sum() * final["count"] + (ys * counts).sum()


def swapping(m, x, w):
    # The tangent reaches a third carry only after two steps.
    return m.lax.scan(
        lambda c, _: ((c[0] * w, c[0], c[1] + c[2]), c[2]), (x[0], x[1] * 0 + 1, m.numpy.ones(3)), length=4
    )[1].sum()


def nested(m, x, w):
    def outer(total, row):
        inner = m.lax.fori_loop(0, 3, lambda i, v: m.numpy.sin(v * w[i]) + total, row)
        return m.lax.cond(inner[0] > 0, lambda: inner.sum(), lambda: total * w[1]), inner

    return m.lax.scan(outer, 0.5, x)[1].sum()


def writing(m, x, w):
    return (m.lax.fori_loop(1, 5, lambda i, a: a.at[i].set(a[i - 1] * w + a[i]), x) ** 2).sum()


def switching(m, x, w):
    branches = [lambda v: m.numpy.sqrt(v[0] ** 2 + 1) * w, lambda v: v[1], lambda v: m.numpy.ones(3)]
    return m.lax.map(lambda row: m.lax.switch((row[0] * 2).astype(np.int32), branches, x + row), x).sum()


def mapping(m, x, w):
    return (m.lax.map(lambda row: m.numpy.cos(row * w), x, batch_size=2) * x).sum()


def recurrence(m, x, w):
    _, states = m.lax.associative_scan(
        lambda p, q: (p[0] * q[0], q[0] * p[1] + q[1]), (x, x * w), reverse=True
    )
    return states.sum()


def newton(m, x, w):
    target = (x[0] * w).sum() ** 2 + 1
    return m.lax.while_loop(
        lambda s: abs(s[0] ** 2 - target) > 1e-3,
        lambda s: ((s[0] + target / s[0]) / 2, s[1] + 1),
        (target, 0),
    )[0]


def counted(m, x, w):
    return m.lax.fori_loop(0, (x[0, 0] > 0) + 2, lambda i, v: v * w + i, x[1]).sum()


REVERSIBLE = {
    "scan": scans,
    "reversed": functools.partial(scans, reverse=True),
    "unrolled": functools.partial(scans, unroll=2, reverse=True),
    "written out": functools.partial(scans, unroll=True),
    **{f.__name__: f for f in (swapping, nested, writing, switching, mapping, recurrence)},
}
PROGRAMS = {**REVERSIBLE, "newton": newton, "counted": counted}
X, W = sample((4, 5, 3)), sample((4, 3), seed=1)


@pytest.mark.parametrize("name", PROGRAMS)
def test_as_kernels(name):
    def program(m, x, w):
        f = functools.partial(PROGRAMS[name], m)
        derivative = (
            m.value_and_grad(f, (0, 1)) if name in REVERSIBLE else lambda x, w: m.jvp(f, (x, w), (x, w))
        )
        return m.vmap(derivative)(x, w)

    assert_trees_close(
        zyxf.jit(functools.partial(program, zyxf))(X, W), jax.jit(functools.partial(program, jax))(X, W)
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_rules_in_every_order(name):
    def program(m):
        f = functools.partial(PROGRAMS[name], m)
        x, w = m.numpy.asarray(X), m.numpy.asarray(W)

        def forward(g):
            return lambda x, w: m.jvp(g, (x, w), (x * 0.5, w * w))[1]

        results = {
            "jvp of jvp": forward(forward(f))(x[0], w[0]),
            "linearize": m.linearize(lambda w: f(x[0], w), w[0])[1](w[1]),
            "vmap of vmap": m.vmap(m.vmap(f, (0, None)), (None, 0))(x, w),
            "jvp of vmap": forward(m.vmap(f, (None, 0)))(x[0], w),
        }
        if name in REVERSIBLE:
            results["grad of grad"] = m.grad(lambda w: m.grad(f)(x[0], w).sum())(w[0])
            results["grad of vmap"] = m.grad(lambda w: m.vmap(f, (0, None))(x, w).sum())(w[0])
        return results

    with zyxf.config.override("device", "numpy"):
        assert_trees_close(program(zyxf), jax.jit(lambda: program(jax))(), tolerance=1e-4)


def test_edges():
    def program(m, x):
        return {
            "no steps": m.lax.scan(lambda c, row: (c + row, c), x[0], x[:0]),
            "no carry": m.lax.scan(lambda c, row: (c, row * 2), None, x),
            "weak carry": m.lax.scan(lambda c, row: (c + row[0], None), 0, x)[0],
            "empty range": m.lax.fori_loop(5, 2, lambda i, v: v + 1, x),
            "never": m.lax.while_loop(lambda v: v[0, 0] > 99, lambda v: v + 1, x),
            "swap": m.lax.fori_loop(0, 3, lambda i, c: (c[1], c[0]), (x, x + 1)),
            "keys": m.lax.scan(
                lambda k, _: (m.random.split(k)[0], m.random.bits(k)), m.random.key(1), length=3
            )[1],
            "clamped": m.lax.switch(x[0, 0].astype(np.int8) - 100, [m.numpy.sin, m.numpy.cos], x),
        }

    check(program, X[0])


def test_a_branch_that_is_not_taken_gives_no_nan():
    def root(x):
        return lax.cond(x > 0, lambda: jnp.sqrt(x), lambda: -x)

    x = jnp.array([-1.0, 4.0])
    np.testing.assert_array_equal(zyxf.vmap(zyxf.grad(root))(x), [-1, 0.25])
    np.testing.assert_array_equal(zyxf.grad(lambda x: zyxf.vmap(root)(x).sum())(x), [-1, 0.25])


def test_deeply_nested_loops_transform_in_polynomial_time():
    calls = []

    def nest(depth, x):
        calls.append(depth)
        if depth == 0:
            return jnp.sin(x)
        return lax.scan(lambda c, _: ((nest(depth - 1, c[0]), c[0], c[1]), None), (x, 0.0, 0.0), length=2)[0][
            2
        ]

    graph = zyxf.make_jaxpr(zyxf.vmap(zyxf.grad(functools.partial(nest, 14))))(jnp.ones(2))
    assert len(calls) == 15 and str(graph).count("scan") < 15**2


def test_only_residuals_that_vary_are_stacked_and_before_they_are_broadcast():
    def f(state, w, xs):
        return lax.scan(lambda c, x: (c * jnp.exp(w) * jnp.sin(x), None), state, xs)[0].sum()

    assert "[100,7]" not in str(zyxf.make_jaxpr(zyxf.grad(f))(jnp.ones(7), jnp.ones(7), jnp.ones(100)))


def test_with_jit_disabled_bodies_see_concrete_values():
    with zyxf.disable_jit():
        assert lax.scan(lambda c, x: (c + x if x > 1 else c, c), 0, jnp.arange(4))[0] == 5
        assert lax.fori_loop(0, 4, lambda i, c: c + [1, 2, 3, 4][i], 0) == 10
        assert lax.while_loop(lambda c: c < 3, lambda c: c + 1, 0) == 3
        assert lax.cond(True, lambda: "only this runs", lambda: 1 / 0) == "only this runs"
        lanes = jnp.arange(3)
        assert zyxf.vmap(lambda n: lax.cond(n > 0, lambda: n, lambda: 7))(lanes).tolist() == [7, 1, 2]
        assert zyxf.vmap(lambda n: lax.fori_loop(0, n, lambda i, c: c * 2, 1))(lanes).tolist() == [1, 2, 4]


ONES = np.ones(3, np.float32)
ERRORS = [
    (
        lambda: lax.scan(lambda c, x: ({"h": c["h"][:2]}, x), {"h": ONES}, ONES),
        TypeError,
        r"carry\['h'\] goes in as float32\[3\] and comes out as float32\[2\]",
    ),
    (
        lambda: lax.while_loop(lambda c: True, lambda c: (c[0], c[1] > 0), (1, ONES)),
        TypeError,
        r"carry\[1\] goes in as float32\[3\] and comes out as bool\[3\]",
    ),
    (
        lambda: lax.scan(lambda c, x: ([c[0], (c[1], x)], x), [1, 2], ONES),
        TypeError,
        r"carry\[1\] goes in as .*\*.* and comes out as .*\(\*, \*\)",
    ),
    (lambda: lax.scan(lambda c, x: c, 0.0, ONES), TypeError, "must return a pair"),
    (lambda: lax.scan(lambda c, x: (c, x), 0, (ONES, ONES[:2])), ValueError, r"3 for xs\[0\], 2 for xs\[1\]"),
    (lambda: lax.scan(lambda c, x: (c, x), 0), ValueError, "needs one length"),
    (
        lambda: lax.cond(True, lambda: {"y": ONES}, lambda: {"y": 1}),
        TypeError,
        r"result\['y'\] is ~int32\[\] in false_fun and float32\[3\] in true_fun",
    ),
    (
        lambda: lax.switch(0, [lambda: (1, 2), lambda: (1, [2])]),
        TypeError,
        r"result\[1\] is .* in branch 0 and .*\[\*\].* in branch 1",
    ),
    (lambda: lax.cond(ONES > 0, lambda: 1, lambda: 2), TypeError, r"rank 0, but is bool\[3\]"),
    (lambda: lax.while_loop(lambda c: c > 0, lambda c: c, ONES), TypeError, r"rank 0, but is bool\[3\]"),
    (lambda: lax.scan(lambda c, x: (c if x else -c, x), 0, ONES), TypeError, "the body of scan"),
    (
        lambda: zyxf.grad(
            lambda x: lax.while_loop(
                lambda c: c["n"] < 3, lambda c: {"n": c["n"] + 1, "x": c["x"] * 2}, {"n": 0, "x": x}
            )["x"].sum()
        )(ONES),
        ValueError,
        r"carry\['x'\] \(float32\[3\]\) of the while_loop.*test_control_flow.py.*Use scan",
    ),
]


@pytest.mark.parametrize("call, error, message", ERRORS)
def test_errors_name_the_path_and_both_types(call, error, message):
    with zyxf.config.override("device", "numpy"), pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("more", [0, 4], ids=["maybe-no-block", "at-least-one"])
def test_a_scan_of_a_symbolic_length_takes_a_count_to_unroll(reverse, more):
    def totals(x):
        x = jnp.pad(x, (0, more), constant_values=1)
        return lax.scan(lambda total, y: (2 * total + y, total), 0.0, x, reverse=reverse, unroll=3)

    jitted = zyxf.jit(lambda x: (*totals(x), zyxf.grad(lambda x: totals(x)[0])(x)), dynamic_axes=({0: "n"},))
    for n in (5, 1, 2, 3, 7):
        x, order = np.arange(n, dtype=np.float32), slice(None, None, -1 if reverse else 1)
        running = [0.0]
        for y in [*x, *[1] * more][order]:
            running.append(2 * running[-1] + y)
        final, stack, gradient = jitted(x)
        assert final == running[-1] and stack.tolist() == running[:-1][order]
        assert gradient.tolist() == [2.0**power for power in range(n + more)][::-1][order][:n]


def test_a_loop_of_a_symbolic_length_cannot_be_written_out():
    def doubled(x):
        return lax.fori_loop(0, x.shape[0], lambda _, y: 2 * y, x, unroll=True)

    with pytest.raises(ConcretizationTypeError, match="their number, n, is known only at run time"):
        zyxf.jit(doubled, dynamic_axes=({0: "n"},))(np.ones(3, np.float32))


def test_an_eager_scan_traces_a_function_once_for_each_signature(host):
    seen = []

    def step(total, x):
        seen.append(x.dtype)
        return total + x, {"before": total}

    for length in (3, 4):
        total, rows = lax.scan(step, 0, jnp.ones(length))
        assert total.dtype == jnp.float32 and rows["before"].tolist() == list(range(length))
    # The first carry is promoted, which takes a second trace.
    assert len(seen) == 2
    assert lax.scan(step, 0, jnp.arange(3))[0] == 3 and len(seen) == 3
    zyxf.clear_caches()
    assert lax.scan(step, 0, jnp.arange(3))[0] == 3 and len(seen) == 4


def test_a_carry_may_have_static_data_that_cannot_be_hashed_or_compared(host):
    class Box:
        pass

    zyxf.tree_util.register_pytree_node(Box, lambda _: ((), [np.ones(2)]), lambda *_: Box())

    def step(carry, box):
        return carry + 1, None

    assert [lax.scan(step, 0, Box(), length=2)[0] for _ in range(2)] == [2, 2]


def test_an_unjitted_choice_among_arrays_compiles_nothing(caplog):
    pairs = [(jnp.asarray(np.float32(n)), jnp.asarray(np.full(3, n, np.float32))) for n in range(4)]
    with zyxf.log_compiles():
        for index, (first, second) in enumerate(itertools.pairwise(pairs)):
            chosen = lax.cond(index == 1, lambda x=first: x, lambda x=second: x)
            expected = index if index == 1 else index + 1
            assert (chosen[0].item(), chosen[1].tolist()) == (expected, 3 * [expected])
    assert "compilation of cond" not in caplog.text
    zyxf.jit(jnp.negative, donate_argnums=0)(chosen[1])
    assert pairs[3][1].tolist() == [3, 3, 3]


def test_a_function_that_is_several_branches_is_called_once():
    calls = []

    def choose(index, x, scale):
        def scaled(x):
            calls.append(x)
            return scale * x

        return lax.switch(index, [scaled, jnp.negative, scaled], x)

    slopes = zyxf.jit(zyxf.vmap(zyxf.grad(choose, 2), (0, None, None)))(jnp.arange(3), 2.0, 5.0)
    assert (slopes.tolist(), len(calls)) == ([2, 0, 2], 1)
