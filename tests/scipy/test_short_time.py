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
