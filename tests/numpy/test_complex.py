"""Complex and float8 arrays, un-jitted and as kernels."""

import jax
import ml_dtypes
import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
import zyxf.scipy
from tests.lower.harness import assert_same_bits, check_kernels
from tests.support import JAX_IS_REFERENCE, assert_close, assert_trees_close, check, check_unjitted, sample
from zyxf import lax
from zyxf.graph.dims import named
from zyxf.test_util import check_grads

FUNCTIONS = """sqrt exp expm1 log log1p sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh
    arctanh sign abs angle conj reciprocal square log2 isfinite isnan""".split()  # noqa: SIM905
FLOAT8 = [
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e5m2,
    ml_dtypes.float8_e4m3fnuz,
    ml_dtypes.float8_e5m2fnuz,
]


def draw(*shape, seed=0):
    return sample(shape, seed=seed) + 1j * sample(shape, seed=seed + 100)


def functions(m, z, w):
    return {"power": z**w, "cube": z**3, "quotient": z / w} | {n: getattr(m.numpy, n)(z) for n in FUNCTIONS}


def array_functions(m, z, w):
    jnp, index = m.numpy, np.int32([2, 0, 2])
    return {
        "scalars": (z * 2.5 + 1j, z.real * 1j, jnp.asarray(2 - 1j), jnp.array([1, 2j]), jnp.ones(2, complex)),
        "moved": jnp.concatenate([jnp.pad(z.T[::-1], 1, constant_values=1j), jnp.pad(w.T, 1)]),
        "totals": (z.sum(0), z.mean(), z.var(1), z.prod(1), z.cumsum(1), z.cumprod(1)),
        "products": (z @ w.T, jnp.vdot(z, w), jnp.vecdot(z, w), z.real @ w.T),
        "picked": (z[index], z.at[index].add(w), z.at[1].multiply(w[0]), jnp.where(z.real > 0, z, 0)),
        "compared": (z == z.conj(), z != w, jnp.isclose(z, z + 1e-7), (z - z.real).astype(bool), z.round(1)),
        "convolved": m.lax.conv(z[None], w[None, :, :2], (1,), "SAME"),
        "scan": m.lax.scan(lambda carry, row: (carry * row, abs(carry)), z[0], w),
        "cond": m.lax.cond(z[0, 0].real > 0, jnp.conj, jnp.negative, w),
        "callback": m.pure_callback(lambda a: np.asarray(a)[::-1] * 1j, z, z),
        "batched": m.vmap(lambda a, b: m.lax.complex(a.imag, b.real), (0, None))(z, w[0]),
    }


def orderings(m, z, w):
    jnp, index = m.numpy, np.int32([2, 0, 2])
    return {
        "compared": (z < w, z <= w, z > 0, z >= w),
        "chosen": (jnp.maximum(z, w), m.lax.min(z, w), jnp.fmax(z, w), m.nn.relu(z)),
        "extremes": (z.max(), z.min(0), jnp.ptp(z, 1), jnp.max(z - np.inf, 1), jnp.nanmin(z)),
        "masked": jnp.max(z, 1, where=w.imag > 0, initial=-1j),
        "running": (m.lax.cummax(z, 1), m.lax.cummin(z, 1, reverse=True)),
        "updated": (z.at[index].max(w), z.at[index].min(w)),
        "sorted": (jnp.sort(z), jnp.searchsorted(jnp.sort(z[0]), w)),
        "normalised": (m.nn.softmax(z), m.nn.logsumexp(z, 1)),
        "signed": m.scipy.special.logsumexp(z, 1, return_sign=True),
        # A later JAX has no derivative of a complex maximum.
        "slopes": m.grad(lambda z: abs(jnp.maximum(z, w) + z.min(0) + 0.5).sum())(z)
        if JAX_IS_REFERENCE
        else None,
        "normal": m.vmap(lambda key: m.random.normal(key, (3,), complex))(m.random.split(m.random.key(0))),
    }


@pytest.mark.slow
def test_order_is_by_real_and_then_imaginary_part():
    check(orderings, draw(3, 5).round(), draw(3, 5, seed=1).round())


@pytest.mark.parametrize("compare", [check_unjitted, pytest.param(check, marks=pytest.mark.slow)])
def test_order_with_nan(compare):
    def program(m, z, w):
        return z < w, z >= w, m.numpy.maximum(z, w).real, m.numpy.minimum(z, w).imag

    z = np.complex64([1, complex(1, np.nan), complex(np.nan, 0), 2j, 3])
    compare(program, z[:, None], z)
    spread = zyxf.jit(lambda z: jnp.isnan(jnp.append(lax.cummax(z), z.min())))
    assert spread(z[np.int32([0, 1, 4])]).tolist() == [False, True, True, True]


@pytest.mark.slow
def test_angles_sigmoids_bytes_and_initialisers():
    def program(m, z, w):
        jnp, init, key = m.numpy, m.nn.initializers, m.random.key(0)
        return {
            "functions": (
                jnp.arctan2(z, w),
                m.nn.sigmoid(z),
                m.scipy.special.gamma(z),
                jnp.log2(z * 0).real,
                jnp.log10(z * 0).imag,
            ),
            "slopes": m.grad(lambda z, w: abs(m.lax.atan2(z, w) * m.lax.logistic(z)).sum(), (0, 1))(z, w),
            "bytes": (z.view("uint8"), z.real.view("complex64"), z.byteswap().view("int32")),
            "drawn": [f()(key, (3, 2), np.complex64) for f in (init.he_normal, init.he_uniform, init.normal)],
        }

    check(program, draw(3, 4), draw(3, 4, seed=1))


