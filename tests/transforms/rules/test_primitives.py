"""Each primitive's derivative, transpose and batching rule, against JAX's."""

import itertools

import numpy as np
import pytest

import zyxf
from tests.support import JAX_IS_REFERENCE, assert_close, check, sample
from zyxf.core import ops
from zyxf.graph import array_ops, calls, primitives
from zyxf.graph.associative import ASSOCIATIVE_SCAN
from zyxf.graph.attention import ATTENTION, ATTENTION_GRADIENTS, ATTENTION_TANGENT
from zyxf.graph.grouped import GROUPED_MATMUL
from zyxf.graph.nodes import PRIMITIVES, all_nodes, subgraphs
from zyxf.graph.opaque import Callback
from zyxf.graph.patterns.matching import MATCH
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.graph.user_kernels import UserKernel
from zyxf.test_util import check_grads
from zyxf.transforms.interpreters.batching import BATCH_RULES
from zyxf.transforms.interpreters.jvp import JVP_RULES
from zyxf.transforms.interpreters.partial_eval import PARTIAL_EVAL_RULES
from zyxf.transforms.interpreters.transpose import TRANSPOSE_RULES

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
        if not yields_no_floats and primitive not in array_ops.SORTS - {array_ops.SORT}:
            assert primitive in JVP_RULES, f"{primitive} has no jvp rule"


