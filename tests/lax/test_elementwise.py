import ml_dtypes
import numpy as np
import pytest

from tests.support import check, sample
from zyxf import lax

SPECIAL = np.float32(
    [0, -0.0, 1, -1, 0.5, -0.5, 0.49999997, 1.5, 2.5, -2.5, 1e-6, 7, np.inf, -np.inf, np.nan]
)
UNARY = """abs neg sign floor ceil round is_finite square reciprocal sqrt rsqrt cbrt exp exp2 expm1 log log1p
    logistic sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc erf_inv""".split()  # noqa: SIM905
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]
ARITHMETIC = ["add", "sub", "mul", "div", "rem", "max", "min"]
BITWISE = ["bitwise_and", "bitwise_or", "bitwise_xor"]
SHIFTS = ["shift_left", "shift_right_logical", "shift_right_arithmetic"]


def test_unary_functions_at_special_values():
    def program(m, x):
        results = {name: getattr(m.lax, name)(x) for name in UNARY}
        return results, m.lax.round(x, m.lax.RoundingMethod.TO_NEAREST_EVEN), 1 / m.lax.round(x)

    check(program, SPECIAL)


def test_binary_functions_at_special_values():
    def program(m, x, y):
        results = {name: getattr(m.lax, name)(x, y) for name in [*ARITHMETIC, *COMPARISONS, "pow", "atan2"]}
        return results, {name: 1 / results[name] for name in ("max", "min")}

    check(program, SPECIAL[:, None], SPECIAL[None, :])


@pytest.mark.parametrize("dtype", [np.int8, np.uint32])
def test_integer_functions_wrap_around(dtype):
    limits = np.iinfo(dtype)
    values = np.array([0, 1, 2, 7, 8, 31, 32, -1, -7, limits.min, limits.max]).astype(dtype)

    def program(m, x, y):
        pairs = {name: getattr(m.lax, name)(x, y) for name in [*ARITHMETIC, *BITWISE, *SHIFTS, "lt"]}
        singles = ["bitwise_not", "neg", "sign", "population_count", "clz"]
        return pairs, {name: getattr(m.lax, name)(x) for name in singles}, m.lax.integer_pow(x, 5)

    check(program, values[:, None], values[None, :])


def test_powers_and_their_slopes():
    def program(m, x, n):
        def with_slope(f):
            return m.jvp(f, (x,), (m.lax.full_like(x, 1),))

        fixed = {power: with_slope(lambda x, p=power: m.lax.integer_pow(x, p)) for power in (-2, 0, 1, 7)}
        return fixed, with_slope(lambda x: m.lax.pow(x, n))

    check(program, np.float32([0, 0, -2, 1.5, 1e-12, 3]), np.int32([0, 2, 3, -2, 1, 0]))


def test_pow_of_integers():
    bases, exponents = np.int32([0, 0, 1, -1, 2, -3]), np.int32([0, 64, 100, 101, 30, 5])
    assert lax.pow(bases, exponents).tolist() == (bases**exponents).tolist()


def test_nextafter_steps_one_bit():
    def program(m, x, y):
        pairs = [(x, y), (x.astype(np.float16), y.astype(np.float16))]
        stepped = [m.lax.nextafter(*pair) for pair in pairs]
        return [m.lax.bitcast_convert_type(s, f"int{8 * s.dtype.itemsize}") for s in stepped]

    numbers = SPECIAL[~np.isnan(SPECIAL)]
    check(program, numbers[:, None], numbers[None, :])
    assert np.isnan(lax.nextafter(1.0, np.nan))


def test_selection_and_its_gradients():
    def program(m, low, x, high, which):
        lax = m.lax
        return {
            "clamp": lax.clamp(low, x, high),
            "clamp slopes": m.grad(lambda *xs: lax.clamp(*xs).sum(), (0, 1, 2))(low, x, high),
            "clamp to NaN": lax.clamp(np.nan, x, high),
            "clamp integers": lax.clamp(0, which, 2),
            "select": lax.select(which > 0, x, low),
            "scalar select": lax.select(False, x, low),
            "select_n": lax.select_n(which, low, x, high),
            "stop_gradient": m.grad(lambda x: (lax.stop_gradient({"x": x})["x"] * x).sum())(high),
        }

    low, x = np.float32([1, 1, 1, 1, 1, 3, 2, 1]), np.float32([0, 1, 1.5, 2, 3, 2.5, 3, np.nan])
    check(program, low, x, np.full(8, 2, np.float32), np.int32([-1, 0, 1, 2, 3, 1, 0, 2]))


def test_conversions():
    def program(m, x, octets):
        convert, bitcast = m.lax.convert_element_type, m.lax.bitcast_convert_type
        return {
            "values": [convert(x, dtype) for dtype in (bool, np.int8, np.uint32, ml_dtypes.bfloat16)],
            "host": [convert(300, np.int8), convert(2**31, np.uint32), convert(np.float64(2**24 + 1), int)],
            "same width": bitcast(x, np.int32),
            "narrower": bitcast(x, np.uint8),
            "wider": bitcast(octets, np.int32),
            "weak": [m.lax.add(1.0, 2.0), m.lax.shift_right_logical(-1, 3), m.lax.round(2.5)],
        }

    check(program, np.float32([0, -1.5, 300, -300, 5e9, np.inf, np.nan]), sample((3, 4), np.int8))


def test_a_narrowed_dtype_warns_at_the_callers_line():
    with pytest.warns(UserWarning, match="float64 is narrowed to float32.*ZYXF_ENABLE_X64") as caught:
        assert lax.convert_element_type(1, np.float64).dtype == np.float32
    assert caught[0].filename == __file__
