"""Steps that hold other steps: loops, branches and transforms."""

import numpy as np

import zyxf
import zyxf.numpy as jnp
from tests.fuzz import steps
from tests.fuzz.draws import Draw, size_of
from zyxf import lax
from zyxf.ad_checkpoint import checkpoint_name
from zyxf.errors import ConcretizationTypeError
from zyxf.graph.dims import resolve

_LARGEST = 100_000
_LARGEST_IN_A_BODY = 20_000


def take_step(step, draw, x, y):
    """Its result, or `x` if that is too large or the step needs a symbolic size's value."""
    try:
        result = step(draw, x, y)
    except ConcretizationTypeError:
        if isinstance(x.size * y.size, int):
            raise
        return x
    return result if size_of(result) <= max(size_of(x), _LARGEST_IN_A_BODY if draw.depth else _LARGEST) else x


def steps_for(draw, is_differentiated=False):
    barred = [loop_while, stop_lanes] * is_differentiated + [forward] * (not draw.has_forward_mode)
    return [step for step in NESTING if step not in barred]


def body_of(draw, is_differentiated=False):
    """A function of two arrays that takes the same steps at every call, and keeps its first's type."""
    seed, depth = draw.getrandbits(32), draw.depth + 1
    menu = draw.choice([steps.ELEMENTWISE, steps.ELEMENTWISE + steps.VIEWS + steps.SUMS, steps.PLAIN])
    menu = menu + [*draw.extras] * (2 * len(menu) if depth <= 2 else 0)
    menu = steps_for(draw, is_differentiated) if depth < 2 and draw.chance(0.15) else menu
    settings = draw.has_specials, draw.has_x64, depth, draw.extras, draw.has_forward_mode

    def body(x, y):
        inner, values = Draw(seed, *settings), [y, x]
        for _ in range(inner.randint(1, 3)):
            values.append(take_step(inner.choice(menu), inner, values[-1], inner.choice(values)))
        return inner.fitted(values[-1], x.shape, x.dtype)

    return body


def _count(draw, y, most):
    return draw.fitted(y, (), np.int32) % (most + 1)


def scan(draw, x, y):
    f, length = body_of(draw), draw.choice([0, 1, 2, 3, 3, 5, 9]) if size_of(x) < 5000 else 2
    rows = y if y.ndim and size_of(y) < 5000 and _is_short(y) else draw.fitted(y, (length, *x.shape), x.dtype)
    step = draw.choice(
        [
            lambda carry, row: ((f(carry[1], row), carry[0]), carry[1]),
            lambda carry, row: ((f(carry[0], row), carry[1]), f(carry[1], carry[0])),
            lambda carry, row: ((f(carry[0], y), f(carry[1], carry[0])), row),
        ]
    )
    options = {"reverse": draw.chance(0.3), "unroll": draw.choice([1, 1, 1, 2])}
    final, stack = lax.scan(step, (x, jnp.flip(x)), rows, **options)
    return draw.choice([*final, stack])


def _is_short(y):
    """A scan over a large multiple of the symbolic size would take so long as to pass for a hang."""
    length = y.shape[0]
    return length < 9 if isinstance(length, int) else resolve(length, {"n": 16}) < 9 * 16


def accumulate(draw, x, y):
    f, x = body_of(draw), x.astype(np.float32)
    start = (x, jnp.zeros((), np.float32))
    return draw.choice(lax.fori_loop(0, 3, lambda i, c: (f(c[0], y) + i, c[1] + 2 * c[0].sum()), start))


def update_rows(draw, x, y):
    """A loop that rewrites its carry in place, from other parts of it."""
    if not x.ndim or not size_of(x):
        return x
    f, shift = body_of(draw), draw.choice([-1, 0, 1])
    return lax.fori_loop(0, draw.choice([2, 4]), lambda i, c: c.at[i].set(f(c[i + shift], y)), x)


def loop_while(draw, x, y):
    f, trips = body_of(draw), _count(draw, y, 3)
    return lax.while_loop(lambda c: c[0] < trips, lambda c: (c[0] + 1, f(c[1], y)), (0, x))[1]


def _coupled(draw, is_differentiated=False):
    """A body that one work-item cannot run, since each element of a long vector needs all the others."""
    f, op = body_of(draw, is_differentiated), draw.choice([jnp.sum, jnp.max, jnp.min])
    return lambda x, y: f(x, op(x).astype(x.dtype) + y)


def _in_lanes(draw, x, y):
    shape = draw.choice([1, 2, 3, 6, 8]), draw.choice([65, 96, 128, 131, 300])
    return draw.fitted(x, shape, x.dtype), draw.fitted(y, shape, x.dtype)


