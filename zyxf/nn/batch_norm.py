"""Batch normalisation. Its running statistics stay outside the model, where no optimiser meets them."""

import math
from collections.abc import Hashable
from typing import NamedTuple

from zyxf import lax
from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.core.float_ranges import widened
from zyxf.graph import dtypes
from zyxf.graph.dims import provably_lt
from zyxf.nn.layer_arguments import float_input, parameter_dtype, require_sizes, spread
from zyxf.nn.module import Module
from zyxf.nn.norm_layers import rescaled
from zyxf.typing import ArrayLike, DTypeLike


class RunningStatistics(NamedTuple):
    """The running `mean` and `variance` of each channel, which a `BatchNorm` takes and returns.

    They are not parameters, so `optim.apply_updates` refuses to change them.
    """

    mean: Array
    variance: Array


class BatchNorm(Module):
    """Batch normalisation: mean 0 and variance 1 for each channel, then a learned scale and shift.

    The channels are the last axis, and the statistics are over all the others. The running statistics are not
    part of the layer: each call takes them and returns the next.

    Args:
        input_size: The number of channels.
        axis_name: A named axis, of `vmap` or of a distributed job, that the batch also extends over.
        eps: Added to the variance, to avoid dividing by 0.
        channelwise_affine: Whether to have the scale `weight` and the shift `bias`.
        momentum: The share of the running statistics that each training step keeps.
        inference: Whether calls use the running statistics by default. See `inference_mode`.
        dtype: The parameters' dtype. None is the default float.

    Example:
        >>> layer = nn.BatchNorm(2, momentum=0.5)
        >>> statistics = layer.init_statistics()
        >>> y, statistics = layer(jnp.array([[1.0, 10.0], [3.0, 30.0]]), statistics)
        >>> print(statistics.mean)
        [ 1. 10.]
        >>> y, _ = layer(jnp.ones(2), statistics, inference=True)
    """

    weight: Array | None
    bias: Array | None
    input_size: int
    axis_name: Hashable
    eps: float
    momentum: float
    inference: bool

    def __init__(
        self,
        input_size: int,
        axis_name: Hashable = None,
        eps: float = 1e-5,
        channelwise_affine: bool = True,
        momentum: float = 0.99,
        inference: bool = False,
        dtype: DTypeLike | None = None,
    ) -> None:
        require_sizes("BatchNorm", input_size=input_size)
        if not 0 <= momentum <= 1:
            raise ValueError(f"[BatchNorm] momentum must be from 0 to 1, but is {momentum}.")
        dtype = parameter_dtype("BatchNorm", dtype)
        self.weight = jnp.ones(input_size, dtype) if channelwise_affine else None
        self.bias = jnp.zeros(input_size, dtype) if channelwise_affine else None
        self.input_size, self.axis_name, self.eps = input_size, axis_name, eps
        self.momentum, self.inference = momentum, inference

    def init_statistics(self) -> RunningStatistics:
        """The running statistics to start from: means of 0 and variances of 1.

        They are float32 or wider, since 16 bits would lose each step's small change.
        """
        dtype = dtypes.arithmetic(parameter_dtype("BatchNorm", getattr(self.weight, "dtype", None)))
        return RunningStatistics(jnp.zeros(self.input_size, dtype), jnp.ones(self.input_size, dtype))

    def __call__(
        self, x: ArrayLike, statistics: RunningStatistics, *, inference: bool | None = None
    ) -> tuple[Array, RunningStatistics]:
        """Normalise `x`, which is `[..., input_size]`, and return it with the next running statistics.

        Training uses the batch's own statistics. Inference uses the running ones, and returns them unchanged.
        `inference` overrides the layer's setting for this call.
        """
        x = float_input("BatchNorm", x, (self.input_size,))
        self._check(statistics)
        wide, running = widened(x), lax.stop_gradient(statistics)
        if self.inference if inference is None else inference:
            mean, variance = running
        else:
            mean = self._average(wide)
            variance = self._average(jnp.square(wide - spread(mean, wide)))
            statistics = self._advanced(running, mean, variance * self._bias_correction(wide))
        normal = (wide - spread(mean, wide)) * spread(lax.rsqrt(variance + self.eps), wide)
        return rescaled(normal, self.weight, self.bias, x), statistics

    def _check(self, statistics: RunningStatistics) -> None:
        if not isinstance(statistics, RunningStatistics):
            raise TypeError(
                "[BatchNorm] The statistics must come from init_statistics() or from the last call, "
                f"but got {type(statistics).__name__}."
            )
        if any(part.shape != (self.input_size,) for part in statistics):
            raise ValueError(
                f"[BatchNorm] The statistics must have shape ({self.input_size},), but have "
                f"{statistics.mean.shape} and {statistics.variance.shape}. From vmap, return them with "
                "out_axes=None."
            )

    def _average(self, x: Array) -> Array:
        mean = jnp.mean(x, tuple(range(x.ndim - 1)))
        return mean if self.axis_name is None else lax.pmean(mean, self.axis_name)

    def _bias_correction(self, x: Array) -> Array:
        """The factor from the batch's variance to an estimate of the population's."""
        count = math.prod(x.shape[:-1]) * (1 if self.axis_name is None else lax.axis_size(self.axis_name))
        if provably_lt(count, 2):
            raise ValueError(
                f"[BatchNorm] Training needs more than one value for each channel, but the input has shape "
                f"{x.shape}. Pass a batch, give the layer the axis_name of the vmap, or pass inference=True."
            )
        # A symbolic count may yet be 1, which must not put NaN into the statistics.
        size = jnp.asarray(count, x.dtype)
        return size / jnp.maximum(size - 1, 1)

    def _advanced(self, running: RunningStatistics, mean: Array, variance: Array) -> RunningStatistics:
        def blend(old: Array, new: Array) -> Array:
            return self.momentum * old + (1 - self.momentum) * lax.stop_gradient(new).astype(old.dtype)

        return RunningStatistics(blend(running.mean, mean), blend(running.variance, variance))
