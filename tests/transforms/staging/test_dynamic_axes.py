"""`jit(dynamic_axes=...)`: its arguments, its errors, and how it composes."""

import logging
import math

import jax
import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.support import assert_close, assert_trees_close, sample
from zyxf import ShapeDtypeStruct, lax
from zyxf.core import eager
from zyxf.errors import ConcretizationTypeError
from zyxf.graph import dims

ROWS = {0: "n"}


@pytest.fixture
def log(caplog):
    """Counts the logged lines that start with a word: "Tracing", or "Finished" for a compilation."""
    with zyxf.config.override("log_compiles", True), caplog.at_level(logging.WARNING, "zyxf"):
        yield lambda word: sum(message.startswith(word) for message in caplog.messages)


def loss(fw, w, x):
    return (fw.numpy.tanh(x @ w) ** 2).sum() / x.shape[0]


def test_one_trace_and_one_compile_serve_every_size(log):
    def step(fw, w, x):
        return fw.value_and_grad(lambda *args: loss(fw, *args), (0, 1))(w, x)

    symbolic = zyxf.jit(lambda w, x: step(zyxf, w, x), dynamic_axes=(None, {0: "batch"}))
    for size in (3, 1, 300, 3):
        w, x = sample((5, 4)), sample((size, 5))
        assert_trees_close(symbolic(*zyxf.device_put((w, x))), jax.jit(lambda w, x: step(jax, w, x))(w, x))
    assert (log("Tracing"), log("Finished")) == (1, 1)


def test_entries_follow_arguments_however_they_are_passed(host, log):
    def f(batch, power, scale=1.0, *, shift=0.0):
        return (batch["x"] ** power).sum(0) * scale + batch["y"][0].sum(-1) + batch["y"][1] + shift

    axes = ({"x": {-2: "n"}, "y": [{1: "n"}, None]}, None, None)
    symbolic = zyxf.jit(f, static_argnames="power", dynamic_axes=axes)
    for size in (2, 7):
        batch = {"x": sample((size, 3)), "y": [sample((3, size)), sample(3)]}
        assert_close(symbolic(batch, 2), f(batch, 2))
        assert_close(symbolic(power=3, batch=batch, scale=2.0, shift=1.0), f(batch, 3, 2.0, shift=1.0))
    assert log("Tracing") == 2


def test_a_donated_argument_is_given_up_at_every_size():
    double = zyxf.jit(lambda x: x * 2, donate_argnums=0, dynamic_axes=(ROWS,))
    for size in (3, 40, 40):
        x = jnp.asarray(sample(size))
        assert_close(double(x), sample(size) * 2)
        assert x.is_deleted()


def test_stages(host):
    symbolic = zyxf.jit(lambda x: jnp.concatenate([x, x[:1]]), dynamic_axes=(ROWS,))
    assert symbolic.eval_shape(ShapeDtypeStruct((6, 2), "float32")).shape == (7, 2)
    lowered = symbolic.lower(sample((6, 2)))
    assert "float32[n + 1,2]" in lowered.as_text()
    assert lowered.compile()(sample((9, 2))).shape == (10, 2)


def test_declared_extents_are_solved_for_their_sizes(host):
    n, m = dims.named("n"), dims.named("m")

    def compiled(*extents):
        likes = [ShapeDtypeStruct((extent,), "float32") for extent in extents]
        return zyxf.jit(lambda *xs: xs[0][2:]).lower(*likes).compile()

    assert compiled(n + m + 1, 2 * n + 1)(sample(9), sample(7)).shape == (7,)
    assert compiled(n + 2)(sample(3)).shape == (1,)
    with pytest.raises(TypeError, match="a named size is at least 1"):
        compiled(n + 2)(sample(2))
    with pytest.raises(TypeError, match="cannot be found from the arguments' shapes"):
        compiled(n * m + 2)(sample(8))


def test_debug_nans_names_the_operation(host):
    symbolic = zyxf.jit(lambda x: jnp.log(x - x.shape[0]), dynamic_axes=(ROWS,))
    with (
        zyxf.config.override("debug_nans", True),
        pytest.raises(FloatingPointError, match=r"log\(float32\[3\]"),
    ):
        symbolic(sample(3))


