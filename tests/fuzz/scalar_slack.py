"""The slack of elementwise results, from evaluating at the ends of their operands' ranges."""

import itertools

import ml_dtypes
import numpy as np

from tests.fuzz.slack import SIGN, after_rounding, distance, epsilon, is_inexact, known, unknown, widened
from zyxf.graph import complex_ops, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar

# OpenCL allows its least exact functions 16 ulps. The rest of the table is rounded correctly.
_ULPS = 16
_CORRECTLY_ROUNDED = {
    *(scalar.ADD, scalar.SUB, scalar.MUL, scalar.DIV, scalar.REM, scalar.SQRT, scalar.MAX, scalar.MIN),
    *(scalar.NEG, scalar.ABS, scalar.SIGN, scalar.FLOOR, scalar.CEIL, scalar.RINT),
}


def elementwise(op, operands, params, value):
    if op is scalar.SELECT:
        condition, x, y = operands
        return known(value, np.where(condition.value, x.radius, y.radius) + condition.radius)
    if op is scalar.STOP_GRADIENT:
        return operands[0]
    if any(dtypes.is_complex(x.dtype) for x in (value, *(x.value for x in operands))):
        return _complex(op, operands, value)
    is_exact = all(x.slack is None for x in operands)
    if op is prim.BITCAST or not is_inexact(operands[0].value.dtype):
        return unknown(value, False if is_exact else sum(x.radius for x in operands) > 0)
    if op is prim.CAST:
        return unknown(value, False) if is_exact else _cast(operands[0], params, value)
    if op.compares:
        return unknown(value, False if is_exact else _may_tie(*operands))
    return _arithmetic(op, operands, value, is_exact)


def _ends(x):
    centre = widened(x.value)
    if x.slack is None:
        return [centre]
    either_zero, reach = (x.slack > 0) & (centre == 0), np.where(x.slack > SIGN, x.slack, 0.0)
    low, high = centre - reach, np.where(reach > 0, centre + reach, centre)
    return [np.where(either_zero & (reach == 0), -0.0, low), np.where(either_zero, reach, high)]


def _may_tie(x, y):
    reach = np.maximum(x.radius, y.radius)
    close = np.abs(widened(x.value) - widened(y.value)) <= x.radius + y.radius
    return np.isinf(reach) | ((reach > SIGN) & close)


def _cast(x, params, value):
    if is_inexact(value.dtype):
        return known(value, after_rounding(value, x.radius))
    low, high = (prim.CAST.evaluate(end, **params) for end in _ends(x))
    may_vanish = (value.dtype == bool) & (x.radius > SIGN) & (np.abs(widened(x.value)) <= x.radius)
    return unknown(value, (low != high) | may_vanish | np.isinf(x.radius))


def _arithmetic(op, operands, value, is_exact):
    working, slack = dtypes.arithmetic(value.dtype), np.zeros(())
    if working != value.dtype:
        # A fused kernel may leave it in float32.
        unrounded = op.function(*(x.value.astype(working) for x in operands))
        slack = distance(widened(np.asarray(unrounded)), widened(value))
    if op not in _CORRECTLY_ROUNDED or not is_exact:
        centre = np.asarray(op.function(*(widened(x.value) for x in operands)))
        spread = np.zeros(()) if is_exact else _spread(op, operands, centre)
        if op not in _CORRECTLY_ROUNDED:
            # Approximate instructions flush subnormal results.
            error = _ULPS * epsilon(working) * np.abs(centre) + float(ml_dtypes.finfo(working).tiny)
            spread = spread + np.where(np.isfinite(centre), error + distance(centre, widened(value)), 0)
        slack = np.where(spread > SIGN, after_rounding(value, spread + slack), np.maximum(spread, slack))
    if (made_nan := np.isnan(value)).any():
        slack = np.maximum(slack, SIGN * made_nan)
    return known(value, slack, _mass(operands, value) if op is scalar.MUL else None)


def _mass(operands, value):
    x, y = (operand.value for operand in operands)
    sizes = [np.abs(widened(z.value)) if z.mass is None else z.mass for z in operands]
    product = np.fmax(sizes[0] * sizes[1], 0)
    return np.where(np.isinf(x) | np.isinf(y) | np.isinf(sizes[0]) | np.isinf(sizes[1]), np.inf, product)


def _spread(op, operands, centre):
    corners = list(itertools.product(*map(_ends, operands)))
    spread = np.zeros(centre.shape)
    for corner in corners:
        spread = np.maximum(spread, distance(np.asarray(op.function(*corner)), centre))
    first, last = operands[0], operands[-1]
    if op in (scalar.SIN, scalar.COS):
        spread = np.maximum(spread, first.radius)
    # The ends say nothing of a range that holds a pole or a jump.
    breaks = np.isinf(first.radius) | np.isinf(last.radius)
    if op in (scalar.DIV, scalar.REM, scalar.RSQRT):
        breaks = breaks | _may_vanish(last)
    if op is scalar.REM:
        quotients = [np.trunc(x / y) for x, y in corners]
        is_moved = np.maximum(first.radius, last.radius) > SIGN
        breaks = breaks | (is_moved & (np.min(quotients, 0) != np.max(quotients, 0)))
    if op in (scalar.POW, scalar.ATAN2):
        breaks = breaks | _may_vanish(first) | ((widened(first.value) <= 0) & (last.radius > SIGN))
    if op is scalar.TAN:
        breaks = breaks | (2 * first.radius > np.abs(np.cos(widened(first.value))))
    return np.where(breaks, np.inf, spread)


def _may_vanish(x):
    return (x.radius > SIGN) & (np.abs(widened(x.value)) <= x.radius)


def _complex(op, operands, value):
    """Slack is a distance in the plane. Only finite numbers, and the ring's operations, are judged."""
    sizes, radii = [np.abs(widened(x.value)) for x in operands], [x.radius for x in operands]
    linear = (scalar.ADD, scalar.SUB, scalar.NEG, prim.CAST, complex_ops.COMPLEX)
    if op is scalar.MUL:
        slack, scale = sizes[0] * radii[1] + radii[0] * (sizes[1] + radii[1]), sizes[0] * sizes[1]
    elif isinstance(op, complex_ops.Part) or (op in linear and is_inexact(value.dtype)):
        slack, scale = sum(radii), sum(sizes)
    else:
        return unknown(value)
    slack = slack + 4 * epsilon(dtypes.arithmetic(value.dtype)) * scale + 2 * SIGN
    return known(value, after_rounding(value, np.where(np.isfinite(scale), slack, np.inf)))
