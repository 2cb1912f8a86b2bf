import functools
import threading

import jax
import jax.experimental
import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.support import check, sample
from zyxf.experimental import io_callback

SCALAR = zyxf.ShapeDtypeStruct((), np.float32)
eagerly_and_jitted = pytest.mark.parametrize("wrap", [lambda f: f, zyxf.jit], ids=["un-jitted", "jitted"])


def test_printing_matches_jax_under_every_transform(capsys):
    def program(m, xs):
        show = functools.partial(m.debug.print, ordered=True)

        def f(x):
            show("x={} and {twice:.2f} in {mode}", x, twice=2 * x, mode="text")
            return x * x

        def step(carry, x):
            show("step {0[0]} {0[1]}", (carry, x))
            return carry * x, None

        tagged = m.custom_vjp(lambda x: x)
        tagged.defvjp(lambda x: (x, None), lambda _, g: (show("cotangent {}", g), (g,))[1])

        show("start")
        f(xs[0])
        m.jvp(f, (xs[0],), (xs[1],))
        m.grad(lambda x: 3 * tagged(f(x)))(xs[1])
        m.vmap(m.grad(f))(xs)
        m.grad(lambda x: m.lax.scan(step, x, xs)[0])(xs[1])
        m.lax.while_loop(lambda n: n < 2, lambda n: (show("n={}", n), n + 1)[1], 0)
        m.lax.cond(xs[0] > 5, lambda: show("large"), lambda: show("small {}", xs))
        show("end")

    def printed(m, run):
        run(functools.partial(program, m))(m.numpy.array([0.5, 2, 3]))
        m.effects_barrier()
        return capsys.readouterr().out

    expected = printed(jax, lambda f: f)
    assert printed(zyxf, lambda f: f) == expected
    assert printed(zyxf, zyxf.jit) == expected


@eagerly_and_jitted
def test_effects_are_neither_merged_nor_dropped_and_stay_on_the_thread(wrap):
    seen = []

    def note(x, label):
        seen.append((label, x, threading.current_thread()))

    @wrap
    def f(x):
        for _ in range(2):
            zyxf.debug.callback(note, x + 1, label="same")
        zyxf.debug.callback(ordered=True)(note, x * 3, "last")

    f(jnp.ones(2))
    f(jnp.zeros(2))
    assert [(label, x.tolist()[0]) for label, x, _ in seen] == [
        *[("same", 2), ("same", 2), ("last", 3)],
        *[("same", 1), ("same", 1), ("last", 0)],
    ]
    assert all(isinstance(x, zyxf.Array) and thread is threading.current_thread() for _, x, thread in seen)


def test_pure_callback_with_each_vmap_method():
    def program(m, xs, y):
        def call(method, x, y):
            def host(tree, scale):
                x, y = np.asarray(tree["x"]), np.asarray(tree["y"])
                return {"sum": (x + y) * scale, "rank": np.full(x.shape, y.ndim * 10 + y.size, np.int32)}

            like = {"sum": x, "rank": m.ShapeDtypeStruct(x.shape, np.int32)}
            return m.pure_callback(host, like, {"x": x, "y": y}, scale=y, vmap_method=method)

        methods = ["sequential", "sequential_unrolled", "expand_dims", "broadcast_all"]
        mapped = [m.vmap(functools.partial(call, method), (0, None)) for method in methods]
        return call(None, xs, y), [m.vmap(f, (1, None))(xs, y) for f in mapped]

    check(program, sample((2, 3)), np.float32(2))


def test_a_callback_with_a_derivative_rule_in_a_loop():
    def program(m, xs):
        def on_host(f, x):
            return m.pure_callback(lambda x: f(np.asarray(x)), x, x, vmap_method="expand_dims")

        sine = m.custom_jvp(lambda x: on_host(np.sin, x))
        sine.defjvps(lambda t, result, x: t * on_host(np.cos, x))
        return m.vmap(m.grad(lambda x: m.lax.scan(lambda c, x: (sine(c * x), None), x, xs)[0]))(xs)

    check(program, sample(3))


