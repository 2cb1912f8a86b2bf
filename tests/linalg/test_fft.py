import jax
import numpy as np
import pytest
import scipy.fft

import zyxf
import zyxf.scipy
from tests.devices import CPU, H100, VENDOR_GPUS, kernel_devices
from tests.lower.harness import compile_cuda, graph_of, plan_of
from tests.support import assert_close, check, sample
from zyxf.test_util import check_grads
from zyxf.transforms.saved.needs import local_bytes

fft = zyxf.numpy.fft


@pytest.mark.parametrize("n", [1, 2, 7, 31, 61, 67, 360, 4096, 10007, 101 * 103])
def test_any_length_is_accurate_in_float32(n, host):
    x = sample((2, n)) + 1j * sample((2, n), seed=1)
    assert_close(fft.fft(x, norm="ortho"), np.fft.fft(x.astype(complex), norm="ortho").astype(x.dtype), 2e-6)


@pytest.mark.parametrize("name", [name for name in fft.__all__ if "freq" not in name and "shift" not in name])
def test_transforms_are_numpys(name, host):
    x = sample((3, 4, 5), np.float64)
    x = x if name.startswith(("rfft", "ihfft")) else x + 1j * x[::-1]
    sized = {"s": (7, 2), "axes": (2, 0)} if name[-1] in "2n" else {"n": 7, "axis": 1}
    for options in ({}, {"norm": "forward", **sized}, {"norm": "ortho"}):
        with zyxf.enable_x64():
            assert_close(getattr(fft, name)(x, **options), getattr(np.fft, name)(x, **options))


def test_cosine_transforms_frequencies_and_derivatives(host):
    x = sample((4, 5), np.float64)
    with zyxf.enable_x64():
        for name in zyxf.scipy.fft.__all__:
            for norm in (None, "ortho"):
                assert_close(
                    getattr(zyxf.scipy.fft, name)(x, norm=norm), getattr(scipy.fft, name)(x, norm=norm)
                )
        for name, argument in (("fftshift", x), ("ifftshift", x), ("fftfreq", 6), ("rfftfreq", 5)):
            assert_close(getattr(fft, name)(argument), getattr(np.fft, name)(argument))
        check_grads(lambda x: fft.irfft(fft.rfft2(x) ** 2), (x,), 2, atol=1e-5, rtol=1e-5)


@pytest.mark.slow
def test_kernels():
    def program(m, x):
        gradient = m.grad(lambda x: abs(m.numpy.fft.rfft(x, 48, norm="ortho")).sum())(x)
        return (
            m.vmap(m.numpy.fft.ifft)(x),
            gradient,
            m.lax.fft(m.lax.fft(x[:, :6], "RFFT", (2, 6)), "IRFFT", (2, 6)),
        )

    check(program, sample((2, 67)))


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("name", "shape", "axes", "dtype"),
    [
        ("rfftn", (3, 21, 128), (1, 2), np.float32),
        ("irfftn", (10, 3), (0,), np.complex64),
        slow("ifftn", (143, 19), (0,), np.complex64),
        slow("fftn", (2, 4096), (1,), np.complex64),
        slow("fftn", (6, 67), (1,), np.complex64),
        slow("rfftn", (3, 3319), (1,), np.float32),
        slow("fftn", (93, 5), (0,), np.complex64),
        slow("ifftn", (4999, 2), (0,), np.complex128),
        slow("rfftn", (18000,), (0,), np.float32),
        slow("rfftn", (15, 2, 6), (2, 0), np.float32),
        slow("irfftn", (5, 12, 65), (1, 2), np.complex128),
        slow("fftn", (2560, 2), (0,), np.complex128),
    ],
)
def test_the_templates_are_as_accurate_as_their_dtype(name, shape, axes, dtype):
    x = sample(shape, np.float64)
    x = (x + 1j * sample(shape, np.float64, 1) if np.dtype(dtype).kind == "c" else x).astype(dtype)
    wanted = getattr(np.fft, name)(x.astype(np.result_type(x, np.longdouble)), axes=axes)
    function, eps = lambda x: getattr(fft, name)(x, axes=axes), np.finfo(dtype).eps
    with zyxf.enable_x64(eps < 1e-10):
        for device in kernel_devices():
            error = np.asarray(zyxf.jit(function, device=device)(x)) - wanted
            assert np.linalg.norm(error) <= 2.5 * eps * np.linalg.norm(wanted)
        compile_cuda(graph_of(function, x))


@pytest.mark.slow
def test_any_number_of_lines_and_users_of_other_lines():
    def program(m, x):
        spectrum = m.numpy.fft.fft(x, axis=1)
        return spectrum[::-1] * spectrum, abs(m.numpy.fft.rfft(x, axis=1)).sum(1)

    for device in kernel_devices():
        function = zyxf.jit(lambda x: program(zyxf, x), dynamic_axes=({0: "a", 2: "b"},), device=device)
        for shape in [(3, 12, 5), (1, 12, 1), (2, 12, 300)]:
            x = sample(shape)
            for ours, theirs in zip(function(x), program(jax, x)):
                assert_close(ours, theirs, 1e-4)


