"""Every scalar op and cast, in every dtype, on the values where C and NumPy like to differ."""

import itertools

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import lacks_float64
from tests.lower.harness import assert_same_bits, check_kernels
from tests.support import BINARY_OPS, DTYPES, FLOATS, INTEGERS, TOLERANCES
from zyxf.core import ops
from zyxf.graph import dtypes
from zyxf.graph.nodes import PRIMITIVES
from zyxf.graph.scalar_ops import ScalarOp

EXACT = {*BINARY_OPS, "neg", "abs", "sign", "floor", "ceil", "rint", "sqrt", "not", "select"}
EXACT -= {"pow", "atan2"}
OPS = [op for op in PRIMITIVES.values() if isinstance(op, ScalarOp) and op.name != "stop_gradient"]
# Some devices lack float64, and then still test the rest.
SETS_OF_DTYPES = pytest.mark.parametrize(
    "chosen",
    [[np.bool_, *INTEGERS], [dtype for dtype in FLOATS if dtype != np.float64], [np.float64]],
    ids=["integers", "floats", "float64"],
)


@pytest.fixture(autouse=True)
def x64():
    with zyxf.enable_x64():
        yield


def awkward(dtype):
    if dtype in FLOATS:
        numbers = [
            0.0,
            -0.0,
            1,
            -1,
            0.5,
            -2.5,
            1.5,
            3,
            1e-3,
            0.999,
            20,
            -90,
            255.5,
            6e4,
            2.0**31,
            -(2.0**63),
            3e38,
        ]
        with np.errstate(over="ignore"):
            return np.array([*numbers, np.inf, -np.inf, np.nan, 0.1]).astype(dtype)
    if dtype is np.bool_:
        return np.array([False, True, True, False, True])
    limits = np.iinfo(dtype)
    small = np.array([0, 1, 2, 7, -1, -7, limits.bits - 1, limits.bits, 100]).astype(dtype)
    return np.concatenate([small, np.array([limits.min, limits.max], dtype)])


def pairs(dtype):
    return tuple(np.array(side, dtype) for side in zip(*itertools.product(awkward(dtype), repeat=2)))


def applying(chosen):
    def program(x, y):
        def operands(op):
            return (ops.lt(x, y), x, y) if op.name == "select" else (x, y) if op.name in BINARY_OPS else (x,)

        return {
            op.name: ops.elementwise(op, *operands(op)) for op in chosen if dtypes.kind(x.dtype) in op.kinds
        }

    return program


def check_each_dtype(chosen, case, compare=assert_same_bits):
    """`case(dtype)` gives a function and its arguments. A compile is the cost, so all share a program."""
    cases = {np.dtype(dtype).name: case(dtype) for dtype in chosen}

    def program(arguments):
        return {name: function(*arguments[name]) for name, (function, _) in cases.items()}

    check_kernels(program, {name: arguments for name, (_, arguments) in cases.items()}, compare=compare)


@SETS_OF_DTYPES
def test_exact_ops(chosen):
    check_each_dtype(chosen, lambda dtype: (applying([op for op in OPS if op.name in EXACT]), pairs(dtype)))


def relatively_close(actual, expected, tolerance, label):
    smallest = float(zyxf.numpy.finfo(expected.dtype).tiny)
    wide = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_allclose(*wide, rtol=TOLERANCES[expected.dtype.name] / 4, atol=smallest, err_msg=label)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", FLOATS)
def test_rounded_ops(dtype):
    check_kernels(
        applying([op for op in OPS if op.name not in EXACT]), *pairs(dtype), compare=relatively_close
    )


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_no_lane_disturbs_another(dtype):
    """A driver's vector functions branch on all their lanes at once, so these mix every magnitude."""
    random = np.random.default_rng(0)
    numbers = random.normal(size=1500) * np.repeat([1, 20, 1], 500)
    numbers[1000:] *= 10 ** random.uniform(-30, 30, 500)
    numbers = np.concatenate([numbers.astype(dtype), random.choice(awkward(dtype), 548)])
    x, y = random.permutation(numbers), random.permutation(numbers)
    check_kernels(
        applying([op for op in OPS if op.name not in EXACT - {"rem"}]), x, y, compare=relatively_close
    )


