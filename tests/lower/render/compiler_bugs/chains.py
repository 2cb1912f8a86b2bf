"""Random short chains of exact ops on narrow types, where a compiler's peephole rewrites go wrong.

The fuzzer rarely meets a given pair of such ops. Here one compilation holds dozens, compared bit for bit.
"""

import functools
import operator
from random import Random

import numpy as np

import zyxf
import zyxf.numpy as jnp
from zyxf import lax
from zyxf.graph import dtypes

_INTEGERS = [np.dtype(name) for name in ("int8", "uint8", "int16", "uint16", "int32", "uint32")]
_FLOATS = [np.dtype(jnp.bfloat16), np.dtype(np.float16), np.dtype(np.float32)]
_FLOAT_LITERALS = [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, -3.0, 255.0, np.inf, -np.inf]
_COMPARISONS = [operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge]
_SHIFTS = [lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic]
_ON_INTEGERS = [lax.bitwise_and] * 2 + [lax.bitwise_or, lax.bitwise_xor, lax.add, lax.sub, lax.mul]
_ON_INTEGERS += [lax.div, lax.rem, lax.min, lax.max]
_KINDS = ["cast"] * 3 + [
    "view",
    "float view",
    "unary",
    "choice",
    "shift",
    "binary",
    "binary",
    "clamp",
    "detour",
]
_SIZE = 2048
# With this many copies of its inputs, a chain fills a large GPU and is computed in vectors.
FILLING_COPIES = 128


def _literal(random, dtype):
    if dtype in _FLOATS:
        return np.array(random.choice(_FLOAT_LITERALS), dtype)
    power = 1 << random.choice([random.randrange(8 * dtype.itemsize), 7, 8, 15, 16])
    return np.array(random.choice([power, power - 1, -power, random.randint(-3, 9), 0])).astype(dtype)


def _sample(seed, dtype):
    numbers = np.random.default_rng(seed)
    edges = np.stack([_literal(Random(seed + n), dtype) for n in range(32)])
    if dtype in _FLOATS:
        spread = (numbers.normal(size=_SIZE) * 2.0 ** numbers.integers(-6, 13, _SIZE)).astype(dtype)
    else:
        spread = (numbers.integers(-(2**31), 2**31, _SIZE) >> numbers.integers(0, 32, _SIZE)).astype(dtype)
    return np.where(numbers.random(_SIZE) < 0.2, numbers.choice(edges, _SIZE), spread)


def _step(random, x, earlier):
    """The next value, and the step in words."""
    is_float, kind = x.dtype in _FLOATS, random.choice(_KINDS)
    if kind == "detour":
        dtype = np.dtype(random.choice([bool, jnp.float8_e4m3fn, jnp.float8_e5m2]))
        return x.astype(dtype).astype(x.dtype), f"through({dtype})"
    if kind == "cast":
        dtype = random.choice(_INTEGERS + _FLOATS * 2)
        return x.astype(dtype), f"astype({dtype})"
    if kind == "view" or (kind == "float view" and is_float):
        alike = [dtype for dtype in _INTEGERS + _FLOATS if dtype.itemsize == x.dtype.itemsize]
        dtype = random.choice([dtype for dtype in alike if dtype != x.dtype])
        return lax.bitcast_convert_type(x, dtype), f"view({dtype})"
    if kind == "unary":
        own = [jnp.floor, jnp.ceil, jnp.rint] if is_float else [jnp.invert, lax.clz, lax.population_count]
        op = random.choice([jnp.negative, jnp.abs, jnp.sign, *own])
        return op(x), op.__name__
    literal, number = _literal(random, x.dtype), random.randrange(len(earlier))
    other, name = literal, str(literal)
    if random.random() < 0.4:
        other, name = earlier[number].astype(x.dtype), f"v{number}"
    if kind == "choice":
        compare, bound = random.choice(_COMPARISONS), _literal(random, x.dtype)
        chosen = random.choice([None, _literal(random, x.dtype)])
        result = jnp.where(compare(x, bound), x if chosen is None else chosen, other)
        return result, f"where({compare.__name__} {bound}, {'x' if chosen is None else chosen}, {name})"
    if kind == "clamp":
        first, second, bound = *random.choices([lax.min, lax.max], k=2), _literal(random, x.dtype)
        return second(first(x, other), bound), f"{second.__name__}({first.__name__}(x, {name}), {bound})"
    if kind == "shift" and not is_float:
        shift, count = random.choice(_SHIFTS), random.randrange(8 * x.dtype.itemsize)
        return shift(x, np.array(count, x.dtype)), f"{shift.__name__}(x, {count})"
    # A kind that does not suit the dtype ends here too. Fused arithmetic on 16-bit floats skips roundings.
    arithmetic = [lax.add, lax.sub, lax.mul] if x.dtype == np.float32 else []
    op = random.choice([lax.min, lax.max, jnp.copysign, *arithmetic] if is_float else _ON_INTEGERS)
    if random.random() < 0.25:
        return op(other, x), f"{op.__name__}({name}, x)"
    return op(x, other), f"{op.__name__}(x, {name})"


def _chain(seed, *inputs):
    """Every value from the inputs on, and the steps in words."""
    random, values, words = Random(seed), list(inputs), [f"input({x.dtype})" for x in inputs]
    for _ in range(random.randint(2, 6)):
        value, word = _step(random, values[-1], values)
        values.append(value)
        words.append(word)
    return values, words


def _inputs(seed):
    random = Random(-seed)
    return [
        _sample(random.getrandbits(32), random.choice(_INTEGERS + _FLOATS + _FLOATS[2:] * 2)) for _ in "xy"
    ]


def wrong_chains(seeds, device, copies=1):
    """A description of each chain whose kernel differs from NumPy's evaluation, where no NaN arose."""
    inputs = [_inputs(seed) for seed in seeds]
    jitted = zyxf.jit(lambda pairs: [_chain(s, *pair)[0][-1] for s, pair in zip(seeds, pairs)], device=device)
    wrong, results = [], jitted([[np.tile(x, copies) for x in pair] for pair in inputs])
    for seed, pair, result in zip(seeds, inputs, results, strict=True):
        with zyxf.config.override("device", "numpy"):
            values, words = _chain(seed, *map(jnp.asarray, pair))
        values, actual = [np.asarray(value) for value in values], np.asarray(result)[-_SIZE:]
        has_nan = functools.reduce(operator.or_, (value != value for value in values))
        word = dtypes.unsigned(actual.dtype)
        if (places := np.flatnonzero((actual.view(word) != values[-1].view(word)) & ~has_nan)).size:
            steps = "; ".join(f"v{n} = {w} = {v[places[0]]}" for n, (w, v) in enumerate(zip(words, values)))
            wrong.append(
                f"chain {seed}: {places.size} wrong, at {places[0]} it gives {actual[places[0]]}: {steps}"
            )
    return wrong
