import operator

import jax
import ml_dtypes
import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.support import DTYPES, JAX_IS_REFERENCE, check, sample

SPECIAL = np.array([0.0, -0.0, 1, -1, 0.1, 0.5, 1.5, -2.5, 7, np.inf, -np.inf, np.nan], np.float32)
INTEGERS = np.array([0, 1, -1, 7, -7, 3, -3, 33, -(2**31), 2**31 - 1], np.int32)
FLAGS = np.array([True, False])

EXACT = """abs negative positive sign square reciprocal fabs floor ceil trunc rint round signbit isnan isinf
    isfinite isposinf isneginf logical_not real imag conj nan_to_num"""
TRANSCENDENTAL = """sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh
    tanh arcsinh arccosh arctanh deg2rad rad2deg"""
COMPARISONS = "equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor"
ARITHMETIC = "add subtract multiply divide floor_divide remainder fmod power maximum minimum"


def apply_each(names):
    return lambda m, *args: {name: getattr(m.numpy, name)(*args) for name in names.split()}


@pytest.mark.parametrize(
    ("names", "x"),
    [
        (f"{EXACT} {TRANSCENDENTAL}", SPECIAL),
        (f"{EXACT} invert sqrt", INTEGERS),
        ("abs positive square floor trunc rint signbit isfinite invert logical_not exp", FLAGS),
        ("abs negative sign signbit invert", np.array([0, 1, 200], np.uint8)),
        ("abs trunc signbit nan_to_num isinf log2", SPECIAL.astype(ml_dtypes.bfloat16)),
        # A later JAX's log2 keeps a weak type.
        ("abs square rint imag exp exp2" + " log2" * JAX_IS_REFERENCE, 2),
    ],
    ids=["float32", "int32", "bool", "uint8", "bfloat16", "weak"],
)
def test_unary(names, x):
    check(apply_each(names), x)


@pytest.mark.parametrize(
    ("names", "x"),
    [
        (f"{ARITHMETIC} {COMPARISONS} copysign hypot logaddexp arctan2 isclose", SPECIAL),
        (f"{ARITHMETIC} bitwise_and bitwise_or bitwise_xor left_shift right_shift", INTEGERS),
        ("divmod power right_shift", np.array([0, 1, 3, 200], np.uint8)),
        ("add multiply divide floor_divide power maximum less bitwise_xor left_shift", FLAGS),
    ],
    ids=["float32", "int32", "uint8", "bool"],
)
def test_binary_on_every_pair(names, x):
    check(apply_each(names), x[:, None], x)


def test_zeros_keep_their_sign():
    def program(m, x):
        results = [
            getattr(m.numpy, name)(x) for name in ("negative", "abs", "trunc", "ceil", "round", "sign")
        ]
        return m.numpy.signbit(m.numpy.stack([*results, x % 2, m.numpy.copysign(0, x)]))

    check(program, np.array([0.0, -0.0, 0.25, -0.25, -2], np.float32))


def test_derivatives_at_kinks():
    def program(m, x, y):
        jnp = m.numpy
        functions = {name: getattr(jnp, name) for name in ("maximum", "remainder", "fmod", "floor_divide")}
        functions |= {name: getattr(jnp, name) for name in ("hypot", "copysign", "logaddexp")}
        functions["clip"] = lambda x, y: jnp.clip(x, y, 1)
        functions["where"] = lambda x, y: jnp.where(x > y, abs(x), y**2)
        return {name: m.vmap(m.grad(f, (0, 1)))(x, y) for name, f in functions.items()}

    points = np.array([0, 1, -1, 2.5], np.float32)
    check(program, np.repeat(points, 4), np.tile(points, 4))


def test_logaddexp_has_smooth_derivatives_at_a_tie():
    def program(m, x):
        slope = m.grad(lambda x: m.numpy.logaddexp(x, 0))
        return m.vmap(slope)(x), m.vmap(m.grad(slope))(x)

    check(program, np.array([0, 100, -100, -np.inf], np.float32))


def test_powers():
    def program(m, x, n):
        return {
            "known": (x**0, x**3, x**-2, n**2, n ** np.int32(3)),
            "integer array": (x**n, 2.0**n, 2**n, x.astype("float16") ** n),
            "float": (x**0.5, n**2.0),
            "gradient": m.grad(lambda x: (x**2 + x**n).sum())(x),
        }

    check(program, np.array([0, -2, 1.5], np.float32), np.array([2, 3, 0], np.int8))


def test_options():
    def program(m, x, special):
        jnp = m.numpy
        return {
            "round": (jnp.round(x, 2), jnp.round(x * 100, -1), round(x), round(x, 1)),
            "round float16": jnp.round((x * 1000).astype("float16"), 3),
            "clip": (jnp.clip(x, 0), x.clip(max=0.5), jnp.clip(x, x[0], 0.2), jnp.clip(x.astype(int), 0.5)),
            "nan_to_num": jnp.nan_to_num(special, nan=1, posinf=2, neginf=3),
            "isclose": (jnp.isclose(special, special, equal_nan=True), jnp.isclose(x, 0, atol=0.3)),
            "allclose": (jnp.allclose(x, x + 1e-7), jnp.allclose(x, x + 1)),
            "array_equal": (jnp.array_equal(x, x[0]), jnp.array_equal(special, special, True)),
            "where": (jnp.where(x, 1, 2.0), jnp.where(x[0] > 0, x, 0), jnp.where(True, x[:0], 1)),
        }

    check(program, sample((3, 5)), SPECIAL)


def test_operators_and_their_reflections():
    names = [
        "add",
        "sub",
        "mul",
        "truediv",
        "floordiv",
        "mod",
        "pow",
        "and_",
        "or_",
        "xor",
        "lshift",
        "rshift",
    ]
    names += ["eq", "ne", "lt", "le", "gt", "ge"]

    def program(m, x):
        functions = {name: getattr(operator, name) for name in names}
        results = {name: m.numpy.stack([f(x, 3), f(3, x)]) for name, f in functions.items()}
        return results, -x, +x, ~x, abs(x), divmod(-7, x), np.ones(3, np.int8) + x, np.float16(2) * x

    check(program, np.array([1, 3, 5], np.int8))


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype")
@pytest.mark.parametrize("x64", [False, True])
def test_promotion_of_every_pair(x64):
    def types(m):
        with m.enable_x64(x64):
            operands = [*(np.ones(2, dtype) for dtype in DTYPES), 1, 1.0]
            results = m.eval_shape(
                lambda *xs: [[x * y for y in xs] + [x / 2, x // 2, m.numpy.sin(x)] for x in xs], *operands
            )
            named = [m.numpy.result_type(x, y) for x in [*operands, int, float] for y in DTYPES]
            joined = [m.numpy.promote_types(x, y) for x in DTYPES for y in DTYPES]
        return [(x.dtype, x.weak_type) for row in results for x in row], named, joined

    assert types(zyxf) == types(jax)


def test_a_python_integer_may_fill_an_unsigned_dtype():
    assert jnp.uint32(6) & 0xFFFFFFFC == 4


def test_foreign_operands_get_their_turn():
    class Foreign:
        def __radd__(self, other):
            return "reflected"

    x = jnp.ones(2)
    assert x + Foreign() == "reflected"
    assert (x == "text", x != "text") == (False, True)
