"""`zyxf.numpy` as a namespace of the Array API standard, version 2024.12."""

import inspect
import operator
import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import zyxf.numpy as xp

# The standard's parameters, and the functions that have them. "=" marks one that may be left out.
MAIN = {
    "x, /": """abs acos acosh asin asinh atan atanh bitwise_invert ceil conj cos cosh exp expm1 floor imag
        isfinite isinf isnan log log1p log2 log10 logical_not negative positive real reciprocal round sign
        signbit sin sinh square sqrt tan tanh trunc matrix_transpose nonzero unique_all unique_counts
        unique_inverse unique_values finfo iinfo""",
    "x1, x2, /": """add atan2 bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor
        copysign divide equal floor_divide greater greater_equal hypot less less_equal logaddexp logical_and
        logical_or logical_xor maximum minimum multiply nextafter not_equal pow remainder subtract matmul
        can_cast tile""",
    "obj, /, *, dtype=, device=, copy=": "asarray",
    "start, /, stop=, step=, *, dtype=, device=": "arange",
    "shape, *, dtype=, device=": "empty ones zeros",
    "x, /, *, dtype=, device=": "empty_like ones_like zeros_like",
    "n_rows, n_cols=, /, *, k=, dtype=, device=": "eye",
    "x, /, *, device=, copy=": "from_dlpack",
    "shape, fill_value, *, dtype=, device=": "full",
    "x, /, fill_value, *, dtype=, device=": "full_like",
    "start, stop, /, num, *, dtype=, device=, endpoint=": "linspace",
    "*arrays, indexing=": "meshgrid",
    "x, /, *, k=": "tril triu",
    "x, dtype, /, *, copy=, device=": "astype",
    "*arrays": "broadcast_arrays result_type",
    "x, /, shape": "broadcast_to",
    "dtype, kind": "isdtype",
    "x, /, min=, max=": "clip",
    "x, indices, /, *, axis=": "take take_along_axis",
    "x1, x2, /, *, axes=": "tensordot",
    "x1, x2, /, *, axis=": "vecdot repeat",
    "x, /, *, axis=": "concat stack flip unstack",
    "x, /, axis": "expand_dims squeeze",
    "x1, x2, x3, /": "moveaxis where",
    "x, /, axes": "permute_dims",
    "x, /, shape, *, copy=": "reshape",
    "x, /, shift, *, axis=": "roll",
    "x, /, *, axis=, keepdims=": "argmax argmin count_nonzero max mean min all any",
    "x1, x2, /, *, side=, sorter=": "searchsorted",
    "x, /, *, axis=, descending=, stable=": "argsort sort",
    "x, /, *, axis=, dtype=, include_initial=": "cumulative_sum cumulative_prod",
    "x, /, *, axis=, dtype=, keepdims=": "prod sum",
    "x, /, *, axis=, correction=, keepdims=": "std var",
    "x, /, *, axis=, n=, prepend=, append=": "diff",
}
LINALG = {
    "x, /": "det eigh eigvalsh inv matrix_transpose slogdet svdvals",
    "x1, x2, /": "matmul outer solve matrix_power",
    "x, /, *, upper=": "cholesky",
    "x1, x2, /, *, axis=": "cross vecdot",
    "x, /, *, offset=": "diagonal",
    "x, /, *, keepdims=, ord=": "matrix_norm",
    "x, /, *, rtol=": "matrix_rank pinv",
    "x, /, *, mode=": "qr",
    "x, /, *, full_matrices=": "svd",
    "x1, x2, /, *, axes=": "tensordot",
    "x, /, *, offset=, dtype=": "trace",
    "x, /, *, axis=, keepdims=, ord=": "vector_norm",
}
FFT = {
    "x, /, *, n=, axis=, norm=": "fft ifft rfft irfft hfft ihfft",
    "x, /, *, s=, axes=, norm=": "fftn ifftn rfftn irfftn",
    "n, /, *, d=, dtype=, device=": "fftfreq rfftfreq",
    "x, /, *, axes=": "fftshift ifftshift",
}
INFO = {
    "": "capabilities default_device devices",
    "*, device=": "default_dtypes",
    "*, device=, kind=": "dtypes",
}
METHODS = {
    "": """__abs__ __bool__ __complex__ __dlpack_device__ __float__ __index__ __int__ __invert__ __neg__
        __pos__""",
    "other, /": "__eq__ __ge__ __getitem__ __gt__ __le__ __lt__ __ne__",
    "*, api_version=": "__array_namespace__",
    "*, stream=, max_version=, dl_device=, copy=": "__dlpack__",
    "device, /, *, stream=": "to_device",
}
CONSTANTS = """e inf nan newaxis pi bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64
    complex64 complex128"""
