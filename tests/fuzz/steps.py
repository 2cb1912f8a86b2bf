"""The steps that programs are made of. Each takes its choices and two arrays of any type, and gives one."""

import numpy as np

import zyxf
import zyxf.numpy as jnp
from tests.fuzz.draws import FLOATS, SIZES, size_of
from zyxf import lax, nn
from zyxf.core import ops
from zyxf.core.tracing import apply
from zyxf.graph import dtypes
from zyxf.graph.nodes import PRIMITIVES

_BINARY = "add add add sub sub mul mul mul div rem max max min and or xor shift_left shift_right"
_UNARY = "neg neg abs sign floor ceil rint not stop_gradient"
_FUNCTIONS = "sqrt rsqrt cbrt exp exp expm1 log log1p sin cos tan asin acos atan sinh cosh tanh tanh asinh"
_FUNCTIONS += " acosh atanh sigmoid erf erfc erfinv pow atan2"


def _scalar_op(draw, names, *operands):
    ops = [PRIMITIVES[name] for name in names.split()]
    op = draw.choice([op for op in ops if dtypes.kind(operands[0].dtype) in op.kinds])
    return apply(op, jnp.broadcast_arrays(*operands), {})[0]


def numeric(x):
    return x.astype(np.int32) if x.dtype == bool else x


def floating(draw, x):
    return x if dtypes.is_float(x.dtype) and x.dtype.itemsize > 1 else x.astype(draw.choice(FLOATS))


def finite(x):
    return jnp.where(abs(x) <= 4, x, 1)


def binary(draw, x, y):
    return _scalar_op(draw, _BINARY, *draw.sample([x, draw.partner(y, x)], 2))


def unary(draw, x, y):
    return _scalar_op(draw, _UNARY, x)


def function(draw, x, y):
    x, name = floating(draw, x), draw.choice(_FUNCTIONS.split())
    return _scalar_op(draw, name, x, *([draw.partner(y, x)] if name in ("pow", "atan2") else []))


def identity(draw, x, y):
    """What a careless simplifier would fold."""
    x = numeric(x)
    c, d = draw.literal(x.dtype), draw.literal(x.dtype)
    forms = [
        lambda: x - x,
        lambda: x * 0,
        lambda: lax.div(x, x),
        lambda: x + 0,
        lambda: 0 - x,
        lambda: x != x,
    ]
    power = lambda: floating(draw, x) ** (draw.randint(-5, 8) / 2)  # noqa: E731
    forms += [lambda: x + c + d, lambda: x * c * d, lambda: lax.div(x * c, c), lambda: x + lax.div(c, d)]
    return draw.choice([*forms, lambda: x + c < x, lambda: jnp.clip(x, c, d), lambda: x**2, power])()


def select(draw, x, y):
    other = draw.partner(y, x)
    holds = _scalar_op(draw, "eq ne lt le", x, other)
    return holds if draw.chance(0.15) else jnp.where(holds, *draw.sample([x, draw.partner(y, x)], 2))


def positions(draw, x, y):
    """Index arithmetic, as a mask or as numbers."""
    if not x.ndim:
        return x
    i, j = (lax.broadcasted_iota(np.int32, x.shape, draw.axis(x)) for _ in range(2))
    mixed = i * draw.choice([1, 2, -1, 3]) + j * draw.choice([0, 1, -1]) + draw.randint(-5, 5)
    mixed = draw.choice([jnp.add, jnp.floor_divide, jnp.remainder, lax.div, lax.rem])(
        mixed, np.int32(draw.choice(SIZES))
    )
    return jnp.where(mixed < 2, x, draw.literal(x.dtype)) if draw.chance(0.6) else x + mixed.astype(x.dtype)


def cast(draw, x, y):
    return x.astype(draw.dtype())


def bitcast(draw, x, y):
    x = numeric(x)
    # A NaN's bits are not promised.
    bits = lax.bitcast_convert_type(jnp.where(x != x, 0, x).astype(x.dtype), dtypes.unsigned(x.dtype))
    return bits if draw.chance(0.5) else lax.bitcast_convert_type(bits >> 1 << 1, x.dtype)


