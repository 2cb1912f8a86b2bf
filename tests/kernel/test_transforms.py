"""A kernel is an operation like any other."""

import subprocess
import sys

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.kernel import programs
from tests.kernel.programs import first, plain_rms_norm, rms_norm
from tests.kernel.running import check
from tests.lower.harness import graph_of, plan_of
from tests.marks import needs_kernels
from tests.quantised import quantised
from tests.support import assert_close, sample
from zyxf import kernel, lax
from zyxf.graph.digest import graph_digest
from zyxf.graph.user_kernels import USER_KERNEL

X, W = sample((3, 10)), sample((10,), seed=1)
NUMPY = zyxf.devices("numpy")[0]


def reversing(scale):
    """Each work-item reads what another writes, so it would be wrong in place."""

    @kernel.define(results=first, groups=lambda x: x.size, group_size=1)
    def reverse(k, x, y, *, shift=0):
        y[k.group] = x[x.size - 1 - k.group] * scale + shift

    return reverse


reverse = reversing(2)


def test_unjitted_and_donated():
    assert_close(reverse(W, shift=1), W[::-1] * 2 + 1)
    with zyxf.disable_jit():
        assert_close(zyxf.jit(lambda x: reverse(x, shift=1))(W), W[::-1] * 2 + 1)
    assert_close(zyxf.jit(lambda x: reverse(reverse(x)), donate_argnums=0)(jnp.array(W)), W * 4)


def test_in_loops_and_branches_and_beside_complex_numbers():
    def program(f, x, w):
        scanned = lax.scan(lambda carry, row: (f(carry) + f(w), f(row)), w, x)
        counted = lax.fori_loop(0, 3, lambda _, carry: f(carry), w)
        grown = lax.while_loop(lambda carry: f(carry).max() < 40, f, abs(w))
        chosen = [lax.cond(x[0, 0] > limit, f, jnp.sin, w) for limit in (-9, 9)]
        return scanned, counted, grown, chosen, f((w * 1j).imag) * 1j, f(jnp.ones(10))

    expected = zyxf.jit(lambda x, w: program(lambda v: v[::-1] * 2, x, w), backend="numpy")(X, W)
    check(lambda x, w: program(reverse, x, w), [X, W], expected)


def test_vmap_is_one_launch_that_copies_nothing():
    xs, ws = sample((2, 3, 10)), sample((4, 10), seed=1)
    nested = zyxf.vmap(zyxf.vmap(rms_norm, (0, None)), (None, 0))
    assert len(plan_of(nested, xs, ws).steps) == 1

    def program(xs, ws):
        return nested(xs, ws), zyxf.vmap(rms_norm, (1, 0))(xs, ws[:3]), zyxf.vmap(programs.transpose)(xs)

    swapped = xs.swapaxes(0, 1)
    expected = plain_rms_norm(xs, ws[:, None, None]), plain_rms_norm(swapped, ws[:3, None]), xs.swapaxes(1, 2)
    check(program, [xs, ws], expected)


def test_a_quantised_argument_and_a_repeated_one():
    packed, values = quantised("Q8_0", (2, 32))
    add = kernel.define(results=first, groups=2, group_size=32)(
        lambda k, a, b, y: y.store((k.group, k.item), a[k.group, k.item] + b[1 - k.group, k.item])
    )
    check(lambda x: add(x, x), [packed], values + values[::-1])


def test_derivatives(host):
    custom = zyxf.custom_vjp(reverse)
    custom.defvjp(lambda x: (reverse(x), None), lambda _, cotangent: (reverse(cotangent),))
    assert_close(zyxf.vmap(zyxf.grad(lambda x: custom(x) @ W))(X), np.tile(W[::-1] * 2, (3, 1)))
    assert_close(zyxf.grad(lambda x: x @ reverse(W) + reverse(lax.stop_gradient(x)).sum())(W), W[::-1] * 2)
    with pytest.raises(ValueError, match=r"'reverse' at .*test_transforms.py.* no derivative.*custom_vjp"):
        zyxf.grad(lambda x: reverse(x).sum())(W)

    forward = zyxf.custom_jvp(reverse)
    forward.defjvp(lambda primals, tangents: (reverse(*primals), reverse(*tangents)))
    assert_close(zyxf.jvp(forward, (W,), (X[0],))[1], X[0, ::-1] * 2)
    with pytest.raises(ValueError, match=r"cannot transpose it. Use zyxf.custom_vjp"):
        zyxf.grad(lambda x: forward(x).sum())(W)


def test_equal_kernels_are_shared_and_others_never_are():
    def launches(function):
        return sum(node.primitive is USER_KERNEL for node in graph_of(function, W).nodes)

    assert launches(lambda x: reverse(x) + reversing(2)(x)) == 1
    assert launches(lambda x: reverse(x, shift=0.0) + reverse(x, shift=-0.0) + reversing(3)(x)) == 3
    digests = [graph_digest(graph_of(reversing(scale), W)) for scale in (2, 2, 3)]
    assert digests[0] == digests[1] != digests[2]


def test_one_program_serves_every_size():
    def program(x, w):
        return rms_norm(x, w), programs.transpose(x), zyxf.vmap(programs.doubled)(x)

    for device in dict.fromkeys([zyxf.devices()[0], NUMPY]):
        traces = []
        counted = lambda x, w: traces.append(x.shape) or program(x, w)  # noqa: B023, E731
        jitted = zyxf.jit(counted, dynamic_axes=({0: "rows", 1: "n"}, {0: "n"}), device=device)
        for shape in ((1, 1), (5, 64), (18, 131)):
            x, w = sample(shape), sample(shape[1:], seed=1)
            for actual, expected in zip(jitted(x, w), (plain_rms_norm(x, w), x.T, 2 * x)):
                assert_close(actual, expected)
        assert len(traces) == 1


@needs_kernels
def test_a_saved_program_holds_the_kernel(tmp_path):
    zyxf.jit(rms_norm).lower(X, W).compile().save(tmp_path / "norm.zyxf")
    assert_close(zyxf.load_compiled(tmp_path / "norm.zyxf")(X, W), plain_rms_norm(X, W))


def test_it_is_imported_on_first_use():
    script = "import sys, zyxf; assert 'zyxf.kernel' not in sys.modules; zyxf.kernel.define"
    subprocess.run([sys.executable, "-c", script], check=True)
