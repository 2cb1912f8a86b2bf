"""Givens rotations of two rows."""

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.lax.elementwise import sqrt
from zyxf.lax.linalg import matrices as mat


def rotation(pivot: Array, entry: Array) -> tuple[Array, Array]:
    """The cosine and the sine of the one that clears `entry` against `pivot`."""
    # In units of the larger, as the squares could overflow or vanish.
    peak = ops.stop_gradient(ops.maximum(abs(pivot), abs(entry)))
    unit = ops.select(peak == 0, 1, peak)
    pivot, entry = ops.select(peak == 0, 1, pivot / unit), entry / unit
    length = sqrt(mat.real(pivot * ops.conjugate(pivot) + entry * ops.conjugate(entry)))
    return pivot / length, entry / length


def rotated(turn: tuple[Array, Array], upper: Array, lower: Array) -> tuple[Array, Array]:
    cosine, sine = turn
    return ops.conjugate(cosine) * upper + ops.conjugate(sine) * lower, cosine * lower - sine * upper
