"""The slack of sums, products and extrema of many elements, whose order a kernel may choose."""

import ml_dtypes
import numpy as np

from tests.fuzz.slack import SIGN, after_rounding, distance, epsilon, is_inexact, known, unknown, widened
from zyxf.graph import array_ops, dtypes
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.evaluator import evaluate

_TF32_EPSILON = 2.0**-10
# What the tensor cores keep of a sum of float8 products.
_FLOAT8_SUM_EPSILON = 2.0**-13
# From here up, a float32 rounds to TF32's infinity.
_TF32_OVERFLOW = (2 - _TF32_EPSILON / 2) * 2.0**127
_LEAST_NORMAL = 2.0**-126


def _grain(x):
    """A power of two that divides every finite element, or 0."""
    if dtypes.is_complex(x.dtype):
        return 0.0
    finite = widened(x)[np.isfinite(x)]
    return next(
        (g for g in (1.0, 2.0**-2, 2.0**-4, 2.0**-8) if (np.rint(finite / g) * g == finite).all()), 0.0
    )


def _sizes(x):
    """Magnitudes. An infinity spoils a sum the same way in any order, unless the sum is regrouped."""
    if x.mass is not None:
        return x.mass
    sizes = np.abs(widened(x.value))
    return np.where(np.isfinite(sizes), sizes, np.inf if dtypes.is_complex(x.value.dtype) else 0.0)


def _beyond_sign(x):
    return np.where(x.radius > SIGN, x.radius, 0.0)


def _summed(value, unrounded, mass, inherited, grain, terms, precision, largest):
    """Multiples of `grain` add exactly in any order while `mass` is small. Others lose an ulp a term."""
    error = np.where(
        mass * precision * 2 <= grain, 0.0, (terms + 2) * precision * (mass + inherited + _LEAST_NORMAL)
    )
    slack = inherited + error
    is_finite = np.isfinite(unrounded)
    slack = after_rounding(value, np.where(is_finite | np.isinf(slack), slack, 0.0))
    slack = slack + distance(unrounded, widened(value))
    slack = np.where((slack == 0) & ((unrounded == 0) | np.isnan(unrounded)), SIGN, slack)
    return np.where(mass + inherited < largest / 2, slack, np.inf)


def _largest(dtype):
    return float(ml_dtypes.finfo(dtype).max)


def combined(primitive, operands, params, value):
    """For a reduction, a cumulative op, or a scatter that combines."""
    is_scatter, op = primitive is array_ops.SCATTER, params["op"]
    data, indices = operands[: 1 + is_scatter], [index.value for index in operands[1 + is_scatter :]]

    def over(change, op=scalar.ADD):
        return np.asarray(primitive.evaluate(*map(change, data), *indices, **{**params, "op": op}))

    inherited = np.zeros(()) if all(x.slack is None for x in data) else over(_beyond_sign)
    if not is_inexact(value.dtype):
        return unknown(value, inherited > 0)
    if op in (scalar.MAX, scalar.MIN):
        slack = np.maximum(over(lambda x: x.radius, scalar.MAX), SIGN * np.isnan(value))
        # The evaluator orders the two zeros only in a reduction.
        is_loose = primitive is not array_ops.REDUCE and value == 0
        return known(
            value, np.where(np.isfinite(value) | np.isinf(slack), np.maximum(slack, SIGN * is_loose), SIGN)
        )
    # A scatter may store its total after each update.
    working = value.dtype if is_scatter else dtypes.arithmetic(value.dtype)
    terms = max(x.value.size for x in data) if is_scatter else data[0].value.size // max(value.size, 1)
    terms = value.shape[params["axis"]] if primitive is array_ops.CUMULATIVE else terms
    if is_scatter:
        terms = over(lambda x: np.ones(x.value.shape))
    unrounded = over(lambda x: widened(x.value), op)
    if op is scalar.MUL:
        return _multiplied(value, unrounded, over, inherited, terms, working)
    mass, grain = over(_sizes), min(_grain(x.value) for x in data)
    slack = _summed(value, unrounded, mass, inherited, grain, terms, epsilon(working), _largest(working))
    return known(value, slack, mass if data[0].mass is not None and primitive is array_ops.REDUCE else None)


def _multiplied(value, unrounded, over, inherited, terms, working):
    def octaves(x):
        logarithms = np.abs(np.log2(np.abs(widened(x.value))))
        return np.where(np.isfinite(logarithms), logarithms, 0.0)

    is_safe = (over(octaves) < -ml_dtypes.finfo(working).minexp) & (inherited == 0)
    error = np.where(
        over(lambda x: octaves(x) % 1) > 0, (terms + 2) * epsilon(working) * np.abs(unrounded), 0
    )
    slack = after_rounding(value, np.where(np.isfinite(unrounded), error, 0)) + distance(
        unrounded, widened(value)
    )
    signs = over(lambda x: x.radius) + SIGN * np.isnan(unrounded)
    return known(value, np.where(is_safe, slack + np.minimum(signs, SIGN), np.inf))


