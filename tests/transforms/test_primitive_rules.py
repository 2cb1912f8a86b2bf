"""Each primitive's derivative, transpose and batching rule, against JAX's."""

import numpy as np
import pytest

from tests.support import JAX_IS_REFERENCE, check, sample
from zyxf.graph import array_ops, primitives
from zyxf.graph.nodes import PRIMITIVES
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.transforms.batching import BATCH_RULES
from zyxf.transforms.forward import JVP_RULES

UNARY = """abs neg sign floor ceil round sqrt rsqrt cbrt exp expm1 log log1p logistic sin cos tan asin acos
    atan sinh cosh tanh asinh acosh atanh erf erfc erf_inv""".split()  # noqa: SIM905
BINARY = ["add", "sub", "mul", "div", "rem", "pow", "atan2", "max", "min"]
POINTS = np.float32([0, 0.25, -0.5, 1, -1, 2.5])
# Repeated, negative and out of range.
INDEX = np.int32([1, 1, -1, 7])
X = np.float32([[1, 3, 3, 0], [2, 0, 0, -1], [2, 3, -2, 0.5]])
Y = np.float32([[2, 0, 0, 4], [2, 3, 0, -1], [5, 3, -2, 1], [9, 9, 9, 9]])

ARRAY_FUNCTIONS = {
    "views": lambda m, x, y: m.lax.broadcast_in_dim(
        x.T.reshape(2, 1, 6)[::-1, :, 1::2], (2, 4, 3, 2), (0, 1, 2)
    ),
    "cast": lambda m, x, y: x.astype(np.float16).astype(np.float32) + y[1:].astype(np.int32),
    "select": lambda m, x, y: m.lax.select(x > y[1:], x, y[:3]),
    "pad": lambda m, x, y: m.lax.pad(x, y[0, 0], [(1, 0, 1), (-1, 2, 0)]),
    "concatenate": lambda m, x, y: m.lax.concatenate([x, X, y], 0),
    "sum": lambda m, x, y: x.sum(0) * y.sum(),
    "prod": lambda m, x, y: x.prod(0) + y.prod(1),
    "max and min": lambda m, x, y: x.max(0) * y.min(1),
    "cumsum and cumprod": lambda m, x, y: m.lax.cumsum(x, 1, reverse=True) + m.lax.cumprod(y, 0)[1:],
    "cummax and cummin": lambda m, x, y: m.lax.cummax(x, 1) + m.lax.cummin(y, 0, reverse=True)[1:],
    "matmul": lambda m, x, y: m.lax.dot(x, y, precision="highest"),
    "gather": lambda m, x, y: x.at[INDEX].get(mode="fill", fill_value=2) * y[:, INDEX % 4],
    "sort": lambda m, x, y: m.lax.sort(x),
    "scatter": lambda m, x, y: x.at[INDEX].set(y),
    "scatter add": lambda m, x, y: x.at[INDEX].add(y),
    "scatter max": lambda m, x, y: x.at[INDEX].max(y),
    "scatter multiply": lambda m, x, y: x.at[INDEX[1:]].multiply(y[1:], unique_indices=True),
}


def test_every_primitive_has_its_rules():
    without_operands = {primitives.CONSTANT, primitives.DIMENSION, primitives.IOTA}
    for primitive in PRIMITIVES.values():
        assert callable(getattr(primitive, "infer", None)), f"{primitive} has no type rule"
        assert callable(getattr(primitive, "evaluate", None)), f"{primitive} has no evaluator"
        if primitive in without_operands:
            continue
        assert primitive in BATCH_RULES, f"{primitive} has no batching rule"
        yields_no_floats = isinstance(primitive, ScalarOp) and (
            primitive.compares or "f" not in primitive.kinds
        )
        if not yields_no_floats and primitive is not array_ops.ARGSORT:
            assert primitive in JVP_RULES, f"{primitive} has no jvp rule"


def test_unary_slopes():
    def program(m, x):
        def slopes(f):
            return m.numpy.stack([m.jvp(f, (x,), (m.numpy.ones_like(x),))[1], m.vmap(m.grad(f))(x)])

        results = {name: slopes(getattr(m.lax, name)) for name in UNARY}
        if not JAX_IS_REFERENCE:
            # At -1 the slope is infinite in JAX 0.10, and NaN later.
            results["acosh"] = results["acosh"][:, POINTS != -1]
        return results

    check(program, POINTS)


def test_unary_derivatives_to_third_order():
    def program(m, x):
        def higher(f, x):
            second = m.grad(m.grad(f))
            return m.numpy.stack(m.jvp(m.vmap(second), (x,), (m.numpy.ones_like(x),)))

        return {name: higher(getattr(m.lax, name), x + (name == "acosh")) for name in UNARY}

    check(program, np.float32([0.3, 0.7]))


def test_binary_slopes_at_ties_and_zeros():
    def program(m, x, y):
        def slopes(f):
            return m.numpy.stack(m.vmap(m.vmap(m.grad(f, (0, 1)), (None, 0)), (0, None))(x, y))

        return {name: slopes(getattr(m.lax, name)) for name in BINARY}

    check(program, POINTS, POINTS)


def test_array_derivatives_in_both_modes():
    def program(m, x, y):
        def both_modes(f):
            result, tangent = m.jvp(f, (x, y), (X[::-1], Y.T))
            return tangent, m.vjp(f, x, y)[1](sample(result.shape, np.int8).astype(np.float32))

        return {name: both_modes(lambda x, y, f=f: f(m, x, y)) for name, f in ARRAY_FUNCTIONS.items()}

    check(program, X, Y)


def test_array_derivatives_to_second_order():
    def program(m, x, y):
        def curvature(f):
            gradient = m.grad(lambda x, y: (f(m, x, y) ** 2).sum())
            return m.grad(lambda x: (gradient(x, y + x[0]) * X).sum())(x)

        return {name: curvature(f) for name, f in ARRAY_FUNCTIONS.items() if name != "cast"}

    check(program, X, Y)


@pytest.mark.parametrize("in_axes", [(0, None), (None, 2), (1, 0)])
def test_array_batching(in_axes):
    def program(m, x, y):
        mapped = {name: m.vmap(lambda x, y, f=f: f(m, x, y), in_axes) for name, f in ARRAY_FUNCTIONS.items()}
        return {name: f(x, y) for name, f in mapped.items()}

    lanes = [x if axis is None else np.stack([x, 1 - x], axis) for x, axis in zip((X, Y), in_axes)]
    check(program, *lanes)


def test_batched_indices():
    def program(m, x, index, y):
        def picks(x, index):
            return x[index], x.at[:, index].set(y[:3]), m.grad(lambda x: x[index, index].sum())(x)

        return m.vmap(picks, (None, 0))(x[0], index), m.vmap(picks)(x, index)

    check(program, np.stack([X, -X]), np.stack([INDEX, INDEX[::-1] - 1]), Y)
