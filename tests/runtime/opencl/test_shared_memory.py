"""On a CPU, large arrays pass between NumPy and kernels uncopied, and still never change."""

import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import zyxf
import zyxf.numpy as jnp
from zyxf.runtime.discovery import survey

X = np.arange(2**18, dtype=np.float32)
increment = zyxf.jit(lambda x: x + 1)


@pytest.fixture(autouse=True)
def device():
    cpus = [device for device in survey("opencl").devices if device.shares_host_memory]
    if not cpus:
        pytest.skip("there is no OpenCL CPU")
    with zyxf.config.override("device", str(cpus[0])):
        yield cpus[0]


SOURCES = {
    "asarray": lambda: jnp.asarray(X),
    "un-jitted op": lambda: jnp.asarray(X - 1) + 1,
    "view of a result": lambda: increment(X - 1).reshape(2, -1).reshape(-1),
}


@pytest.mark.parametrize("make", SOURCES.values(), ids=SOURCES)
def test_a_kernel_reads_the_array_where_it_lies(make):
    x = make()
    address = np.asarray(x).ctypes.data
    result = increment(x)
    assert x._buffer.block.owner.ctypes.data == np.asarray(x).ctypes.data == address
    assert np.asarray(result).ctypes.data == result._buffer.block.owner.ctypes.data
    assert_array_equal(result, X + 1)


def test_neither_numpy_nor_donation_changes_a_shared_array():
    source = X.copy()
    x, result = jnp.asarray(source), increment(source)
    source[:] = -1
    view = np.asarray(x)
    assert_array_equal(zyxf.jit(lambda x: x + 1, donate_argnums=0)(x), X + 1)
    assert_array_equal([view, result], [X, X + 1])


def test_shared_memory_outlives_its_array_until_the_kernels_are_done(device):
    result = increment(x := jnp.asarray(X))
    memory = weakref.ref(x._buffer.block.owner.base)
    del x
    assert memory() is not None
    assert_array_equal(result.block_until_ready(), X + 1)
    assert memory() is None
