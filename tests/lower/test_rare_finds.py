"""What the fuzzer has found with the steps for what few programs use, each as a small program."""

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import kernel_devices
from zyxf import lax
from zyxf.errors import ConcretizationTypeError


def with_symbolic_rows(function, device=None):
    return zyxf.jit(function, dynamic_axes=({0: "n"},), device=device)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("more", [0, 4], ids=["maybe-no-block", "at-least-one"])
def test_a_scan_of_a_symbolic_length_takes_a_count_to_unroll(reverse, more):
    def totals(x):
        x = jnp.pad(x, (0, more), constant_values=1)
        return lax.scan(lambda total, y: (2 * total + y, total), 0.0, x, reverse=reverse, unroll=3)

    jitted = with_symbolic_rows(lambda x: (*totals(x), zyxf.grad(lambda x: totals(x)[0])(x)))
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
        with_symbolic_rows(doubled)(np.ones(3, np.float32))


def _values(x):
    a = x[:, None, None] * jnp.diag(jnp.array([1.0, 2.0]))
    return jnp.linalg.eigvalsh(a), jnp.linalg.svd(a)[1][:, ::-1], zyxf.vmap(jnp.linalg.eigvals)(a)


def test_lapack_takes_a_symbolic_number_of_matrices():
    for device in kernel_devices():
        jitted = with_symbolic_rows(_values, device)
        for n in (3, 1, 8):
            x = np.arange(1, n + 1, dtype=np.float32)
            for values in jitted(x):
                np.testing.assert_allclose(values, np.outer(x, [1, 2]), rtol=1e-6)


@pytest.mark.parametrize("method", ["sequential", "expand_dims", "broadcast_all"])
@pytest.mark.parametrize("depth", [0, 1, 2])
def test_a_callback_has_results_of_a_symbolic_size(method, depth):
    def negated(x):
        return zyxf.pure_callback(np.negative, x, x, vmap_method=method)

    for _ in range(depth):
        negated = zyxf.vmap(negated, -1, -1)
    jitted = with_symbolic_rows(negated)
    for n in (3, 5):
        x = np.arange(2 * n, dtype=np.float32).reshape(n, 2)
        np.testing.assert_array_equal(jitted(x), -x)


def test_a_callback_is_held_to_the_size_of_this_call():
    jitted = with_symbolic_rows(lambda x: zyxf.pure_callback(lambda x: x[:3], x, x))
    assert jitted(np.ones(3, np.float32)).tolist() == [1, 1, 1]
    with pytest.raises(RuntimeError, match=r"\[3\] for result, but result_shape_dtypes says \w+\[5\]"):
        jitted(np.ones(5, np.float32))


def test_zeros_of_a_symbolic_size_pass_forwards_through_a_custom_vjp():
    double = zyxf.custom_vjp(lambda x: 2 * x)
    double.defvjp(lambda x: (2 * x, None), lambda _, cotangent: (2 * cotangent,))
    jitted = with_symbolic_rows(lambda x: x + zyxf.jvp(double, (x,), (jnp.zeros_like(x),))[1])
    for n in (3, 5):
        assert jitted(np.ones(n, np.float32)).tolist() == [1] * n


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_singular_value_overflows_without_a_warning():
    x = np.full((1, 2), np.finfo(np.float32).max)
    assert zyxf.jit(jnp.linalg.svdvals)(x).tolist() == [np.inf]
