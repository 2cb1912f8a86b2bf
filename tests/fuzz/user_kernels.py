"""Kernels as a user would write them, each with a plain function that says what it computes.

A static parameter changes only how a kernel works, so its name is enough to find its meaning.
"""

import numpy as np

import zyxf
import zyxf.numpy as jnp
from zyxf import kernel
from zyxf.graph import dtypes

MEANINGS = {}


def _meaning(function):
    def note(built):
        MEANINGS[built.__name__] = function
        return built

    return note


def _like(shape, dtype):
    return zyxf.ShapeDtypeStruct(shape, dtype)


def _covering(count, each):
    return (count + (each - 1)) // each


def gate(x, w):
    return jnp.where(x < w, x * w, x - w)


@_meaning(lambda x, w: (gate(x, w), x < w))
@kernel.define(
    results=lambda x, w: (x, _like(x.shape, bool)),
    groups=lambda x, w, lanes, items: _covering(x.size, lanes * items),
    group_size=lambda x, w, items: items,
)
def gated(k, x, w, y, below, *, lanes=4, items=32):
    """Vectors that may straddle the end."""
    first = (k.group * items + k.item) * lanes
    a, b = x.load(first, lanes=lanes), w.load(first, lanes=lanes)
    y.store(first, k.where(a < b, a * b, a - b))
    below.store(first, a < b)


@_meaning(lambda x, w, dy: zyxf.vjp(gate, x, w)[1](dy))
@kernel.define(results=lambda x, w, dy: (x, w), groups=1, group_size=64)
def gated_backward(k, x, w, dy, dx, dw):
    for i in k.spread(x.size):
        taken, other = k.where(x[i] < w[i], dy[i], 0), k.where(x[i] < w[i], 0, dy[i])
        dx[i], dw[i] = taken * w[i] + other, x[i] * taken - other


def centre(x):
    peak = x.max(-1, keepdims=True)
    return x - peak, peak


@_meaning(lambda x: (*centre(x), x.sum(-1, dtype=x.dtype)))
@kernel.define(
    results=lambda x: (x, _like((x.shape[0], 1), x.dtype), _like(x.shape[:1], x.dtype)),
    groups=lambda x: x.shape[0],
    group_size=lambda x, items: items,
)
def centred(k, x, y, peaks, totals, *, items=16):
    """Reductions by a group, whose size need not be a power of two."""
    row = k.group
    peak, total = k.variable(x[row, 0]), k.variable(0, dtypes.arithmetic(x.dtype))
    for i in k.spread(x.shape[1]):
        peak.set(k.maximum(peak, x[row, i]))
        total += x[row, i]
    highest, whole = k.group_max(peak), k.group_sum(total)
    for i in k.spread(x.shape[1]):
        y[row, i] = x[row, i] - highest.astype(x.dtype)
    with k.when(k.item == 0):
        peaks[row, 0], totals[row] = highest.astype(x.dtype), whole.astype(x.dtype)


@_meaning(jnp.transpose)
@kernel.define(
    results=lambda x: _like(x.shape[::-1], x.dtype),
    groups=lambda x, side: tuple(_covering(dim, side) for dim in x.shape),
    group_size=lambda x, items: items,
)
def turned(k, x, y, *, side, items):
    """Through local memory."""
    top, left, tile = k.group[0] * side, k.group[1] * side, k.local((side, side + 1), x.dtype)
    for i, j in k.spread((side, side)):
        tile[i, j] = x.load((top + i, left + j))
    k.barrier()
    for j, i in k.spread((side, side)):
        y.store((left + j, top + i), tile[i, j])


@_meaning(lambda a, b: jnp.matmul(a, b, precision="highest", preferred_element_type=np.float32))
@kernel.define(
    results=lambda a, b: _like((a.shape[0], b.shape[1]), np.float32),
    groups=lambda a, b: (_covering(a.shape[0], 32), _covering(b.shape[1], 16)),
    group_size=lambda a, b, warps: 32 * warps,
)
def multiplied(k, a, b, c, *, warps):
    top, left = k.group[0] * 32, k.group[1] * 16
    a_tile, b_tile, sums = k.local((32, 16), a.dtype), k.local((16, 16), b.dtype), k.accumulator((32, 16))
    for depth in k.range(0, a.shape[1], 16):
        for i, j in k.spread((32, 16)):
            a_tile[i, j] = a.load((top + i, depth + j))
        for i, j in k.spread((16, 16)):
            b_tile[j, i] = b.load((depth + i, left + j))
        k.barrier()
        k.mma(sums, a_tile, b_tile.T)
        k.barrier()
    for i, j, value in sums:
        c.store((top + i, left + j), value)


def _look_up(table, places):
    is_inside = (places >= 0) & (places < table.size)
    return jnp.where(is_inside, table.at[places].get(mode="clip"), jnp.zeros((), table.dtype))


@_meaning(_look_up)
@kernel.define(results=lambda table, places: _like(places.shape, table.dtype), groups=2, group_size=8)
def looked_up(k, table, places, y):
    """Indices that are checked on the device."""
    for i in k.range(k.group * 8 + k.item, places.size, 16):
        y[i] = table[places[i]]


@_meaning(lambda counts: (counts & 7) * ((counts & 7) - 1) // 2 + (counts & 3) + (counts < 0))
@kernel.define(results=lambda counts: counts, groups=lambda counts: _covering(counts.size, 16), group_size=16)
def counted(k, counts, y):
    """Loops and a branch that depend on data."""
    place = k.group * 16 + k.item
    count, total = counts.load(place), k.variable(0, np.int32)
    for i in k.range(count & 7):
        total += i
    left = k.variable(count & 3)
    with k.loop_while(lambda: left > 0):
        left -= 1
        total += 1
    with k.when(count < 0):
        total += 1
    y.store(place, total)


flipped = _meaning(jnp.flip)(
    kernel.from_template(
        "flipped",
        """
        const {{ index }} i = {{ group }} * {{ group_size }} + {{ item }};
        if (i < {{ x.size }}) {{ y }}[i] = {{ x }}[{{ x.size - 1 }} - i];
        """,
        arrays=["x", "y"],
        results=lambda x: x,
        groups=lambda x: _covering(x.size, 128),
    )
)


def meaning_of(signature, mapped, types):
    """The graph of a launch on operands of these types, made without the kernel's code."""
    function = MEANINGS[signature.name]
    for axis in reversed(mapped):
        in_axes = tuple(0 if is_batched else None for is_batched in axis.batched)
        function = zyxf.vmap(function, in_axes, axis_size=axis.size)
    return zyxf.jit(function).trace(*(_like(x.shape, x.dtype) for x in types)).closed.graph
