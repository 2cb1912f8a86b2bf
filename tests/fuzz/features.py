"""Steps for what few programs use: collectives, kernels, patterns, quantised arrays, solves, custom_vjp."""

import contextlib
import math

import numpy as np

import zyxf
import zyxf.numpy as jnp
from tests.fuzz import nesting, patterns, steps, user_kernels, users_rules
from tests.fuzz.draws import FLOATS, SIZES, sample, size_of
from zyxf import lax
from zyxf.core.packed import PackedArray
from zyxf.core.tracing import named_axes
from zyxf.graph import dtypes
from zyxf.graph.quantised import FORMATS

_PROCESSES = "ranks"


@contextlib.contextmanager
def available():
    """Registers the patterns, and joins a job of one process."""
    zyxf.distributed.initialize(_PROCESSES)
    try:
        with patterns.registered():
            yield
    finally:
        zyxf.distributed.shutdown()


def collective(draw, x, y):
    lanes = list(dict.fromkeys(axis.name for axis in named_axes() if isinstance(axis.name, str)))
    names = lanes + [_PROCESSES] * (zyxf.distributed.is_initialized() and (not lanes or draw.chance(0.3)))
    if not names:
        return x
    names, x = tuple(draw.sample(names, draw.randint(1, len(names)))), steps.numeric(x)
    count, axis = lax.axis_size(names), draw.randint(0, x.ndim)

    def scattered():
        shares = draw.fitted(x, (*x.shape[:axis], count, *x.shape[axis:]), x.dtype)
        return lax.psum_scatter(shares, names, scatter_dimension=axis, tiled=draw.chance(0.5))

    forms = [
        lambda: x - lax.psum(x, names),
        lambda: draw.choice(lax.psum((x, y), names)),
        lambda: lax.pmean(x, names),
        lambda: x - draw.choice([lax.pmax, lax.pmin])(lax.stop_gradient(x), names),
        lambda: x + lax.axis_index(names).astype(x.dtype),
    ]
    if size_of(x) * math.prod(map(_members, named_axes())) < 5000:
        forms += [scattered, lambda: lax.all_gather(x, names, axis=axis, tiled=axis < x.ndim)] * 2
    return draw.choice(forms)()


def _members(axis):
    return axis.size if isinstance(axis.size, int) else 16


def named_lanes(draw, x, y):
    if not x.ndim or not size_of(x):
        return x
    draw.extras, axis = [collective, collective, named_lanes], draw.randrange(x.ndim)
    f = zyxf.vmap(nesting.body_of(draw), (axis, None), draw.randrange(x.ndim), axis_name=draw.choice("ij"))
    return f(x, y)


def _as_matrix(x):
    return x.reshape(-1, x.shape[-1]) if x.ndim else x.reshape(1, 1)


def _in_bytes(x):
    """A user's kernel takes no integers of under 8 bits."""
    return x.astype(dtypes.arithmetic(x.dtype)) if dtypes.is_sub_byte(x.dtype) else x


def user_kernel(draw, x, y):
    if not size_of(x) or size_of(x) > 20_000:
        return x
    x, y = _in_bytes(x), _in_bytes(y)
    held, y = lax.stop_gradient((x, y)) if draw.depth else (x, y)
    items, flat, matrix = draw.choice([1, 3, 8, 32, 48, 64]), held.ravel(), _as_matrix(held)

    def gated():
        a = steps.numeric(flat)
        b = a if draw.chance(0.1) else draw.fitted(y, a.shape, a.dtype)
        results = user_kernels.gated(a, b, lanes=draw.choice([2, 3, 4, 8]), items=items)
        return draw.choice(results).reshape(x.shape)

    def multiplied():
        a = matrix.astype(draw.choice(FLOATS))
        b = draw.fitted(y, (a.shape[1], draw.choice(SIZES[:13])), a.dtype)
        return user_kernels.multiplied(a, b, warps=draw.choice([1, 2]))

    forms = [
        gated,
        gated,
        multiplied,
        lambda: draw.choice(user_kernels.centred(steps.numeric(matrix), items=items)),
        lambda: user_kernels.turned(matrix, side=draw.choice([4, 7, 16]), items=items),
        lambda: user_kernels.looked_up(flat, steps.indices(draw, y, (draw.choice(SIZES),), flat.size)),
        lambda: user_kernels.counted(flat.astype(np.int32)).reshape(x.shape),
        lambda: user_kernels.flipped(held) if isinstance(x.size, int) else x,
    ]
    result = draw.choice(forms)()
    # Under a gradient, a product keeps the kernel's result alive.
    return (
        steps.numeric(x) * draw.fitted(result, x.shape, steps.numeric(x).dtype)
        if draw.chance(0.3)
        else result
    )


