"""Every way to index with data, and values that are far out of range. Oclgrind runs them too."""

import numpy as np

import zyxf
import zyxf.numpy as jnp
from tests.quantised import quantised
from zyxf import kernel, lax
from zyxf.check.program import whole

ROWS, COLUMNS = 7, 12


def wild(dtype):
    """The ends of every width; values that land in range if they lose bits, or times a stride."""
    ends = [sign * 2**bits + step for bits in (7, 31, 32, 63) for sign in (1, -1) for step in (-1, 0, 1)]
    strided = [-(-(2**bits) // stride) for bits in (32, 64) for stride in (COLUMNS, 4 * COLUMNS)]
    numbers = [*ends, *strided, -ROWS - 1, -ROWS, -1, 0, 3, ROWS - 1, ROWS, COLUMNS]
    return np.array([number % 2**64 for number in numbers], np.uint64).astype(dtype)


def arguments(dtype):
    return [*whole((ROWS, COLUMNS)), wild(dtype)]


def reads(x, at):
    numbers = lax.GatherDimensionNumbers((1, 2), (), (0, 1))
    pairs = jnp.stack([at, at[::-1]], 1)
    return [
        x[at],
        x[at, at[::-1]],
        x.reshape(-1)[at * at + at],
        x.T[at].sum(1),
        *(jnp.take(x, at, 0, mode=mode, fill_value=-1) for mode in ("fill", "clip", "wrap")),
        jnp.take_along_axis(x, jnp.broadcast_to(at, (ROWS, at.size)), 1, fill_value=-1),
        *(lax.gather(x, pairs, numbers, (2, 4), mode=mode, fill_value=-1) for mode in ("clip", "fill")),
        zyxf.vmap(lambda i: lax.dynamic_slice(x, (i, i), (2, 8)))(at),
    ]


def writes(x, at):
    """Beyond 64 updates, a GPU sorts them."""
    numbers = lax.ScatterDimensionNumbers((1, 2), (), (0, 1))
    many, values = jnp.tile(at, 2), jnp.arange(2 * at.size, dtype=x.dtype) % 3
    return [
        x.at[at].set(values[: at.size, None]),
        x.at[at].max(1, mode="clip"),
        x.at[many, many[::-1]].set(values),
        x.at[many].add(values[:, None]),
        x.at[at, 2].mul(2),
        x.at[jnp.arange(ROWS), at[:ROWS]].min(-5),
        jnp.zeros((at.size, 5), x.dtype).at[jnp.arange(at.size), at].add(1),
        lax.scatter_add(x, jnp.stack([at, at], 1), jnp.ones((at.size, 2, 4), x.dtype), numbers),
        zyxf.grad(lambda x: x[at].sum())(x),
    ]


def loops(x, at):
    def step(carry, i):
        block = lax.dynamic_slice(carry, (i, i), (2, 4))
        chosen = lax.switch(i, [jnp.negative, jnp.abs, lambda block: block + 1], block)
        return lax.dynamic_update_slice(carry, chosen, (i + 1, -i)).at[i].add(1), carry[i]

    def lane(start):
        return lax.fori_loop(0, 3, lambda _, c: (c[0] * 3 + 1, c[1] + x[c[0], 1]), (start, x[0, 0]))[1]

    return lax.scan(step, x, at), zyxf.vmap(lane)(at)


@kernel.define(
    results=lambda x, at: (zyxf.ShapeDtypeStruct((at.size, 4), x.dtype), x), groups=1, group_size=8
)
def in_a_users_kernel(k, x, at, picked, marked):
    for i in k.spread(at.size):
        j = at[i]
        picked[i, :] = x[2, j : j + 4]
    with k.when(k.item == 0):
        for row in k.range(ROWS):
            marked[row, :] = x[row, :]
        for i in k.range(at.size):
            marked[at[i], 1] += x[at[i], at[i]]


def everything(x, at):
    return reads(x, at), writes(x, at), loops(x, at), in_a_users_kernel(x, at)


def check_embeddings(device, dtype):
    tables, contents = zip(*(quantised(name, (ROWS, 256)) for name in ("Q4_K", "Q8_0")))
    at = wild(dtype)
    rows = [min(max(i, 0), ROWS - 1) for i in at.tolist()]

    def look_up(tables, at):
        return [jnp.take(table, at, 0, mode="clip") for table in tables]

    actual = zyxf.jit(look_up, device=device)(tables, at)
    np.testing.assert_array_equal(actual, [table[rows] for table in contents])
