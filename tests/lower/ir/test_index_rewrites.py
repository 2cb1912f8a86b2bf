"""Every branch of the index algebra against brute force. A rewrite that no case reaches fails the test."""

import ast
import operator
import random

import numpy as np
import pytest

from tests.branch_coverage import Watched
from zyxf.graph import dims
from zyxf.lower.ir import index

N, M = dims.named("n"), dims.named("m")
SIZES = [(1, 1), (2, 3), (5, 2)]


def c_value(node, names):
    """C's grammar is Python's here, but its division rounds towards zero."""
    match node:
        case ast.Name(name):
            return names[name]
        case ast.Constant(number):
            return np.array([number], object) if number > 2**31 else number
        case ast.UnaryOp(ast.USub(), operand):
            return -c_value(operand, names)
    x, y = c_value(node.left, names), c_value(node.right, names)
    if isinstance(node.op, ast.Div | ast.Mod):
        remainder = abs(x) % y * np.sign(x)
        return remainder if isinstance(node.op, ast.Mod) else (x - remainder) // y
    return {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}[type(node.op)](x, y)


class World:
    """Three variables, and every point of theirs at each of `SIZES`, laid end to end."""

    def __init__(self, ix, *ranges):
        self.ix, self.variables = ix, [ix.Variable(name, *ends) for name, ends in zip("ijk", ranges)]
        self.sizes = [{"n": n, "m": m} for n, m in SIZES]
        if all(isinstance(end, int) for ends in ranges for end in ends):
            self.sizes = self.sizes[1:]
        grids = [
            np.mgrid[[slice(dims.resolve(low, at), dims.resolve(high, at) + 1) for low, high in ranges]]
            for at in self.sizes
        ]
        self.counts = [grid[0].size for grid in grids]
        self.points = dict(zip(self.variables, np.concatenate([grid.reshape(3, -1) for grid in grids], 1)))

    def dim(self, dim):
        # Under a scale of unknown sign, bounds are those of the largest sizes, and can pass 64 bits.
        values = [dims.resolve(dim, at) for at in self.sizes]
        return np.repeat(np.array(values, object if max(map(abs, values)) > 2**31 else np.int64), self.counts)

    def value(self, index, points=None):
        points, total = points or self.points, self.dim(index.constant)
        for atom, scale in index.terms.items():
            if isinstance(atom, self.ix.Variable):
                number = points[atom]
            else:
                numerator = self.value(atom.numerator, points)
                lifted = self.value(self.ix.lifted_numerator(atom), points)
                assert lifted.min() >= 0, f"C would round a division in {index} the other way"
                divisor = self.dim(atom.divisor)
                number = numerator % divisor if isinstance(atom, self.ix.Mod) else numerator // divisor
            total = total + self.dim(scale) * number
        return total

    def spelled(self, index):
        names = {variable.name: points for variable, points in self.points.items()}

        def spell_factor(factor):
            names[name := f"size{len(names)}"] = self.dim(dims.SymbolicDim((((factor,), 1),)))
            return name

        text = index.spell(lambda variable: variable.name, lambda dim: dims.spell(dim, spell_factor))
        assert "--" not in text
        return c_value(ast.parse(text, mode="eval").body, names)

    def check(self, index, expected):
        assert (self.value(index) == expected).all(), index
        assert (self.spelled(index) == expected).all(), index
        assert ((self.dim(index.low) <= expected) & (expected <= self.dim(index.high))).all(), index
        return index, expected

    def check_questions(self, index, expected, extent):
        holds = np.ones(len(expected), bool)
        for condition in self.ix.below(index, extent):
            holds &= self.value(condition) >= 0
        inside = (expected >= 0) & (expected < self.dim(extent))
        assert (holds == inside).all() and (inside.all() or not index.within(0, extent - 1)), (index, extent)
        assert not index.is_multiple_of(2) or not (expected % 2).any(), index
        for variable, points in self.points.items():
            if (stride := index.stride(variable)) is not None:
                first = self.dim(variable.low)
                moved = expected - self.value(index, self.points | {variable: first})
                assert (moved == self.dim(stride) * (points - first)).all(), (index, variable)


