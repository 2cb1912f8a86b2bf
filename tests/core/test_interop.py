"""Arrays shared with NumPy and JAX on the host. test_cuda_interop.py has PyTorch and CuPy on a GPU."""

import copy
import gc
import pickle
import types
import weakref

import jax
import ml_dtypes
import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.support import DTYPES, sample
from zyxf.runtime.interface import dlpack

SHARED_DTYPES = [*DTYPES, np.complex64, np.complex128, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]


@pytest.fixture
def cpu():
    return zyxf.devices("cpu")[0]


class Unversioned:
    """A producer from before DLPack had versions."""

    def __init__(self, array):
        self.__dlpack_device__ = array.__dlpack_device__
        self.__dlpack__ = lambda stream=None: array.__dlpack__()


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_every_dtype_goes_to_jax_and_back(cpu, shape):
    with zyxf.enable_x64(), jax.enable_x64():
        for dtype in SHARED_DTYPES:
            contents = sample(shape, np.uint8).astype(dtype)
            theirs = jax.dlpack.from_dlpack(zyxf.device_put(contents, cpu))
            for result in (theirs, zyxf.dlpack.from_dlpack(theirs), jnp.from_dlpack(Unversioned(theirs))):
                assert (result.dtype, result.shape) == (contents.dtype, shape)
                assert np.asarray(result).tobytes() == contents.tobytes()


def test_an_export_is_the_same_memory_and_survives_donation(cpu):
    double = zyxf.jit(lambda x: x * 2, donate_argnums=0)
    x = double(zyxf.device_put(np.arange(1000, dtype=np.float32), cpu))
    view = np.from_dlpack(x)
    assert np.shares_memory(view, np.asarray(x)) and not view.flags.writeable
    private = np.from_dlpack(x, copy=True)
    assert private.flags.writeable and not np.shares_memory(private, view)
    for _ in range(3):
        x = double(x)
    np.testing.assert_array_equal(view, 2 * np.arange(1000))


def test_an_import_is_the_same_memory_and_is_never_written_to(cpu):
    source = np.arange(12, dtype=np.float32).reshape(3, 4)
    for view in (source, source.T, source[::-1, 1::2]):
        x = jnp.from_dlpack(view, device=cpu, copy=False)
        assert np.shares_memory(np.asarray(x), source) and x.device is cpu
        np.testing.assert_array_equal(zyxf.jit(lambda x: x + 1, donate_argnums=0)(x), view + 1)
    np.testing.assert_array_equal(source.ravel(), np.arange(12))
    assert not np.shares_memory(np.asarray(jnp.from_dlpack(source, copy=True)), source)


def test_the_source_lives_exactly_as_long_as_its_users(cpu):
    source = np.ones(4, np.float32)
    alive = weakref.ref(source)
    x = jnp.from_dlpack(source, device=cpu)
    unused_capsule = x.__dlpack__()
    del source, x
    gc.collect()
    assert alive() is not None
    del unused_capsule
    gc.collect()
    assert alive() is None


def test_an_import_within_jit_is_a_constant():
    source = np.arange(3, dtype=np.float32)
    np.testing.assert_array_equal(zyxf.jit(lambda x: x * jnp.from_dlpack(source))(2.0), [0, 2, 4])


def test_any_device_exports_to_the_host_on_request():
    np.testing.assert_array_equal(np.from_dlpack(jnp.arange(3) + 1, device="cpu"), [1, 2, 3])


def test_what_cannot_be_shared_says_why(cpu):
    assert jnp.from_dlpack(np.ones(2)).dtype == np.float32
    with pytest.raises(ValueError, match="float64, and enable_x64 is off"):
        jnp.from_dlpack(np.ones(2), copy=False)
    with pytest.raises(TypeError, match="Expected an array with __dlpack__"):
        jnp.from_dlpack([1, 2])
    with pytest.raises(BufferError, match="no type for key"):
        zyxf.random.key(0).__dlpack__()
    x = zyxf.device_put(np.ones(2), cpu)
    with pytest.raises(ValueError, match="host has no streams"):
        x.__dlpack__(stream=1)
    with pytest.raises(BufferError, match=r"DLPack's device \(2, 0\)"):
        x.__dlpack__(dl_device=(2, 0))
    assert not hasattr(x, "__cuda_array_interface__")
    capsule, stale = x.__dlpack__(), Unversioned(x)
    stale.__dlpack__ = lambda: capsule
    jnp.from_dlpack(stale)
    with pytest.raises(BufferError, match="capsule that is unused"):
        jnp.from_dlpack(stale)
    x.delete()
    with pytest.raises(RuntimeError, match="has been deleted"):
        x.__dlpack__()


@pytest.mark.parametrize("twin_of", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_outlives_its_source(twin_of):
    for x in (jnp.arange(3, dtype=jnp.bfloat16), jnp.asarray(2.0), jnp.array([1j])):
        contents, type, twin = np.array(x), x._type, twin_of(x)
        x.delete()
        assert twin._type == type and (np.asarray(twin) == contents).all()


def test_an_export_copies_only_if_it_may_and_says_so(cpu):
    source = np.arange(12, dtype=np.float32).reshape(3, 4)
    turned, flipped = (jnp.from_dlpack(view, device=cpu) for view in (source.T, source[::-1]))
    shared, private = np.from_dlpack(turned, copy=False), np.from_dlpack(flipped)
    assert np.shares_memory(shared, source) and shared.tolist() == source.T.tolist()
    assert private.flags.writeable and private.tolist() == source[::-1].tolist()
    with pytest.raises(BufferError, match="reversed or repeated"):
        flipped.__dlpack__(copy=False)


def test_an_empty_export_has_a_null_pointer(cpu):
    capsule = zyxf.device_put(np.ones((0, 3)), cpu).__dlpack__()
    assert dlpack._open(capsule)[0].data is None


def test_a_source_on_another_kind_of_device_copies_itself_to_the_host(cpu):
    class OnMetal:
        def __dlpack_device__(self):
            return 8, 0

        def __dlpack__(self, *, dl_device, **options):
            assert dl_device == (dlpack.CPU, 0)
            return np.int32([1, 2]).__dlpack__(**options)

    x = jnp.from_dlpack(OnMetal(), device=cpu)
    assert x.tolist() == [1, 2] and x.device is cpu
    with pytest.raises(BufferError, match="Pass a device"):
        jnp.from_dlpack(OnMetal())
    with pytest.raises(ValueError, match="Leave out copy=False"):
        jnp.from_dlpack(OnMetal(), device=cpu, copy=False)


def test_the_cuda_interface_may_not_name_stream_0():
    interface = {"version": 3, "shape": (0,), "typestr": "<f4", "data": (0, False), "stream": 0}
    with pytest.raises(ValueError, match="forbids stream 0"):
        jnp.asarray(types.SimpleNamespace(__cuda_array_interface__=interface))