def pattern(draw, x, y):
    if not x.ndim or not size_of(x) or size_of(x) > 20_000:
        return x
    x = _in_bytes(steps.numeric(x))
    if draw.chance(0.3):
        centred, peak = user_kernels.centre(x)
        return jnp.concatenate([centred, peak], -1)
    w = x if draw.chance(0.1) else draw.partner(y, x)
    if dtypes.is_float(x.dtype) and x.dtype.itemsize > 1 and draw.chance(0.5):
        direction = draw.fitted(y, x.shape, x.dtype)
        if draw.chance(0.3):
            return zyxf.linearize(lambda x: user_kernels.gate(x, w), x)[1](direction)
        return draw.choice(zyxf.vjp(user_kernels.gate, x, w)[1](direction))
    result = user_kernels.gate(x, w)
    # A step in its middle may have another user.
    return draw.choice([result, result, user_kernels.gate(result, x), jnp.maximum(result, x - w)])


def _packed(draw, rows):
    """Any bytes are valid codes. The scales are small numbers, as other inputs are."""
    format, random = draw.choice(list(FORMATS.values())), np.random.default_rng(draw.getrandbits(32))
    per_row = draw.choice([1, 2, 3, 8, 9] if format.block == 32 else [1, 1, 2])
    blocks = random.integers(0, 256, (rows * per_row, format.block_bytes), np.uint8)
    has_specials = draw.has_specials and draw.chance(0.3)
    scales = sample(draw.getrandbits(32), (len(blocks), 1 + format.has_floor), np.float16, has_specials)
    blocks[:, format.scale_start :][:, : scales[0].nbytes] = scales.view(np.uint8)
    return PackedArray(format, (rows, per_row * format.block), blocks.ravel())


def quantised(draw, x, y):
    w = _packed(draw, draw.choice(SIZES[:9] if draw.depth else SIZES))
    if draw.chance(0.2):
        return w.at[steps.indices(draw, y, draw.choice([(), (5,), (3, 4)]), len(w))].get(mode="clip")
    if draw.chance(0.35):
        w = draw.choice(steps.VIEWS + steps.INDEXING + steps.SUMS)(draw, w, y)
        if w.ndim != 2 or draw.chance(0.5):
            return w
    batch = (
        x.shape[:-1] if size_of(x[..., :1] if x.ndim else x) < 70 else draw.choice([(), (1,), (4,), (40,)])
    )
    dtype, w = draw.choice(FLOATS), w.T if draw.chance(0.7) else w
    return jnp.matmul(
        draw.fitted(x, (*batch, len(w)), dtype), w.astype(dtype), precision=draw.choice([None, "highest"])
    )


def _dominant(draw, x, sizes):
    """Matrices with a large, uneven diagonal. Intervals stay narrow as they are eliminated."""
    n, dtype = draw.choice(sizes), np.float64 if draw.has_x64 else np.float32
    batch = x.shape[:1] if x.ndim and size_of(x) * n < 2000 and draw.chance(0.4) else ()
    a = draw.fitted(x, (*batch, n, n), dtype)
    a = a if draw.chance(0.1) else steps.finite(a)
    return a + jnp.diag(8 * n + 8 * jnp.arange(n, dtype=dtype))


def _in_any_order(draw, a):
    """So that there are pivots to find."""
    return jnp.roll(a, draw.randint(0, 3), -2)


# Beyond 32 columns, the factorisations work in blocks.
_MATRIX_SIZES = [1, 2, 3, 4, 5, 8, 17, 33, 40]


def _many(draw, x, like):
    """Enough matrices for Jacobi's methods."""
    n = min(like.shape[-1], 8) + 1
    return draw.fitted(x, (draw.randint(64, 80), n, n), like.dtype)


