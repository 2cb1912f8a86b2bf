"""Which lines of a Fourier transform a GPU's group can hold, and where they lie in its local memory."""

import functools
import math
from typing import NamedTuple

import numpy as np

from zyxf.graph import dims
from zyxf.graph.dtypes import DType
from zyxf.graph.fourier import LARGEST_BUTTERFLY_BYTES, LARGEST_RADIX, LINE_BYTES, FourierParams
from zyxf.graph.types import ArrayType
from zyxf.lower.target import Target

# The least that a GPU reads or writes.
SECTOR_BYTES = 32
_CACHED_BYTES = 2**22
# What the banks of local memory give at once.
_BANKS_BYTES = 128
# The tasks from which a phase's conflicts are judged.
_SAMPLE = 128


def room_for_lines(target: Target) -> int:
    """The bytes that a group's lines may take."""
    return max(target.free_local_bytes, target.dynamic_local_bytes - 1024 if target.dialect == "cuda" else 0)


def most_elements(dtype: DType, target: Target) -> int:
    """A pass takes a group's lines through its registers, so they must fit there too."""
    nbytes = min(room_for_lines(target), min(target.max_group_size, 512) * LARGEST_BUTTERFLY_BYTES)
    return nbytes // (2 * dtype.itemsize)


def suits_one_kernel(signal: ArrayType, params: FourierParams, is_convolution: bool, target: Target) -> bool:
    axis, radices = params["axis"], params["radices"]
    n, nbytes = math.prod(radices), 2 * signal.dtype.itemsize
    is_plain = not is_convolution and max(radices) <= LARGEST_RADIX
    if not target.is_gpu:
        return is_plain and n * nbytes <= LINE_BYTES
    # Two steps on whole sectors are faster than one on parts of them, unless the cache holds the signal.
    is_apart = not is_convolution and dims.estimate(signal.size) * nbytes > _CACHED_BYTES
    lines = (
        min(dims.estimate(dims.product(signal.shape[axis + 1 :])), SECTOR_BYTES // nbytes) if is_apart else 1
    )
    return n * lines <= most_elements(signal.dtype, target)


class Phase(NamedTuple):
    """How work-items meet local memory. Neighbours take tasks of one line, or go `across` the lines."""

    # The tasks of each line.
    tasks: int
    across: bool = False
    # They start at consecutive elements, but after each `run` of them, at the next multiple of `block`.
    run: int = 1
    block: int = 1


class Layout(NamedTuple):
    """Lines start `pitch` elements apart, and each `block` of a line's elements is followed by a `gap`."""

    pitch: int
    block: int
    gap: int


@functools.lru_cache(maxsize=1024)
def layout_between(writing: Phase, reading: Phase, n: int, slots: int, itemsize: int, room: int) -> Layout:
    """The smallest of those within `room` bytes that have the fewest bank conflicts."""
    banks, block = _BANKS_BYTES // (2 * itemsize), writing.block
    gaps = range(min(banks, block // 2 + 1) if 1 < block < n else 1)
    extras = range(banks if slots > 1 else 1)
    layouts = [Layout(n + (n - 1) // block * gap + extra, block, gap) for gap in gaps for extra in extras]
    layouts = sorted(x for x in layouts if x.pitch == n or 2 * itemsize * slots * x.pitch <= room)
    pitch, _, gap = np.array(layouts).T[..., None]

    def turns(phase: Phase) -> np.ndarray:
        count = min(slots * phase.tasks, _SAMPLE)
        task = np.arange(count)
        slot, which = np.divmod(task, slots)[::-1] if phase.across else np.divmod(task, phase.tasks)
        position = which // phase.run * phase.block + which % phase.run
        bank = (slot * pitch + position + position // block * gap) % banks
        hits = np.add.reduceat(bank[..., None] == np.arange(banks), task[::banks], axis=1, dtype=np.int8)
        return hits.max(-1).mean(-1)

    return layouts[int(np.argmin(turns(writing) + turns(reading)))]
