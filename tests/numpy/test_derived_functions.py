"""Statistics, sets, index builders, polynomials, ufunc methods and the like, against JAX.

A case is an expression, which is also its label in a failure.
"""

import copy
import functools
import pickle

import jax
import jax.scipy.signal
import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.support import assert_close, assert_trees_close, check, check_unjitted, sample

DATA = {
    "m": sample((3, 4)),
    "t": sample((2, 3, 4), seed=1),
    "v": sample(6, seed=2),
    "w": np.array([3, 1, 4, 1, 5, 2], np.float32),
    "n": np.array([[1, np.nan, 3, -2], [np.nan] * 4, [4, 0, 2, 2]], np.float32),
    "i": np.array([3, 1, 4, 1, 0, 3], np.int32),
    "z": np.array([1 + 2j, 1 - 1j, -3, 1 + 2j, 2j, 0.5 - 1j], np.complex64),
    "e": np.array([0, -0.3, 3, np.inf, np.nan, -1e30, 1e-30], np.float32),
}
CASES = {
    "nan_reductions": """
        [f(n, 1) for f in (np.nansum, np.nanprod, np.nanmax, np.nanmin, np.nanmean, np.nanvar, np.nanstd)]
        [f(n, 1) for f in (np.nanargmax, np.nanargmin, np.nancumsum, np.nancumprod)]
        np.nanmax(n, 1, initial=0), np.nanmean(i), np.nanmin(i), np.nanvar(n, 0, ddof=1, where=m < 1)
        grad(lambda x: np.nanmean(x) + np.nanstd(x) + np.nanmax(x))(n)
    """,
    "quantiles": """
        [np.quantile(v, 0.3, method=k) for k in ("linear", "lower", "higher", "nearest", "inverted_cdf")]
        np.quantile(t, np.array([0, 0.4, 1]), (2, 0), keepdims=True), np.percentile(i, 30)
        np.median(n, 1), np.nanmedian(n, 1), np.nanquantile(n, 0.2, 0), np.nanpercentile(n, 70)
        np.quantile(v, np.array([0, 0.3, 1]), weights=w, method="inverted_cdf")
        grad(np.quantile, (0, 1))(v, w[0] / 10), vmap(np.median)(m), np.median(v.astype("float16"))
    """,
    "statistics": """
        np.average(m, 1, w[:4], True), np.average(i, returned=True), np.average(t, (2, 1), abs(m.T))
        np.cov(m), np.cov(v, w, bias=True), np.cov(m, rowvar=False), np.cov(v, fweights=i, aweights=w)
        np.corrcoef(m), np.corrcoef(v), np.cov(m[:1], rowvar=False, ddof=0)
    """,
    "histograms": """
        np.bincount(i - 1, length=3), np.bincount(i, v, length=7)
        np.digitize(w, np.arange(5)), np.digitize(w, np.arange(5)[::-1], True)
        np.histogram(v, 3), np.histogram(w, 2, (1, 4), v), np.histogram(i, np.array([0, 1, 4]), density=True)
        np.histogram2d(v, w, (2, 3), density=True), np.histogramdd(m.T, 2), np.histogram_bin_edges(w[:1], 2)
    """,
    "sets": """
        np.unique(w, True, True, True, size=7), np.unique(i, True, True, True, size=2)
        np.unique(n, size=8, fill_value=9), np.unique(m > 0, True, True, True, 1, size=4)
        tuple(np.unique_all(n, size=9)), tuple(np.unique_counts(i, size=4)), np.unique_values(i, size=3)
        tuple(np.unique_inverse(i.reshape(2, 3), size=4)), np.union1d(i, w, size=7)
        np.isin(i, w), np.isin(n, w, invert=True, method="binary_search"), np.setdiff1d(w, i, size=3)
        np.setxor1d(i, w, size=4), np.intersect1d(w, i, return_indices=True, size=4)
        np.lexsort((v, i)), np.lexsort(t > 0, 0), np.partition(v, 2)[2], v.argpartition(2)[2]
    """,
    "indices": """
        np.indices((2, 3)), np.indices((2, 3), sparse=True), np.ix_(i, i[:2]), np.diag_indices(2, 3)
        np.tril_indices(3, -1, 4), np.triu_indices(3), np.tril_indices_from(m), np.triu_indices_from(m, 1)
        np.diag_indices_from(m[:, :3]), np.mask_indices(3, np.triu, size=6), np.flatnonzero(m > 0, size=4)
        np.argwhere(m > 0, size=9, fill_value=-1), np.unravel_index(i * 4 - 8, (2, 3))
        np.ravel_multi_index((i, i), (3, 4), "wrap", "F"), np.ravel_multi_index((i, 1), (3, 4), "clip")
        np.mgrid[:2, 0:1:3j], np.ogrid[:2, 1:4], np.r_[1:3, 0, v], np.c_[v, w], np.r_["0,2", v, w]
        np.logspace(0, 2, 3), np.geomspace(-1, -w[:2], 3, axis=1), np.r_["1,2,0", v, w], np.r_["c", v]
    """,
    "editing": """
        np.resize(v, (2, 5)), m.compress(i[:3] > 1, 0, size=3), np.extract(m > 0, m, size=9, fill_value=7)
        np.delete(m, 1, 1), np.delete(v, slice(1, 4)), np.delete(v, i[:2], assume_unique_indices=True)
        np.insert(v, i, w), np.insert(m, 1, w[:3], 1), np.insert(m, i[:1], m, 1), np.insert(m, -1, 5)
        np.place(m, m > 0, w[:2], inplace=False), np.put(m, i[:3] * 5, w[:2], "wrap", inplace=False)
        np.put_along_axis(m, m.argmax(1, keepdims=True), 9, 1, False), np.fill_diagonal(m, w, inplace=False)
        np.select([v > 0, w > 2], [v, i], 7), np.choose(i, [v, w, 2], mode="clip"), i.byteswap()
        np.piecewise(v, [v < 0, w > 3], [np.exp, 2, np.sin]), np.piecewise(v, [v > 0], [np.log])
        grad(lambda x: np.piecewise(x, [x > 0], [np.sqrt]).sum())(v)
        np.block([[m, m], [v, w[:2]]]), np.block([1, v]), [np.rot90(t, k, (2, 0)) for k in (-1, 1, 2)]
        np.rollaxis(t, 2), np.rollaxis(t, 0, 3), np.diagflat(i[:2], 1), np.array_equiv(m, v)
    """,
    "mapping": """
        np.vectorize(lambda a, b: (a + b, a * b))(m[:, :1], v), np.vectorize(np.sin)(m[:1])
        np.vectorize(np.dot, signature="(m,n),(n)->(m)")(t, m[:, None])
        np.vectorize(lambda k, a: a * len(k), excluded={0})("ab", v)
        np.apply_along_axis(lambda a: np.outer(a, w), 1, t), np.apply_along_axis(np.sum, 0, t)
        np.apply_over_axes(np.sum, t, [0, 2]), np.fromfunction(lambda a, b: a * 2 + b, (2, 3))
    """,
    "calculus": """
        np.interp(m, v.sort(), w), np.interp(m, v.sort(), w, "extrapolate", 9), np.interp(m, v, w, period=2)
        grad(lambda *a: np.interp(*a).sum(), (0, 1, 2))(v * 3, w.sort(), v), np.interp(v, w[:1], w[:1])
        np.gradient(m), np.gradient(v, w.cumsum()), np.gradient(t, 2, 3, axis=(2, 0))
        np.trapezoid(m, axis=0, dx=2), np.trapezoid(v, w), np.ediff1d(i, 7, i), np.unwrap(m * 4, axis=0)
        np.cross(m, m[::-1], axis=0), np.cross(v[:2], w[:2]), np.cross(v[:2], m.T), np.kron(m, i)
        np.matvec(t, v[:4]), np.vecmat(v[:3], t)
    """,
    "convolution": """
        [f(a, b, k) for f in (np.convolve, np.correlate) for a, b in ((v, i[:4]), (i[:4], v)) for k in MODES]
        [f(m, t[0, :2, :2], k) for f in (signal.convolve, signal.correlate) for k in MODES]
        [f(t[0, :2, :2], m, k) for f in (signal.convolve2d, signal.correlate2d) for k in MODES]
        signal.correlate2d(m, m[:2, :2], "same"), signal.correlate2d(m, m, "same")
        grad(lambda a: np.convolve(a, w, "same") @ v)(v)
    """,
    "polynomials": """
        np.polyval(w, m), np.polyval(i, 2, unroll=2), np.polyadd(i, i[:2]), np.polysub(v[:2], w)
        np.polymul(v, i), np.polydiv(v, w[:3]), np.polyder(i, 2), np.polyint(v, 2, w[:2]), np.poly(v)
        np.vander(i, 3), np.vander(v, increasing=True), grad(np.polyval, 1)(w, 0.5)
        np.bartlett(5), np.blackman(4), np.hamming(1), np.hanning(6), np.kaiser(5, 14.0), np.i0(v * 9)
    """,
    "numbers": """
        np.frexp(e), np.frexp(v.astype("float16")), np.ldexp(e, 3), np.ldexp(v, i), np.ldexp(e[-1], 200)
        np.modf(v * 3), np.nextafter(v, 9) - v > 0, np.spacing(w) * 1e7, np.float_power(i, 2)
        np.i0(2.5), np.ldexp(2.5, 2), np.spacing(2.5), np.gradient(v > 0)
        np.fmax(n, m), np.fmin(m, n), np.heaviside(e, 0.5), np.logaddexp2(v, w), np.sinc(e[:3]), np.sinc(v)
        grad(grad(np.sinc))(v[0] * 0), grad(np.ldexp)(v[0], 3), grad(np.i0)(v[0])
        np.bitwise_count(-i), np.gcd(i * 6, -8), np.lcm(i, 6), np.packbits(t > 0)
        np.packbits(m > 0, 0, "little")
        np.unpackbits(i.astype("uint8"), count=-3), np.unpackbits(i.astype("uint8")[None], 0, 10, "little")
        np.cumulative_sum(m, axis=1, include_initial=True), np.cumulative_prod(i)
        np.cumulative_sum(i.astype("int8"))
    """,
    "ufuncs": """
        [f.reduce(m) for f in (np.add, np.multiply, np.subtract, np.maximum, np.minimum, np.logaddexp)]
        [f.accumulate(m, 1) for f in (np.add, np.multiply, np.subtract, np.maximum, np.logaddexp)]
        [f.reduce(m > 0, 1) for f in (np.logical_and, np.logical_or, np.logical_xor)]
        [f.reduce(i) for f in (np.bitwise_and, np.bitwise_or, np.bitwise_xor)]
        np.logical_or.accumulate(v > 0)
        np.bitwise_and.reduce(i.astype("uint8"), None, keepdims=True, where=i > 1), np.subtract.outer(v, m)
        np.add.at(v, i, w, inplace=False), np.maximum.at(v, i, 0, inplace=False), np.add.reduceat(v, i)
        np.maximum.accumulate(v > 0)
        np.negative.at(v, i, inplace=False), np.logaddexp.at(v, i, w, inplace=False)
        np.frompyfunc(lambda a, b: a * 2 + b, 2, 1).reduce(m, 1), grad(np.logaddexp.reduce)(v)
    """,
    "complex": """
        z.sort(), z.argsort(descending=True), np.sort_complex(i), np.iscomplex(z), np.isreal(v)
        np.unique(z, size=4), np.cov(z, v), np.corrcoef(z, v), np.correlate(z, z[:3]), np.vecmat(z[:3], m)
        np.nanmean(z), np.nanvar(z), np.polyval(z, 0.5), np.interp(v, w.sort(), z), np.average(z, weights=w)
    """,
    "segments": """
        [f(v, i - 1, 3) for f in (ops.segment_sum, ops.segment_prod, ops.segment_max, ops.segment_min)]
        ops.segment_max(i, i, 6), ops.segment_sum(m, i[:3], 5, bucket_size=2)
        grad(lambda a: ops.segment_sum(a, i, 4) @ w[:4])(v), vmap(lambda a: ops.segment_min(a, i[:4], 4))(m)
    """,
}