def test_a_multiple_can_be_reshaped(host, log):
    symbolic = zyxf.jit(lambda x: x.reshape(-1, 4).sum(1), dynamic_axes=({0: "4*n"},))
    for size in (4, 12):
        assert_close(symbolic(sample(size)), sample(size).reshape(-1, 4).sum(1))
    assert log("Tracing") == 1
    with pytest.raises(ValueError, match=r"argument 'x' \(float32\[6\]\) must be a multiple of 4"):
        symbolic(sample(6))
    with pytest.raises(TypeError, match=r"'4\*n' declares a multiple"):
        zyxf.jit(lambda x: x.reshape(-1, 4), dynamic_axes=(ROWS,))(sample(8))


@pytest.mark.parametrize(
    ("axes", "error", "text"),
    [
        (
            (ROWS, ROWS),
            ValueError,
            r"'n' .* is 3 in axis 0 of argument 'x' .* but 4 in axis 0 of argument 'y'",
        ),
        (({2: "n"}, None), ValueError, "axis 2 of argument 'x'.* no such axis"),
        (({0: "n", -2: "m"}, None), ValueError, "twice"),
        ((ROWS,), ValueError, "one entry for each argument, but has 1"),
        ((ROWS, None, None), ValueError, "one entry for each argument, but has 3"),
        (ROWS, TypeError, "must be a tuple"),
        ((0, None), TypeError, "dicts from axes to names"),
        (({0: "n + 1"}, None), ValueError, "must be a name"),
        (({0: "step0"}, None), ValueError, "Choose another"),
        (([ROWS, None], None), ValueError, "must have the structure"),
    ],
)
def test_wrong_dynamic_axes(axes, error, text, host):
    with pytest.raises(error, match=text):
        zyxf.jit(lambda x, y: x, dynamic_axes=axes)(sample((3, 2)), sample((4, 2)))


def test_entries_that_only_a_call_can_check(host):
    x = sample(3)
    with pytest.raises(ValueError, match="is static"):
        zyxf.jit(lambda x, k: x, static_argnums=1, dynamic_axes=(None, ROWS))(x, 2)
    for count in (1, 3):
        with pytest.raises(ValueError, match="one entry for each argument"):
            zyxf.jit(lambda *xs: xs, dynamic_axes=(ROWS, None))(*[x] * count)


@pytest.mark.parametrize(
    "use",
    [
        lambda x, n: 1 if n > 4 else 0,
        lambda x, n: 1 if n == 3 else 0,
        lambda x, n: {1: 10.0, 2: 5.0}.get(n, 1.0),
        lambda x, n: x.shape in {(1,), (2,)},
        lambda x, n: 1 if n != 1 else 0,
        lambda x, n: 1 if x.shape == (3,) else 0,
        lambda x, n: 1 if n in (2, 3) else 0,
        lambda x, n: 1 if n % 2 else 0,
        lambda x, n: 1 if n / 2 > 1 else 0,
        lambda x, n: 1 if jnp.arange(n).sum() > 1 else 0,
        lambda x, n: lax.cond(x[0] > 0, lambda: int(n == 3), lambda: 0),
        lambda x, n: range(n),
        lambda x, n: len(x),
        lambda x, n: int(n),
        lambda x, n: math.sqrt(n),
        lambda x, n: list(x),
    ],
)
def test_python_cannot_have_a_symbolic_size(use, host):
    with pytest.raises(ConcretizationTypeError, match=r"\bn\b.* only at run time"):
        zyxf.jit(lambda x: use(x, x.shape[0]), dynamic_axes=(ROWS,))(sample(3))


