"""Inputs on which a textbook formula overflows, cancels or divides by zero, though the result is ordinary."""

import math
from math import inf, nan

import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo

import zyxf
from zyxf import lax, nn, ops, optim
from zyxf import numpy as jnp


def maker(dtype):
    return lambda *values, times=1: np.array(values * times, dtype)


f32, f16, b16, c64, i32 = map(maker, (np.float32, np.float16, bfloat16, np.complex64, np.int32))
NAMES = {"jnp": jnp, "lax": lax, "nn": nn, "ops": ops, "optim": optim, "grad": zyxf.grad, "inf": inf}
NAMES |= {"hessian": zyxf.hessian, "array": jnp.array}
ONES, MANY_ONES = b16(1, times=600), f16(1, times=2**17)

# Each is an expression, its `x`, and the right value.
COMMON = [
    ("grad(jnp.hypot)(*x)", f32(1e25, 1e25), 0.5**0.5),
    ("jnp.sqrt(x)", c64(3e38 + 3e38j), np.sqrt(3e38 + 3e38j)),
    ("nn.standardize(x)", b16(20, 20.25, 20.5, 20.75), np.array([-3, -1, 1, 3]) / 5**0.5),
    ("grad(lambda s: jnp.logaddexp(nn.logsumexp(s + x), s))(0.5)", f32(-inf, -inf), 1),
    ("grad(lambda v: ops.segment_prod(v, array([0, 0, 1, 1]), 2).sum())(x)", f32(2, 3, 0, 5), [3, 2, 5, 0]),
    ("jnp.inf * (x > 0)", f32(-1, 1), [0, inf]),
]
OTHERS = [
    # Masks and zero weights.
    ("x * False", f32(inf, nan), 0),
    ("grad(lambda v: (jnp.log(x) * (x > 0) * v).sum())(1.0)", f32(0, math.e), 1),
    ("grad(lambda b: nn.logsumexp(x, b=b))(array([1.0, 0, 0]))", f32(0, 1, 1000), [1, math.e, 0]),
    ("grad(lambda v: lax.cumlogsumexp(v)[-1])(x)", f32(-inf, -inf, 1), [0, 0, 1]),
    ("grad(jnp.logaddexp, (0, 1))(*x)", f32(inf, inf), 0.5),
    ("grad(lambda v: v.var(where=v < 9))(x)", f32(1, 3, 1e30), [-1, 1, 0]),
    ("jnp.quantile(x, 0, weights=array([0, 1, 1]), method='inverted_cdf')", f32(1, 2, 3), 2),
    ("grad(jnp.std)(x)", f32(2, 2), 0),
    ("hessian(lambda v: v**1.0)(x[0])", f32(0), 0),
    ("grad(lambda v: v ** jnp.int32(0))(x[0])", f32(0), 0),
    # Infinities.
    ("jnp.quantile(x, array([0, 1]))", f32(-inf, 1, inf), [-inf, inf]),
    ("jnp.interp(array([0.0, 0.5]), jnp.arange(2.0), x)", f32(3, inf), [3, inf]),
    ("[jnp.sinc(x), nn.soft_sign(x), nn.squareplus(x)]", f32(-inf, inf), [[0, 0], [-1, 1], [0, inf]]),
    # Large and small numbers.
    ("[x.std(), *grad(jnp.std)(x)]", f32(-1e30, 1e30), [1e30, -0.5, 0.5]),
    ("[x.std(), *grad(jnp.std)(x)]", f32(-1e-30, 1e-30), [1e-30, -0.5, 0.5]),
    ("hessian(lambda v: v.std(mean=0.0))(x)[0, 0]", f32(3e25, 4e25), 16 / 1.25e27 / 2**0.5),
    ("x.reshape(3, 2).std(1)", c64(0, 6e30 + 8e30j, 0, 6 + 8j, 0, 6e-30 + 8e-30j), [5e30, 5, 5e-30]),
    ("jnp.corrcoef(x[:3], x[3:])[0, 1]", f32(1e30, 2e30, 3e30, 1e-30, 3e-30, 2e-30), 0.5),
    ("jnp.average(x, weights=x)", f32(1e30, 3e30), 2.5e30),
    ("jnp.cov(array([1.0, 3.0]), aweights=x)", f32(1e30, 1e30), 2),
    ("jnp.median(x)", f32(3e38, 3e38), 3e38),
    ("jnp.interp(0.0, x, x)", f32(-2e38, 2e38), 0),
    ("jnp.interp(x[0] / 2, array([0, 1]) * x[0], array([0.0, 1.0]))", f32(1e-20), 0.5),
    ("jnp.gradient(x)[1]", f32(-3e38, 0, 3e38), 3e38),
    ("jnp.trapezoid(x, dx=0.5)", f32(3e38, 3e38), 1.5e38),
    ("jnp.pad(x, 1, 'reflect', reflect_type='odd')[0]", f32(3e38, 3e38), 3e38),
    ("jnp.round(x, 10)", f32(1e30, 1e-12), [1e30, 0]),
    ("jnp.geomspace(*x, 3)[::2]", f32(1e-30, finfo("float32").max), [1e-30, finfo("float32").max]),
    ("jnp.kaiser(3, x[0])", f32(200), [0, 1, 0]),
    ("hessian(lambda v: jnp.hypot(*v))(x)", f32(3e25, 4e25), np.array([[16, -12], [-12, 9]]) / 1.25e27),
    ("grad(jnp.abs)(x[0])", c64(2e38 + 2e38j), (1 - 1j) / 2**0.5),
    ("[x[0] / x[1], jnp.sign(x[0])]", c64(3e38 + 3e38j, 2e38 + 2e38j), [1.5, (1 + 1j) / 2**0.5]),
    ("jnp.arctan2(*x)", c64(1e-20j, 1e10), 1e-30j),
    ("jnp.logaddexp(*x)", c64(1j, -1000 + 2j), 1j),
    # Integers that a float32 does not hold, or that would wrap around.
    ("x.var()", i32(2**30, 2**30 + 2), 1),
    ("jnp.linspace(*x, 3, dtype=int)", i32(-(2**31) + 1, 2**31 - 3), [-(2**31) + 1, -1, 2**31 - 3]),
    ("lax.pow(-1.0, x)", i32(2**30 + 1), -1),
    ("nn.log_sigmoid(x)", np.uint8([1]), -math.log1p(1 / math.e)),
    ("nn.standardize(x, epsilon=0)", np.int8([-128, 127]), [-1, 1]),
    # Long axes and intermediate values, in 16 bits.
    ("[nn.softmax(x)[0], grad(jnp.max)(x)[0]]", MANY_ONES, 2**-17),
    ("[nn.logsumexp(x) - 1, -nn.log_softmax(x)[0]]", MANY_ONES, math.log(2**17)),
    ("[nn.logmeanexp(x), jnp.average(x, weights=x)]", MANY_ONES, 1),
    ("[lax.cumlogsumexp(x)[-1], jnp.logaddexp.accumulate(x)[-1]]", ONES, 1 + math.log(600)),
    ("jnp.logaddexp.reduce(x)", ONES, 1 + math.log(600)),
    ("[jnp.add.reduceat(x, array([0])), jnp.histogram(x, 1)[0]]", ONES, 600),
    ("grad(jnp.prod)(x)[0]", b16(1 + 2**-7, times=300), (1 + 2**-7) ** 299),
    ("x**100", b16(1 + 2**-7), (1 + 2**-7) ** 100),
    ("jnp.cov(x)", f16(-100, 100, times=8), 1e4 * 16 / 15),
    ("jnp.cross(x[:2], x[2:])", f16(300, 301, 299, 300), 1),
    ("jnp.percentile(jnp.arange(1001.0), x)", b16(33), 330),
    ("jnp.logspace(*x, 4, dtype=x.dtype)[1]", b16(0, 31), 10 ** (31 / 3)),
    # Schedules and the first steps of Adam.
    ("optim.linear_schedule(0, 1, 10**8)(x)", i32(1), 1e-8),
    ("optim.cosine_decay_schedule(1, 10**5)(x)", i32(10**5 - 1), math.sin(math.pi / 2e5) ** 2),
    ("(adam := optim.adam(1, b2=1 - 1e-7, eps=0)).update(x, adam.init(x))[0]", f32(3), -1),
]