def evaluate(expression, module, data):
    names = {"np": module.numpy, "ops": module.ops, "signal": module.scipy.signal}
    names |= {"grad": module.grad, "vmap": module.vmap, "MODES": ("full", "same", "valid")}
    return eval(expression, names | data)


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


def program(text, module, data):
    return {line: evaluate(line, module, data) for line in lines(text)}


@pytest.mark.slow
@pytest.mark.parametrize("family", CASES)
def test_matches_jax(family):
    # These three take too long to compile.
    compare = check_unjitted if family in ("nan_reductions", "editing", "ufuncs") else check
    compare(functools.partial(program, CASES[family]), DATA)


def test_kernels_match_jax():
    text = """
        np.nanmedian(n, 1), np.unique(i, return_counts=True, size=5), np.interp(m, w.cumsum() - 5, v)
        ops.segment_sum(v, i, 4), np.vectorize(np.dot, signature="(n),(n)->()")(m, v[:4]), np.cov(m)
    """
    check(functools.partial(program, text), DATA)


@pytest.mark.parametrize(
    "expression",
    lines("""
        np.unique(i, True, True, True), np.unique(n), np.unique(i[:0], True, True, True)
        np.unique(m > 0, axis=1)
        np.union1d(i, i + 1), np.setdiff1d(w, i), np.setxor1d(i, i + 1), np.intersect1d(i, i + 1, False, True)
        np.bincount(i), np.bincount(i, minlength=9), np.argwhere(m > 0), np.extract(m > 0, m), np.delete(v, i)
        np.trim_zeros(i[2:5]), np.trim_zeros(i * 0, "f"), np.choose(i % 2, [i, -i])
        np.fromstring("1 2", int, sep=" ")
        np.frombuffer(b"ab", "uint8"), np.ravel_multi_index((i, i), (5, 5))
    """),
)
def test_sizes_that_depend_on_data_match_numpy(expression):
    expected = eval(expression, {"np": np} | DATA)
    actual = evaluate(expression, zyxf, zyxf.device_put(DATA))
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert_close(ours, jnp.asarray(theirs))


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        ("jit(np.unique)(i)", zyxf.errors.ConcretizationTypeError, "static `size`"),
        ("jit(np.bincount)(i)", zyxf.errors.ConcretizationTypeError, "static `length`"),
        ("jit(ops.segment_sum)(v, i)", zyxf.errors.ConcretizationTypeError, "num_segments"),
        ("ops.segment_sum(m, i)", ValueError, "label the rows"),
        ("np.bincount(v)", TypeError, "integers"),
        ("np.quantile(v, 0.5, weights=w)", NotImplementedError, "inverted_cdf"),
        ("np.average(m, 0, w)", ValueError, "Weights of shape"),
        ("np.choose(i, [v, w])", ValueError, "out of range"),
        ("np.put(v, i, w)", ValueError, "inplace=False"),
        ("np.block([[v], v])", ValueError, "equally deep"),
        ("np.vectorize(np.dot, signature='(n),(n)->()')(m, v)", ValueError, "core axes"),
        ("np.vectorize(np.sin, signature='(n)->()')(v)", ValueError, "core axes"),
        ("np.negative.reduce(v)", ValueError, "two arguments"),
        ("np.subtract.reduce(v[:0])", ValueError, "initial"),
        ("signal.convolve(m, m.T, 'valid')", ValueError, "contain"),
        ("np.fromiter([1], int)", NotImplementedError, "asarray"),
        ("v.__array_namespace__(api_version='2000.1')", ValueError, "2024.12"),
    ],
)
def test_bad_input(expression, error, message):
    with pytest.raises(error, match=message):
        evaluate(expression, zyxf, zyxf.device_put(DATA) | {"jit": zyxf.jit})


@pytest.mark.parametrize("dtype", ["int8", "float32", "bfloat16"])
def test_save_and_load(tmp_path, dtype):
    x = jnp.arange(4).astype(dtype)
    jnp.save(tmp_path / "x.npy", x)
    assert_trees_close(loaded := jnp.load(tmp_path / "x.npy"), x)
    assert isinstance(loaded, zyxf.Array)


def test_ufuncs_can_be_pickled_and_copied():
    assert pickle.loads(pickle.dumps(jnp.add)) is copy.deepcopy(jnp.add) is jnp.add


def test_membership():
    assert 2 in jnp.arange(3)
    assert 3 not in jnp.arange(3)


def test_einsum_path():
    operands = jnp.ones((2, 3)), jnp.ones((3, 4)), jnp.ones((4, 1))
    path, _ = jnp.einsum_path("ij,jk,kl", *operands)
    assert path == [(1, 2), (0, 1)]
    assert jnp.einsum("ij,jk,kl", *operands, optimize=path).tolist() == [[12], [12]]
