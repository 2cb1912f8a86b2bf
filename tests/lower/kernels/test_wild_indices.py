"""No index reaches outside an array: kernels give what the evaluator does, whose accesses NumPy checks."""

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import kernel_devices
from tests.lower.harness import check_kernels
from tests.lower.kernels import wild_indices
from tests.lower.kernels.wild_indices import ROWS, arguments, wild
from zyxf import lax
from zyxf.check.program import CheckProgram, compare

pytestmark = pytest.mark.usefixtures("x64")


@pytest.fixture
def x64():
    with zyxf.enable_x64():
        yield


@pytest.mark.slow
def test_the_default_device_agrees_with_the_evaluator():
    """The run under oclgrind does the same for a GPU's kernels."""
    program = CheckProgram(wild_indices.everything, arguments(np.int64))
    compare(program, zyxf.devices()[0])
    wild_indices.check_embeddings(zyxf.devices()[0], np.int64)


@pytest.mark.huge
@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.uint32, np.int64, np.uint64])
def test_every_dtype_and_shape_of_kernel_agrees_with_the_evaluator(dtype):
    check_kernels(wild_indices.everything, *arguments(dtype), tolerance=0)
    for device in kernel_devices():
        wild_indices.check_embeddings(device, dtype)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64])
def test_the_evaluator_agrees_with_unbounded_integers(dtype, host):
    x, at = host(np.arange(ROWS)), host(wild(dtype))
    numbers = [i + ROWS if i < 0 else i for i in at.tolist()]
    # As in JAX, a subscript's unsigned integer of 32 bits or more is negative if its top bit is set.
    top = 2 ** (8 * max(at.itemsize, 4) - 1)
    assert x[at].tolist() == [min(max(i, 0), ROWS - 1) if i < top else 0 for i in numbers]
    assert jnp.take(x, at, fill_value=-1).tolist() == [i if 0 <= i < ROWS else -1 for i in numbers]
    assert jnp.take(x, at, mode="wrap").tolist() == [i % ROWS for i in numbers]
    assert jnp.take(x, at, mode="clip").tolist() == [min(max(i, 0), ROWS - 1) for i in at.tolist()]
    assert (0 * x).at[at].add(1).tolist() == [numbers.count(row) for row in range(ROWS)]
    starts = zyxf.vmap(lambda i: lax.dynamic_slice(x, (i,), (3,))[0])(at)
    assert starts.tolist() == [min(max(i, 0), ROWS - 3) for i in numbers]