def test_the_functions_that_are_written_here_are_within_a_few_ulps():
    def within_ulps(actual, expected, tolerance, label):
        assert (np.abs(actual - expected) <= 6 * np.spacing(np.abs(expected))).all(), label

    def program(x, unit, wide_unit):
        lax = zyxf.lax
        return (
            lax.exp(x * 8.5),
            lax.tanh(x),
            lax.tanh(x * 1e-6),
            lax.logistic(x),
            lax.sin(x),
            lax.cos(x),
            lax.sin(x * 999),
            lax.cos(x * 999),
            lax.erf_inv(unit),
            lax.erf_inv(wide_unit),
        )

    x = np.linspace(-10.4, 10.4, 40001)
    check_kernels(
        program,
        x.astype(np.float32),
        np.tanh(x * 0.8).astype(np.float32),
        np.tanh(x * 1.7),
        compare=within_ulps,
    )


def every_cast(dtype):
    others = [other for other in DTYPES if other != np.float64 or not lacks_float64()]

    def program(x):
        casts = {np.dtype(other).name: ops.cast(x, np.dtype(other)) for other in others}
        alike = [
            np.dtype(o) for o in DTYPES if np.dtype(o).itemsize == x.itemsize and np.bool_ not in (o, dtype)
        ]
        return casts, {
            other.name: ops.bitcast(x[1:9], other) for other in alike if not dtypes.is_float(other)
        }

    return program, (awkward(dtype),)


@SETS_OF_DTYPES
def test_casts(chosen):
    check_each_dtype(chosen, every_cast)


def choice_of_literals(dtype):
    numbers = awkward(dtype)
    if dtype in FLOATS:
        limits = zyxf.numpy.finfo(dtype)
        extremes = [
            limits.max,
            limits.tiny,
            limits.smallest_subnormal,
            1 + limits.eps,
            1 / 3,
            1e16 if limits.bits > 16 else 7,
        ]
        numbers = np.concatenate([numbers, np.array(extremes, dtype)])

    def program(position):
        chosen = ops.full(position.shape, numbers[0], numbers.dtype)
        for place, number in enumerate(numbers):
            chosen = ops.select(ops.eq(position, place), ops.full((), number, numbers.dtype), chosen)
        return chosen

    return program, (np.arange(len(numbers)),)


@SETS_OF_DTYPES
def test_literals_in_source_are_exact(chosen):
    check_each_dtype(chosen, choice_of_literals)


def test_a_product_is_rounded_before_it_is_added():
    x = np.float32(1e10) * np.linspace(1, 2, 1001, dtype=np.float32)
    check_kernels(lambda x, y: x * 0.3 - y, x, x * np.float32(0.3), compare=assert_same_bits)


def test_comparisons_see_16_bit_values_as_they_would_be_stored():
    x = np.linspace(0, 1, 64 * 50).reshape(64, 50).astype(FLOATS[1])
    check_kernels(lambda x: ((x / 3).argmax(0), x / 3 == (x / 3).max(0)), x)


def test_a_saturated_tanh_has_no_gradient():
    x = np.array([-np.inf, -50, -11, 11, 50, np.inf], np.float32)
    check_kernels(zyxf.vmap(zyxf.grad(jnp.tanh)), x, tolerance=0)


@pytest.mark.parametrize("count", [3, 64])
def test_an_extreme_gives_a_nan_the_sign_that_it_had(count):
    """`top_k` puts a NaN with its sign bit set last, and any other first."""
    x, y = (
        np.resize(np.float32([np.nan, -1.5, 2.5]), count),
        np.resize(np.float32([-1.5, np.nan, np.nan]), count),
    )
    for result in zyxf.jit(lambda x, y: (zyxf.lax.min(x, y), zyxf.lax.max(x, y)))(x, y):
        assert np.isnan(result).all() and not np.signbit(np.asarray(result)).any()
