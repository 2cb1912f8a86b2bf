"""Convolutions, trends, short-time Fourier transforms and spectral densities."""

from zyxf.scipy.signal.convolution import convolve, convolve2d, correlate, correlate2d, fftconvolve
from zyxf.scipy.signal.short_time import istft, stft
from zyxf.scipy.signal.spectra import csd, welch
from zyxf.scipy.signal.trends import detrend

__all__ = [
    "convolve",
    "convolve2d",
    "correlate",
    "correlate2d",
    "csd",
    "detrend",
    "fftconvolve",
    "istft",
    "stft",
    "welch",
]
