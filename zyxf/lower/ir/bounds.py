"""Proves that a condition on indices fails, by finding values of their variables at which it does."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from zyxf.graph.dims import Dim, provably_le, provably_lt
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.index import Div, Index, Mask, Variable

_MOST_TRIALS = 2**18
_MOST_CORNERS = 2**8


def value_of(index: Index, values: Mapping[Variable, Any]) -> Any:
    """An index with no named sizes, where its variables are these integers or arrays of them."""
    total: Any = index.constant
    for atom, scale in index.terms.items():
        if isinstance(atom, Variable):
            part = values[atom]
        else:
            part = divmod(value_of(atom.numerator, values), atom.divisor)[not isinstance(atom, Div)]
        total = total + part * scale
    return total


def unproven(mask: Mask, facts: Mask) -> Mask:
    """The conditions of `mask` that do not follow from one of the `facts`."""
    if mask == ix.NEVER:
        return mask
    return tuple(c for c in mask if not any(provably_le(0, (c - fact).low) for fact in facts))


def counterexample(condition: Index, facts: Mask, free: Sequence[Variable]) -> dict[Variable, Dim] | None:
    """Values at which the `facts` hold and `condition` is negative. None proves nothing.

    The `free` variables take every value of their intervals, independently of each other.
    """
    wanted = (-condition - 1, *facts)
    used = frozenset().union(*(index.variables for index in wanted))
    if not used.issubset(free) or not all(provably_le(v.low, v.high) for v in free):
        return None
    variables = [variable for variable in free if variable in used]
    if all(isinstance(dim, int) for index in wanted for dim in _dimensions(index)):
        return _search(wanted, variables)
    for corner in itertools.islice(itertools.product(*((v.high, v.low) for v in variables)), _MOST_CORNERS):
        bindings = dict(zip(variables, map(ix.constant, corner)))
        if all(provably_lt(-1, index.substitute(bindings).low) for index in wanted):
            return dict(zip(variables, corner))
    return None


def _dimensions(index: Index) -> Iterator[Dim]:
    yield from (index.constant, *index.terms.values())
    for atom in index.terms:
        if isinstance(atom, Variable):
            yield from (atom.low, atom.high)
        else:
            yield from (atom.divisor, *_dimensions(atom.numerator))


def _search(wanted: Mask, variables: Sequence[Any]) -> dict[Variable, Dim] | None:
    """Tries every value, or if there are too many, those near the ends of each interval."""
    counts = [variable.high - variable.low + 1 for variable in variables]
    while math.prod(counts) > _MOST_TRIALS:
        counts[counts.index(max(counts))] //= 2
    trials = [
        np.r_[v.low : v.low + count // 2, v.high + 1 - (count + 1) // 2 : v.high + 1].astype(np.int64)
        for v, count in zip(variables, counts)
    ]
    values = dict(zip(variables, np.ix_(*trials)))
    holds = np.ones(counts, bool)
    for index in wanted:
        holds &= value_of(index, values) >= 0
    if not holds.any():
        return None
    first = np.unravel_index(holds.argmax(), counts)
    return {variable: int(tried[at]) for variable, tried, at in zip(variables, trials, first)}
