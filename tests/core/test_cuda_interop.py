"""Arrays shared with PyTorch and CuPy on a GPU. Each order is tested by keeping the earlier stream busy."""

import gc

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp

if zyxf.devices()[0].backend != "cuda":
    pytest.skip("the default device is not CUDA", allow_module_level=True)
torch, cupy = pytest.importorskip("torch"), pytest.importorskip("cupy")

SIZE = 2**16
STEPS = 2**24
CYCLES = 2 * 10**8


class InterfaceOnly:
    def __init__(self, array):
        self.array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__


@zyxf.jit
def slowly(x):
    """One, after a long time."""
    return zyxf.lax.fori_loop(0, STEPS, lambda _, x: x * 0.5 + 0.5, x)


@zyxf.jit
def plus(x, y):
    return x + y


def address(x):
    return x.__cuda_array_interface__["data"][0]


@pytest.fixture(autouse=True)
def warmed():
    """Compiling, loading a module and allocating all wait, which would hide a race."""
    zeros = jnp.zeros(SIZE)
    held = [plus(zeros, zeros) for _ in range(8)], slowly(zeros)
    zyxf.block_until_ready(held)
    torch.cuda._sleep(1)
    torch.zeros(SIZE, device="cuda").fill_(1).clone()
    cupy.zeros(SIZE, "float32").copy()
    torch.cuda.synchronize()


def side_stream():
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        [torch.zeros(SIZE, device="cuda") for _ in range(4)]
    stream.synchronize()
    return stream


def test_exports_are_the_same_memory():
    x = jnp.arange(12.0).reshape(3, 4) + 1
    tensors = [torch.from_dlpack(x), torch.as_tensor(x, device="cuda")]
    arrays = [cupy.from_dlpack(x), cupy.from_dlpack(x, copy=False), cupy.asarray(x)]
    assert {t.data_ptr() for t in tensors} | {a.data.ptr for a in arrays} == {address(x)}
    assert all(other.tolist() == x.tolist() for other in tensors + arrays)
    twin = torch.from_dlpack(x.__dlpack__(copy=True))
    assert twin.data_ptr() != address(x) and twin.tolist() == x.tolist()


def test_imports_are_the_same_memory():
    tensor, array = torch.arange(12.0, device="cuda").reshape(3, 4), cupy.arange(12, dtype="float32")
    for source in (tensor, array):
        for x in (
            jnp.from_dlpack(source),
            jnp.asarray(source),
            jnp.asarray(InterfaceOnly(source), copy=False),
        ):
            assert address(x) == address(source) and x.tolist() == source.tolist()
            assert zyxf.jit(lambda x: x + 1, donate_argnums=0)(x).sum() == 78
        assert source.sum() == 66
        assert address(jnp.array(source)) != address(source)


def test_every_dtype_and_shape_goes_both_ways():
    names = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128"
    with zyxf.enable_x64():
        for name in [*names.split(), "float8_e4m3fn", "float8_e5m2"]:
            for contents in (torch.tensor(1), torch.zeros(0, 3), torch.tensor([[0, 1, 2], [3, 4, 5]])):
                for tensor in (contents.to(getattr(torch, name)), contents.to(getattr(torch, name)).cuda()):
                    x = jnp.from_dlpack(tensor)
                    assert (x.dtype.name, x.shape, x.tolist()) == (name, tensor.shape, tensor.tolist())
                    back = torch.from_dlpack(x)
                    assert (back.dtype, back.tolist()) == (tensor.dtype, tensor.tolist())


def test_a_layout_that_kernels_cannot_read_is_copied():
    base = cupy.arange(60, dtype="float32").reshape(6, 10)
    views = [base.T, base[1:, ::3], base[::-1, ::-2], base.ravel()[1:], cupy.broadcast_to(base[0], (3, 10))]
    for view in [*views, base.astype("float64"), base.astype("int64").T]:
        for source in (view, InterfaceOnly(view)):
            np.testing.assert_array_equal(jnp.asarray(source) * 2, view.get() * 2)
            with pytest.raises(ValueError, match="must be copied, since"):
                jnp.asarray(source, copy=False)


@pytest.mark.parametrize("take", [torch.from_dlpack, lambda x: torch.as_tensor(x, device="cuda")])
def test_pytorch_waits_for_zyxf(take):
    with torch.cuda.stream(side_stream()):
        assert (take(slowly(jnp.zeros(SIZE))).clone() == 1).all()


@pytest.mark.parametrize("take", [cupy.from_dlpack, cupy.asarray])
def test_cupy_waits_for_zyxf(take):
    with cupy.cuda.Stream(non_blocking=True):
        assert (take(slowly(jnp.zeros(SIZE))).get() == 1).all()


@pytest.mark.parametrize("through", ["dlpack", "interface"])
def test_zyxf_waits_for_the_producer(through):
    stream, zeros = side_stream(), jnp.zeros(SIZE)
    with torch.cuda.stream(stream):
        source = tensor = torch.zeros(SIZE, device="cuda")
        torch.cuda._sleep(CYCLES)
        tensor.fill_(1)
        if through == "interface":
            source = InterfaceOnly(tensor)
            source.__cuda_array_interface__ |= {"version": 3, "stream": stream.cuda_stream}
        x = jnp.asarray(source)
    assert (np.asarray(plus(x, zeros)) == 1).all()


def test_lent_memory_is_not_reused_while_the_borrower_has_work_queued():
    ones, zeros = jnp.ones(SIZE), jnp.zeros(SIZE)
    with torch.cuda.stream(side_stream()):
        tensor = torch.from_dlpack(plus(ones, ones))
        torch.cuda._sleep(CYCLES)
        late = tensor.clone()
        del tensor
        # This settles the export, so that the block is the next to be handed out.
        torch.from_dlpack(ones)
        held = [plus(ones, zeros) for _ in range(2)]
        assert (late == 2).all() and (np.asarray(held) == 1).all()


def test_borrowed_memory_is_kept_while_kernels_are_queued_and_then_released():
    gc.collect()
    with torch.cuda.stream(side_stream()):
        before = torch.cuda.memory_allocated()
        x = jnp.from_dlpack(torch.ones(SIZE, device="cuda"))
        late = plus(slowly(jnp.zeros(SIZE)), x)
        del x
        torch.zeros(SIZE, device="cuda")
        assert (np.asarray(late) == 2).all()
        assert torch.cuda.memory_allocated() == before


def test_exports_survive_donation_and_deletion():
    double = zyxf.jit(lambda x: x * 2, donate_argnums=0)
    for take in (torch.from_dlpack, cupy.asarray):
        x = double(jnp.ones(SIZE))
        shared = take(x)
        for _ in range(4):
            x = double(x)
        zyxf.clear_caches()
        assert (shared == 2).all() and x[0] == 32


def test_bad_requests_say_why():
    x = jnp.ones(3)
    with pytest.raises(ValueError, match="stream must be None, -1, 1, 2"):
        x.__dlpack__(stream=0)
    with pytest.raises(BufferError, match="copy=False"):
        x.__dlpack__(dl_device=(1, 0), copy=False)
    assert not hasattr(x.astype(jnp.bfloat16), "__cuda_array_interface__")
