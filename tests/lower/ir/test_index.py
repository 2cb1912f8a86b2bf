"""What the index algebra must be able to simplify. test_index_rewrites.py checks that it is right."""

import pytest

from zyxf.graph import dims
from zyxf.lower.analysis.access import reshaped
from zyxf.lower.ir import index as ix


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


def test_substituting_into_a_quotient_by_a_size_does_not_grow_it():
    i = ix.counter("i", dims.named("m"))
    for index in ((ix.of(i) - 9) // (dims.named("n") // 3), (ix.of(i) - 9) % (dims.named("n") // 3)):
        assert index.substitute({i: ix.of(i)}) == index


def test_digits_rejoin_though_the_remainder_was_simplified():
    row, column = ix.of(ix.counter("row", 160)), ix.of(ix.counter("column", 8192))
    position = row % 80 * 8192 + column
    assert position // 5 * 5 + position % 5 == position
