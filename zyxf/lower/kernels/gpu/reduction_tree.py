"""How the threads of a row combine their totals: by warp shuffles, then through local memory."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from zyxf.lower.kernels.row_passes import Accumulator, RowPass
from zyxf.lower.target import Target

_FAN_IN = 8
_MOST_ROUNDS = 3
# Every thread adds up this many totals itself, which costs less than another round and its barrier.
_LAST_WITH_SHUFFLES, _LAST_WITHOUT = 32, 8


class Round(NamedTuple):
    """The first `threads` threads of a row each combine `fan_in` totals in local memory."""

    threads: int
    fan_in: int


class ReductionTree(NamedTuple):
    # The neighbouring threads that shuffles combine, which is 1 where there are no shuffles.
    shuffled: int
    # The totals of a row that go to local memory, and those that the rounds leave there.
    shared: int
    rounds: tuple[Round, ...]
    last: int
    # For each pass, whether OpenCL's subgroups take the place of the rounds.
    by_subgroups: tuple[bool, ...]


def design_tree(
    target: Target, passes: Sequence[RowPass], threads_per_row: int, rows_per_group: int, along_rows: bool
) -> ReductionTree:
    """Only if they read `along_rows` are the threads of a row neighbours, and so in one warp."""
    accumulators = [accumulator for each in passes for accumulator in each.accumulators]
    # OpenCL's shuffle is one PTX instruction, which moves 4 bytes.
    fits_a_shuffle = target.dialect == "cuda" or all(a.dtype.itemsize == 4 for a in accumulators)
    can_shuffle = along_rows and target.has_ptx and fits_a_shuffle
    shuffled = min(threads_per_row, target.warp_size or 1) if can_shuffle else 1
    shared = last = threads_per_row // shuffled
    rounds: list[Round] = []
    while last > (_LAST_WITH_SHUFFLES if shuffled > 1 else _LAST_WITHOUT) and len(rounds) < _MOST_ROUNDS:
        fan_in = min(last // _LAST_WITHOUT, _FAN_IN)
        last //= fan_in
        rounds.append(Round(last, fan_in))
    # A row that has the whole group has a whole number of subgroups, whatever their size.
    has_subgroups = target.has_subgroups and along_rows and rows_per_group == 1 and shuffled == 1
    by_subgroups = tuple(has_subgroups and _are_sums_of_words(each.accumulators) for each in passes)
    return ReductionTree(shuffled, shared, tuple(rounds), last, by_subgroups)


def _are_sums_of_words(accumulators: Iterable[Accumulator]) -> bool:
    return all(a.op == "add" and a.dtype.itemsize >= 4 for a in accumulators)
