import concurrent.futures
import copy
import operator
import pickle
import time

import jax
import numpy as np
import pytest

import zyxf
from tests.support import assert_close, assert_trees_close, sample

VALUES = [1.5, 2, True, np.float16(3), np.arange(6).reshape(2, 3), np.zeros((0, 2)), np.ones(40, np.uint8)]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: str(zyxf.typeof(value)))
def test_an_array_looks_like_jaxs(value):
    def describe(x):
        return x.shape, x.dtype, x.weak_type, x.ndim, x.size, x.nbytes, x.tolist(), str(x), repr(x), f"{x}"

    assert describe(zyxf.device_put(value)) == describe(jax.device_put(value))


def test_a_formatted_scalar_has_the_digits_of_a_python_number():
    for value in (np.float32(0.1), np.float16(0.1), np.complex64(0.1j), np.float32([0.1])):
        assert f"{zyxf.device_put(value)}" == f"{jax.device_put(value)}"
    assert f"{zyxf.device_put(0.1)}" == "0.10000000149011612"
    assert f"{zyxf.random.key(0)}" == str(zyxf.random.key(0))


@pytest.mark.parametrize("use", [bool, int, float, complex, len, hash, operator.index, "{:.1f}".format])
def test_python_conversions_follow_jax(use):
    def outcome(m, value):
        try:
            return use(m.device_put(value))
        except (TypeError, ValueError) as error:
            return type(error)

    for value in [*VALUES, np.int32([4])]:
        assert outcome(zyxf, value) == outcome(jax, value), value


def test_an_array_cannot_be_changed_through_numpy():
    source = np.zeros(3, np.float32)
    x = zyxf.device_put(source)
    source[0] = 1
    np.array(x)[1] = 1
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(x)[2] = 1
    assert x.tolist() == [0, 0, 0]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_keep_the_type_and_outlive_the_original(duplicate):
    for x in (zyxf.device_put(1.5), zyxf.device_put(sample(3, jax.numpy.bfloat16)), zyxf.random.key(1)):
        text, twin = repr(x), duplicate(x)
        x.delete()
        assert repr(twin) == text


def test_an_unpickled_array_does_not_share_out_of_band_buffers():
    buffers = []
    pickled = pickle.dumps(zyxf.numpy.array([1, 2], "uint8"), 5, buffer_callback=buffers.append)
    received = bytearray(buffers[0])
    x = pickle.loads(pickled, buffers=[received])
    received[0] = 9
    assert x.tolist() == [1, 2]


def test_device_put_and_get_take_pytrees():
    tree = {"a": [np.arange(3), 2.0], "b": None}
    placed = zyxf.block_until_ready(zyxf.device_put(tree))
    assert_trees_close(placed, jax.device_put(tree))
    fetched = zyxf.device_get({**placed, "name": "text"})
    assert (type(fetched["a"][0]), fetched["name"]) == (np.ndarray, "text")


def test_work_follows_a_committed_array():
    (host,) = zyxf.devices("numpy")
    x = zyxf.device_put(sample(3), host)
    for result in (x + zyxf.numpy.ones(3), zyxf.jit(lambda x: x + 1)(x)):
        assert result.device is host
        assert_close(result, sample(3) + 1)
    assert [y.committed for y in zyxf.device_put([1, 2], [host, None])] == [host, None]
    assert zyxf.numpy.ones(3).device is zyxf.devices()[0]


def test_is_ready_does_not_wait():
    if zyxf.devices()[0].backend == "numpy":
        pytest.skip("The evaluator finishes before it returns.")
    spin = zyxf.jit(lambda x, n: zyxf.lax.fori_loop(0, n, lambda _, x: zyxf.numpy.sin(x) + 1, x))
    x = zyxf.numpy.ones(4096)
    assert spin(x, 1).block_until_ready().is_ready()
    # After a short run, PoCL's main thread may do the next one itself.
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        slow = pool.submit(spin, x, 50_000).result()
    assert not slow.is_ready()
    while not slow.is_ready():
        time.sleep(0.001)
    assert slow[0] == pytest.approx(1.93456, abs=1e-4)
