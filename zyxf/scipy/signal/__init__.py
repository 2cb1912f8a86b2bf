"""Convolutions, trends and short-time Fourier transforms."""

from zyxf.scipy.signal.convolution import convolve, convolve2d, correlate, correlate2d, fftconvolve
from zyxf.scipy.signal.short_time import istft, stft
from zyxf.scipy.signal.trends import detrend

__all__ = ["convolve", "convolve2d", "correlate", "correlate2d", "detrend", "fftconvolve", "istft", "stft"]