def reshape(draw, x, y):
    if not size_of(x) or not isinstance(x.size, int):
        return x.reshape(draw.choice([(x.size,), x.shape[::-1], (1, *x.shape)]))
    first = draw.choice([f for f in range(1, 132) if x.size % f == 0])
    second = draw.choice([f for f in range(1, 65) if x.size // first % f == 0])
    return x.reshape(draw.choice([(-1,), (first, -1), (-1, first), (first, -1, second), (-1, 1, first)]))


def transpose(draw, x, y):
    return x.transpose(draw.sample(range(x.ndim), x.ndim)) if draw.chance(0.6) else x.T


def broadcast(draw, x, y):
    axis = draw.randint(0, x.ndim)
    return jnp.broadcast_to(
        jnp.expand_dims(x, axis), (*x.shape[:axis], draw.choice(SIZES[:9]), *x.shape[axis:])
    )


def cut(draw, x, y):
    def one(dim):
        start = draw.choice([None, None, 1, dim // 3]) if not isinstance(dim, int) or dim > 2 else None
        stop = draw.choice([None, None, -1]) if start is not None else None
        return slice(start, stop, draw.choice([1, 1, 1, 2, 3]))

    return x[tuple(map(one, x.shape))]


def flip(draw, x, y):
    if not x.ndim or draw.chance(0.6):
        return jnp.flip(x, draw.sample(range(x.ndim), draw.randint(0, x.ndim)))
    return jnp.roll(x, draw.randint(-9, 9), draw.axis(x))


def pad(draw, x, y):
    widths = [(0, 0, 0)] * x.ndim
    for axis in draw.sample(range(x.ndim), min(x.ndim, 2)):
        crops = [-1] * (isinstance(x.shape[axis], int) and x.shape[axis] > 2)
        widths[axis] = (
            draw.choice([0, 1, 4, *crops]),
            draw.choice([0, 3, 8, *crops]),
            draw.choice([0, 0, 1, 2]),
        )
    return lax.pad(x, draw.literal(x.dtype), widths)


def concatenate(draw, x, y):
    if not x.ndim:
        return jnp.stack([x, draw.literal(x.dtype)])
    axis = draw.axis(x)
    shape = (*x.shape[:axis], draw.choice([x.shape[axis], 1, 3, 8]), *x.shape[axis + 1 :])
    pieces = [x, draw.fitted(y, shape, x.dtype), jnp.flip(x, axis)]
    return jnp.concatenate(draw.sample(pieces, 3) if draw.chance(0.3) else draw.sample(pieces[:2], 2), axis)


def reduce(draw, x, y):
    axes = tuple(draw.sample(range(x.ndim), min(x.ndim, draw.choice([1, 1, 1, 2, 6]))))
    if not size_of(x) or not axes:
        return x.sum(axes)
    if draw.chance(0.15):
        return draw.choice([jnp.argmax, jnp.argmin])(x, axes[0])
    if dtypes.is_integer(x.dtype) and draw.chance(0.3):
        return draw.choice([lax.reduce_and, lax.reduce_or, lax.reduce_xor])(x, axes)
    combine = draw.choice([jnp.sum] * 5 + [jnp.max, jnp.max, jnp.min, jnp.prod, jnp.any, jnp.all])
    return combine(x, axes, keepdims=draw.chance(0.4))


def normalise(draw, x, y):
    """Reductions whose results meet their operands again."""
    if not x.ndim or not size_of(x):
        return x
    x = numeric(x)
    if draw.chance(0.15):
        return draw.choice([nn.softmax, nn.log_softmax, nn.standardize])(floating(draw, x), draw.axis(x))
    for _ in range(draw.choice([1, 2])):
        axis = draw.axis(x)
        total = draw.choice([jnp.sum, jnp.max, jnp.min])(x, axis, keepdims=True).astype(x.dtype)
        # Flipped, or along another axis of the same length, the shapes agree but the rows do not.
        total = jnp.flip(total) if draw.chance(0.3) else total
        twins = [other for other in range(x.ndim) if str(x.shape[other]) == str(x.shape[axis])]
        x = _scalar_op(draw, "sub sub add max", x, jnp.swapaxes(total, axis, draw.choice(twins)))
    return x


def _precision(draw):
    return draw.choice([None, None, "highest"])


def matmul(draw, x, y):
    if not x.ndim:
        return x
    x = floating(draw, x) if draw.chance(0.8) else numeric(x)
    x = x.mT if x.ndim > 1 and draw.chance(0.3) else x
    depth, batch = x.shape[-1], x.shape[:-2] if draw.chance(0.5) else ()
    width = draw.choice(SIZES if size_of(x) < 20_000 else SIZES[:9])
    is_turned = draw.chance(0.4)
    other = draw.fitted(y, (*batch, width, depth) if is_turned else (*batch, depth, width), x.dtype)
    wide = np.float32 if x.dtype in FLOATS and draw.chance(0.3) else None
    other = other.mT if is_turned else other
    result = jnp.matmul(x, other, precision=_precision(draw), preferred_element_type=wide)
    return draw.choice([binary, select, positions, transpose, lambda draw, x, y: x])(draw, result, y)


def dense(draw, x, y):
    """A product of plain inputs, which tensor cores stage, with `x` in its epilogue."""
    dtype = draw.choice([dtypes.FLOAT32, dtypes.BFLOAT16, dtypes.FLOAT16])
    if draw.chance(0.25):
        # Windows keep a product from the copy engine.
        return convolve(draw, draw.fresh((4, draw.randint(9, 13), 12, 64), dtype), y)
    m, k, n = (draw.choice([24, 64, 72, 100, 128, 136, 200, 256, 264]) for _ in range(3))
    k = draw.choice([520, 1031]) if draw.chance(0.1) else k
    others = [dtype for dtype in dtypes.NUMERIC if dtype.itemsize == 1 and dtype != dtypes.BOOL]
    dtype = draw.choice(others + [dtypes.FLOAT64] * 4 * draw.has_x64) if draw.chance(0.4) else dtype
    wide = np.int32 if dtypes.is_integer(dtype) else dtypes.arithmetic(dtype)
    a, b = (
        draw.fresh(s[::-1], dtype).T if draw.chance(0.3) else draw.fresh(s, dtype) for s in [(m, k), (k, n)]
    )
    result = jnp.matmul(a, b, precision=_precision(draw), preferred_element_type=draw.choice([None, wide]))
    if draw.chance(0.2):
        # A thin third factor makes another order cheaper.
        result = result @ draw.fresh((n, draw.choice([2, 17])), result.dtype)
    return draw.choice([binary, select, transpose])(draw, result, x)


def _over_pairs(draw, x, y):
    """Reductions of what is computed for each pair of points, which lowering never stores."""
    shapes = [(count, 3) for count in draw.choice([(384, 384), (401, 333)])]
    a, b = (draw.fitted(source, shape, x.dtype) for source, shape in zip((x, y), shapes))
    offsets = a[:, None] - b
    distances = abs(offsets).sum(-1, x.dtype if dtypes.is_sub_byte(x.dtype) else None, keepdims=True)
    terms = draw.choice([distances, jnp.where(distances < 5, offsets, 0), offsets * distances])
    return draw.choice([jnp.sum, jnp.sum, jnp.min])(terms, draw.choice([0, 1, (0, 1), (1, 2), 2]))


def contract(draw, x, y):
    """A sum of broadcast factors, which lowering regroups."""
    if draw.chance(0.25):
        return _over_pairs(draw, numeric(x), y)
    if not x.ndim or size_of(x) > 5000:
        return x
    x = numeric(x)
    other = draw.fitted(y, (draw.choice([1, x.shape[-1]]), draw.choice([*SIZES, 131, 200])), x.dtype)
    return (x[..., None] * other).sum(draw.choice([-2, -2, -1, (-1, -2)]))


def _as_images(draw, x):
    shape = (draw.choice([1, 2]), draw.randint(5, 13), draw.randint(5, 13), draw.choice([1, 2, 4, 8, 32, 32]))
    is_fit = x.ndim == 4 and all(isinstance(dim, int) and dim > 4 for dim in x.shape[1:3]) and size_of(x)
    return x if is_fit else draw.fitted(x, shape, x.dtype)


def convolve(draw, x, y):
    x = _as_images(draw, floating(draw, x))
    groups = 2 if isinstance(x.shape[3], int) and x.shape[3] % 2 == 0 and draw.chance(0.2) else 1
    shape = (draw.randint(1, 3), draw.randint(1, 3), x.shape[3] // groups, draw.choice([2, 6, 16, 24, 64]))
    if groups == 2 and shape[3] >= 16:
        # Depthwise, at a size that has a kernel of its own.
        x, groups = draw.fitted(x, (4, 13, 19, shape[3]), x.dtype), shape[3]
        shape = (*shape[:2], 1, groups)
    strides, spread, dilation = ([draw.choice([1, 1, 2]) for _ in range(2)] for _ in range(3))
    margins = [(draw.randint(0, 2), draw.randint(0, 2)) for _ in range(2)]
    options = (strides, margins, spread, dilation, ("NHWC", "HWIO", "NHWC"), groups)
    return lax.conv_general_dilated(x, draw.fitted(y, shape, x.dtype), *options, precision=_precision(draw))


def pool(draw, x, y):
    x = _as_images(draw, floating(draw, x))
    window, strides = ((1, draw.randint(1, 3), draw.randint(1, 3), 1) for _ in range(2))
    start, combine = draw.choice([(0.0, lax.add), (-np.inf, lax.max)])
    return lax.reduce_window(x, start, combine, window, strides, draw.choice(["SAME", "VALID"]))


def attend(draw, x, y):
    """Operands are finite, since a kernel skips the masked tiles whose NaN the plain steps would spread."""
    dtype, heads = draw.choice([dtypes.FLOAT32, dtypes.BFLOAT16, dtypes.FLOAT16]), draw.choice([1, 2])
    tokens, width = draw.choice([16, 33, 64, 70, 130, 130, 200]), draw.choice([16, 20, 32, 64, 72])
    keys = draw.choice([tokens, tokens, 48, 129])
    q = finite(draw.fitted(x, (1, tokens, heads, width), dtype)) / 4
    k, v = (draw.fresh((1, keys, heads, width), dtype, is_finite=True) for _ in range(2))
    options = draw.choice([{}, {"is_causal": True}, {"bias": draw.fresh((1, 1, tokens, keys), dtype, True)}])

    is_kept = draw.fresh((1, heads, tokens, keys), dtypes.BOOL) if draw.chance(0.25) else None

    def attention(q, k, v):
        if is_kept is None:
            return nn.dot_product_attention(q, k, v, **options)
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k, preferred_element_type=np.float32) / 8
        return jnp.einsum("bhqk,bkhd->bqhd", jnp.where(~is_kept, nn.softmax(scores) * 2, 0).astype(dtype), v)

    if draw.chance(0.55):
        return attention(q, k / 4, v)
    if draw.chance(0.2):
        return zyxf.jvp(attention, (q, k / 4, v), (q, v, k))[1]
    if "bias" in options and draw.chance(0.5):
        pull_back = zyxf.vjp(lambda bias: nn.dot_product_attention(q, k / 4, v, bias), options["bias"])[1]
    else:
        pull_back = zyxf.vjp(attention, q, k / 4, v)[1]
    return draw.choice(pull_back(draw.fresh(q.shape, dtype, is_finite=True)))


def attend_few(draw, x, y):
    """Operands are finite, as for `attend`."""
    dtype, batch = draw.choice([dtypes.FLOAT32, dtypes.BFLOAT16, dtypes.FLOAT16]), draw.choice([1, 3])
    queries, sharing, groups = draw.choice([1, 1, 2, 5]), draw.choice([1, 3, 4, 9]), draw.choice([1, 2])
    keys, width = draw.choice([256, 257, 515, 1100]), draw.choice([4, 12, 32, 40, 64])
    q = finite(draw.fitted(x, (batch, queries, groups * sharing, width), dtype)) / 4
    k, v = (draw.fresh((batch, keys, groups, width), dtype, is_finite=True) for _ in range(2))
    options = [
        lambda: {},
        lambda: {"key_value_seq_lengths": indices(draw, y, (batch,), keys)},
        lambda: {"mask": abs(jnp.arange(keys) - indices(draw, y, (batch, 1, queries, 1), keys)) < 70},
        lambda: {"bias": draw.fresh((1, 1, queries, keys), dtype, True)},
    ]
    return nn.dot_product_attention(q, k / 4, v, **draw.choice(options)())


def project(draw, x, y):
    """A few rows, perhaps normalised, times several large matrices."""
    dtype, m = (
        draw.choice([dtypes.FLOAT32, dtypes.BFLOAT16, dtypes.FLOAT16]),
        draw.choice([1, 1, 1, 2, 7, 16]),
    )
    is_large = m > 1 and draw.chance(0.5)
    k = draw.choice([1024, 1031, 4104] if is_large else [512, 520, 777, 1031])
    widths = [
        draw.choice([1024, 1028, 1035] if is_large else [128, 131, 136, 200])
        for _ in range(draw.randint(1, 3))
    ]
    rows, is_turned = draw.fitted(x, (m, k), dtype), draw.chance(0.5)
    if draw.chance(0.5):
        wide = rows.astype(np.float32)
        wide = wide - wide.mean(1, keepdims=True) if draw.chance(0.3) else wide
        rows = (wide * lax.rsqrt((wide * wide).mean(1, keepdims=True) + 1)).astype(dtype)
    stored = draw.choice([dtype, dtype, dtypes.BFLOAT16, np.int8])

    def product(n):
        matrix = draw.fresh((n, k), stored).T if is_turned else draw.fresh((k, n), stored)
        return jnp.matmul(rows, matrix.astype(dtype), precision="highest")

    if draw.chance(0.3):
        return binary(draw, product(widths[0]), product(widths[0]))
    return jnp.concatenate(list(map(product, widths)), 1)


def grouped(draw, x, y):
    dtype, groups = draw.choice([dtypes.FLOAT32, dtypes.BFLOAT16, dtypes.FLOAT16]), draw.choice([1, 3, 8])
    m, k, n = draw.choice([5, 130, 300, 515]), *(draw.choice([17, 64, 72, 131]) for _ in range(2))
    sizes = indices(draw, y, (groups,), m // groups)
    operands = draw.fitted(x, (m, k), dtype), draw.fresh((groups, k, n), dtype)
    result, pull_back = zyxf.vjp(lambda a, b: lax.ragged_dot(a, b, sizes), *operands)
    return draw.choice([result, *pull_back(draw.fresh((m, n), dtype))])


def associate(draw, x, y):
    """Integers, which are exact in any grouping."""
    shape = draw.choice([(64,), (3, 65), (131, 5), (2, 97, 16), (2200, 2)])
    dtype, axis = draw.choice([np.int8, np.int32, np.uint32]), int(np.argmax(shape))
    a, b = draw.fitted(x, shape, dtype), draw.fresh(shape, dtype)
    combines = [
        lambda p, q: (p[0] * q[0], p[1] * q[0] + q[1]),
        lambda p, q: (p[0] + q[0], jnp.maximum(p[1], q[1])),
        lambda p, q: (p[0] | q[0], jnp.where(q[0] != 0, q[1], p[1] + q[1])),
    ]
    return draw.choice(lax.associative_scan(draw.choice(combines), (a, b), draw.chance(0.4), axis))


def indices(draw, y, shape, extent):
    """Some are negative, some out of range, and some repeated."""
    if draw.chance(0.25) and shape:
        return jnp.arange(shape[0]).reshape(-1, *[1] * (len(shape) - 1)) * draw.choice(
            [1, 2, -1]
        ) + draw.randint(-2, 3)
    spread = extent // 3 + 1 if isinstance(extent, int) else 3
    return draw.fitted(y, shape, np.int32) * draw.choice([1, spread]) + draw.fresh(
        shape, np.int32, is_finite=True
    )


def _place(draw, x, y):
    axis, shape = draw.randrange(x.ndim), draw.choice([(), (1,), (5,), (5,), (3, 4), (90,), (300,)])
    shape = shape if size_of(x) < 5000 or x.ndim == 1 else shape[:0]
    count = 2 if axis + 1 < x.ndim and draw.chance(0.3) else 1
    return (slice(None),) * axis + tuple(indices(draw, y, shape, dim) for dim in x.shape[axis : axis + count])


def gather(draw, x, y):
    if not x.ndim or not size_of(x):
        return x
    return x.at[_place(draw, x, y)].get(mode=draw.choice(["clip", "fill"]))


def scatter(draw, x, y):
    if not x.ndim or not size_of(x):
        return x
    x = numeric(x)
    place = x.at[_place(draw, x, y)]
    old = place.get(mode="clip")
    update = draw.choice([place.set, place.set, place.add, place.add, place.max, place.min])
    return update(old + 1 if draw.chance(0.4) else draw.fitted(y, old.shape, x.dtype))


def segments(draw, x, y):
    if not x.ndim or not size_of(x):
        return x
    reach = x.shape[0] + 2 if isinstance(x.shape[0], int) else 70
    bounds = sorted(draw.randint(-2, reach) for _ in range(draw.choice([2, 3, 9])))
    return ops.segment_sum(jnp.asarray(bounds), numeric(x))


def window(draw, x, y):
    """Reads or updates a slice whose start is data."""
    if not x.ndim or not size_of(x):
        return x
    axis = draw.axis(x)
    length = draw.randint(1, x.shape[axis]) if isinstance(x.shape[axis], int) else 1
    start, other = (indices(draw, y, (), x.shape[axis]) for _ in range(2))
    part = lax.dynamic_slice_in_dim(x, start, length, axis)
    return part if draw.chance(0.4) else lax.dynamic_update_slice_in_dim(x, jnp.flip(part), other, axis)


def cumulative(draw, x, y):
    if not x.ndim:
        return x
    running = draw.choice([lax.cumsum, lax.cumsum, lax.cumsum, lax.cummax, lax.cummin, lax.cumprod])
    return running(numeric(x), draw.axis(x), reverse=draw.chance(0.3))


def sort(draw, x, y):
    if not x.ndim:
        return x
    if draw.chance(0.15):
        # Long rows have kernels of their own.
        x = draw.fitted(x, draw.choice([(2, 4500), (9001,)]), x.dtype)
    axis = draw.axis(x)
    if not (isinstance(x.shape[axis], int) and size_of(x)) or draw.chance(0.5):
        return draw.choice([jnp.sort, jnp.argsort])(x, axis, descending=draw.chance(0.3))
    k = draw.randrange(min(x.shape[axis], draw.choice([3, 9, 200])))
    selections = [
        lambda: draw.choice(lax.top_k(x, k + 1, axis=axis)),
        lambda: draw.choice([jnp.partition, jnp.argpartition])(x, draw.choice([k, -1 - k]), axis),
        lambda: jnp.nanquantile(floating(draw, x), draw.choice([0, 0.25, 0.5, 1]), axis, method="lower"),
    ]
    return draw.choice(selections)()


def complex_numbers(draw, x, y):
    x = x.astype(np.float64 if draw.has_x64 else np.float32)
    z = lax.complex(x, draw.fitted(y, x.shape, x.dtype))
    z = draw.choice([transpose, cut, flip, lambda draw, z, y: z * jnp.conj(z + 2)])(draw, z, y)
    axes = [axis for axis, size in enumerate(z.shape) if isinstance(size, int) and size > 1]
    if axes and draw.chance(0.6):
        fft, axis = jnp.fft, draw.choice(axes)
        transforms = [fft.fft, fft.ifft, fft.irfft, lambda z, axis: fft.rfft(z.imag, axis=axis)]
        z = draw.choice(transforms)(z, axis=axis)
    return draw.choice([jnp.real, jnp.imag, jnp.abs])(z.sum(0) if z.ndim and draw.chance(0.3) else z)


def random_bits(draw, x, y):
    key = zyxf.random.fold_in(zyxf.random.key(draw.getrandbits(31)), draw.fitted(y, (), np.uint32))
    return (zyxf.random.bits(key, x.shape) % 5).astype(x.dtype) + x


def barrier(draw, x, y):
    return draw.choice(lax.optimization_barrier((x, y)))


def callback(draw, x, y):
    if draw.depth or not isinstance(x.size, int):
        return x
    if draw.chance(0.3):
        zyxf.debug.callback(np.size, x)
    return zyxf.pure_callback(np.flip, zyxf.ShapeDtypeStruct(x.shape, x.dtype), x)


ELEMENTWISE = [binary] * 5 + [unary, function, identity, select, select, positions, cast, cast]
VIEWS = [
    reshape,
    reshape,
    transpose,
    transpose,
    broadcast,
    cut,
    cut,
    flip,
    pad,
    pad,
    concatenate,
    concatenate,
]
SUMS = [reduce] * 4 + [normalise] * 3 + [matmul] * 3 + [contract, cumulative]
INDEXING = [gather, gather, scatter, scatter, window, window, sort]
RARE = [dense, dense, convolve, pool, attend, bitcast, complex_numbers, random_bits, barrier, callback]
RARE += [segments, attend_few, project, grouped, associate]
PLAIN = (ELEMENTWISE + VIEWS + SUMS + INDEXING) * 3 + RARE