def check(cases, wrap):
    def results(operands):
        return [jnp.asarray(eval(text, NAMES | {"x": x})) for (text, _, _), x in zip(cases, operands)]

    for (text, _, expected), actual in zip(cases, wrap(results)([jnp.asarray(x) for _, x, _ in cases])):
        tolerance = 0 if actual.dtype.kind == "i" else 4 * float(finfo(actual.dtype).eps)
        np.testing.assert_allclose(np.asarray(actual).astype(complex), expected, tolerance, err_msg=text)


@pytest.mark.parametrize("case", COMMON + OTHERS, ids=lambda case: case[0])
def test_unjitted(case, host):
    check([case], lambda function: function)


@pytest.mark.parametrize(
    "cases", [COMMON, pytest.param(OTHERS, marks=pytest.mark.slow)], ids=["common", "others"]
)
def test_jitted(cases):
    check(cases, zyxf.jit)


def test_a_product_of_repeated_updates_has_the_derivatives_of_its_formula(host):
    labels = np.array([[2, 0, 2], [7, 2, 0]])
    values = jnp.asarray(np.float32([[2, 0, 3], [4, 5, 6]])[..., None] + np.float32([0, 1]))

    def scattered(values):
        return (jnp.full((3, 2), 1.5).at[labels].multiply(values) ** 2).sum()

    def written_out(values):
        return sum(((1.5 * values[labels == label].prod(0)) ** 2).sum() for label in range(3))

    for transform in zyxf.grad, zyxf.jacfwd, zyxf.hessian:
        np.testing.assert_array_equal(transform(scattered)(values), transform(written_out)(values))


def test_a_quantile_finds_its_place_among_more_elements_than_a_float32_counts(host):
    values = np.zeros(2**24 + 4, np.int8)
    values[-1] = 1
    assert jnp.quantile(values, jnp.array([0.5, 1]), method="lower").tolist() == [0, 1]


@pytest.mark.slow
def test_nanmean_counts_beyond_32_bits():
    rows = 2**12 + 1
    mean = zyxf.jit(lambda row, column: jnp.nanmean(row * column))(jnp.full(2**19, 2.0), jnp.ones((rows, 1)))
    np.testing.assert_allclose(mean, 2, rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint32])
def test_divisors_and_multiples_at_the_ends_of_a_dtype(dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.array([least, least + 1, most, most - 1, 0, 1, 6, 64, 96], dtype)
    actual = zyxf.jit(lambda x: (jnp.gcd(x[:, None], x), jnp.lcm(x[:, None], x)))(x)
    np.testing.assert_array_equal(actual, [np.gcd.outer(x, x), np.lcm.outer(x, x)])