def test_python_gets_the_answers_that_hold_at_every_size(host):
    def facts(x):
        n = x.shape[0]
        return [n == n, x.shape == (x + 1).shape, n != 0, n + 1 != n, n >= 1, bool(n), n != "n"]

    assert all(zyxf.jit(facts, dynamic_axes=(ROWS,))(sample(3)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x.sum(0), x[:5], x[1:] - x[:-1], x[2:].sum()),
        lambda x: (x[3], x[-2], x.at[4].set(0.0)),
        lambda x: lax.top_k(x.T, 3),
        lambda x: lax.conv(x.T[None], jnp.ones((1, 2, 4)), (1,), "VALID"),
        lambda x: lax.dynamic_slice_in_dim(x, 1, 3),
        lambda x: lax.dynamic_update_slice(jnp.zeros((4, 2)), x, (1, 0)),
        lambda x: lax.gather(
            x, jnp.array([[1]]), lax.GatherDimensionNumbers((1, 2), (), (0,)), (3, 2), mode="clip"
        ),
        lambda x: [jnp.pad(x, 3, mode) for mode in ("reflect", "symmetric", "wrap")],
        lambda x: zyxf.random.choice(zyxf.random.key(0), x, (3,), replace=False),
        lambda x: lax.fori_loop(3, x.shape[0], lambda i, total: total + x[i], jnp.zeros(2)),
        lambda x: 12 // (x.shape[0] - 2) + (x.shape[0] - 4) // x.shape[0],
        lambda x: x.max(0),
        lambda x: (
            x[:, :1].squeeze(),
            x[:4].shape[0],
            x[-3:],
            x[3:].shape[0],
            x[::-1][2::-1],
            x[x.shape[0] - 3 :],
        ),
        lambda x: (x[4:] - 2 * x[2:-2] + x[:-4], jnp.concatenate([x[:2], x[2:-1], x[-1:]]).sum(0)),
        lambda x: (jnp.ones(4)[: x.shape[0]], x[x.shape[0] - 2], x[: 1 - x.shape[0]]),
        lambda x: zyxf.grad(lambda y: y.sum() * zyxf.jit(lambda z: z[2:].shape[0])(y))(x),
        lambda x: zyxf.checkpoint(lambda y: y * y[2:].shape[0])(x),
        lambda x: (jnp.gradient(x, axis=0) + x, jnp.partition(x, 2, 0)),
    ],
)
def test_sizes_at_which_a_shape_is_empty_or_invalid(function, host):
    symbolic = zyxf.jit(function, dynamic_axes=(ROWS,))
    for size in (6, 0, 1, 2, 3, 4, 5):
        x = jnp.asarray(sample((size, 2)))
        try:
            expected = function(x)
        except (TypeError, ValueError, IndexError, ZeroDivisionError) as error:
            with pytest.raises(type(error)):
                symbolic(x)
        else:
            zyxf.tree.map(assert_close, symbolic(x), zyxf.tree.map(jnp.asarray, expected))


def test_kernels_never_run_at_sizes_that_their_slices_do_not_fit():
    compiled = zyxf.jit(lambda x: x[1:5], dynamic_axes=(ROWS,)).lower(sample(9)).compile()
    assert_close(compiled(sample(5)), sample(5)[1:])
    assert_close(compiled(sample(4)), sample(4)[1:])
    # As a program that has no function to trace again would be run.
    with pytest.raises(ValueError, match="n - 5 >= 0"):
        eager.run_executable(compiled._executable, [jnp.zeros(4)], [], None, {"n": 4})


def transformed(fw, f):
    def pulled_back_in_a_jit(w, x):
        return fw.jit(fw.vjp(f, w, x)[1])(1.0)

    return {
        "grad": fw.value_and_grad(f, (0, 1)),
        "jvp": lambda w, x: fw.jvp(f, (w, x), (w, x)),
        "hessian": fw.hessian(f),
        "vmap": lambda w, x: fw.vmap(f, (None, 0))(w, x[:, None] * x),
        "vmap of grad": lambda w, x: fw.vmap(fw.grad(f), (None, 0))(w, x[:, None] * x),
        "pulled back in a jit": pulled_back_in_a_jit,
    }


