"""Outside `jit`, a costly function of a large array is one program, which serves every shape."""

import contextlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import zyxf
import zyxf.numpy as jnp
from zyxf import lax, nn, random
from zyxf.core import eager
from zyxf.core.large_calls import clear_large_calls
from zyxf.scipy import special, stats

TABLE = np.linspace(0, 4, 9, dtype=np.float32)
FUNCTIONS = {
    "gammaln": special.gammaln,
    "normal": lambda x: random.normal(random.key(1), x.shape),
    "interp": lambda x: jnp.interp(x, TABLE, TABLE**2),
    "density": lambda x: stats.gamma.pdf(x, 2.5, scale=float(x.size)),
}
OTHERS = {
    "bytes": lambda x: random.bits(random.key(1), x.shape, np.uint8),
    "uniform": lambda x: random.uniform(random.key(1), x.shape, jnp.bfloat16),
    "searchsorted": lambda x: jnp.searchsorted(TABLE, x, "right"),
    "softplus": nn.softplus,
    "gelu": nn.gelu,
    "bernoulli": lambda x: random.bernoulli(random.key(1), x / 5),
}


@pytest.fixture
def compiled(monkeypatch):
    """The graphs that have been compiled, with a threshold that small arrays reach."""
    if zyxf.devices()[0].backend == "numpy":
        pytest.skip("needs kernels")
    clear_large_calls()
    graphs, compile = [], eager._compile
    monkeypatch.setattr(eager, "LARGE_SIZE", 100)
    monkeypatch.setattr(eager, "_compile", lambda graph, *rest: graphs.append(graph) or compile(graph, *rest))
    return graphs


def draw(*shape):
    return np.random.default_rng(0).uniform(0.5, 4.5, shape).astype(np.float32)


def by_numpy(function, x):
    with zyxf.default_device("numpy"):
        return function(jnp.asarray(x))


@pytest.mark.parametrize(
    "name", [*FUNCTIONS, *(pytest.param(name, marks=pytest.mark.slow) for name in OTHERS)]
)
def test_one_program_serves_every_shape(compiled, name):
    function = (FUNCTIONS | OTHERS)[name]
    for x in (draw(11, 13), draw(3, 5, 7), draw(1001)):
        ours, expected = function(jnp.asarray(x)), by_numpy(function, x)
        assert ours.aval == expected.aval
        assert_allclose(np.float32(ours), np.float32(expected), 1e-5, 1e-6)
    assert len(compiled) == 1 or zyxf.default_backend() == "gpu"


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.uint8, np.uint32])
def test_the_older_stream_keeps_its_bits(compiled, dtype):
    def bits(x):
        return random.bits(random.key(1), x.shape, dtype)

    with zyxf.config.override("threefry_partitionable", False):
        for x in (draw(11, 13), draw(128)):
            assert_array_equal(bits(x), by_numpy(bits, x))


def test_a_density_of_vectors_is_not_flattened(compiled):
    def density(x):
        return stats.multivariate_normal.logpdf(x, x[::-1], 2.0)

    assert_allclose(density(jnp.asarray(x := draw(50, 3))), by_numpy(density, x), 1e-6)


def test_slow_operations_get_kernels(compiled):
    for function in (special.erf, lambda x: lax.top_k(x, 3)[1]):
        assert_allclose(function(x := draw(7, 31)), by_numpy(function, x), 1e-6)
    assert compiled


@pytest.mark.parametrize("option", ["disable_jit", "debug_nans", None])
def test_small_arrays_and_debugging_compile_nothing(compiled, option):
    if zyxf.default_backend() == "gpu":
        pytest.skip("a GPU compiles each operation")
    with zyxf.config.override(option, True) if option else contextlib.nullcontext():
        jnp.interp(draw(200 if option else 99), TABLE, TABLE)
    assert not compiled
