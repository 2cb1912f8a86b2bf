"""Small programs that between them use every template of a portable GPU, at sizes that leave ragged edges."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import zyxf
import zyxf.numpy as jnp
from zyxf import lax, nn
from zyxf.graph.evaluator import evaluate


class Program(NamedTuple):
    function: Callable
    arguments: list[np.ndarray]
    # The templates that it is here for.
    templates: set[str]
    # Whole numbers give exact results in any order.
    tolerance: float = 0


def whole(*shapes, dtype=np.float32):
    random = np.random.default_rng(0)
    return [random.integers(-9, 10, shape).astype(dtype) for shape in shapes]


def maps(x, y, half):
    return jnp.pad(x * 2, ((1, 2), (3, 1))), y[::-1] + 1, half * 2, jnp.concatenate([y, -y[:5]])


def reductions(x, long, tall):
    return x.sum(1), x.max(0), x.argmin(1), long - long.sum(1, keepdims=True), long.max(1), tall.sum(0)


def products(a, b, at, bt):
    return nn.relu(a @ b + 1), at.T @ bt.T


def attention(q, k, v, cotangent):
    output, pull_back = zyxf.vjp(functools.partial(nn.dot_product_attention, is_causal=True), q / 8, k / 8, v)
    return output, *pull_back(cotangent / 8)


def scatters(x, values, indices):
    return x.at[indices].add(values), x.at[indices].set(values), x[indices * 1000]


def convolution(x, kernel):
    def convolve(x, kernel):
        return lax.conv_general_dilated(x, kernel, (2, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))

    output, pull_back = zyxf.vjp(convolve, x, kernel)
    return output, *pull_back(output % 3)


def loops(xs, square):
    lanes = lax.scan(lambda carry, x: (jnp.maximum(carry, x) - 1, carry), xs[0], xs)
    return lanes, lax.scan(lambda carry, _: (carry.T % 7 + carry.sum(0), carry[0]), square, length=3)


PROGRAMS = {
    "map": Program(lambda x, row: x[:, ::-1] * row + 1, whole((37, 61), (61,)), {"map"}),
    "map_bundle": Program(maps, [*whole((9, 31), (1031,)), *whole((77,), dtype=np.float16)], {"map_bundle"}),
    "transpose": Program(lambda x, y: x.T + y, whole((67, 131), (131, 67)), {"transpose"}),
    "reduce": Program(reductions, whole((33, 77), (3, 4099), (1031, 12)), {"reduce"}),
    "split reduce": Program(lambda x: x.sum(), whole((300007,)), {"reduce"}),
    "softmax": Program(lambda x: (nn.softmax(x), x.var(0)), whole((21, 300)), {"reduce"}, 1e-5),
    # With few compute units, one kernel does both.
    "rows and columns": Program(lambda x: (x.sum(1), x.max(0)), whole((421, 641)), {"reduce"}),
    "matmul": Program(products, whole((67, 35), (35, 69), (35, 67), (69, 35)), {"matmul"}),
    "wide matmul": Program(lambda a, b: a @ b, whole((260, 20), (20, 516)), {"matmul"}),
    "deep matmul": Program(lambda a, b: a @ b, whole((20, 1031), (1031, 12)), {"matmul"}),
    "attention": Program(attention, whole(*[(1, 70, 1, 20)] * 4), {"attention_portable"}, 1e-5),
    "wide attention": Program(attention, whole(*[(1, 64, 1, 128)] * 4), {"attention_portable"}, 1e-5),
    "cumulative": Program(
        lambda x, y: (jnp.cumsum(x, 1), lax.cummax(y, 0)),
        whole((2, 2500), (9, 300)),
        {"cumulative_rows", "cumulative_lines"},
    ),
    "sort": Program(
        lambda x, y: (jnp.argsort(x), jnp.sort(y)), whole((1, 4500), (5, 33)), {"sort_bitonic", "sort_merge"}
    ),
    "scatter": Program(scatters, [*whole((7, 9), (300, 9)), *whole((300,), dtype=np.int32)], {"run_totals"}),
    "convolution": Program(convolution, whole((2, 9, 11, 8), (3, 3, 8, 20)), {"matmul"}),
    "loops": Program(loops, whole((12, 301), (40, 40)), {"map"}),
}


def check_program(name, device, programs=PROGRAMS):
    """Compares a program with the evaluator, and returns its kernels."""
    function, arguments, templates, tolerance = programs[name]
    jitted = zyxf.jit(function, device=device)
    graph, captures = jitted.trace(*arguments).closed
    expected = evaluate(graph, [*(capture._read() for capture in captures), *arguments])
    compiled = jitted.lower(*arguments).compile()
    for actual, wanted in zip(zyxf.tree.leaves(compiled(*arguments)), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, tolerance, tolerance, err_msg=name)
    names = [kernel.name for kernel in compiled.kernels]
    assert all(any(name.startswith(f"{template}_") for name in names) for template in templates), names
    return compiled.kernels