def test_clip_refuses_complex_numbers():
    with pytest.raises(ValueError, match="Complex numbers have no range"):
        jnp.clip(jnp.ones(2), 0, 1j)


def test_values_are_jaxs():
    check_unjitted(functions, draw(40), draw(40, seed=1))
    check_unjitted(array_functions, draw(3, 5), draw(3, 5, seed=1))


@pytest.mark.slow
def test_kernels_give_jaxs_values():
    check(array_functions, draw(3, 5), draw(3, 5, seed=1))


@pytest.mark.slow
def test_functions_as_kernels_on_their_branch_cuts_and_far_from_1():
    cuts = [complex(x, y) for x in (-3, -0.5, 0.5, 3) for y in (0.0, -0.0)]
    z = np.complex64([*draw(30), *cuts, *(complex(z.imag, z.real) for z in cuts), 1e-6 + 2e-6j, 30 - 2j])
    with np.errstate(all="ignore"):
        expected = functions(type("m", (), {"numpy": np}), z.astype(np.complex128), np.complex128(0.5 - 1j))
    for name, actual in zyxf.jit(lambda z: functions(zyxf, z, 0.5 - 1j))(z).items():
        np.testing.assert_allclose(actual, expected[name], rtol=1e-5, err_msg=name)
    huge = np.complex64([3e30 + 4e30j, 3e-30 + 4e-30j])
    size, ratio = zyxf.jit(lambda z: (abs(z), z / z.conj()))(huge)
    np.testing.assert_allclose(size, [5e30, 5e-30], rtol=1e-6)
    assert_close(ratio, np.complex64([-0.28 + 0.96j] * 2))


def test_derivatives_follow_jaxs_conventions():
    def program(m, z, w):
        def loss(z):
            return abs(m.numpy.exp(z) @ w.T).sum() + (z.conj() * w).imag.sum()

        return {
            "real result": m.grad(loss)(z),
            "real input": m.grad(lambda x: loss(x * (1 + 2j)))(z.real),
            "holomorphic": m.grad(m.numpy.sin, holomorphic=True)(z[0, 0]),
            "hessian": m.hessian(lambda z: (z**3).sum(), holomorphic=True)(z[0]),
            "pulled back": m.vjp(lambda z: z * z.conj() / w, z)[1](w),
            "columns": m.jacfwd(lambda x: m.numpy.exp(1j * x))(z[0].real),
        }

    check_unjitted(program, draw(2, 3), draw(2, 3, seed=1))


def test_derivatives_agree_with_finite_differences():
    def smooth(z, w):
        return [x for name, x in functions(zyxf, z, w).items() if name not in ("sign", "isfinite", "isnan")]

    with zyxf.enable_x64(), zyxf.config.override("device", "numpy"):
        check_grads(smooth, (draw(6).astype(np.complex128), draw(6, seed=1).astype(np.complex128)), 1)


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda z: zyxf.grad(jnp.sin)(z[0]), "needs real results.*holomorphic=True"),
        (lambda z: zyxf.jacfwd(jnp.abs)(z), "needs real inputs"),
        (lambda z: lax.lt(z, z), "complex64"),
        (jnp.argmax, "complex64"),
        (lambda z: lax.dot(z, z, preferred_element_type=np.float32), "is complex"),
    ],
)
def test_what_complex_numbers_cannot_do(call, words):
    with pytest.raises(TypeError, match=words):
        call(jnp.asarray(draw(3)))


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype")
def test_promotion_is_jaxs():
    def program(m):
        kinds = [bool, int, float, complex, np.int8, np.float16, np.float32, np.float64, np.complex64]
        pairs = [(a, b) for a in kinds for b in (complex, np.complex64, np.complex128)]
        pairs += [(a, b) for a in (bool, int, float, np.int32) for b in FLOAT8]
        return [m.numpy.result_type(*pair) for pair in pairs]

    for x64 in (False, True):
        with zyxf.enable_x64(x64), jax.enable_x64(x64):
            assert program(zyxf) == program(jax)
    with pytest.raises(ValueError, match="never promote"):
        jnp.ones(2, FLOAT8[0]) + jnp.ones(2)


@pytest.mark.parametrize("dtype", FLOAT8)
def test_float8_kernels_round_as_ml_dtypes_does(dtype):
    # Every float8, every tie between two, and the float32s on either side of those.
    words = np.arange(2**13, dtype=np.uint32) << 19
    floats = np.concatenate([words - 1, words, words + 1]).view(np.float32)

    def program(small, floats):
        return (
            small.astype(np.float32),
            floats.astype(dtype).astype(np.float32),
            (small * 2).astype(np.float32),
        )

    with np.errstate(all="ignore"):
        check_kernels(program, np.arange(256, dtype=np.uint8).view(dtype), floats, compare=assert_same_bits)


def test_products_over_a_symbolic_length_and_at_repeated_indices():
    def products(z):
        return z.prod(1), z.cumprod(1), z.at[jnp.array([1, 0, 1, 7])].multiply(z[jnp.array([0, 1, 1, 0])])

    compiled = zyxf.jit(products).lower(zyxf.ShapeDtypeStruct((2, named("n")), np.complex64)).compile()
    for z in (draw(2, 1), draw(2, 7)):
        assert_trees_close(compiled(z), (z.prod(1), z.cumprod(1), z * np.stack([z[1], z[0] * z[1]])))
