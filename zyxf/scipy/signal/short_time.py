"""The short-time Fourier transform and its inverse."""

import operator
from collections.abc import Callable
from typing import Any

from zyxf import numpy as jnp
from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.leniency import mixes_ranks
from zyxf.core.source import warn_user
from zyxf.graph.dtypes import DType
from zyxf.lax.axes import normalize_axis
from zyxf.numpy.promotion import promote_inexact
from zyxf.scipy.signal import trends
from zyxf.typing import ArrayLike

# What each kind of boundary is to `pad`.
_BOUNDARIES: dict[str | None, dict[str, Any]] = {
    "zeros": {},
    "constant": {"mode": "edge"},
    "even": {"mode": "reflect"},
    "odd": {"mode": "reflect", "reflect_type": "odd"},
}


def _is_named(window: Any) -> bool:
    return isinstance(window, str | tuple)


def _taper(name: str, window: Any, width: int, dtype: DType) -> Array:
    if _is_named(window):
        import scipy.signal  # Slow to import, and seldom needed.

        return jnp.asarray(scipy.signal.get_window(window, width), dtype)
    taper = jnp.asarray(window, dtype)
    if taper.shape != (width,):
        raise ValueError(f"[{name}] The window needs nperseg={width} values, but has shape {taper.shape}.")
    return taper


def _hop_and_length(name: str, width: int, noverlap: int | None, nfft: int | None) -> tuple[int, int]:
    overlap = width // 2 if noverlap is None else operator.index(noverlap)
    length = width if nfft is None else operator.index(nfft)
    if not (overlap < width <= length and width > 0):
        raise ValueError(
            f"[{name}] nperseg must be positive, above noverlap and at most nfft, but they are {width}, "
            f"{overlap} and {length}."
        )
    return width - overlap, length


def _padded(x: Array, *widths: tuple[int, int], **how: Any) -> Array:
    """`x` padded along its last axes."""
    return jnp.pad(x, [*[(0, 0)] * (x.ndim - len(widths)), *widths], **how)