@eagerly_and_jitted
def test_io_callback_runs_once_for_each_step_and_lane(wrap):
    counter = iter(range(100))

    def draw(x):
        return io_callback(lambda x: np.float32(next(counter)) + x, SCALAR, x)

    @wrap
    def f(xs):
        draw(xs[0])
        return zyxf.lax.scan(lambda _, x: (None, draw(x)), None, xs)[1], zyxf.vmap(draw)(xs)

    assert [x.tolist() for x in f(jnp.array([10.0, 20.0]))] == [[11, 22], [13, 24]]


@eagerly_and_jitted
def test_results_are_checked_and_exceptions_get_through(wrap):
    replies = iter([{"y": np.zeros(2, np.float32)}, {"y": np.int32(1)}, None, {"y": 1.5}])
    f = wrap(lambda x: zyxf.pure_callback(lambda x: next(replies), {"y": SCALAR}, x))
    for message in [r"float32\[2\] for result\['y'\].*float32\[\]", r"int32\[\] for", "but returned None"]:
        with pytest.raises(RuntimeError, match=message):
            f(1.0)
    assert f(1.0)["y"] == 1.5
    with pytest.raises(ZeroDivisionError):
        wrap(lambda x: zyxf.debug.callback(lambda x: 1 / int(x), x))(0)


def sine(x, **options):
    return zyxf.pure_callback(np.sin, SCALAR, x, **options)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: zyxf.grad(sine)(1.0), ValueError, "no derivative.*custom_jvp"),
        (lambda: zyxf.grad(lambda x: io_callback(np.sin, x, x))(1.0), ValueError, "no derivative"),
        (lambda: zyxf.vmap(sine)(sample(2)), NotImplementedError, "needs a vmap_method"),
        (lambda: sine(1.0, vmap_method="parallel"), ValueError, "vmap_method must be"),
        (lambda: sine(1.0, sharding="rows"), NotImplementedError, "sharding"),
        (lambda: zyxf.vmap(lambda x: io_callback(abs, x, x, ordered=True))(sample(2)), ValueError, "ordered"),
        (lambda: zyxf.pure_callback(np.sin, np.ones(2), 1.0), ValueError, "enable_x64"),
        (lambda: zyxf.pure_callback(np.sin, [(2,)], 1.0), TypeError, "ShapeDtypeStruct"),
        (lambda: zyxf.debug.print("filled in", 1.0), ValueError, "f-string"),
        (lambda: zyxf.debug.print(jnp.ones(2)), TypeError, "format first"),
        (lambda: zyxf.debug.print("{} {}", 1.0), IndexError, "out of range"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("method", ["sequential", "expand_dims", "broadcast_all"])
@pytest.mark.parametrize("depth", [0, 1, 2])
def test_a_callback_has_results_of_a_symbolic_size(method, depth):
    def negated(x):
        return zyxf.pure_callback(np.negative, x, x, vmap_method=method)

    for _ in range(depth):
        negated = zyxf.vmap(negated, -1, -1)
    jitted = zyxf.jit(negated, dynamic_axes=({0: "n"},))
    for n in (3, 5):
        x = np.arange(2 * n, dtype=np.float32).reshape(n, 2)
        np.testing.assert_array_equal(jitted(x), -x)


def test_a_callback_is_held_to_the_size_of_this_call():
    jitted = zyxf.jit(lambda x: zyxf.pure_callback(lambda x: x[:3], x, x), dynamic_axes=({0: "n"},))
    assert jitted(np.ones(3, np.float32)).tolist() == [1, 1, 1]
    with pytest.raises(RuntimeError, match=r"\[3\] for result, but result_shape_dtypes says \w+\[5\]"):
        jitted(np.ones(5, np.float32))
