"""Integers of under 8 bits, and the float8 formats that have no infinity or no -0."""

import jax
import ml_dtypes
import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.lower.harness import assert_same_bits, check_kernels, compile_cuda, graph_of
from zyxf import lax

SUB_BYTE = [
    jnp.int4,
    *(pytest.param(each, marks=pytest.mark.slow) for each in (jnp.uint4, jnp.int2, jnp.uint2)),
]
FINITE = [jnp.float8_e4m3fn, jnp.float8_e4m3fnuz, jnp.float8_e5m2fnuz]


def every_pair(dtype):
    info = ml_dtypes.iinfo(dtype)
    return [x.ravel().astype(np.int8).astype(dtype) for x in np.mgrid[(slice(info.min, info.max + 1),) * 2]]


def arithmetic(m, x, y):
    floats, places = m.numpy.arange(-90, 90) / 4, y.astype(np.int32) % 3
    results = [x + y, x * y - 1, -x, ~x ^ y, x << y, x < y, m.numpy.maximum(x, y), m.lax.cumsum(x)]
    results += [
        floats.astype(x.dtype),
        (places * 7).astype(x.dtype),
        x.astype(np.float32),
        x[:3].at[places].add(y),
    ]
    return [*results, m.lax.bitcast_convert_type(x.reshape(-1, 8 // m.numpy.iinfo(x.dtype).bits), np.uint8)]


@pytest.mark.parametrize("dtype", SUB_BYTE)
def test_kernels_wrap_and_saturate_as_the_evaluator_does(dtype):
    def program(x, y):
        steps = lax.scan(lambda total, row: (total * row + 1, total), x[:4], y.reshape(-1, 4))
        others = lax.div(x, y), lax.rem(x, y), abs(x), x >> y, x @ y, x.max(), jnp.sort(y), lax.clz(x)
        return arithmetic(zyxf, x, y), steps, others

    def same_bytes(actual, expected, tolerance, label):
        assert actual.dtype == expected.dtype and actual.tobytes() == expected.tobytes(), label

    check_kernels(program, *every_pair(dtype), compare=same_bytes)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [jnp.int4, jnp.uint4])
def test_results_are_jaxs(dtype, host):
    ours, theirs = (m.jit(lambda *xs, m=m: arithmetic(m, *xs))(*every_pair(dtype)) for m in (zyxf, jax))
    assert [(x.dtype, x.tolist()) for x in ours] == [(x.dtype, x.tolist()) for x in theirs]


def test_a_callback_takes_and_gives_them():
    x = np.array([-8, -1, 7], jnp.int4)
    turned = zyxf.jit(lambda x: zyxf.pure_callback(lambda y: np.asarray(y)[::-1], x, x) + 1)(x)
    assert turned.dtype == jnp.int4 and turned.tolist() == [-8, 0, -7]


def test_they_promote_only_with_python_numbers(host):
    x = jnp.array([1, 7], jnp.int4)
    assert (x + 1).tolist() == [2, -8] and (x + True).dtype == jnp.int4 and x.sum().tolist() == 8
    assert jnp.issubdtype(jnp.int4, jnp.signedinteger) and not jnp.issubdtype(jnp.uint2, jnp.signedinteger)
    with pytest.raises(ValueError, match="never promote"):
        x + jnp.ones(2, jnp.int8)
    with pytest.raises(BufferError, match="no type for int4"):
        x.__dlpack__()


@pytest.mark.parametrize("dtype", FINITE)
def test_functions_of_floats_with_no_infinity(dtype, host):
    x = jnp.array([2, np.nan, -3, 0], dtype)
    wide = np.asarray(x, np.float32)
    assert_same_bits(np.asarray(jnp.sort(x), np.float32), np.sort(wide))
    assert [jnp.nanmax(x), jnp.nanmin(x), jnp.nanargmax(x), jnp.nanargmin(x)] == [2, -3, 0, 2]
    assert jnp.var(x[::3]) == 1
    tiny = jnp.nextafter(x[3], x[2])
    assert tiny == -float(jnp.finfo(dtype).smallest_subnormal) and jnp.nextafter(tiny, x[0]) == 0


@pytest.mark.slow
def test_nvidias_tensor_cores_take_amds_formats_as_bfloat16():
    x = np.ones((1024, 1024), jnp.float8_e4m3fnuz)
    compile_cuda(graph_of(lambda x: jnp.dot(x, x, preferred_element_type=np.float32), x))
