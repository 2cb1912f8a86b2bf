"""Random programs. Values stay small whole numbers, so any order of evaluation gives the same bits."""

import math
from random import Random

import numpy as np

import zyxf
import zyxf.numpy as jnp
from zyxf import lax

SIZES = [1, 2, 3, 4, 5, 8, 12, 16, 17, 32, 37, 64]
DTYPES = [np.float32, np.float32, np.int32, np.int8, np.uint16, jnp.bfloat16, np.float16]
LARGEST = 20_000


def random_shape(random):
    shape = [random.choice(SIZES) for _ in range(random.choice([0, 1, 2, 2, 2, 3, 3, 6]))]
    while math.prod(shape) > LARGEST // 4:
        shape[random.randrange(len(shape))] = random.choice([1, 2, 3])
    return tuple(shape)


def small(x):
    return x % 7 - (0 if x.dtype.kind == "u" else 3)


def fitted(random, y, x):
    """`y` in a shape that broadcasts against `x`, and in its dtype."""
    if y.size == 0:
        return x
    shape = x.shape if random.random() < 0.6 else tuple(random.choice([1, dim]) for dim in x.shape)
    size = math.prod(shape)
    return jnp.tile(y.reshape(-1), -(-size // y.size))[:size].reshape(shape).astype(x.dtype) % 4


def binary(random, x, y):
    y = y if (y.shape, y.dtype) == (x.shape, x.dtype) else fitted(random, y, x)
    return small(
        random.choice([jnp.add, jnp.multiply, jnp.maximum, lambda x, y: jnp.where(x < y, x, y + 1)])(x, y)
    )


def reshape(random, x, y):
    factors = [f for f in range(1, 65) if x.size % f == 0]
    return (
        x.reshape(random.choice([(-1,), (random.choice(factors), -1), (-1, 1, random.choice(factors))]))
        if x.size
        else x
    )


def transpose(random, x, y):
    return x.transpose(random.sample(range(x.ndim), x.ndim))


def cut(random, x, y):
    def one(dim):
        return slice(
            random.choice([None, None, dim // 3]), random.choice([None, None, -1]), random.choice([1, 1, 2])
        )

    return jnp.flip(x[tuple(map(one, x.shape))], random.choice([(), None]))


def pad(random, x, y):
    widths = [
        (random.choice([0, 0, 1, 4]), random.choice([0, 0, 3, 8]), random.choice([0, 0, 0, 1]))
        for _ in x.shape
    ]
    return lax.pad(x, jnp.asarray(2, x.dtype), widths) if x.ndim < 4 else x


def concatenate(random, x, y):
    return (
        jnp.concatenate([x, jnp.broadcast_to(fitted(random, y, x), x.shape), x], random.randrange(x.ndim))
        if x.ndim
        else x[None]
    )


def reduce(random, x, y):
    axes = tuple(random.sample(range(x.ndim), random.randint(min(x.ndim, 1), x.ndim)))
    if x.size and random.random() < 0.4:
        return x.max(axes, keepdims=random.random() < 0.5)
    return small(x.astype(np.float32).sum(axes))


def normalise(random, x, y):
    if not x.ndim or not x.size:
        return x
    axis, x = random.choice([-1, -1, 0]), x.astype(np.float32)
    shifted = x - x.max(axis, keepdims=True)
    return small(shifted + shifted.sum(axis, keepdims=True))


def matmul(random, x, y):
    if not x.ndim or not y.size:
        return x
    other = fitted(random, y, jnp.zeros((random.choice(SIZES), x.shape[-1]), np.float32))
    return small(x.astype(np.float32) @ jnp.broadcast_to(other, (other.shape[0], x.shape[-1])).T + 1)


def index(random, x, y):
    if not x.ndim or not x.size:
        return x
    picks = (y.reshape(-1)[: random.choice([1, 5, 90])].astype(np.int32) * 5, y.astype(np.int32).sum() % 9)[
        random.random() < 0.3
    ]
    where = (slice(None),) * random.randrange(x.ndim) + (picks,)
    picked = x[where]
    return random.choice(
        [lambda: picked, lambda: x.at[where].set(picked + 1), lambda: x.astype(np.int32).at[where].add(1) % 5]
    )()


def along_axis(random, x, y):
    function = random.choice([jnp.cumsum, jnp.argsort, jnp.sort])
    return small(function(x.astype(np.int32), random.randrange(x.ndim))) if x.ndim else x


def cast(random, x, y):
    return (abs(x) % 4).astype(random.choice(DTYPES))


STEPS = [
    binary,
    binary,
    binary,
    reshape,
    transpose,
    cut,
    pad,
    concatenate,
    reduce,
    normalise,
    matmul,
    index,
    along_axis,
    cast,
]


def run_steps(random, values, count, steps=STEPS):
    """`values`, and the results of some steps on them."""
    values = list(values)
    for _ in range(count):
        x = values[-1] if random.random() < 0.6 else random.choice(values)
        result = random.choice(steps)(random, x, random.choice(values))
        values.append(result if result.size <= LARGEST else x)
    return values


def like(random, y, x):
    return jnp.broadcast_to(fitted(random, y, x), x.shape).astype(x.dtype)


def body(random):
    """A function of two arrays that takes the same random steps at every call, and keeps its first's type."""
    seed, depth = random.getrandbits(32), getattr(random, "depth", 0) + 1
    steps = random.choice([[binary], [binary, binary, cast, transpose], STEPS]) + NESTING * (depth < 2)

    def function(x, y):
        inner = Random(seed)
        inner.depth = depth
        return like(inner, run_steps(inner, [y, x], inner.randint(1, 3), steps)[-1], x)

    return function


def scan(random, x, y):
    f, rows = body(random), y if y.ndim and len(y) < 9 else jnp.stack([y, y + 1, y])
    options = {"reverse": random.random() < 0.3, "unroll": random.choice([1, 1, 2])}
    final, stack = lax.scan(lambda c, row: ((f(c[1], row), c[0]), f(c[0], c[1])), (x, x + 1), rows, **options)
    return random.choice([*final, stack])


def accumulate(random, x, y):
    f, x = body(random), x.astype(np.float32)
    return small(lax.fori_loop(0, 3, lambda i, c: (f(c[0], y), c[1] + 2 * c[0].sum()), (x, 0.0))[1])


def loop_while(random, x, y):
    f, steps = body(random), y.astype(np.int32).sum() % 3
    return lax.while_loop(lambda c: c[0] < steps, lambda c: (c[0] + 1, f(c[1], y)), (0, x))[1]


def branch(random, x, y):
    return lax.switch(x.astype(np.int32).sum() % 3, [body(random), body(random), lambda x, y: x], x, y)


def mapped(random, x, y):
    if not x.ndim or not x.size:
        return x
    return zyxf.vmap(body(random), (random.randrange(x.ndim), None), random.randrange(x.ndim))(x, y)


def differentiated(random, x, y):
    """Ties share a gradient in fractions, so the result is rounded away from where those fall."""
    f, x = body(random), x.astype(np.float32)
    f = random.choice([f, zyxf.jit(f), zyxf.checkpoint(f)])
    try:
        slope = zyxf.grad(lambda x: f(x, y).sum())(x) if random.random() < 0.6 else None
    except ValueError as error:
        assert "while_loop" in str(error)
        slope = None
    slope = zyxf.jvp(lambda x: f(x, y), (x,), (x,))[1] if slope is None else slope
    return small(jnp.floor(jnp.clip(slope, -50, 50) + 0.2871))


NESTING = [scan, accumulate, loop_while, branch, mapped, differentiated]
