"""Steps whose numbers cancel or span many scales, so that a rewrite that is right in algebra loses digits.

Each draws its own operands. A wide draw gives the same numbers in float64.
"""

import functools
import operator

import numpy as np

import zyxf
import zyxf.numpy as jnp
from zyxf import lax

_product = functools.partial(jnp.matmul, precision="highest")


class _Numbers:
    def __init__(self, draw, dtype):
        self.random, self.dtype = np.random.default_rng(draw.getrandbits(32)), dtype
        self._is_wide = draw.is_wide

    def array(self, numbers):
        rounded = np.asarray(numbers).astype(self.dtype)
        return jnp.asarray(rounded.astype(np.float64) if self._is_wide else rounded)

    def near(self, centre, spread, *shape):
        return centre + spread * self.random.standard_normal(shape)


def chain_of_products(draw, x, y):
    """Differences of rows that lie far from 0, before or after they are averaged."""
    numbers = _Numbers(draw, draw.choice([np.float32, np.float32, jnp.bfloat16]))
    rows, width, few = draw.choice([192, 256]), draw.choice([96, 131]), draw.choice([1, 2, 8])
    offset = draw.choice([10, 5e4] if numbers.dtype is np.float32 else [10])
    eye = np.eye(rows)
    stencil = draw.choice([eye - np.roll(eye, 1, 1), 2 * eye - np.roll(eye, 1, 1) - np.roll(eye, -1, 1)])
    walks = offset + numbers.near(0, 0.01, rows, width).cumsum(0)
    a, b, c = map(numbers.array, (stencil, walks, numbers.near(1 / width, 0.1 / width, width, few)))
    return _product(_product(a, b), c) if draw.chance(0.5) else _product(c.T, _product(b.T, a.T))


def summed_factors(draw, x, y):
    """Broadcast factors whose running product, as it is written, stays in range. Few others do."""
    numbers = _Numbers(draw, draw.choice([np.float32, np.float32, jnp.bfloat16]))
    sizes = [draw.choice([64, 67]), draw.choice([64, 80]), draw.choice([64, 131, 300])]
    is_separable = draw.chance(0.25)
    spans = [(0, 2), (1, 2)] + [
        draw.choice([(0, 2), (1, 2), (2,), (0,), ()]) for _ in range(draw.randint(1, 3))
    ]
    terms, level = None, 0
    for axes in spans:
        step = draw.choice([s for s in (-100, -70, 0, 70, 100) if abs(level + s) <= 100])
        level, divides = level + step, terms is not None and draw.chance(0.3)
        shape = [size if axis in axes else 1 for axis, size in enumerate(sizes)]
        signs = numbers.random.choice([-1, 1] if draw.chance(0.5) else [1], shape)
        factor = numbers.array(
            signs * numbers.random.uniform(1, 2, shape) * 2.0 ** (-step if divides else step)
        )
        terms = factor if terms is None else terms / factor if divides else terms * factor
    return terms.sum((0, 1) if is_separable else 2)


_TERMS = [
    lambda x, h: x.sum(),
    lambda x, h: (x * h[:, :1]).mean(0),
    lambda x, h: _product(x.T, h),
    lambda x, h: _product(h.T, x).T,
    lambda x, h: _product(x.T, h[:, 0]),
    lambda x, h: jnp.zeros(5, x.dtype).at[jnp.arange(len(x)) % 5].add(x[:, 0]),
]


def cancelling_total(draw, x, y):
    """A loop's total of the difference of two nearly equal sums, or its gradient."""
    numbers = _Numbers(draw, np.float32)
    steps, batch, width = draw.choice([100, 400]), draw.choice([4, 16, 33]), draw.choice([8, 24])
    scale, factor = draw.choice([(1, 1), (1, 0.1), (2.0**110, 2.0**-20)])
    first = numbers.near(30, 1, steps, batch, width)
    xs, ys = (numbers.array(scale * rows) for rows in (first, first + numbers.near(0, 1e-3, *first.shape)))
    term, start = draw.choice(_TERMS), numbers.array(numbers.near(1, 0.1, batch, width))

    def total(change):
        def step(carry, rows):
            total, h = carry
            return (total + change(h, *rows), h[::-1]), None

        zero = jnp.zeros_like(change(start, xs[0], ys[0]))
        return lax.scan(step, (zero, start), (xs, ys))[0][0]

    if draw.chance(0.5):
        return total(lambda h, x, y: (term(x, h) - term(y, h)) * factor)

    def loss(w):
        return total(lambda h, x, y: (_product(x, w).sum() - _product(y, w).sum()) * factor)

    return zyxf.grad(loss)(numbers.array(numbers.near(0, 1e-3, width, *draw.choice([(), (2,), (16,)]))))


def long_product(draw, x, y):
    """Large and small factors take turns, so that only the running product stays in range."""
    numbers = _Numbers(draw, np.float32)
    length, period = draw.choice([6, 40, 1000, 5000]), draw.choice([2, 2, 4])
    levels = numbers.random.choice([-60, 60], (draw.choice([1, 9]), length + 1)) if draw.chance(0.5) else None
    levels = np.arange(length + 1)[None] % period * 20 if levels is None else levels
    factors = numbers.array(numbers.near(1, 0.01, len(levels), length) * 2.0 ** np.diff(levels))
    scale = numbers.array(2.0 ** (levels[:, :1] - levels[:, 1:]))
    factors, scale, axis = (factors, scale, 1) if draw.chance(0.5) else (factors.T, scale.T, 0)
    if draw.chance(0.5):
        return jnp.cumprod(factors, axis) * scale
    return factors.prod(axis) * jnp.take(scale, -1, axis)


_STEP_FUNCTIONS = [jnp.floor, jnp.ceil, jnp.round, jnp.trunc, jnp.sign, lambda y: y % 3, lambda y: y > 1]


def quantised_codes(draw, x, y):
    """Whole numbers from a few steps on 16-bit floats. They must be those of the un-jitted program."""
    numbers = _Numbers(draw, draw.choice([np.float16, jnp.bfloat16]))
    y = numbers.array(numbers.near(0, 1, draw.choice([1, 37]), 256))
    for _ in range(draw.randint(1, 4)):
        other = draw.choice([3.3, 1.1, y[:, ::-1], abs(y).max(-1, keepdims=True) / 7 + 0.5])
        y = draw.choice([operator.add, operator.sub, lambda a, b: a * b / 2, lambda a, b: a / (abs(b) + 1)])(
            y, other
        )
    return draw.choice(_STEP_FUNCTIONS)(y * 10).astype(np.int32)


ILL_CONDITIONED = [chain_of_products, summed_factors, cancelling_total, long_product, quantised_codes]