def random_index(world, choose, factors, depth):
    """An index that has been checked at each step, and its values by plain arithmetic."""
    ix = world.ix
    if depth == 0:
        variable = choose(world.variables)
        return ix.of(variable), world.points[variable]
    x, xs = random_index(world, choose, factors, depth - 1)
    y, ys = random_index(world, choose, factors, choose(range(depth)))
    c, d, offset = choose(factors), choose(factors), choose([*range(-9, 10), *factors])
    scale = choose([c, c, c, -c, c - 3])
    cs, ds = world.dim(c), world.dim(d)

    def substituted():
        variable = choose(world.variables)
        extent = variable.high - variable.low + 1
        within = ys % world.dim(extent) + world.dim(variable.low)
        bound = x.substitute({variable: y % extent + variable.low})
        return bound, world.value(x, world.points | {variable: within})

    rules = [
        lambda: (x * scale + y, xs * world.dim(scale) + ys),
        lambda: (x * c + y, xs * cs + ys),
        lambda: (x - y - offset, xs - ys - world.dim(offset)),
        lambda: (x // c, xs // cs),
        lambda: (x % c, xs % cs),
        lambda: (x // c * c + x % c, xs),
        lambda: (x // c % d * c + x % c, xs % (cs * ds)),
        lambda: (x // d * c + y % c, xs // ds * cs + ys % cs),
        substituted,
    ]
    return world.check(*choose(rules)())


def check_random_indices(ix, seed, count, is_symbolic):
    choose, (n, m) = random.Random(seed).choice, (N, M) if is_symbolic else (5, 3)
    factors = [1, 2, 3, 4, 6, 8, 12, n, n, 2 * n, *([m, n * m, n + 1] if is_symbolic else [])]
    for _ in range(count):
        ranges = [(0, choose([1, 2, 4, n, n]) - 1), (0, choose([3, 8, 2 * n, n * m]) - 1)]
        world = World(ix, *ranges, choose([(-1, 2), (-n, m), (5, 6)]))
        found = random_index(world, choose, factors, choose([2, 2, 3] if is_symbolic else [2, 3, 4]))
        world.check_questions(*found, choose(factors))


def check_positions(ix):
    for shape in [(6,), (1,), (2, 3, 4), (1, 5, 1, 7), (N, 3, M)]:
        world = World(ix, (0, dims.product(shape) - 1), (0, 0), (0, 0))
        position, positions = ix.of(world.variables[0]), world.points[world.variables[0]]
        indices = ix.unflatten(position, shape)
        for axis, part in enumerate(indices):
            world.check(
                part, positions // world.dim(dims.product(shape[axis + 1 :])) % world.dim(shape[axis])
            )
        world.check(ix.flatten(indices, shape), positions)
    assert ix.unflatten(ix.of(ix.counter("i", 0)), (0, 3)) == (ix.ZERO, ix.ZERO)


def check_rare_rewrites(ix):
    world = World(ix, (0, 40), (0, 3), (0, N - 1))
    (i, j, k), (a, b, c) = map(ix.of, world.variables), world.points.values()
    world.check(ix.flatten([i + j], (44,)), a + b)
    world.check((i % 12 + 1) // 4, (a % 12 + 1) // 4)
    world.check(i % 12 // 4, a % 12 // 4)
    world.check((i * 4 + j) // 6 % 2 * 6 + (i * 4 + j) % 6, (a * 4 + b) % 12)
    world.check((k + N + 1) // N, (c + 1) // world.dim(N) + 1)
    # Unequal indices with one hash, as hash(-1) is hash(-2).
    world.check((i - 1) % 5 - (i - 2) % 5, (a - 1) % 5 - (a - 2) % 5)
    assert i == i + 0 and i - 1 != i - 2 and -i != i * -2 and i != 0
    assert repr(j - i * 2 - 1) == "-i * 2 + j - 1"


def test_every_branch_is_taken_and_right():
    watched = Watched(index)
    check_random_indices(watched.module, 0, 400, is_symbolic=False)
    check_random_indices(watched.module, 0, 200, is_symbolic=True)
    check_positions(watched.module)
    check_rare_rewrites(watched.module)
    assert watched.unseen() == set()


@pytest.mark.huge
@pytest.mark.parametrize(("count", "is_symbolic"), [(5000, False), (2000, True)])
def test_more_random_indices(count, is_symbolic):
    check_random_indices(index, 1, count, is_symbolic)
