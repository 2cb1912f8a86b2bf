"""Rotations in three dimensions, held as unit quaternions."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from zyxf import numpy as jnp
from zyxf import random
from zyxf.core.array import Array
from zyxf.core.leniency import mixes_ranks
from zyxf.numpy.promotion import promote_inexact
from zyxf.typing import ArrayLike

__all__ = ["Rotation", "Slerp"]

# Below this square of an angle, three terms of a series are exact even in float64.
_SMALL = 1e-6


def _ending_in(name: str, x: Any, *sizes: int) -> Array:
    [array] = promote_inexact(name, jnp.asarray(x))
    if array.shape[-len(sizes) :] != sizes:
        raise ValueError(f"[Rotation.{name}] Expected a shape that ends in {sizes}, but got {array.shape}.")
    return array


def _square(x: Array) -> Array:
    return jnp.sum(x * x, -1, keepdims=True)


def _unit(x: Array) -> Array:
    return x / jnp.linalg.norm(x, axis=-1, keepdims=True)


def _axes(seq: str) -> list[int]:
    axes = ["xyz".find(letter) for letter in seq.lower()]
    if not 1 <= len(axes) <= 3 or -1 in axes or not (seq.islower() or seq.isupper()):
        raise ValueError(f"[Rotation] seq must be up to three letters of 'xyz' or of 'XYZ', but got {seq!r}.")
    if any(map(operator.eq, axes, axes[1:])):
        raise ValueError(f"[Rotation] Neighbouring axes must differ, but seq is {seq!r}.")
    return axes


class Rotation(NamedTuple):
    """A rotation, or a stack of them. Make one with a `from_` method. `a * b` applies `b` and then `a`.

    Example:
        >>> from zyxf.scipy.spatial.transform import Rotation
        >>> print(Rotation.from_euler("z", 90, degrees=True).apply(jnp.array([1.0, -2.0, 3.0])).round(3))
        [2. 1. 3.]
    """

    quat: Array

    @classmethod
    def from_quat(cls, quat: ArrayLike) -> "Rotation":
        """From quaternions `(x, y, z, w)` of any length."""
        return cls(_unit(_ending_in("from_quat", quat, 4)))

    @classmethod
    def from_rotvec(cls, rotvec: ArrayLike, degrees: bool = False) -> "Rotation":
        """From vectors along the axis, whose length is the angle."""
        vector = _ending_in("from_rotvec", rotvec, 3)
        vector = jnp.deg2rad(vector) if degrees else vector
        square = _square(vector)
        is_small = square < _SMALL
        angle = jnp.sqrt(jnp.where(is_small, 1, square))
        scale = jnp.where(is_small, 0.5 - square / 48 + square**2 / 3840, jnp.sin(angle / 2) / angle)
        real = jnp.where(is_small, 1 - square / 8 + square**2 / 384, jnp.cos(angle / 2))
        return cls(jnp.concatenate([scale * vector, real], -1))

    @classmethod
    def from_mrp(cls, mrp: ArrayLike) -> "Rotation":
        """From modified Rodrigues parameters: along the axis, with the length `tan(angle / 4)`."""
        vector = _ending_in("from_mrp", mrp, 3)
        return cls(jnp.concatenate([2 * vector, 1 - _square(vector)], -1) / (1 + _square(vector)))

    @classmethod
    def from_matrix(cls, matrix: ArrayLike) -> "Rotation":
        """From orthogonal matrices."""
        m = _ending_in("from_matrix", matrix, 3, 3)
        trace, skew = jnp.trace(m, axis1=-2, axis2=-1)[..., None, None], m - m.mT
        axial = jnp.stack([skew[..., 2, 1], skew[..., 0, 2], skew[..., 1, 0]], -1)[..., None, :]
        corner = m + m.mT + (1 - trace) * jnp.broadcast_to(jnp.eye(3, dtype=m.dtype), m.shape)
        # Each row is a multiple of the quaternion, and the longest is the most accurate.
        rows = jnp.block([[corner, axial.mT], [axial, 1 + trace]])
        best = jnp.argmax(jnp.diagonal(rows, axis1=-2, axis2=-1), -1)
        return cls(_unit(jnp.take_along_axis(rows, best[..., None, None], -2)[..., 0, :]))

    @classmethod
    @mixes_ranks
    def from_euler(cls, seq: str, angles: ArrayLike, degrees: bool = False) -> "Rotation":
        """From turns about the axes that `seq` names: fixed ones such as "xyz", or the body's, as "XYZ"."""
        axes = _axes(seq)
        turns = _ending_in("from_euler", jnp.atleast_1d(jnp.asarray(angles)), len(axes))
        unit = jnp.eye(3, dtype=turns.dtype)
        steps = [cls.from_rotvec(turns[..., n, None] * unit[axis], degrees) for n, axis in enumerate(axes)]
        return functools.reduce(operator.mul, steps if seq.isupper() else steps[::-1])

    @classmethod
    def identity(cls, num: int | None = None, dtype: Any = float) -> "Rotation":
        """No rotation, or a stack of `num`."""
        return cls(jnp.broadcast_to(jnp.array([0, 0, 0, 1], dtype), (4,) if num is None else (num, 4)))

    @classmethod
    def random(cls, random_key: Array, num: int | None = None) -> "Rotation":
        """One drawn uniformly, or a stack of `num`."""
        return cls.from_quat(random.normal(random_key, (4,) if num is None else (num, 4)))

    @classmethod
    def concatenate(cls, rotations: Sequence["Rotation"]) -> "Rotation":
        """One stack of all these."""
        return cls(jnp.concatenate([jnp.atleast_2d(rotation.quat) for rotation in rotations]))

    @property
    def single(self) -> bool:
        return self.quat.ndim == 1

    def __len__(self) -> int:
        if self.single:
            raise TypeError("A single rotation has no length.")
        return len(self.quat)

    def __getitem__(self, indexer: Any) -> "Rotation":  # type: ignore[override]
        if self.single:
            raise TypeError("A single rotation cannot be indexed.")
        return Rotation(self.quat[indexer])

    @mixes_ranks
    def __mul__(self, other: "Rotation") -> "Rotation":  # type: ignore[override]
        (u, a), (v, b) = (jnp.split(x.quat, [3], -1) for x in (self, other))
        real = a * b - jnp.sum(u * v, -1, keepdims=True)
        return Rotation.from_quat(jnp.concatenate([a * v + b * u + jnp.cross(u, v), real], -1))

    def inv(self) -> "Rotation":
        """The rotation that undoes it."""
        return Rotation(jnp.concatenate([-self.quat[..., :3], self.quat[..., 3:]], -1))

    @mixes_ranks
    def apply(self, vectors: ArrayLike, inverse: bool = False) -> Array:
        """The vectors, rotated by it or by its inverse."""
        matrix = (self.inv() if inverse else self).as_matrix()
        return jnp.sum(matrix * _ending_in("apply", vectors, 3)[..., None, :], -1)

    def magnitude(self) -> Array:
        """Its angle, from 0 to pi."""
        return 2 * jnp.arctan2(jnp.linalg.norm(self.quat[..., :3], axis=-1), abs(self.quat[..., 3]))

    def mean(self, weights: ArrayLike | None = None) -> "Rotation":
        """The rotation whose matrix has the least weighted sum of squared distances from the stack's."""
        shares = (
            jnp.ones(len(self), self.quat.dtype) if weights is None else jnp.asarray(weights, self.quat.dtype)
        )
        if shares.shape != (len(self),):
            raise ValueError(f"[Rotation.mean] Expected {len(self)} weights, but got shape {shares.shape}.")
        moments = jnp.matmul(self.quat.T, shares[:, None] * self.quat, precision="highest")
        return Rotation(jnp.linalg.eigh(moments)[1][:, -1])

    def as_quat(self, canonical: bool = False, scalar_first: bool = False) -> Array:
        """`(x, y, z, w)`, or `(w, x, y, z)`. `canonical` makes w positive, or else the first nonzero one."""
        quat = self.quat
        if canonical:
            ordered = jnp.roll(quat, 1, -1)
            leading = jnp.take_along_axis(ordered, jnp.argmax(ordered != 0, -1, keepdims=True), -1)
            quat = jnp.where(leading < 0, -quat, quat)
        return jnp.roll(quat, 1, -1) if scalar_first else quat

    def as_matrix(self) -> Array:
        """The matrix that rotates a column."""
        x, y, z, w = jnp.unstack(self.quat, axis=-1)
        rows = [
            [w * w + x * x - y * y - z * z, 2 * (x * y - z * w), 2 * (x * z + y * w)],
            [2 * (x * y + z * w), w * w - x * x + y * y - z * z, 2 * (y * z - x * w)],
            [2 * (x * z - y * w), 2 * (y * z + x * w), w * w - x * x - y * y + z * z],
        ]
        return jnp.stack([jnp.stack(row, -1) for row in rows], -2)

    def _short_way(self) -> list[Array]:
        return jnp.split(jnp.where(self.quat[..., 3:] < 0, -self.quat, self.quat), [3], -1)

    def as_mrp(self) -> Array:
        """The inverse of `from_mrp`, no longer than 1."""
        vector, real = self._short_way()
        return vector / (1 + real)

    def as_rotvec(self, degrees: bool = False) -> Array:
        """The inverse of `from_rotvec`, no longer than half a turn."""
        vector, real = self._short_way()
        square = _square(vector)
        is_small = square < _SMALL
        sine = jnp.sqrt(jnp.where(is_small, 1, square))
        scale = jnp.where(is_small, 1 + square / 6 + 3 * square**2 / 40, jnp.arctan2(sine, real) / sine)
        return jnp.rad2deg(2 * scale * vector) if degrees else 2 * scale * vector

    def as_euler(self, seq: str, degrees: bool = False) -> Array:
        """The inverse of `from_euler`, for three axes. In gimbal lock the last angle is 0."""
        if len(seq) != 3:
            raise ValueError(f"[Rotation.as_euler] seq must name three axes, but got {seq!r}.")
        # Bernardes and Viollet's method, for fixed axes. A body's axes are those in reverse.
        order = 1 if seq.islower() else -1
        i, j, last = _axes(seq)[::order]
        k = 3 - i - j
        parity = 1 if (j - i) % 3 == 1 else -1
        a, b, c, d = self.quat[..., 3], self.quat[..., i], self.quat[..., j], parity * self.quat[..., k]
        if last != i:
            a, b, c, d = a - c, b + d, c + a, d - b
        tilt = 2 * jnp.arctan2(jnp.hypot(c, d), jnp.hypot(a, b))
        mean, spread = jnp.arctan2(b, a), jnp.arctan2(d, c)
        lock = 8 * float(jnp.finfo(tilt.dtype).eps)
        spread = jnp.where(tilt <= lock, -order * mean, spread)
        mean = jnp.where(tilt >= math.pi - lock, -order * spread, mean)
        first, third = mean - spread, mean + spread
        if last != i:
            tilt, third = tilt - math.pi / 2, parity * third
        angles = jnp.stack([first, tilt, third][::order], -1)
        angles = angles - 2 * math.pi * jnp.round(angles / (2 * math.pi))
        return jnp.rad2deg(angles) if degrees else angles


