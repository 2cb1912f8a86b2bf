"""A long tridiagonal system as many short chains, by Wright's structured QR. It needs no dominant diagonal.

Rows `2 * i` and `2 * i + 1` are a link between two pairs of unknowns, the first from `x[2 * i - 1]` on.
Rotations take the shared pair out of two neighbouring links, which leaves one longer link.
"""

import math
from collections.abc import Sequence

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.lax.linalg import matrices as mat
from zyxf.lax.linalg.rotations import rotated, rotation
from zyxf.lax.loops import scan

# The links that are joined in turn.
_LONGEST_CHAIN = 16

# Some coefficients, and then the right-hand sides. A link's rows have two coefficients for each of its pairs.
_Row = Sequence[Array]
_Pair = tuple[Array, Array]


def _cleared(rows: Sequence[_Row]) -> tuple[_Row, list[_Row]]:
    """One row that has the first unknown, and the others without it."""
    pivot, others = rows[0], list[_Row]()
    for row in rows[1:]:
        turn = rotation(pivot[0], row[0])
        pivot, other = zip(*(rotated(turn, x, y) for x, y in zip(pivot, row)))
        others.append(other[1:])
    return pivot, others


def _join(link: list[_Row], following: list[_Row]) -> tuple[list[_Row], tuple[_Row, _Row]]:
    """The longer link, and two rows that give the shared pair from the outer ones."""
    zeros = [ops.zeros(link[0][0]._type)] * 2
    rows = [(*row[2:4], *row[:2], *zeros, row[4]) for row in link]
    first, rest = _cleared([*rows, *((*row[:2], *zeros, *row[2:]) for row in following)])
    second, rest = _cleared(rest)
    return rest, (first, second)


def _solved(rows: tuple[_Row, _Row], known: Sequence[Array]) -> _Pair:
    """The two unknowns that lead a triangular pair of rows."""
    for *coefficients, sides in rows[::-1]:
        for coefficient, x in zip(coefficients[1:], known, strict=True):
            sides = sides - coefficient * x
        known = (sides / coefficients[0], *known)
    return known[0], known[1]


def _pairs(links: list[_Row], chain: int) -> tuple[_Pair, _Pair]:
    """The pair at the start of each link, and that at the end of the last. The links lie along axis 0."""
    count = links[0][0].shape[0]
    if count == 1:
        upper, (lower,) = _cleared([(*row[1:3], row[4]) for row in links])
        start, end = _solved((upper, lower), ())
        return (ops.zeros(start._type), start), (end, ops.zeros(end._type))

    def part(start: int, length: int) -> list[_Row]:
        chains = [[ops.reshape(x, (count // chain, chain, *x.shape[1:])) for x in row] for row in links]
        return [tuple(ops.move_axis(x, 1, 0)[start : start + length] for x in row) for row in chains]

    longer, rows = scan(_join, [tuple(x[0] for x in row) for row in part(0, 1)], part(1, chain - 1))
    starts, last = _pairs(longer, chain)

    def substitute(after: _Pair, rows: tuple[_Row, _Row]) -> tuple[_Pair, _Pair]:
        pair = _solved(rows, (*starts, *after))
        return pair, pair

    first, second = (ops.concatenate([start[1:], end], 0) for start, end in zip(starts, last))
    inner = scan(substitute, (first, second), rows, reverse=True)[1]
    first, second = (
        ops.reshape(ops.move_axis(ops.concatenate([start[None], x], 0), 0, 1), (count, *x.shape[2:]))
        for start, x in zip(starts, inner)
    )
    return (first, second), last


def solve_in_chains(lower: Array, middle: Array, upper: Array, b: Array) -> list[Array]:
    """The three diagonals come as columns."""
    m, axis = mat.sizes(middle)[0], b.ndim - 2
    levels = math.ceil(math.log(m / 2, _LONGEST_CHAIN))
    chain = next(length for length in range(2, 2 * _LONGEST_CHAIN) if 2 * length**levels >= m)
    size, places = 2 * chain**levels, mat.rows(middle)
    columns = mat.only(places > 0, lower), middle, mat.only(places < m - 1, upper), b
    lower, middle, upper, b = (mat.resized(x, size, x.shape[-1]) for x in columns)
    columns = lower, ops.select(mat.rows(middle) < m, middle, 1), upper, b
    even, odd = ([ops.move_axis(x, axis, 0)[start::2] for x in columns] for start in (0, 1))
    zero = ops.zeros(even[0]._type)
    starts, last = _pairs([(*even[:3], zero, even[3]), (zero, *odd)], chain)
    pairs = ops.concatenate([x[:, None] for x in starts], 1)
    x = ops.concatenate([ops.reshape(pairs, (size, *pairs.shape[2:]))[1:], last[0]], 0)
    return [ops.move_axis(x[:m], 0, axis)]