def _tall(draw, x, square):
    """Too tall for local memory, so that a GPU factorises it as a panel."""
    top = square[..., :8, :8]
    rest = draw.fitted(
        x, (*top.shape[:-2], 13000 // top.shape[-1] + draw.randint(0, 9), top.shape[-1]), top.dtype
    )
    return jnp.concatenate([top, jnp.clip(jnp.nan_to_num(rest), -1, 1) / 64], -2)


def factorise(draw, x, y):
    sizes = _MATRIX_SIZES[:5] if draw.depth else _MATRIX_SIZES
    a = _dominant(draw, x, sizes)
    forms = [
        lambda: lax.linalg.cholesky(a),
        lambda: draw.choice(lax.linalg.lu(_in_any_order(draw, a)[..., draw.randint(0, 1) :, :])),
        lambda: draw.choice([jnp.linalg.det, jnp.linalg.inv])(_in_any_order(draw, a[..., :8, :8])),
        lambda: draw.choice(jnp.linalg.qr(a[..., :8, : draw.randint(1, 5)])),
        lambda: draw.choice(draw.choice([lax.linalg.lu, jnp.linalg.qr])(_tall(draw, x, a))),
        lambda: draw.choice(draw.choice([jnp.linalg.eigh, jnp.linalg.svd])(a)),
        lambda: jnp.linalg.eigh(_many(draw, x, a)).eigenvalues,
        lambda: jnp.linalg.svd(_many(draw, x, a)[:, draw.randint(0, 1) :]).S,
    ]
    return draw.choice(forms)()


def solve(draw, x, y):
    a = _dominant(draw, x, _MATRIX_SIZES[:5] if draw.depth else _MATRIX_SIZES)
    b = draw.fitted(y, (*a.shape[:-1], draw.choice([1, 3, 8, 17])), a.dtype)
    if draw.chance(0.4):
        return jnp.linalg.solve(_in_any_order(draw, a), b)
    if draw.chance(0.3):
        return zyxf.scipy.linalg.solve(a, b, assume_a="pos")
    flags = {name: draw.chance(0.5) for name in ("left_side", "lower", "transpose_a")}
    return lax.linalg.triangular_solve(a, b if flags["left_side"] else b.mT, **flags)


def custom_vjp(draw, x, y):
    """The backward rule is any function of a residual and the cotangent."""
    x, ahead, back = steps.floating(draw, x), nesting.body_of(draw), nesting.body_of(draw)
    f, keeps_result = zyxf.custom_vjp(ahead), draw.chance(0.5)

    def forward(x, y):
        result = ahead(x, y)
        return result, result if keeps_result else y

    f.defvjp(forward, lambda saved, cotangent: (back(cotangent, saved), None))
    if draw.depth and draw.chance(0.6):
        return f(x, y)
    if not draw.depth and isinstance(x.size, int) and draw.chance(0.15):
        # Only zeros may pass forwards through its linear map.
        return x + zyxf.jvp(lambda x: f(x, y), (x,), (jnp.zeros_like(x),))[1]
    return zyxf.vjp(lambda x: f(x, y), x)[1](draw.fitted(y, x.shape, x.dtype))[0]


def users_rule(draw, x, y):
    """A user's primitive, or a rule with symbolic zeros."""
    return users_rules.step_of(draw.choice(users_rules.FORMS[: 2 if draw.has_forward_mode else 3]))(
        draw, x, y
    )


def run_time_check(draw, x, y):
    """One that may fail, with a callback that then gives another value and does not raise."""
    other = lax.stop_gradient(x)

    def flipped():
        return zyxf.pure_callback(np.flip, other, other, vmap_method="sequential")

    return lax.cond((draw.fitted(y, x.shape, np.int32) == draw.choice([3, 77])).any(), flipped, lambda: x)


def earlier_derivative(draw, x, y):
    """One that was made outside the program. Only thus does a jit stay a call within another."""
    if not all(isinstance(dim, int) for dim in x.shape) or draw.depth:
        return x
    x, f = steps.floating(draw, x), nesting.body_of(draw)
    with zyxf.ensure_compile_time_eval():
        at, other = (draw.fresh(x.shape, x.dtype) for _ in range(2))
        derivative = zyxf.linearize(zyxf.jit(lambda x: f(x, other)), at)[1]
    return derivative(x)


_NESTABLE = [
    collective,
    named_lanes,
    user_kernel,
    user_kernel,
    pattern,
    quantised,
    factorise,
    solve,
    custom_vjp,
    users_rule,
    run_time_check,
]


def nested_feature(draw, x, y):
    """One of the others, in a loop, a branch or a transform."""
    feature = draw.choice(_NESTABLE)
    draw.extras, draw.has_forward_mode = [feature], feature is not custom_vjp
    return draw.choice(nesting.steps_for(draw))(draw, x, y)


FEATURES = [*_NESTABLE, earlier_derivative, *[nested_feature] * 7]