@pytest.mark.parametrize("name", transformed(jax, len))
def test_transforms_outside_and_inside(name, host, log):
    def f(w, x):
        return loss(zyxf, w, x)

    outside = transformed(zyxf, zyxf.jit(f, dynamic_axes=(None, ROWS)))[name]
    inside = zyxf.jit(transformed(zyxf, f)[name], dynamic_axes=(None, ROWS))
    counts = set()
    for size in (3, 1, 6):
        w, x = sample((3, 2)), sample((size, 3))
        expected = transformed(zyxf, f)[name](*host((w, x)))
        for function in (outside, inside):
            zyxf.tree.map(assert_close, function(*host((w, x))), expected)
        counts.add(log("Finished"))
    # The jit around a pullback is a new one at each call.
    assert len(counts) == (3 if name == "pulled back in a jit" else 1)


def test_a_gradient_at_a_size_with_an_empty_slice(host):
    variation = zyxf.grad(zyxf.jit(lambda x: (jnp.diff(x) ** 2).sum() + x.sum(), dynamic_axes=(ROWS,)))
    assert_close(variation(jnp.arange(3.0)), np.float32([-1, 1, 3]))
    assert_close(variation(jnp.ones(1)), np.float32([1]))


def test_within_other_jits_and_loops(host):
    def scaled(x):
        return x.sum(0) / x.shape[0]

    def outer(inner, x):
        looped = lax.scan(lambda total, row: (total + inner(row), inner(x * row)), 0.0, x)
        return inner(x), inner(x.T), inner(jnp.concatenate([x, x])), looped

    inner = zyxf.jit(scaled, dynamic_axes=(ROWS,))
    for axes in (None, (ROWS,), ({0: "m", 1: "n"},)):
        function = zyxf.jit(lambda x: outer(inner, x), dynamic_axes=axes)
        for shape in ((3, 4), (1, 2)):
            x = host(sample(shape))
            zyxf.tree.map(assert_close, function(x), outer(scaled, x))


def test_collectives_and_custom_rules(host):
    @zyxf.custom_jvp
    def total(x):
        return x.sum()

    total.defjvp(lambda primals, tangents: (total(*primals), tangents[0].sum() * primals[0].shape[0]))
    gradient = zyxf.grad(zyxf.jit(total, dynamic_axes=(ROWS,)))
    gathered = zyxf.vmap(zyxf.jit(lambda x: lax.all_gather(x, "i"), dynamic_axes=(ROWS,)), axis_name="i")
    for size in (2, 5):
        assert_close(gradient(sample(size)), np.full(size, size, np.float32))
        assert_close(gathered(sample((3, size))), np.stack([sample((3, size))] * 3))


