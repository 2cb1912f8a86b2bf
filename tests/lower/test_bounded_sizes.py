"""A size such as `n % 3` has a small bound, and may be 0 at the planned size, but is not fixed."""

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import kernel_devices
from tests.lower.harness import graph_of
from tests.support import assert_close
from zyxf import lax
from zyxf.graph.evaluator import evaluate


def looped(body, carry):
    return lax.fori_loop(0, 5, body, carry)


def in_loops(x):
    tail = x[: x.shape[0] % 3, 0]
    return [
        looped(lambda _, c: jnp.sin(c + tail).sum(), 1.0),
        looped(lambda _, c: jnp.sin(c + tail) @ tail, 1.0),
        looped(lambda i, c: c.at[(tail + i).astype(int) % 4].add(c[0] + tail), jnp.ones(4)),
        looped(lambda _, c: jnp.sin(c + c[::-1]), tail),
        looped(lambda _, c: lax.scan(lambda d, y: (d / 2 + y, d), c, tail)[1][-1], 1.0),
    ]


def kept_rows(x):
    return [zyxf.nn.softmax(x.T[:, : x.shape[0] % 64])]


def empty_at_powers_of_two(x):
    tail = x[: x.shape[0] % 4]
    return [tail.T @ tail, tail @ x.T, tail[:, None] + x, x.T[:, : x.shape[0] % 4] + 1]


def negative_at_the_planned_size(x):
    rows = x[3 : x.shape[0] % 8]
    return [rows.sum(1), rows.T @ rows, rows @ x[0], rows[:, None] * x]


@pytest.mark.slow
@pytest.mark.parametrize(
    "function", [in_loops, kept_rows, empty_at_powers_of_two, negative_at_the_planned_size]
)
def test_one_program_is_right_at_each_remainder(function):
    for device in kernel_devices():
        jitted = zyxf.jit(function, dynamic_axes=({0: "n"},), device=device)
        for n in (5, 7, 62):
            x = (np.arange(n * 16, dtype=np.float32).reshape(n, 16) % 7 + 1) / 4
            for actual, expected in zip(jitted(x), evaluate(graph_of(function, x), [x]), strict=True):
                assert_close(np.asarray(actual), expected)


@pytest.mark.parametrize(("axis", "steps"), [("n", 1), ("4*n", 4)])
def test_a_scan_is_unrolled_only_if_no_size_would_compile_again(axis, steps):
    traces = []

    def total(x):
        traces.append(x.shape)
        return lax.scan(lambda c, y: (jnp.floor(c / 2) + y, None), 0.0, x, unroll=4)[0]

    jitted = zyxf.jit(total, dynamic_axes=({0: axis},))
    assert [jitted(np.full(n, 64, np.float32)) for n in (4, 8, 12)] == [120, 127, 127]
    assert len(traces) == 1
    assert jitted.lower(np.ones(4, np.float32)).as_text().count("floor") == steps


def test_a_loop_from_a_symbolic_size_has_a_gradient():
    def doubled(x):
        return lax.fori_loop(x.shape[0], 6, lambda _, c: 2 * c, x.sum(), unroll=2)

    jitted = zyxf.jit(zyxf.grad(doubled), dynamic_axes=({0: "n"},))
    assert [jitted(np.ones(n, np.float32))[0] for n in (3, 5, 6, 9)] == [8, 2, 1, 1]
