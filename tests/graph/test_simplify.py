import itertools

import jax
import numpy as np
import pytest

import zyxf
from tests.support import BINARY_OPS, DTYPES, FLOATS, assert_close, sample
from zyxf import lax
from zyxf.graph import dtypes
from zyxf.graph import primitives as prim
from zyxf.graph.builder import GraphBuilder
from zyxf.graph.evaluator import evaluate, evaluate_primitive
from zyxf.graph.nodes import PRIMITIVES
from zyxf.graph.scalar_ops import SELECT, ScalarOp
from zyxf.graph.simplify import simplify

SPECIAL = np.float32([0, -0.0, 1, -3, 1e-30, 3e38, np.inf, -np.inf, np.nan])
EXTREME_INTEGERS = np.int32([0, 1, -1, 7, 2**31 - 1, -(2**31)])
SCALAR_OPS = [op for op in PRIMITIVES.values() if isinstance(op, ScalarOp) and op is not SELECT]


def graph_of(function, *args):
    return zyxf.jit(function).trace(*args).closed.graph


def names(graph):
    return [node.primitive.name for node in graph.nodes]


def assert_identical(actual, expected):
    assert_close(actual, expected, tolerance=0)
    if actual.dtype in FLOATS:
        assert (np.signbit(actual) == np.signbit(expected))[actual == 0].all()


def simplified_names(function, *args):
    """The primitives that are left of `function`, once its results are shown to be unchanged."""
    graph = graph_of(function, *args)
    simpler = simplify(graph)
    for actual, expected in zip(evaluate(simpler, args), evaluate(graph, args), strict=True):
        assert_identical(actual, expected)
    return names(simpler)


def folded(primitive, constants, **params):
    builder = GraphBuilder()
    operands = [builder.full(constant, constant.dtype, (2,)) for constant in constants]
    graph = simplify(builder.finish([], [builder.emit(primitive, *operands, **params)]))
    assert names(graph) == ["constant", "broadcast"]
    return evaluate(graph, [])[0]


@pytest.mark.parametrize("dtype", DTYPES)
def test_scalar_ops_fold(dtype):
    values = (np.float32([-0.0, 0.75, np.inf]) if dtype in FLOATS else np.int32([0, 3, -1])).astype(dtype)
    for op in SCALAR_OPS:
        if dtypes.kind(np.dtype(dtype)) in op.kinds:
            for constants in itertools.product(values, repeat=1 + (op.name in BINARY_OPS)):
                (expected,) = evaluate_primitive(op, [np.full(2, constant) for constant in constants], {})
                assert_identical(folded(op, constants), expected)


def test_casts_fold_to_jaxs_values():
    with np.errstate(over="ignore"):
        floats = [np.float32([-1.5, 300, 5e9, -np.inf, np.nan]).astype(dtype) for dtype in FLOATS]
    sources = floats + [np.int64([0, -1, 300]).astype(dtype) for dtype in DTYPES if dtype not in FLOATS]
    with jax.enable_x64(True):
        expected = jax.jit(lambda xs: [[x.astype(dtype) for dtype in DTYPES] for x in xs])(sources)
    for source, row in zip(sources, expected):
        for dtype, values in zip(DTYPES, row):
            actual = [folded(prim.CAST, [x], dtype=np.dtype(dtype), weak=False)[0] for x in source]
            assert_identical(np.array(actual), np.asarray(values))


def test_equal_nodes_are_shared_and_dead_ones_dropped():
    def function(x):
        lax.exp(x)
        return lax.sin(x) + lax.sin(x), lax.sin(x * 1.0)

    assert "exp" not in names(graph_of(function, SPECIAL))
    assert simplified_names(function, SPECIAL) == ["sin", "add"]


def test_constants_are_shared_by_their_bits():
    assert simplified_names(lambda x: (x * 0.0, x * -0.0, x * np.nan, x * np.nan), SPECIAL).count("mul") == 3


IDENTITIES = [
    lambda x: x * 1,
    lambda x: x / 1,
    lambda x: x - 0,
    lambda x: x + -0.0,
    lambda x: lax.pow(x, 1.0),
    lambda x: lax.neg(-x),
    lambda x: lax.select(x > 0, x, x),
    lambda x: lax.select((x > 0) | True, x, -x),
    lambda x: x.reshape(3, 3).T.T.reshape(9),
    lambda x: x[::-1][::-1],
    lambda x: x[None].max(0),
    lambda x: lax.concatenate([x[:0], x], 0),
    lambda x: lax.concatenate([-x, x], 0)[1:][8:],
    lambda x: lax.pad(x, 1.0, [(0, 0, 0)]),
]


@pytest.mark.parametrize("function", IDENTITIES)
def test_identities_vanish(function):
    assert simplified_names(function, SPECIAL) == []


@pytest.mark.parametrize(
    ("function", "kept"),
    [
        (lambda x: x * 0, "mul"),
        (lambda x: x + 0, "add"),
        (lambda x: x - -0.0, "sub"),
        (lambda x: 0 - x, "sub"),
        (lambda x: x - x, "sub"),
        (lambda x: x / x, "div"),
        (lambda x: x / 3, "div"),
        (lambda x: x / 4, "mul"),
        (lambda x: x == x, "eq"),
        (lambda x: x.astype(np.float16).astype(np.float32), "cast"),
    ],
)
def test_special_floats_are_kept(function, kept):
    assert kept in simplified_names(function, SPECIAL)


def test_integers_wrap_around():
    def function(x):
        return x + 1 > x, lax.div(x * 2, 2), x.astype(np.int8).astype(np.int32)

    assert {"lt", "div", "cast"} <= set(simplified_names(function, EXTREME_INTEGERS))
    assert simplified_names(lambda x: x * 0 + x + 0, EXTREME_INTEGERS) == []


def test_work_moves_before_a_broadcast():
    left = simplified_names(lambda x: lax.exp(lax.broadcast(x, (5,))) * 2, sample(3))
    assert (left[0], left[-1]) == ("exp", "broadcast")


def test_a_long_chain_of_slices_and_concatenations():
    def queue(items, x):
        for _ in range(600):
            items = lax.concatenate([items[1:], x], 0)
        return items[:1]

    assert "slice" in simplified_names(queue, sample(700), sample(1))
