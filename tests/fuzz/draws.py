"""Random shapes, dtypes, numbers and operands."""

import math
from random import Random

import ml_dtypes
import numpy as np

import zyxf.numpy as jnp
from zyxf.graph import dtypes
from zyxf.graph.dims import estimate

SIZES = [1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 24, 32, 33, 37, 64, 67, 128, 131]
# Long rows, long columns and large squares each have kernels of their own.
LARGE_SHAPES = [(2, 2500), (1, 4500), (3, 4099), (1031, 12), (4096, 8), (67, 131), (256, 128), (9, 300)]
HUGE_SHAPES = [(421, 641), (300_007,), (512, 640), (3, 70_001), (40_001, 7)]
FLOATS = [dtypes.FLOAT32] * 4 + [dtypes.BFLOAT16, dtypes.FLOAT16]
_NARROW = [dtype for dtype in dtypes.NUMERIC if dtype.itemsize < 8] + FLOATS * 3 + [dtypes.INT32] * 4
_WIDE = [dtypes.FLOAT64, dtypes.FLOAT64, dtypes.INT64, dtypes.UINT64]


def special_numbers(dtype):
    if dtypes.kind(dtype) != "f":
        least, greatest = dtypes.extremes(dtype)
        return (
            [least, greatest, least + 1, greatest - 1, greatest // 2 + 1] if dtype != dtypes.BOOL else [True]
        )
    limits = ml_dtypes.finfo(dtype)
    extremes = [float(limits.max), -float(limits.max), float(limits.tiny), 0.1, 2.0**31]
    return [math.nan, math.nan, math.inf, -math.inf, -0.0, -0.0, *extremes]


def sample(seed, shape, dtype, has_specials):
    """Small whole numbers or quarters, whose sums are exact in any order, with a few special ones."""
    random, kind = np.random.default_rng(seed), dtypes.kind(np.dtype(dtype))
    numbers = random.integers(0 if kind in "ub" else -4, 2 if kind == "b" else 5, shape)
    array = np.array(numbers / 4 if kind == "f" and random.random() < 0.25 else numbers).astype(dtype)
    if has_specials and array.size:
        specials = special_numbers(array.dtype)
        for place in random.integers(0, array.size, min(array.size // 4 + 1, random.choice([1, 3, 12]))):
            with np.errstate(all="ignore"):
                array.flat[place] = np.array(specials[random.integers(len(specials))]).astype(dtype)
    return array


class Draw(Random):
    """The choices of one step."""

    def __init__(
        self,
        seed,
        has_specials=False,
        has_x64=False,
        depth=0,
        extras=(),
        has_forward_mode=True,
        is_wide=False,
    ):
        super().__init__(seed)
        self.has_specials, self.has_x64, self.depth = has_specials, has_x64, depth
        # Steps that its bodies should favour, and whether `jvp` can pass through them.
        self.extras, self.has_forward_mode = extras, has_forward_mode
        # Whether an ill-conditioned step is to give its float64 reference.
        self.is_wide = is_wide

    def chance(self, probability):
        return self.random() < probability

    def dtype(self):
        return self.choice(_WIDE if self.has_x64 and self.chance(0.5) else _NARROW)

    def shape(self):
        if self.chance(0.12):
            return self.choice(HUGE_SHAPES if self.chance(0.12) else LARGE_SHAPES)
        shape = [self.choice(SIZES) for _ in range(self.choice([0, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 4, 6]))]
        while math.prod(shape) > 5000:
            shape[self.randrange(len(shape))] = self.choice([1, 2, 3])
        return (0, *shape[1:]) if self.chance(0.01) else tuple(shape)

    def axis(self, x):
        return x.ndim - 1 if self.chance(0.3) else self.randrange(x.ndim)

    def literal(self, dtype):
        kind = dtypes.kind(dtype)
        plain = [0, 1, 1, 2, 3] + [-1, -2] * (kind in "if") + [0.5, -0.0, 0.25] * (kind == "f")
        number = self.choice(special_numbers(dtype) if self.has_specials and self.chance(0.3) else plain)
        with np.errstate(all="ignore"):
            return jnp.full((), np.array(number).astype(dtype)[()], dtype)

    def fresh(self, shape, dtype, is_finite=False):
        """One more input of the program, repeated along any symbolic axis."""
        fixed = [dim if isinstance(dim, int) else 1 for dim in shape]
        has_specials = self.has_specials and not is_finite and self.chance(0.4)
        return jnp.broadcast_to(jnp.asarray(sample(self.getrandbits(32), fixed, dtype, has_specials)), shape)

    def fitted(self, y, shape, dtype):
        """An array of this type: `y`, if need be cut or repeated, or a new input."""
        if same_shape(y.shape, shape):
            return y.astype(dtype)
        size = math.prod(shape)
        if not size_of(y) or not estimate(size) or self.chance(0.4):
            return self.fresh(shape, dtype)
        if not (isinstance(size, int) and isinstance(y.size, int)):
            return y.reshape(-1)[jnp.arange(size) % y.size].reshape(shape).astype(dtype)
        return jnp.tile(y.reshape(-1), -(-size // y.size))[:size].reshape(shape).astype(dtype)

    def partner(self, y, x):
        """An operand that broadcasts against `x`."""
        if self.chance(0.2):
            return self.literal(x.dtype)
        is_whole = same_shape(x.shape, y.shape) or self.chance(0.5)
        return self.fitted(y, x.shape if is_whole else tuple(self.choice([1, d]) for d in x.shape), x.dtype)


def same_shape(shape, other):
    return str(shape) == str(other)


def size_of(x):
    """Its elements, taking each symbolic axis to have 16."""
    return math.prod(dim if isinstance(dim, int) else 16 for dim in x.shape)
