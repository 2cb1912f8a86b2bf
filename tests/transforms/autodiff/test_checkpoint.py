import collections

import jax.ad_checkpoint
import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.lower.harness import plan_of
from tests.support import check, sample
from zyxf import checkpoint_policies as policies
from zyxf.ad_checkpoint import checkpoint_name


def test_derivatives_are_unchanged():
    def program(m, x, w):
        def block(x, power=2):
            hidden = m.ad_checkpoint.checkpoint_name(m.numpy.tanh(x @ w), "hidden")
            return m.numpy.sin(hidden) ** power

        def total(f):
            return lambda x: f(x).sum()

        once = m.checkpoint(block)
        nested = m.remat(lambda x: once(once(x)), prevent_cse=False)
        by_name = m.checkpoint(block, policy=m.checkpoint_policies.save_only_these_names("hidden"))
        static = m.checkpoint(lambda x, powers: block(x, len(powers)), static_argnums=1)
        return [
            m.jvp(once, (x,), (x,)),
            m.grad(total(nested))(x),
            m.grad(total(m.vmap(by_name)))(w),
            m.grad(total(lambda x: static(x, [0, 0, 0])))(x),
            m.grad(lambda x, p: once(x, power=p).sum())(x, 2),
            m.hessian(total(nested))(x),
            m.grad(total(m.grad(total(once))))(x),
            m.linearize(once, x)[1](x),
        ]

    check(program, sample(3), sample((3, 3), seed=1))


def test_in_and_around_a_scan():
    def program(m, x, ws):
        def run(x, ws, wrap):
            return m.lax.scan(wrap(lambda x, w: (m.numpy.tanh(x * w), x)), x, ws)[1].sum()

        def inside(x, ws):
            return run(x, ws, m.checkpoint)

        around = m.checkpoint(lambda x, ws: run(x, ws, lambda f: f))
        return m.grad(inside, (0, 1))(x, ws), m.grad(around, (0, 1))(x, ws), m.grad(m.grad(inside))(x, ws)

    check(program, np.float32(0.5), sample(4))


def test_optimization_barrier():
    def program(m, x):
        def f(x):
            tree = m.lax.optimization_barrier({"x": m.numpy.sin(x), "n": 2, "nothing": None})
            return tree["x"] ** 2 * tree["n"]

        return f(x), m.vmap(m.grad(m.grad(f)))(x), m.jvp(f, (x,), (x,))

    check(program, sample(3))


@pytest.mark.parametrize(
    ("policy", "kept"),
    [
        (None, {(2, 3): 1}),
        (policies.dots_saveable, {(2, 4): 1, (2, 5): 1}),
        (policies.save_only_these_names("first"), {(2, 4): 1}),
        (policies.save_any_names_but_these("first"), {(2, 3): 1}),
    ],
    ids=["nothing", "dots", "these names", "other names"],
)
def test_what_is_kept(policy, kept):
    first, second = jnp.ones((3, 4)), jnp.ones((4, 5))

    @zyxf.checkpoint(policy=policy)
    def f(x):
        return jnp.sin(jnp.sin(checkpoint_name(x @ first, "first")) @ second)

    residuals = zyxf.tree.leaves(zyxf.vjp(f, jnp.ones((2, 3)))[1])
    activations = collections.Counter(x.shape for x in residuals if x.shape[:1] == (2,))
    assert activations == kept


def peak_bytes(run_blocks, wrap, order=1):
    def block(x, w):
        for _ in range(6):
            x = jnp.tanh(x @ w)
        return x

    def loss(x, ws):
        return (run_blocks(wrap(block), x, ws) ** 2).sum()

    def gradient_norm(x, ws):
        return (zyxf.grad(loss)(x, ws) ** 2).sum()

    like = [zyxf.ShapeDtypeStruct(shape, np.float32) for shape in [(4096, 64), (8, 64, 64)]]
    return sum(plan_of(zyxf.grad(loss if order == 1 else gradient_norm, 1), *like).arenas)


def unrolled(block, x, ws):
    for w in ws:
        x = block(x, w)
    return x


def scanned(block, x, ws):
    return zyxf.lax.scan(lambda x, w: (block(x, w), None), x, ws)[0]


@pytest.mark.parametrize(("run_blocks", "order"), [(unrolled, 1), (scanned, 1), (scanned, 2)])
def test_peak_memory_falls(run_blocks, order):
    assert peak_bytes(run_blocks, zyxf.checkpoint, order) < peak_bytes(run_blocks, lambda f: f, order) / 2


def test_nesting_lowers_it_further():
    def in_halves(block, x, ws):
        for half in (ws[:4], ws[4:]):
            x = zyxf.checkpoint(lambda x, half: unrolled(block, x, half))(x, half)
        return x

    assert peak_bytes(in_halves, zyxf.checkpoint) < peak_bytes(unrolled, zyxf.checkpoint)


def test_a_debug_callback_runs_again_and_an_io_callback_is_refused():
    seen = []

    @zyxf.checkpoint
    def watched(x):
        zyxf.debug.callback(lambda x: seen.append(float(x)), 2 * x)
        return jnp.sin(x)

    watched(1.0)
    zyxf.grad(watched)(2.0)
    zyxf.jit(zyxf.grad(watched))(3.0)
    assert seen == [2, 4, 4, 6, 6]
    with pytest.raises(NotImplementedError, match=r"repeat the io_callback at .*test_checkpoint.py"):
        zyxf.grad(zyxf.checkpoint(lambda x: (zyxf.experimental.io_callback(print, None), x)[1]))(1.0)


def test_static_arguments_and_errors():
    f = zyxf.checkpoint(lambda x, mode: x * len(mode), static_argnames="mode")
    assert zyxf.grad(f)(1.0, "abc") == zyxf.grad(f)(1.0, mode="abc") == 3
    with pytest.raises(TypeError, match=r"Unless it is static.*is str"):
        zyxf.checkpoint(lambda x, mode: x)(1.0, "abc")
    with pytest.raises(ValueError, match="static_argnums=2 does not fit"):
        zyxf.checkpoint(jnp.sin, static_argnums=2)(1.0)
    with pytest.raises(TypeError, match="checkpoint_policies"):
        zyxf.checkpoint(jnp.sin, policy="dots")
    with pytest.raises(zyxf.errors.TracerBoolConversionError, match="static_argnums"):
        zyxf.checkpoint(lambda x: x if x > 0 else -x)(1.0)


@pytest.mark.parametrize(
    "policy",
    [
        lambda m: None,
        lambda m: lambda prim, *avals, **params: prim.name == "sin",
        lambda m: lambda prim, *avals, **params: params.get("name") == "a" and avals[0].shape == (2, 2),
        lambda m: (
            lambda *args, **params: m.checkpoint_policies.dots_with_no_batch_dims_saveable(*args, **params)
        ),
    ],
)
def test_a_policy_of_your_own_keeps_what_it_does_in_jax(policy, capsys, host):
    def kept(m):
        def f(x, weights):
            return m.numpy.sin(m.numpy.sin(m.ad_checkpoint.checkpoint_name(x @ weights["w"], "a"))).sum()

        m.ad_checkpoint.print_saved_residuals(
            m.checkpoint(f, policy=policy(m)), sample((2, 3)), {"w": sample((3, 2))}
        )
        lines = capsys.readouterr().out.replace("dot_general", "matmul").splitlines()
        return [line.partition(" from /")[0] for line in lines]

    ours, theirs = kept(zyxf), kept(jax)
    # JAX wraps a kept product in a `reduce_precision`.
    assert ours == [line.replace("reduce_precision", "matmul") for line in theirs]