def scan_lanes(draw, x, y):
    """Each group takes some lanes. A constant that they share may get a gradient from all."""
    is_differentiated = draw.chance(0.4)
    (x, y), f = (
        _in_lanes(draw, steps.floating(draw, x) if is_differentiated else x, y),
        _coupled(draw, is_differentiated),
    )
    axis, length, reverse = draw.choice([0, 0, 1]), draw.choice([2, 3, 5]), draw.chance(0.3)

    def run(shared):
        def lane(x):
            return lax.scan(
                lambda c, row: (f(c, shared), f(row, c)), x, jnp.stack([x] * length), reverse=reverse
            )

        final, stack = zyxf.vmap(lane, axis)(x.T if axis else x)
        return jnp.concatenate([final[:, None], stack], 1)

    if not is_differentiated:
        return run(y[0])
    result, pull_back = zyxf.vjp(run, y[0])
    return pull_back(draw.fitted(x, result.shape, result.dtype))[0]


def stop_lanes(draw, x, y):
    """Each lane takes its own count of steps, in the outer loop or in an inner one."""
    (x, y), f, is_inner = _in_lanes(draw, x, y), _coupled(draw), draw.chance(0.5)
    trips = jnp.arange(x.shape[0]) * draw.randint(1, 3) % 4

    def lane(x, y, trips):
        def repeated(x):
            return lax.while_loop(lambda c: c[0] < trips, lambda c: (c[0] + 1, f(c[1], y)), (0, x))[1]

        return lax.scan(lambda c, _: (repeated(c),) * 2, x, length=2)[1] if is_inner else repeated(x)

    return zyxf.vmap(lane)(x, y, trips)


def mix_lanes(draw, x, y):
    """Lanes share a matrix, which takes tensor cores or a crew. If they also vote, they take a grid."""
    lanes, width = draw.choice([(3, 256), (24, 192), (96, 120), (660, 72)])
    x, y = draw.fitted(x, (lanes, width), np.int32), draw.fitted(y, (width, width), np.int32)
    f, precision, trips = body_of(draw), draw.choice([None, "highest"]), 30 + jnp.arange(lanes) % 3

    def step(c):
        # These are whole numbers that no rounding changes, so that many steps stay comparable.
        product = jnp.matmul((c % 5).astype(np.float32), (y % 3).astype(np.float32), precision=precision)
        return f(product.astype(np.int32), c)

    if draw.chance(0.5):
        return lax.fori_loop(0, 30, lambda _, c: step(c + c.max(0) + c[::-1]), x)
    return zyxf.vmap(lambda x, n: lax.fori_loop(0, n, lambda _, c: step(c), x))(x, trips)


def branch(draw, x, y):
    return lax.switch(_count(draw, x, 2), [body_of(draw), body_of(draw), lambda x, y: x], x, y)


def mapped(draw, x, y):
    if not x.ndim or not size_of(x):
        return x
    axis = draw.randrange(x.ndim)
    if draw.chance(0.5):
        return zyxf.vmap(body_of(draw), (axis, None), draw.randrange(x.ndim))(x, y)
    return zyxf.vmap(body_of(draw), axis)(x, draw.fitted(y, x.shape, y.dtype))


def _wrapped(draw, f):
    def with_rule(x, y):
        g = zyxf.custom_jvp(lambda x: x * 2)
        g.defjvp(lambda primals, tangents: (g(*primals), tangents[0] * 3))
        return f(g(x), y)

    named = zyxf.checkpoint(lambda x, y: f(checkpoint_name(x + x, "doubled"), y))
    return draw.choice([f, f, zyxf.jit(f), zyxf.checkpoint(f), named, with_rule])


def forward(draw, x, y):
    x, f = steps.floating(draw, x), _wrapped(draw, body_of(draw))
    return zyxf.jvp(lambda x: f(x, y), (x,), (draw.fitted(y, x.shape, x.dtype),))[1]


def backward(draw, x, y):
    x, f = steps.floating(draw, x), _wrapped(draw, body_of(draw, is_differentiated=True))
    return zyxf.vjp(lambda x: f(x, y), x)[1](draw.fitted(y, x.shape, x.dtype))[0]


def call(draw, x, y):
    x = steps.floating(draw, x)
    return _wrapped(draw, body_of(draw))(x, y)


NESTING = [
    scan,
    scan_lanes,
    mix_lanes,
    accumulate,
    update_rows,
    loop_while,
    branch,
    mapped,
    stop_lanes,
    forward,
    backward,
    backward,
    call,
]
