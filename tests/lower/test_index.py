"""The index algebra against brute force."""

import itertools
import random

import pytest

from zyxf.graph import dims
from zyxf.lower import index as ix
from zyxf.lower.access import reshaped


def value_of(index, point, sizes):
    def atom_value(atom):
        if isinstance(atom, ix.Variable):
            return point[atom]
        numerator = value_of(atom.numerator, point, sizes)
        assert numerator >= 0, "C would round this division the other way"
        return divmod(numerator, dims.resolve(atom.divisor, sizes))[isinstance(atom, ix.Mod)]

    terms = (dims.resolve(scale, sizes) * atom_value(atom) for atom, scale in index.terms.items())
    return dims.resolve(index.constant, sizes) + sum(terms)


def random_expression(choose, variables, factors, depth):
    """An index, and the same arithmetic as a plain function."""
    if depth == 0:
        variable = choose(variables)
        return ix.of(variable), lambda point, sizes: point[variable]
    x, f = random_expression(choose, variables, factors, depth - 1)
    y, g = random_expression(choose, variables, factors, choose(range(depth)))
    c, offset = choose(factors), choose(range(-9, 10))
    return choose(
        [
            lambda: (x * c + y, lambda p, s: f(p, s) * dims.resolve(c, s) + g(p, s)),
            lambda: (x - y + offset, lambda p, s: f(p, s) - g(p, s) + offset),
            lambda: (x // c, lambda p, s: f(p, s) // dims.resolve(c, s)),
            lambda: (x % c, lambda p, s: f(p, s) % dims.resolve(c, s)),
            lambda: (x // c * c + x % c, f),
        ]
    )()


@pytest.mark.parametrize("symbolic", [False, True])
def test_every_simplification_keeps_the_value_and_the_interval_holds_it(symbolic):
    choose, n = random.Random(0).choice, dims.named("n") if symbolic else 5
    for _ in range(1500):
        variables = [
            ix.counter("i", choose([2, 4, n])),
            ix.counter("j", choose([3, 8, 2 * n])),
            ix.Variable("k", -1, 2),
        ]
        index, function = random_expression(
            choose, variables, [1, 2, 3, 4, 6, 8, 12, n, 2 * n], choose([2, 3, 4])
        )
        for sizes in ({"n": 1}, {"n": 3}) if symbolic else ({},):
            ranges = [range(v.low, dims.resolve(v.high, sizes) + 1) for v in variables]
            low, high = dims.resolve(index.low, sizes), dims.resolve(index.high, sizes)
            for numbers in itertools.product(*ranges):
                point = dict(zip(variables, numbers))
                assert low <= value_of(index, point, sizes) == function(point, sizes) <= high, index


@pytest.mark.parametrize("shape", [(6,), (2, 3, 4), (1, 5, 1, 7), (dims.named("n"), 3, dims.named("m"))])
def test_digits_join_up_again(shape):
    position = ix.of(ix.counter("p", dims.product(shape)))
    assert ix.flatten(ix.unflatten(position, shape), shape) == position
    indices = tuple(ix.of(ix.counter("i", dim)) for dim in shape)
    flat = (dims.product(shape),)
    assert reshaped(reshaped(indices, shape, flat), flat, shape) == indices


def test_a_vector_stays_contiguous_within_a_row():
    lane = ix.counter("lane", 4)
    position = ix.of(ix.counter("vector", 1000)) * 4 + ix.of(lane)
    assert ((position % 40).stride(lane), (position // 40).stride(lane)) == (1, 0)
    assert (position % 42).stride(lane) is None


def test_intervals_decide_masks():
    i = ix.of(ix.counter("i", 10))
    assert ix.below(i, 10) == ()
    assert ix.below(i + 10, 10) == ix.NEVER
    assert ix.below(i - 2, 10) == (i - 2,)