OPERATORS = "add and floordiv lshift matmul mod mul or pow rshift sub truediv xor"


def calls(parameters):
    """The standard's calls with the fewest arguments, the most positions and the most names."""
    standard = inspect.signature(eval(f"lambda {parameters.replace('=', '=0')}: 0")).parameters.values()
    only = [p for p in standard if p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL)]
    either = [p for p in standard if p.kind == p.POSITIONAL_OR_KEYWORD]
    named = {p.name: 0 for p in standard if p.kind == p.KEYWORD_ONLY}
    yield [p for p in only + either if p.default is p.empty], {}
    yield only + either, named
    yield only, {p.name: 0 for p in either} | named


@pytest.mark.parametrize(
    "owner, table",
    [
        (lambda: xp, MAIN),
        (lambda: xp.linalg, LINALG),
        (lambda: xp.fft, FFT),
        (xp.__array_namespace_info__, INFO),
        (lambda: xp.ones(1), METHODS),
    ],
    ids=["main", "linalg", "fft", "info", "methods"],
)
def test_every_function_takes_the_standards_arguments(owner, table):
    refused = []
    for parameters, names in table.items():
        for name in names.split():
            for args, kwargs in calls(parameters):
                try:
                    inspect.signature(getattr(owner(), name)).bind(*args, **kwargs)
                except TypeError as error:
                    refused.append(f"{name}({parameters}): {error}")
    assert not refused


def test_constants_attributes_and_fields(host):
    assert set(CONSTANTS.split()) <= set(xp.__all__)
    x = xp.eye(2, 3)
    assert (x.ndim, x.size, x.T.shape, x.mT.shape, x.dtype) == (2, 6, (3, 2), (3, 2), xp.float32)
    assert xp.unique_all(x)._fields == ("values", "indices", "inverse_indices", "counts")
    assert xp.unique_counts(x)._fields == ("values", "counts")
    assert xp.unique_inverse(x)._fields == ("values", "inverse_indices")
    assert xp.linalg.eigh(x @ x.T)._fields == ("eigenvalues", "eigenvectors")
    assert xp.linalg.slogdet(x @ x.T)._fields == ("sign", "logabsdet")
    assert (xp.linalg.qr(x)._fields, xp.linalg.svd(x)._fields) == (("Q", "R"), ("U", "S", "Vh"))


@pytest.mark.parametrize("name", OPERATORS.split())
def test_operators_are_plain_reflected_and_in_place(name, host):
    a, b = np.int32([[5, 2], [7, 3]]), np.int32([[1, 2], [3, 2]])
    plain, x, y = getattr(operator, f"__{name}__"), host(a), host(b)
    for result in plain(x, y), getattr(y, f"__r{name}__")(x), getattr(operator, f"i{name}")(x, y):
        np.testing.assert_allclose(result, plain(a, b), 1e-6)
    np.testing.assert_array_equal(x, a)


SCIPY_PROGRAM = """
import zyxf.compat
zyxf.compat.install()
import jax.numpy as xp, numpy as np
from scipy import fft, special, stats
x = np.float32([1, 2, 4, 8])
for function in stats.zscore, stats.skew, special.logsumexp, fft.rfft:
    result = function(xp.asarray(x))
    assert isinstance(result, zyxf.Array), function
    np.testing.assert_allclose(result, function(x), 1e-5)
"""


@pytest.mark.slow
def test_scipy_computes_on_these_arrays():
    """SciPy assigns to elements unless it takes an array for JAX's, which the alias makes it do."""
    environment = {**os.environ, "SCIPY_ARRAY_API": "1", "ZYXF_DEVICE": "numpy"}
    run = subprocess.run(
        [sys.executable, "-c", SCIPY_PROGRAM], env=environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr


def test_the_namespace_describes_itself_as_jax_does():
    x = xp.ones(2)
    assert x.__array_namespace__(api_version=xp.__array_api_version__) is xp
    assert x.to_device(x.device).device is x.device
    ours, theirs = xp.__array_namespace_info__(), jax.numpy.__array_namespace_info__()
    assert ours.capabilities() == theirs.capabilities()
    assert ours.default_dtypes() == theirs.default_dtypes()
    assert ours.dtypes() == theirs.dtypes()
    for kind in "bool", "integral", "real floating", "numeric", ("unsigned integer", np.dtype("float32")):
        for dtype in map(np.dtype, ["bool", "int8", "uint32", "bfloat16", "float32"]):
            assert xp.isdtype(dtype, kind) == jax.numpy.isdtype(dtype, kind)


def test_cumulative_prod_widens_integers_as_the_standard_asks():
    assert xp.cumulative_prod(xp.full(2, 100, "int8")).tolist() == [100, 10000]
