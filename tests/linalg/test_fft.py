import numpy as np
import pytest
import scipy.fft

import zyxf
import zyxf.scipy
from tests.support import assert_close, check, sample
from zyxf.test_util import check_grads

fft = zyxf.numpy.fft


@pytest.mark.parametrize("n", [1, 2, 7, 61, 67, 360, 4096, 10007])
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


def test_a_symbolic_length_is_refused_as_such():
    with pytest.raises(ValueError, match=r"fixed length, but got \[n\]"):
        zyxf.jit(zyxf.numpy.fft.rfft, dynamic_axes=({0: "n"},))(np.ones(8, np.float32))


@pytest.mark.parametrize("n", [1009, 1024])
def test_a_scaled_transform_does_not_overflow_before_it_is_scaled(n, host):
    x = host(np.full(n, 1e37, np.float32))
    for result in fft.ifft(x), fft.irfft(x, n), fft.rfft(x, norm="forward"), zyxf.lax.fft(x, "IFFT", [n]):
        np.testing.assert_allclose(result / 1e37, np.arange(len(result)) == 0, atol=1e-5)
