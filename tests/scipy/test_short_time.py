"""Short-time transforms agree with SciPy, also where JAX does not."""

import numpy as np
import pytest
import scipy.signal

from tests.support import sample
from zyxf.scipy import signal


@pytest.mark.parametrize(("width", "overlap"), [(5, 3), (9, 2), (8, 6)])
def test_a_signal_comes_back(width, overlap, host):
    x, options = sample((2, 40)), {"window": "hamming", "nperseg": width, "noverlap": overlap}
    spectra = signal.stft(x, **options)[2]
    found, expected = (module.istft(np.asarray(spectra), **options)[1] for module in (signal, scipy.signal))
    np.testing.assert_allclose(found, expected, atol=1e-5)
    np.testing.assert_allclose(found[:, :40], x, atol=1e-5)


@pytest.mark.parametrize("axis", [-1, 0])
def test_a_function_detrends_along_the_axis(axis, host):
    options = {"nperseg": 5, "detrend": lambda rows: rows - rows.mean(axis, keepdims=True), "axis": axis}
    found, expected = (module.stft(sample((12, 20)), **options)[2] for module in (signal, scipy.signal))
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"nperseg": 8, "fs": 3.0, "average": "median"},
        {"nperseg": 7, "nfft": 9, "noverlap": 5, "scaling": "spectrum", "detrend": "linear"},
        {"window": np.hamming(6), "return_onesided": False},
    ],
)
def test_spectral_densities_against_scipy(options, host):
    x, y = np.random.default_rng(0).normal(size=(2, 40, 3)).astype(np.float32)
    for name, signals in {"welch": (x,), "csd": (x, y[:33])}.items():
        ours, theirs = (getattr(m, name)(*signals, axis=0, **options) for m in (signal, scipy.signal))
        for actual, expected in zip(ours, theirs):
            np.testing.assert_allclose(actual, expected, 1e-4, 1e-6)
