"""Welch's estimates of spectral densities."""

from collections.abc import Callable
from typing import Any

from zyxf import lax
from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.core.leniency import mixes_dtypes, mixes_ranks
from zyxf.lax.axes import normalize_axis
from zyxf.numpy.promotion import promote_inexact
from zyxf.scipy.signal.short_time import segment_spectra
from zyxf.typing import ArrayLike


def _median(x: Array) -> Array:
    """Along the last axis, and without the bias that the median of squared normal variables has."""
    if jnp.iscomplexobj(x):
        return lax.complex(_median(x.real), _median(x.imag))
    return jnp.median(x, -1) / (1 + sum(1 / (k + 1) - 1 / k for k in range(2, x.shape[-1], 2)))


@mixes_ranks
@mixes_dtypes
def csd(
    x: ArrayLike,
    y: ArrayLike | None,
    fs: Any = 1.0,
    window: Any = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: bool | str | Callable[[Array], Array] = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[Array, Array]:
    """The frequencies, and the cross spectral density of two signals: the average of `conj(X) * Y`.

    `X` and `Y` are the spectra of segments, whose arguments are those of `stft`. Zeros extend the shorter
    signal. `scaling` is "density", per unit of frequency, or "spectrum". `average` is "mean" or "median".
    """
    name = "welch" if y is None else "csd"
    if scaling not in ("density", "spectrum") or average not in ("mean", "median"):
        raise ValueError(
            f"[{name}] scaling must be 'density' or 'spectrum', and average 'mean' or 'median', but got "
            f"{scaling!r} and {average!r}."
        )
    signals = promote_inexact(name, x, *([] if y is None else [y]))
    places = [normalize_axis(axis, signal, name) for signal in signals]
    longest, spectra = max(signal.shape[place] for signal, place in zip(signals, places)), []
    for signal, place in zip(signals, places):
        widths = [(0, longest - size if each == place else 0) for each, size in enumerate(signal.shape)]
        options = fs, window, nperseg, noverlap, nfft, detrend, return_onesided, None, False, axis
        frequencies, _, spectrum, taper = segment_spectra(name, jnp.pad(signal, widths), *options)
        spectra.append(jnp.moveaxis(spectrum, place, -2))
    products = spectra[0].conj() * spectra[-1]
    products = products.real if y is None else products
    power = products.mean(-1) if average == "mean" else _median(products)
    if scaling == "density":
        power = power * (abs(taper.sum()) ** 2 / (fs * jnp.sum(abs(taper) ** 2)))
    if return_onesided and not jnp.iscomplexobj(signals[0]):
        bins = jnp.arange(power.shape[-1])
        power = jnp.where((bins == 0) | (2 * bins == (nfft or len(taper))), power, 2 * power)
    return frequencies, jnp.moveaxis(power, -1, axis)


def welch(
    x: ArrayLike,
    fs: Any = 1.0,
    window: Any = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: bool | str | Callable[[Array], Array] = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[Array, Array]:
    """The frequencies, and the power spectral density of a signal, which is its `csd` with itself."""
    return csd(x, None, fs, window, nperseg, noverlap, nfft, detrend, return_onesided, scaling, axis, average)