@pytest.mark.parametrize("target", [CPU, H100, VENDOR_GPUS["Mali"]])
def test_the_steps_around_a_transform_are_in_its_kernel(target):
    def filtered(x, gains):
        return fft.irfft(fft.rfft(x * 2) * gains) + 1

    x, gains = (zyxf.ShapeDtypeStruct(shape, np.float32) for shape in [(300, 8192), (4097,)])
    assert len(plan_of(lambda x: abs(fft.rfft(x * 2)), x, target=target).kernels) == 1
    kernels = plan_of(filtered, x, gains, target=target).kernels
    assert len(kernels) <= 3 and max(map(local_bytes, kernels)) <= target.local_memory_bytes


@pytest.mark.parametrize(
    ("name", "n", "dtype"), [("rfft", 3319, "f4"), ("fft", 8191, "c8"), ("fft", 16384, "c8")]
)
def test_a_line_that_a_group_has_room_for_takes_one_kernel(name, n, dtype):
    x = zyxf.ShapeDtypeStruct((300, n), dtype)
    (kernel,) = plan_of(getattr(fft, name), x).kernels
    assert max(local_bytes(kernel), kernel.dynamic_local_bytes) <= H100.dynamic_local_bytes
    kernels = plan_of(getattr(fft, name), x, target=VENDOR_GPUS["Mali"]).kernels
    assert len(kernels) > 1 and max(map(local_bytes, kernels)) <= VENDOR_GPUS["Mali"].local_memory_bytes


@pytest.mark.parametrize("n", [45, 93, 409, 2**19 + 2**17])
def test_real_transforms_of_odd_and_long_signals(n, host):
    x = sample((n, 2))
    spectrum = np.fft.rfft(x.astype(float), axis=0, norm="ortho")
    assert_close(fft.rfft(x, axis=0, norm="ortho"), spectrum.astype(np.complex64), 2e-6)
    assert_close(fft.irfft(spectrum.astype(np.complex64), n, 0, "ortho"), x, 2e-6)


def test_padding_leaves_a_driver_some_local_memory():
    with zyxf.enable_x64():
        (kernel,) = plan_of(fft.fft, zyxf.ShapeDtypeStruct((10**5, 2), np.complex128)).kernels
    assert 0 < local_bytes(kernel) < H100.local_memory_bytes


@pytest.mark.parametrize("n", [1, 2, 5, 6])
def test_the_derivatives_of_real_transforms(n, host):
    x = sample((n, 3), np.float64)
    with zyxf.enable_x64():
        check_grads(lambda x: fft.rfftn(x, axes=(1, 0), norm="ortho"), (x,), 1)
        check_grads(lambda z: fft.irfftn(z, (3, n), (1, 0)), (x + 1j * x[:, ::-1],), 1)


def test_empty_signals():
    def program(m, x):
        f = m.numpy.fft
        return (
            f.fft(x.T),
            f.ifft2(x),
            f.rfft2(x),
            f.irfft(x.T),
            f.hfft(x.sum(0)[:1]),
            m.lax.fft(x, "IFFT", (0, 5)),
        )

    check(program, np.ones((0, 5), np.float32))


def test_bad_input():
    with pytest.raises(ValueError, match="must not be empty"):
        fft.rfft(np.ones(0))
    with pytest.raises(ValueError, match="positive integer"):
        fft.fft(np.ones(3), n=0)
    with pytest.raises(ValueError, match="real transform"):
        fft.rfft(np.ones(4, np.complex64))
    with pytest.raises(ValueError, match="norm"):
        fft.fft(np.ones(4), norm="both")


@pytest.mark.parametrize("n", [1009, 1024])
def test_a_scaled_transform_does_not_overflow_before_it_is_scaled(n, host):
    x = host(np.full(n, 1e37, np.float32))
    for result in fft.ifft(x), fft.irfft(x, n), fft.rfft(x, norm="forward"), zyxf.lax.fft(x, "IFFT", [n]):
        np.testing.assert_allclose(result / 1e37, np.arange(len(result)) == 0, atol=1e-5)


def test_a_long_signal_has_small_tables_of_twiddle_factors(host):
    x = sample((2, 3 * 2**17, 2))
    wanted = np.fft.fft(x.astype(np.float64), axis=1)
    assert np.linalg.norm(fft.fft(x, axis=1) - wanted) <= 2.5 * np.finfo(np.float32).eps * np.linalg.norm(
        wanted
    )
    assert (
        sum(table.size for table in zyxf.jit(lambda x: fft.fft(x, axis=1)).trace(x).closed[1])
        < x.shape[1] / 4
    )
