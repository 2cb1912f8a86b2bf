"""Where temporaries are placed."""

import itertools
import random

import pytest

from zyxf.lower.plan.arenas import Lifetime, place

PACKS = pytest.mark.parametrize("packs", [True, False])


@PACKS
@pytest.mark.parametrize("count", [5, 60, 700])
def test_temporaries_that_live_at_once_share_no_memory(packs, count):
    generator = random.Random(count)
    starts = [generator.randrange(count) for _ in range(count)]
    lives = [Lifetime(int(2 ** generator.uniform(0, 24)), s, s + generator.randrange(20)) for s in starts]
    slots, arenas = place(dict(enumerate(lives)), packs)
    for number, life in enumerate(lives):
        assert slots[number].offset + life.nbytes <= arenas[slots[number].number]
        assert packs or slots[number].offset == 0
    for (i, one), (j, other) in itertools.combinations(enumerate(lives), 2):
        if one.first <= other.last and other.first <= one.last and slots[i].number == slots[j].number:
            assert (
                slots[i].offset + one.nbytes <= slots[j].offset
                or slots[j].offset + other.nbytes <= slots[i].offset
            )


@PACKS
def test_a_small_temporary_does_not_split_the_gap_that_a_large_one_needs(packs):
    lives = [Lifetime(4096, 0, 1), Lifetime(1024, 1, 4), Lifetime(1024, 2, 4), Lifetime(4096, 3, 4)]
    assert sum(place(dict(enumerate(lives)), packs).arenas) == 4096 + 2 * 1024