def product(primitive, operands, params, value, has_tf32):
    """For a matmul or a convolution."""

    def times(a, b):
        wide = np.result_type(a, b)
        return np.asarray(primitive.evaluate(a, b, **{**params, "dtype": wide}))

    def touched(a, b):
        """The results that a flagged element of either operand takes part in."""
        if not (a.any() or b.any()):
            return np.zeros((), bool)
        return times(a.astype(float), np.ones(b.shape)) + times(np.ones(a.shape), b.astype(float)) > 0

    a, b = operands
    lost = touched(*(np.isinf(x.radius) for x in operands))
    if not is_inexact(value.dtype):
        return unknown(value, lost)
    dtype = a.value.dtype
    is_rounded = has_tf32 and dtype == np.float32 and params["precision"] != "highest"
    sizes, radii = [_sizes(x) for x in operands], [_beyond_sign(x) for x in operands]
    infinite = touched(*(np.isinf(x.value) | np.isinf(size) for x, size in zip(operands, sizes)))
    sizes = [np.where(np.isinf(size), 0.0, size) for size in sizes]
    radii = [np.where(np.isinf(radius), 0.0, radius) for radius in radii]
    if is_rounded:
        radii = [
            r + _TF32_EPSILON * (s + r + _LEAST_NORMAL) * ((r > 0) | _exceeds_tf32(x))
            for x, s, r in zip(operands, sizes, radii)
        ]
        lost = lost | touched(*(size > _largest(dtype) / 2 for size in sizes))
    mass, inherited = times(*sizes), np.zeros(())
    if any(radius.any() for radius in radii):
        inherited = times(sizes[0] + radii[0], radii[1]) + times(radii[0], sizes[1])
        # An infinity takes its sign from the other factor.
        lost = lost | infinite
    working, grain = array_ops.matmul_accumulator(dtype, value.dtype), _grain(a.value) * _grain(b.value)
    is_matmul = primitive is array_ops.MATMUL
    # Lowering may leave out a convolution's products with its padding, which are NaN for these weights.
    if not is_matmul:
        overflows = is_rounded and (np.abs(b.value) >= _TF32_OVERFLOW).any()
        lost = lost | overflows | (not np.isfinite(b.value).all())
    if a.mass is not None or b.mass is not None or dtypes.is_complex(dtype):
        lost = lost | infinite
    terms = a.value.shape[-1] if is_matmul else b.value.size // max(b.value.shape[-1], 1)
    unrounded = times(widened(a.value), widened(b.value))
    is_truncated = has_tf32 and dtype.itemsize == 1 and params["precision"] != "highest"
    precision = _FLOAT8_SUM_EPSILON if is_truncated else epsilon(working)
    slack = _summed(value, unrounded, mass, inherited, grain, terms, precision, _largest(working))
    return known(
        value, np.where(lost, np.inf, slack), np.where(infinite, np.inf, mass) if is_matmul else None
    )


def _exceeds_tf32(x):
    return np.array(x.value, np.float32).view(np.uint32) & 0x1FFF != 0


def fused_attention_gradients(operands, params, has_tf32):
    """What the kernels add to the plain steps' slack in the gradients of q, k, v and the learned extras.

    They take each row's mean slope from the rounded output, and round the scores' cotangents.
    """
    output, peak, total, q, k, v, cotangent = map(widened, [*operands[:6], operands[-1]])
    dtype, extras, score, slope = operands[0].dtype, operands[6:-1], params["score"], params["slope"]
    rounding = _TF32_EPSILON if has_tf32 and dtype == np.float32 else epsilon(dtype)
    raw = (q @ k.mT).astype(score.input_types[0].dtype)
    weights = np.exp(widened(evaluate(score, [raw, *extras])[0]) - peak[..., None]) / total[..., None]
    dropout, ones = params["dropout"], np.ones(raw.shape, score.output_types[0].dtype)
    factors = 1.0 if dropout is None else abs(widened(evaluate(dropout, [ones, *extras])[0]))
    in_mean = (abs(cotangent) * ((weights * factors) @ abs(v) + abs(output))).sum(-1, keepdims=True)
    in_scores = weights * (in_mean + factors * abs(cotangent @ v.mT))
    slopes = evaluate(slope, [raw, *extras, in_scores.astype(slope.input_types[-1].dtype)])
    error, *learned = (rounding / 2 * abs(widened(each)) for each in slopes)
    return error @ abs(k), error.mT @ abs(q), 0.0, *learned
