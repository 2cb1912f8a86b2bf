"""Interpolation, differences and integrals of sampled functions."""

import math
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.bounds import unchecked
from zyxf.core.float_ranges import narrowed, widened
from zyxf.core.large_calls import mapped
from zyxf.core.tracing import assume_le
from zyxf.graph import dtypes
from zyxf.lax.axes import normalize_axis
from zyxf.numpy.arguments import is_sequence
from zyxf.numpy.arithmetic import absolute, clip
from zyxf.numpy.joining import concatenate
from zyxf.numpy.logic import isfinite, isinf, where
from zyxf.numpy.promotion import as_array, convert, promote_inexact, promote_numeric, result_type
from zyxf.numpy.rearranging import diff
from zyxf.numpy.searching import searchsorted
from zyxf.numpy.shapes import moveaxis


@unchecked
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Array:
    """Interpolate linearly between known points.

    Args:
        x: Where to evaluate, in any shape.
        xp: The points' positions, as an increasing vector.
        fp: The points' values, as a vector of the same size.
        left: The value before the first point, by default `fp[0]`. "extrapolate" continues the first segment.
        right: The same after the last point.
        period: If given, positions wrap around with this period, and `left` and `right` are not used.

    Returns:
        Floats in the shape of `x`.

    Example:
        >>> jnp.interp(jnp.array([0.5, 3.0]), jnp.array([0.0, 2.0]), jnp.array([10.0, 30.0]))
        Array([15., 30.], dtype=float32)
    """
    (x, xp), (fp,) = promote_inexact("interp", x, xp), promote_inexact("interp", fp)
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError(
            f"[interp] xp and fp must be vectors of one size above 0, but got {xp.shape} and {fp.shape}."
        )
    if any(isinstance(end, str) and end != "extrapolate" for end in (left, right)):
        raise ValueError(
            f"[interp] The only rule for `left` and `right` is 'extrapolate', but got {left!r} and {right!r}."
        )
    dtype = result_type(x, fp)
    x, xp, fp = map(widened, (x, xp, fp))
    if period is not None:
        period = absolute(period)
        x, order = x % period, (xp % period).argsort()
        xp, fp = (xp % period)[order], fp[order]
        xp, fp = concatenate([xp[-1:] - period, xp, xp[:1] + period]), concatenate([fp[-1:], fp, fp[:1]])
    ends = [(x < xp[0], left, 0), (x > xp[-1], right, -1)] if period is None else []
    ends = [end for end in ends if not isinstance(end[1], str)]
    for outside, _, at in ends:
        # Far out the line could overflow, and put NaN in gradients.
        x = where(outside, xp[at], x)
    result = mapped(_between_points, x, tables=(xp, fp))
    for outside, given, at in ends:
        result = where(outside, fp[at] if given is None else given, result)
    return ops.cast(result, dtype, result.weak_type) if dtypes.is_narrow_float(dtype) else result


def _between_points(x: Array, xp: Array, fp: Array) -> Array:
    after = clip(searchsorted(xp, x, "right"), 1, xp.size - 1)
    return _on_line(x, xp[after - 1], xp[after], fp[after - 1], fp[after])


def _on_line(x: Array, x0: Array, x1: Array, f0: Array, f1: Array) -> Array:
    """The value at `x` of the line from `(x0, f0)` to `(x1, f1)`, or `f0` if they are one above the other."""
    x, x0, x1 = (where(isinf(x1 - x0), value / 2, value) for value in (x, x0, x1))
    # Dividing by the width between repeated points would put NaN in gradients.
    width = where(x0 == x1, 1, x1 - x0)
    gone, left = where(x0 == x1, 0, (x - x0) / width), (x1 - x) / width
    # From the nearer end, a large value at the other cannot swamp a small result.
    is_early = gone <= 0.5
    near, far, share = where(is_early, f0, f1), where(is_early, f1, f0), where(is_early, gone, left)
    is_steep = ~isfinite(far - near)
    blend = near * (1 - share) + where(share == 0, 0, far) * share
    return where(is_steep, blend, near + share * where(is_steep, 0, far - near))


