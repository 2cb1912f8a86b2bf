"""Kernel density estimation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NoReturn

from zyxf import numpy as jnp
from zyxf import random
from zyxf.core.array import Array
from zyxf.core.leniency import mixes_ranks
from zyxf.numpy.promotion import promote_inexact
from zyxf.scipy.linalg import solve_triangular
from zyxf.scipy.special import logsumexp, ndtr
from zyxf.tree_util import register_pytree_node_class
from zyxf.typing import ArrayLike

_FIELDS = ("neff", "dataset", "weights", "covariance", "inv_cov")


@mixes_ranks
def _log_mixture(centres: Array, weights: Array, covariance: Array, points: Array) -> Array:
    """At each column of `points`, the log density of a mixture of normals with one covariance."""
    factor = jnp.linalg.cholesky(covariance)
    # Whitening rounds, so it comes after an offset that the data share has gone.
    origin = centres[:, :1]
    centres, points = (solve_triangular(factor, x - origin, lower=True) for x in (centres, points))
    squares = jnp.square(centres[:, :, None] - points[:, None, :]).sum(0)
    log_volume = jnp.log(jnp.diagonal(factor)).sum() + len(factor) / 2 * math.log(2 * math.pi)
    return logsumexp(-squares / 2, 0, weights[:, None]) - log_volume


@register_pytree_node_class
class gaussian_kde:
    """Estimate a density from samples, as a mixture of normals centred on them. It is a pytree.

    Its attributes are `dataset`, `weights`, `neff` (the effective number of samples), the normals'
    `covariance`, and its inverse `inv_cov`.

    Args:
        dataset: Real samples: a vector, or a matrix with a row for each dimension.
        bw_method: How wide the normals are, as a factor of the data's own spread. It is "scott" (the
            default), "silverman", a number, or a function of this estimator that gives a number.
        weights: A weight for each sample. By default they are equal.

    Example:
        >>> from zyxf.scipy.stats import gaussian_kde
        >>> density = gaussian_kde(jnp.array([-1.0, 0.0, 1.0]), 1.0)
        >>> print(density(jnp.array([0.0, 2.0])).round(3))
        [0.294 0.1  ]
    """

    def __init__(self, dataset: ArrayLike, bw_method: Any = None, weights: ArrayLike | None = None) -> None:
        data, *given = promote_inexact("gaussian_kde", dataset, *([] if weights is None else [weights]))
        if jnp.iscomplexobj(data):
            raise NotImplementedError("[gaussian_kde] The samples must be real.")
        if data.ndim > 2 or data.size < 2:
            raise ValueError(f"[gaussian_kde] Expected several samples in rank 1 or 2, but got {data._type}.")
        self.dataset = jnp.atleast_2d(data)
        shares = given[0] if given else jnp.ones(self.n, data.dtype)
        if shares.shape != (self.n,):
            raise ValueError(f"[gaussian_kde] {self.n} samples need as many weights, but got {shares._type}.")
        self.weights = shares / shares.sum()
        self.neff = 1 / jnp.square(self.weights).sum()
        spread = jnp.atleast_2d(jnp.cov(self.dataset, aweights=self.weights))
        self.covariance = spread * self._bandwidth(bw_method) ** 2
        self.inv_cov = jnp.linalg.inv(self.covariance)

    def _bandwidth(self, method: Any) -> Any:
        if callable(method):
            return method(self)
        if method is not None and not isinstance(method, str) and jnp.isscalar(method):
            return method
        if not isinstance(method, str | None) or method not in (None, "scott", "silverman"):
            raise ValueError(
                f"[gaussian_kde] bw_method is 'scott', 'silverman', a number or a function, not {method!r}."
            )
        return (self.neff * ((self.d + 2) / 4 if method == "silverman" else 1)) ** (-1 / (self.d + 4))

    def tree_flatten(self) -> tuple[list[Array], None]:
        """The estimator's arrays, as pytrees need them."""
        return [getattr(self, name) for name in _FIELDS], None

    @classmethod
    def tree_unflatten(cls, aux_data: None, children: Sequence[Array]) -> gaussian_kde:
        """The estimator that has these arrays."""
        estimator = cls.__new__(cls)
        vars(estimator).update(zip(_FIELDS, children))
        return estimator

    @property
    def d(self) -> int:
        """The number of dimensions."""
        return self.dataset.shape[0]

    @property
    def n(self) -> int:
        """The number of samples."""
        return self.dataset.shape[1]

    def logpdf(self, x: ArrayLike) -> Array:
        """The logarithm of the density at each column of `x`, or at the one point that a vector gives."""
        points = jnp.atleast_2d(promote_inexact("gaussian_kde", x, self.dataset)[0])
        points = points.T if points.shape == (1, self.d) else points
        if points.ndim != 2 or len(points) != self.d:
            raise ValueError(f"[gaussian_kde] Points need {self.d} rows, but have shape {points.shape}.")
        return _log_mixture(self.dataset, self.weights, self.covariance, points)

    def evaluate(self, points: ArrayLike) -> Array:
        """The density at points that are given as for `logpdf`. Calling the estimator does the same."""
        return jnp.exp(self.logpdf(points))

    __call__ = evaluate

    def pdf(self, x: ArrayLike) -> Array:
        """Another name for `evaluate`."""
        return self.evaluate(x)

    def integrate_gaussian(self, mean: ArrayLike, cov: ArrayLike) -> Array:
        """The integral of the density times that of a normal with this mean and covariance."""
        centre, spread = jnp.atleast_1d(jnp.squeeze(mean)), jnp.atleast_2d(cov)
        if (centre.shape, spread.shape) != ((self.d,), (self.d, self.d)):
            raise ValueError(
                f"[gaussian_kde] The normal needs {self.d} dimensions, but its mean and covariance have "
                f"shapes {centre.shape} and {spread.shape}."
            )
        return jnp.exp(_log_mixture(self.dataset, self.weights, self.covariance + spread, centre[:, None]))[0]

    def integrate_kde(self, other: gaussian_kde) -> Array:
        """The integral of the product of two estimated densities."""
        if other.d != self.d:
            raise ValueError(f"[gaussian_kde] The estimators have {self.d} and {other.d} dimensions.")
        logs = _log_mixture(self.dataset, self.weights, self.covariance + other.covariance, other.dataset)
        return jnp.sum(jnp.exp(logs) * other.weights)

    def integrate_box_1d(self, low: ArrayLike, high: ArrayLike) -> Array:
        """The probability between two numbers, for an estimator in one dimension."""
        if self.d != 1 or jnp.ndim(low) or jnp.ndim(high):
            raise ValueError("[gaussian_kde] integrate_box_1d needs one dimension, and scalar limits.")
        start, end = ((limit - self.dataset[0]) / jnp.sqrt(self.covariance[0, 0]) for limit in (low, high))
        # In the upper tail both probabilities would round to 1.
        side = jnp.where(start > 0, -1, 1)
        return jnp.sum(self.weights * side * (ndtr(side * end) - ndtr(side * start)))

    def integrate_box(self, low_bounds: Any, high_bounds: Any, maxpts: Any = None) -> NoReturn:
        """Not supported, as in JAX."""
        raise NotImplementedError("[gaussian_kde] Boxes are integrated only by integrate_box_1d.")

    def set_bandwidth(self, bw_method: Any = None) -> NoReturn:
        """Not supported, since an estimator is immutable."""
        raise NotImplementedError("[gaussian_kde] Make a new estimator with that bw_method.")

    def resample(self, key: ArrayLike, shape: Sequence[int] = ()) -> Array:
        """Draw from the density. The result has the shape `(d, *shape)`."""
        first, second = random.split(key)
        chosen = random.choice(first, self.n, shape, p=self.weights)
        origin = jnp.zeros(self.d, self.dataset.dtype)
        noise = random.multivariate_normal(second, origin, self.covariance, shape, origin.dtype)
        return self.dataset[:, chosen] + jnp.moveaxis(noise, -1, 0)