def test_a_missing_rule_is_named(host):
    twice = ScalarOp("twice", "f", lambda x: 2 * x, internal=True)

    def f(x):
        return ops.elementwise(twice, x)

    with pytest.raises(NotImplementedError, match="`twice` has no jvp rule"):
        zyxf.grad(f)(1.0)
    with pytest.raises(NotImplementedError, match="`twice` has no batch rule"):
        zyxf.vmap(f)(POINTS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(JVP_RULES, twice, JVP_RULES[primitives.RESHAPE])
        assert zyxf.jvp(f, (1.0,), (3.0,))[1] == 6
        with pytest.raises(TypeError, match=r"transpose `twice` .* has no transpose rule"):
            zyxf.grad(f)(1.0)


def test_a_primitive_says_whether_it_holds_graphs():
    graph = zyxf.jit(lambda *args: [f(*args) for f in differentiable_functions().values()]).trace(X, Y)
    for node in all_nodes(graph.closed.graph):
        assert node.primitive.has_subgraphs == any(subgraphs(node.params)), node.primitive


def named_sine(x):
    return zyxf.ad_checkpoint.checkpoint_name(zyxf.lax.sin(x), "sine")


def differentiable_functions():
    """Functions of arrays like X and Y that are smooth around `smooth_point()`."""
    lax = zyxf.lax
    unary = {name: lambda x, y, n=name: getattr(lax, n)(x + (n == "acosh")) for name in UNARY}
    binary = {name: lambda x, y, n=name: getattr(lax, n)(x, y[1:]) for name in BINARY}
    arrays = {name: lambda x, y, f=f: f(zyxf, x, y) for name, f in ARRAY_FUNCTIONS.items()}
    others = {
        "cast": lambda x, y: lax.convert_element_type(x * 2, x.dtype) + y[1:].astype(np.int32),
        "concatenate": lambda x, y: lax.concatenate([x, lax.full_like(x, 1), y], 0),
        "rint": lambda x, y: zyxf.numpy.rint(x) * y[1:],
        "stop_gradient": lambda x, y: x * lax.stop_gradient(lax.sign(y[1:])),
        "scan": lambda x, y: lax.scan(lambda carry, row: (lax.sin(carry * row), carry), x[0], y)[1],
        "cond": lambda x, y: lax.cond(x[0, 0] > x[2, 0], lambda: x @ y, lambda: lax.sqrt(x)),
        "convolution": lambda x, y: lax.conv(x[None], y.reshape(2, 4, 2)[:, 1:], (2,), "SAME"),
        "windows": lambda x, y: lax.reduce_window(x * y[1:], -np.inf, lax.max, (2, 2), (1, 2), "SAME"),
        "segment_sum": lambda x, y: zyxf.core.ops.segment_sum(zyxf.numpy.array([-1, 1, 1, 3]), y) * x,
        "grouped_matmul": lambda x, y: lax.ragged_dot(
            x, lax.broadcast(y, (2,)) * x[:2, :1, None], np.array([1, 2])
        ),
        "barrier": lambda x, y: lax.mul(*lax.optimization_barrier((x, y[1:]))),
        "checkpoint": zyxf.checkpoint(lambda x, y: named_sine(x @ y)),
        "complex": lambda x, y: (
            lax.abs(lax.exp(z := lax.complex(x, y[1:])) + 1j) * lax.imag(z * z) + lax.real(z)
        ),
        "custom_jvp": lambda x, y: zyxf.nn.relu(x - y[1:]) * x,
    }
    return unary | binary | arrays | others


def smooth_point(dtype):
    """No ties, and nothing near a kink or the edge of a domain."""
    values = np.random.default_rng(3).permutation(np.linspace(0.11, 0.93, 28) ** 1.1).astype(dtype)
    return values[:12].reshape(X.shape), values[12:].reshape(Y.shape)


def primitives_in(graph):
    nested = (primitives_in(body) for node in graph.nodes for body in subgraphs(node.params))
    return {node.primitive for node in graph.nodes}.union(*nested)


def test_the_sweeps_reach_every_differentiable_primitive():
    graph = zyxf.jit(lambda *args: [f(*args) for f in differentiable_functions().values()]).trace(X, Y)
    missed = {primitive.name for primitive in set(JVP_RULES) - primitives_in(graph.closed.graph)}
    # Each of these lacks a mode, or is inlined in a graph, and has tests of its own.
    attention = {"attention", "attention_gradients", "attention_tangent"}
    collectives = {"all_gather", "all_reduce", "all_to_all", "ppermute", "psum_scatter"}
    of_meshes = {"assume_invariant", "pvary", "sharding_constraint", "to_global", "to_local"}
    assert missed <= {
        "associative_scan",
        "bitcast",
        "custom_linear",
        "effect_callback",
        "external",
        "jit",
        "match",
        "match_tangent",
        "pure_callback",
        "routine",
        "user_kernel",
        "while",
        *attention,
        *collectives,
        *of_meshes,
    }


def test_linear_primitives_transpose_and_nested_ones_have_partial_evaluation():
    for f in differentiable_functions().values():
        linear = zyxf.eval_shape(lambda *args, f=f: zyxf.linearize(f, *args)[1], X, Y).graph
        tangents = set(linear.inputs[-2:])
        for node in linear.nodes:
            if tangents.intersection(node.operands):
                tangents.update(node.results)
                assert node.primitive in TRANSPOSE_RULES, f"{node.primitive} has no transpose rule"
    for primitive in PRIMITIVES.values():
        if primitive.several_results and not isinstance(primitive, Callback | UserKernel):
            # Five are recorded whole, and partial evaluation takes six others out of a linear part.
            assert primitive in PARTIAL_EVAL_RULES or primitive in (
                calls.CUSTOM_LINEAR,
                calls.ROUTINE,
                calls.EXTERNAL,
                ATTENTION_TANGENT,
                GROUPED_MATMUL,
            ), f"{primitive} has no partial-evaluation rule"
            is_inlined = primitive in (calls.CUSTOM_JVP, calls.NAMED, ATTENTION, ATTENTION_GRADIENTS, MATCH)
            is_inlined |= primitive is ASSOCIATIVE_SCAN
            assert primitive in TRANSPOSE_RULES or is_inlined, f"{primitive} has no transpose rule"


@pytest.mark.parametrize("name", differentiable_functions())
def test_derivatives_agree_with_finite_differences(name, host):
    with zyxf.enable_x64():
        check_grads(differentiable_functions()[name], smooth_point(np.float64), 2, atol=1e-7, rtol=1e-7)


@pytest.mark.parametrize("name", differentiable_functions())
def test_vmap_equals_a_loop_for_every_choice_of_axes(name, host):
    f = differentiable_functions()[name]
    lanes = [[zyxf.numpy.asarray(v) for v in (x, x[::-1] * 0.9)] for x in smooth_point(np.float32)]
    for in_axes in itertools.product([None, 0, 1, 2], repeat=2):
        looped = [f(*(x[0 if axis is None else i] for x, axis in zip(lanes, in_axes))) for i in range(2)]
        stacks = [x[0] if axis is None else np.stack(x, axis) for x, axis in zip(lanes, in_axes)]
        for out_axis in range(looped[0].ndim + 1):
            mapped = zyxf.vmap(f, in_axes, out_axis, axis_size=2)(*zyxf.device_put(stacks))
            assert_close(mapped, np.stack(looped, out_axis), label=f"{in_axes} to {out_axis}")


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

        results = {name: slopes(getattr(m.lax, name)) for name in BINARY}
        if m is not zyxf:
            # x**0 is flat at 0, where JAX's slope is NaN.
            results["pow"] = results["pow"].at[0, 0, 0].set(0)
        return results

    check(program, POINTS, POINTS)


def test_array_derivatives_in_both_modes():
    def program(m, x, y):
        def both_modes(f):
            result, tangent = m.jvp(f, (x, y), (X[::-1], Y.T))
            return tangent, m.vjp(f, x, y)[1](sample(result.shape, np.int8).astype(np.float32))

        return {name: both_modes(lambda x, y, f=f: f(m, x, y)) for name, f in ARRAY_FUNCTIONS.items()}

    check(program, X, Y)


@pytest.mark.slow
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
