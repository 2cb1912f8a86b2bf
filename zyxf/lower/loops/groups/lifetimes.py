"""How large a group's arrays are, and for how long each is needed."""

import itertools
from collections.abc import Sequence

from zyxf.graph import dims
from zyxf.lower.analysis.elemental import memory_dtype
from zyxf.lower.loops.groups.program import Array, Barrier, Step, bodies, touched
from zyxf.lower.plan.arenas import Lifetime

# Rows of a multiple of this many elements would put a column in few banks, so each gets some more.
_BANK_ROW, PADDING = 16, 4


def padded_row(array: Array) -> int | None:
    """The length of its rows, if they are padded."""
    shape = [dims.fixed(dim) for dim in array.type.shape if dim != 1]
    return shape[-1] if len(shape) > 1 and shape[-1] and shape[-1] % _BANK_ROW == 0 else None


def padded_size(array: Array) -> int:
    row = padded_row(array)
    return array.size + (array.size // row * PADDING if row else 0)


def lifetimes(steps: Sequence[Step]) -> dict[Array, Lifetime]:
    """They are counted in barriers, so two arrays may share memory if theirs do not overlap."""
    lives, clock = dict[Array, Lifetime](), 0

    def visit(steps: Sequence[Step]) -> None:
        nonlocal clock
        for step in steps:
            clock += isinstance(step, Barrier)
            wholes = touched(step)
            for array in (array for array in wholes if array not in lives):
                nbytes = (
                    0 if array.is_register else padded_size(array) * memory_dtype(array.type.dtype).itemsize
                )
                lives[array] = Lifetime(nbytes, clock, clock)
            for body in bodies(step):
                visit(body)
            lives.update({array: lives[array]._replace(last=clock) for array in wholes})

    visit(steps)
    return lives


def peak_bytes(steps: Sequence[Step]) -> int:
    lives = lifetimes(steps).values()
    changes = [(life.first, dims.fixed(life.nbytes)) for life in lives]
    changes += [(life.last + 1, -dims.fixed(life.nbytes)) for life in lives]
    return max(itertools.accumulate((change for _, change in sorted(changes)), initial=0))