def _overlap_add(segments: Array, hop: int) -> Array:
    """The sum of the rows of the last two axes, when each starts `hop` after the one before."""
    *batch, count, width = segments.shape
    blocks = -(-width // hop)
    cut = _padded(segments, (0, blocks * hop - width)).reshape(*batch, count, blocks, hop)
    # Rows that are read back one block shorter than they were written each move on by a block.
    rows, length = _padded(jnp.swapaxes(cut, -3, -2), (0, blocks), (0, 0)), (count + blocks - 1) * hop
    skewed = rows.reshape(*batch, blocks * (length + hop))[..., : blocks * length]
    return skewed.reshape(*batch, blocks, length).sum(-2)[..., : (count - 1) * hop + width]


def stft(
    x: ArrayLike,
    fs: Any = 1.0,
    window: Any = "hann",
    nperseg: int | None = 256,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: bool | str | Callable[[Array], Array] = False,
    return_onesided: bool = True,
    boundary: str | None = "zeros",
    padded: bool = True,
    axis: int = -1,
) -> tuple[Array, Array, Array]:
    """The spectra of a signal's overlapping segments, scaled so that a constant signal gives its value.

    Args:
        x: The signal.
        fs: Its sampling frequency.
        window: What `scipy.signal.get_window` takes, or an array of `nperseg` weights.
        nperseg: The length of a segment.
        noverlap: How much of it the next one shares. The default is half.
        nfft: The length to which zeros extend each segment.
        detrend: False, a `type` for `detrend`, or a function of segments that lie along `axis`.
        return_onesided: Whether to leave out the negative frequencies of a real signal.
        boundary: What extends each end by half a segment: "zeros", "constant", "even", "odd" or None.
        padded: Whether zeros complete the last segment.
        axis: The axis of time.

    Returns:
        The frequencies, the segments' times, and the spectra. Their frequency is along `axis`, and their time
        along a new last axis.

    Example:
        >>> from zyxf.scipy.signal import stft
        >>> frequencies, times, spectra = stft(jnp.ones(8), nperseg=4)
        >>> print(frequencies, times, spectra.shape)
        [0.   0.25 0.5 ] [0. 2. 4. 6. 8.] (3, 5)
    """
    options = fs, window, nperseg, noverlap, nfft, detrend, return_onesided, boundary, padded, axis
    return segment_spectra("stft", x, *options)[:3]


def segment_spectra(
    name: str,
    x: ArrayLike,
    fs: Any,
    window: Any,
    nperseg: int | None,
    noverlap: int | None,
    nfft: int | None,
    detrend: bool | str | Callable[[Array], Array],
    return_onesided: bool,
    boundary: str | None,
    padded: bool,
    axis: int,
) -> tuple[Array, Array, Array, Array]:
    """The results of `stft`, and its window."""
    [signal] = promote_inexact(name, x)
    place = normalize_axis(axis, signal, name)
    signal, real = jnp.moveaxis(signal, place, -1), jnp.finfo(signal.dtype).dtype
    if boundary is not None and boundary not in _BOUNDARIES:
        raise ValueError(
            f"[{name}] boundary must be None or one of {list(_BOUNDARIES)}, but got {boundary!r}."
        )
    width = (256 if _is_named(window) else len(window)) if nperseg is None else operator.index(nperseg)
    if width > signal.shape[-1]:
        complaint = f"[{name}] A segment of {width} is longer than the signal, of {signal.shape[-1]}."
        if not _is_named(window) or not signal.shape[-1]:
            raise ValueError(complaint)
        warn_user(f"{complaint} It is shortened to that.")
        width = signal.shape[-1]
    hop, length = _hop_and_length(name, width, noverlap, nfft)
    if boundary is not None:
        signal = _padded(signal, (width // 2, width // 2), **_BOUNDARIES[boundary])
    if padded:
        signal = _padded(signal, (0, (width - signal.shape[-1]) % hop))
    count, last = (signal.shape[-1] - width) // hop + 1, signal.ndim - 1
    segments = ops.windows(signal, (*signal.shape[:-1], count, width), [last], [*[1] * last, hop], [1])
    if callable(detrend):
        segments = jnp.moveaxis(detrend(jnp.moveaxis(segments, -1, axis)), axis, -1)
    elif detrend:
        segments = trends.detrend(segments, type=str(detrend))
    if return_onesided and jnp.iscomplexobj(signal):
        warn_user(f"[{name}] A complex signal needs both sides of its spectrum.")
        return_onesided = False
    taper = _taper(name, window, width, signal.dtype)
    tapered = segments * jnp.broadcast_to(taper / taper.sum(), segments.shape)
    transform, bins = (jnp.fft.rfft, jnp.fft.rfftfreq) if return_onesided else (jnp.fft.fft, jnp.fft.fftfreq)
    times = jnp.arange(count, dtype=real) * hop + (width / 2 if boundary is None else 0)
    return (
        bins(length, 1 / fs, dtype=real),
        times / fs,
        jnp.moveaxis(transform(tapered, length), -1, place),
        taper,
    )


@mixes_ranks
def istft(
    Zxx: ArrayLike,
    fs: Any = 1.0,
    window: Any = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    input_onesided: bool = True,
    boundary: bool = True,
    time_axis: int = -1,
    freq_axis: int = -2,
) -> tuple[Array, Array]:
    """The times and the values of the signal whose `stft` is nearest to `Zxx`.

    The arguments are those that `stft` had. `nperseg` and `nfft` follow from the number of frequencies by
    default, and `boundary` says whether the ends were extended.
    """
    [spectra] = promote_inexact("istft", Zxx)
    when, pitch = (normalize_axis(axis, spectra, "istft") for axis in (time_axis, freq_axis))
    if when == pitch:
        raise ValueError(f"[istft] time_axis and freq_axis must differ, but both are {when}.")
    spectra = jnp.moveaxis(spectra, (when, pitch), (-2, -1))
    implied = 2 * (spectra.shape[-1] - 1) if input_onesided else spectra.shape[-1]
    width = implied if nperseg is None else operator.index(nperseg)
    if nfft is None:
        # One side of a spectrum does not say whether its length was odd.
        nfft = width if input_onesided and width == implied + 1 else implied
    hop, length = _hop_and_length("istft", width, noverlap, nfft)
    segments = (jnp.fft.irfft if input_onesided else jnp.fft.ifft)(spectra, length)[..., :width]
    taper = _taper("istft", window, width, segments.dtype)
    signal = _overlap_add(segments * (taper * taper.sum()), hop)
    weight = _overlap_add(jnp.broadcast_to(taper * taper, segments.shape[-2:]), hop)
    signal = signal / jnp.where(abs(weight) > 1e-10, weight, 1)
    if boundary:
        signal = signal[..., width // 2 : signal.shape[-1] - width // 2]
    times = jnp.arange(signal.shape[-1], dtype=jnp.finfo(signal.dtype).dtype) / fs
    return times, jnp.moveaxis(signal, -1, when - (pitch < when))
