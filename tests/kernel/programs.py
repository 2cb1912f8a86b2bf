"""Kernels that between them use every instruction of the builder. Oclgrind runs them too."""

import ml_dtypes
import numpy as np

import zyxf
from zyxf import kernel
from zyxf.check.program import whole

Like = zyxf.ShapeDtypeStruct


def rows(x, *others):
    return x.shape[0]


def first(x, *others):
    return x


def blocks(extent, size):
    return -(-extent // size)


@kernel.define(results=first, groups=rows, group_size=lambda x, weight, *, items: items)
def rms_norm(k, x, weight, y, *, eps=1e-6, items=64):
    row, n = k.group, x.shape[1]
    squares = k.variable(0.0)
    for i in k.spread(n):
        squares += x[row, i] ** 2
    scale = k.rsqrt(k.group_sum(squares) / n + eps)
    for i in k.spread(n):
        y[row, i] = x[row, i] * scale * weight[i]


def plain_rms_norm(x, weight, eps=1e-6):
    return x / ((x * x).mean(-1, keepdims=True) + eps) ** 0.5 * weight


@kernel.define(
    results=lambda x: (Like(x.shape[:1], x.dtype), x),
    groups=rows,
    group_size=lambda x, *, items: items,
)
def softmax(k, x, least, y, *, items):
    row, top, bottom, total = k.group, k.variable(-np.inf), k.variable(np.inf), k.variable(0.0)
    for i in k.spread(x.shape[1]):
        top.set(k.maximum(top, x[row, i]))
        bottom.set(k.minimum(bottom, x[row, i]))
    top, bottom = k.group_max(top), k.group_min(bottom)
    for i in k.spread(x.shape[1]):
        total += k.exp(x[row, i] - top)
    total = k.group_sum(total)
    for i in k.spread(x.shape[1]):
        y[row, i] = k.exp(x[row, i] - top) / total
    with k.when(k.item == 0):
        least[row] = bottom


@kernel.define(
    results=lambda x: Like(x.shape[::-1], x.dtype),
    groups=lambda x: (blocks(x.shape[0], 16), blocks(x.shape[1], 16)),
    group_size=64,
)
def transpose(k, x, y):
    top, left = k.group[0] * 16, k.group[1] * 16
    tile = k.local((16, 20), x.dtype)
    row, column = k.item // 4, k.item % 4 * 4
    tile[row, column : column + 4] = x.load((top + row, left + column), lanes=4)
    k.barrier()
    y.store((left + row, top + column), tile[column : column + 4, row])


@kernel.define(results=first, groups=rows, group_size=4)
def running_sums(k, x, y):
    """Barriers in a loop on the device, and in one that Python unrolls."""
    sums, carried = k.local(4, x.dtype), k.variable(0, x.dtype)
    for start in k.range(0, x.shape[1], 4):
        own = k.variable(x.load((k.group, start + k.item)))
        for distance in (1, 2):
            sums[k.item] = own
            k.barrier()
            own += sums.load(k.item - distance)
            k.barrier()
        y.store((k.group, start + k.item), own + carried)
        carried += k.group_sum(x.load((k.group, start + k.item)))


@kernel.define(results=lambda x, lengths: Like(lengths.shape, x.dtype), groups=rows, group_size=32)
def prefix_totals(k, x, lengths, totals):
    """Barriers under conditions that come from the data, but that the group agrees on."""
    total, length = k.variable(0, x.dtype), lengths[k.group]
    with k.when(length > 0):
        for start in k.range(0, length, 32):
            total += k.group_sum(x.load((k.group, start + k.item), where=start + k.item < length))
    with k.when(k.item == 0):
        totals[k.group] = total


@kernel.define(
    results=lambda a, b: Like((a.shape[0], b.shape[1]), np.float32),
    groups=lambda a, b, *, tile: (blocks(a.shape[0], tile[0]), blocks(b.shape[1], tile[1])),
    group_size=lambda a, b, *, items: items,
)
def matmul(k, a, b, c, *, tile=(32, 32), items=64, tf32=False):
    top, left = k.group[0] * tile[0], k.group[1] * tile[1]
    a_tile, b_tile = k.local((tile[0], 32), a.dtype), k.local((32, tile[1]), b.dtype)
    sums = k.accumulator(tile)
    for depth in k.range(0, a.shape[1], 32):
        for i, j in k.spread(a_tile.shape):
            a_tile[i, j] = a.load((top + i, depth + j))
        for i, j in k.spread(b_tile.shape):
            b_tile[i, j] = b.load((depth + i, left + j))
        k.barrier()
        k.mma(sums, a_tile, b_tile, tf32=tf32)
        k.barrier()
    for i, j, value in sums:
        c.store((top + i, left + j), value)


@kernel.define(results=lambda a, b: Like((16, 24), np.float32), groups=1, group_size=32)
def direct_products(k, a, b, c):
    """2 * a[1:17, 3:35] @ b.T + a[:16, :16].T @ a[:16, :24], with operands read where they lie."""
    sums = k.accumulator((16, 24))
    k.mma(sums, a[1:17, 3:35], b.T)
    for _, _, value in sums:
        value *= 2
    k.mma(sums, a[:16, :16].T, a[:16, :24])
    for i, j, value in sums:
        c[i, j] = value


@kernel.define(
    results=lambda x, at: (Like((at.size, 3), x.dtype), Like((at.size, 4), x.dtype), Like((5,), at.dtype)),
    groups=1,
    group_size=8,
)
def picks(k, x, at, scalars, vectors, marks):
    """Indices from data, many of them out of range."""
    for i in k.spread(at.size):
        j = at[i]
        scalars[i, 0] = x[1, j]
        scalars[i, 1] = x.load((j, 2), fill=-1)
        scalars[i, 2] = x.load((0, j.astype(np.uint32)), where=j != 3, fill=x[0, 0])
        vectors[i, :] = x[2, j : j + 4]
    with k.when(k.item == 0):
        marks[:] = 0
        for i in k.range(at.size):
            marks[at[i]] += 1 + i


@kernel.define(results=first, groups=lambda x: blocks(x.size, 64), group_size=16)
def doubled(k, x, y):
    start = k.group * 64 + k.item * 4
    y.store(start, x.load(start, lanes=4) * 2)


def cooperating(x, weight, numbers, lengths):
    norms = [rms_norm(x, weight, items=items) for items in (1, 40)]
    others = transpose(x[:, :68].astype(np.float16)), running_sums(numbers)
    return norms, softmax(x, items=256), *others, prefix_totals(numbers, lengths)


COOPERATING = [*whole((21, 70), (70,)), *whole((4, 75), dtype=np.int32), np.int32([0, 5, 64, 75])]


def products(a, b, c, d):
    half = [x.astype(ml_dtypes.bfloat16) for x in (a, b)]
    return (
        matmul(*half, tile=(64, 32), items=128),
        matmul(a.astype(np.float16), b.astype(np.float16), tile=(16, 16), items=32),
        matmul(a, b, tile=(16, 24), items=96, tf32=True),
        matmul(a, b, tile=(16, 8), items=32),
        direct_products(c, d),
    )


PRODUCTS = [*whole((37, 50), (50, 43)), *whole((17, 36), (24, 32), dtype=np.float16)]


def indexing(x, at, flat):
    """The slices of the last two are not aligned as vectors."""
    slices = flat[:210].reshape(3, 70)
    steps = zyxf.lax.scan(lambda carry, row: (carry, doubled(row)), 0, slices)[1]
    return *picks(x, at), doubled(flat), zyxf.vmap(doubled)(slices), steps


INDEXING = [*whole((3, 6)), np.int32([0, 3, 5, 6, -1, -3, -4, 2**31 - 1, -(2**31), 3, 2]), *whole((212,))]