def sizes_as_numbers(fw, x):
    jnp, lax, random = fw.numpy, fw.lax, fw.random
    n, key, v = x.shape[0], random.key(0), x[:, 0]
    labels = jnp.arange(n) * 7 % n
    heads = x.reshape(1, n, 2, 2)
    return {
        "arithmetic": [x * k for k in (n**0.5, 1 / n, n / 2, n * 0.5, 2.5 - n, n**2, n**-1, 1.1**n, n % 3)],
        "numpy numbers": [x * k for k in (n + np.int32(1), np.float32(2) * n, np.int32(2) * n, -(-7 // n))],
        "comparisons": [v < n, n > v, v == n, jnp.where(n > labels + 1, 1, 0)],
        "functions": [jnp.sqrt(n), jnp.log(n), jnp.float32(n), jnp.minimum(n, 3), jnp.array(x.shape)],
        "ranges": [
            jnp.arange(1, n + 1),
            jnp.arange(0, n, 2),
            jnp.arange(n, 0, -1),
            jnp.arange(n, dtype=float),
        ],
        "grids": [jnp.linspace(0, 1, n, retstep=True), jnp.linspace(0, n, 3), *jnp.indices((n, 2))],
        "matrices": [jnp.eye(n), jnp.eye(n, 3, 1), jnp.tril(jnp.ones((n, n))), jnp.tri(n), jnp.diag(v)],
        "filled": [jnp.zeros((n, n)), jnp.full((2 * n,), n), jnp.tile(v, 2), jnp.repeat(x, 2, 0)],
        "random": [
            random.normal(key, x.shape),
            random.bernoulli(key, 0.5, (n,)),
            random.randint(key, (n,), 0, n),
        ],
        "keys": fw.vmap(random.uniform)(random.split(key, n)),
        "shuffles": [random.permutation(key, x), random.permutation(key, n), random.choice(key, n, (3,))],
        "slices": [x[-1], x[::2], x[::-1], x[n // 2], x[: (n + 1) // 2], x.at[-1].add(1.0)],
        "tables": [v + jnp.arange(64.0)[:n], v + jnp.arange(64.0)[-n:]],
        "joins": [jnp.concatenate([x, x]), jnp.pad(x, 1), jnp.pad(v, (0, n)), jnp.roll(x, 1, 0)],
        "padded to a multiple": jnp.pad(v, (0, -n % 4)).reshape(-1, 4),
        "statistics": [x.mean(0), x.var(0), x.std(), jnp.median(v), x.argmax(0), jnp.sort(v), x.cumsum(0)],
        "scan": lax.scan(lambda total, row: (total + row, total), jnp.zeros(4), x),
        "loops": [lax.fori_loop(first, n, lambda i, t: t + x[i], jnp.zeros(4)) for first in (0, labels[0])],
        "attention": fw.nn.dot_product_attention(heads, heads, heads, is_causal=True),
        "convolutions": [lax.conv(x.T[None], jnp.ones((2, 4, 3)), (s,), "SAME") for s in (1, 2)],
        "smoothing": [f(v, jnp.arange(4.0), "same") for f in (jnp.convolve, jnp.correlate)],
        "picks": [fw.nn.one_hot(labels, n), jnp.take_along_axis(x, labels[:, None] % 4, 1), x[labels]],
        "segments": fw.ops.segment_sum(x, labels // 2, n),
    }


def check_sizes_as_numbers(log, sizes):
    symbolic = zyxf.jit(lambda x: sizes_as_numbers(zyxf, x), dynamic_axes=(ROWS,))
    for size in sizes:
        x = sample((size, 4))
        with zyxf.config.override("device", "numpy"), zyxf.config.override("log_compiles", False):
            expected = sizes_as_numbers(zyxf, jnp.asarray(x))
        for (path, ours), theirs in zip(zyxf.tree.leaves_with_path(symbolic(x)), zyxf.tree.leaves(expected)):
            assert_close(ours, theirs, label=f"{zyxf.tree_util.keystr(path)} at {size}")
    assert log("Tracing jit(<lambda>)") == 1


def test_sizes_as_numbers(host, log):
    check_sizes_as_numbers(log, (5, 1, 2, 12))


@pytest.mark.slow
def test_sizes_as_numbers_in_kernels(log):
    check_sizes_as_numbers(log, (5, 1, 2, 37))


def test_a_shuffle_takes_more_rounds_at_larger_sizes(host):
    shuffle = zyxf.jit(lambda x: zyxf.random.permutation(zyxf.random.key(1), x), dynamic_axes=(ROWS,))
    for size in (1625, 1626):
        x = np.arange(size, dtype=np.int32)
        assert_close(shuffle(x), jax.random.permutation(jax.random.key(1), x))


@pytest.mark.parametrize("axis", [0, 1])
def test_an_associative_scan_takes_a_named_size(axis):
    def total(a, b):
        def compose(first, then):
            return first[0] * then[0], first[1] * then[0] + then[1]

        totals = zyxf.lax.associative_scan(compose, (a, b), bool(axis), axis)[1]
        return jnp.sin(totals).sum(), totals

    function = zyxf.grad(total, (0, 1), has_aux=True)
    named = zyxf.jit(function, dynamic_axes=({axis: "n"},) * 2)
    with zyxf.default_device(zyxf.devices("numpy")[0]):
        for n in (1, 5, 128, 300):
            a, b = np.tanh(sample((2, n, 2) if axis == 0 else (2, 2, n)))
            # Its powers would overflow, if the padding were combined.
            a[(slice(None),) * axis + (-1 + axis,)] = 8
            for ours, fixed in zip(zyxf.tree.leaves(named(a, b)), zyxf.tree.leaves(function(a, b))):
                assert_close(ours, fixed, 1e-4)
    assert named._cache_size() == 1