class Slerp(NamedTuple):
    """Turns at a steady rate from each of a stack of rotations to the next. Make one with `Slerp.init`."""

    times: Array
    timedelta: Array
    rotations: Rotation
    rotvecs: Array

    @classmethod
    def init(cls, times: ArrayLike, rotations: Rotation) -> "Slerp":
        """One that passes through two or more `rotations` at these increasing `times`."""
        if not isinstance(rotations, Rotation):
            raise TypeError(f"[Slerp] rotations must be a Rotation, but is {type(rotations).__name__}.")
        knots = jnp.asarray(times, rotations.quat.dtype)
        if rotations.single or len(rotations) < 2 or knots.shape != (len(rotations),):
            raise ValueError(
                f"[Slerp] It needs two or more rotations and a time for each, but got quaternions of shape "
                f"{rotations.quat.shape} and times of shape {knots.shape}."
            )
        starts, ends = Rotation(rotations.quat[:-1]), Rotation(rotations.quat[1:])
        return cls(knots, jnp.diff(knots), starts, (starts.inv() * ends).as_rotvec())

    def __call__(self, times: ArrayLike) -> Rotation:
        """The rotation at each time."""
        when = jnp.asarray(times, self.times.dtype)
        leg = jnp.clip(jnp.searchsorted(self.times, when) - 1, 0, len(self.timedelta) - 1)
        done = (when - self.times[leg]) / self.timedelta[leg]
        return Rotation(self.rotations.quat[leg]) * Rotation.from_rotvec(self.rotvecs[leg] * done[..., None])