def _slope(f: Array, spacing: Array, axis: int) -> Array:
    f = moveaxis(f, axis, -1)
    if not assume_le(2, f.shape[-1]):
        raise ValueError(f"[gradient] Axis {axis} needs at least 2 elements, but has {f.shape[-1]}.")
    if spacing.shape not in ((), f.shape[-1:]):
        raise ValueError(
            f"[gradient] Expected a step or {f.shape[-1]} coordinates, but got shape {spacing.shape}."
        )
    steps = diff(spacing) if spacing.ndim else spacing
    slopes = diff(f) / steps
    if steps.ndim:
        # Each side's slope counts for the other side's share of the width, which is exact for a parabola.
        share = steps[1:] / (steps[1:] + steps[:-1])
        inner = slopes[..., :-1] * share + slopes[..., 1:] * (1 - share)
    else:
        # The middle element is not read, so a NaN or a huge value there does no harm.
        inner = (f[..., 2:] * 0.5 - f[..., :-2] * 0.5) / steps
    return moveaxis(concatenate([slopes[..., :1], inner, slopes[..., -1:]], -1), -1, axis)


def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int | None = None) -> Any:
    """Estimate the slope of sampled values by central differences, and by one-sided ones at the ends.

    `varargs` give the spacing of the samples: one step for all axes, or a step or a vector of coordinates for
    each. The result is a list with an array for each of `axis` (by default all), or the array itself if there
    is one. Only `edge_order=1` is supported. To differentiate a function, use `zyxf.grad`.
    """
    if edge_order not in (None, 1):
        raise NotImplementedError(f"[gradient] Only edge_order=1 is supported, but got {edge_order}.")
    f, *spacings = promote_inexact("gradient", f, *varargs)
    spacings = spacings or [ops.full((), 1, f.dtype, f.weak_type)]
    axes = range(f.ndim) if axis is None else axis if is_sequence(axis) else [axis]
    if len(spacings) not in (1, len(axes)):
        raise TypeError(
            f"[gradient] Expected one spacing, or one for each of {len(axes)} axes, but got {len(spacings)}."
        )
    slopes = [
        narrowed(_slope(widened(f), widened(h), normalize_axis(i, f, "gradient")), f)
        for i, h in zip(axes, spacings * len(axes))
    ]
    return slopes[0] if len(slopes) == 1 else slopes


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    """Integrate the samples `y` along `axis` by the trapezoidal rule. They lie at `x`, or else `dx` apart."""
    if x is None:
        (y,), steps = promote_inexact("trapezoid", y), as_array("trapezoid", dx)
        dtype = result_type(y, steps)
    else:
        y, x = promote_inexact("trapezoid", y, x)
        steps, dtype = diff(widened(x if x.ndim == 1 else moveaxis(x, axis, -1))), y.dtype
    halves = widened(moveaxis(y, axis, -1)) * 0.5
    return ops.cast((widened(steps) * (halves[..., 1:] + halves[..., :-1])).sum(-1), dtype)


def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Array:
    """The differences of neighbours in the flattened array, after `to_begin` and before `to_end`."""
    steps = diff(as_array("ediff1d", ary).ravel())
    if to_begin is None and to_end is None:
        return steps
    return concatenate(
        [convert("ediff1d", x, steps.dtype).ravel() for x in (to_begin, steps, to_end) if x is not None]
    )


def unwrap(p: Any, discont: Any = None, axis: int = -1, period: Any = 2 * math.pi) -> Array:
    """Remove the jumps from a sequence of phases along `axis`, by adding multiples of `period`.

    A jump is a step of more than `discont` and more than half a period.
    """
    given, _ = promote_numeric("unwrap", p, period)
    x, period = promote_numeric("unwrap", widened(given), widened(as_array("unwrap", period)))
    x, half = moveaxis(x, axis, -1), period // 2 if dtypes.is_integer(x.dtype) else period / 2
    steps = diff(x)
    least = (steps + half) % period - half
    # A jump of just half a period keeps its direction.
    least = where((least == -half) & (steps > 0) & (2 * half == period), half, least)
    corrections = where(absolute(steps) < (period / 2 if discont is None else discont), 0, least - steps)
    unwrapped = concatenate([x[..., :1], x[..., 1:] + corrections.cumsum(-1)], -1)
    return narrowed(moveaxis(unwrapped, -1, axis), given)
