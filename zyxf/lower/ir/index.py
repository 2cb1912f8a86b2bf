"""The index algebra: canonical affine sums over variables, quotients and remainders, with intervals."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from zyxf.graph import dims
from zyxf.graph.dims import Dim, Shape, provably_le, provably_lt


@dataclass(frozen=True, eq=False)
class Variable:
    """An integer from `low` to `high`, inclusive. Variables compare by identity."""

    name: str
    low: Dim
    high: Dim


@dataclass(frozen=True)
class Div:
    """A quotient, rounded down."""

    numerator: Index
    divisor: Dim

    @property
    def low(self) -> Dim:
        least = self.numerator.low
        if provably_le(0, least):
            return max(dims.bounds(least)[0], 0) // dims.bounds(self.divisor)[1]
        return least // self.divisor if isinstance(self.divisor, int) else dims.minimum(least, 0)

    @property
    def high(self) -> Dim:
        most = self.numerator.high
        if (whole := dims.exact_quotient(most + 1, self.divisor)) is not None:
            return whole - 1
        is_signed = not isinstance(self.divisor, int) and not provably_le(0, self.numerator.low)
        return (dims.maximum(most, 0) if is_signed else most) // self.divisor


@dataclass(frozen=True)
class Mod:
    """A remainder, which is never negative."""

    numerator: Index
    divisor: Dim
    low = 0

    @property
    def high(self) -> Dim:
        return self.divisor - 1

    @functools.cached_property
    def quotient(self) -> Index:
        return self.numerator // self.divisor


Atom: TypeAlias = Variable | Div | Mod


class Index:
    """`constant` plus each atom of `terms` times its coefficient. Equal forms compare equal."""

    def __init__(self, terms: Mapping[Atom, Dim], constant: Dim = 0) -> None:
        self.terms = terms
        self.constant = constant
        # Most indices are steps on the way to another, and are never hashed.
        self._hash: int | None = None

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((frozenset(self.terms.items()), self.constant))
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Index)
            and hash(self) == hash(other)
            and self.constant == other.constant
            and self.terms == other.terms
        )

    def _extreme(self, highest: bool) -> Dim:
        total = self.constant
        for atom, scale in self.terms.items():
            if (rising := provably_le(0, scale)) or provably_le(scale, 0):
                total += scale * (atom.high if rising == highest else atom.low)
            else:
                ends = [*dims.bounds(scale * atom.low), *dims.bounds(scale * atom.high)]
                total += max(ends) if highest else min(ends)
        return total

    @functools.cached_property
    def low(self) -> Dim:
        return self._extreme(highest=False)

    @functools.cached_property
    def high(self) -> Dim:
        return self._extreme(highest=True)

    @functools.cached_property
    def variables(self) -> frozenset[Variable]:
        return frozenset(atom for atom in self.atoms() if isinstance(atom, Variable))

    def atoms(self) -> Iterator[Atom]:
        """The atoms at every depth."""
        for atom in self.terms:
            yield atom
            if not isinstance(atom, Variable):
                yield from atom.numerator.atoms()

    def within(self, low: Dim, high: Dim) -> bool:
        return provably_le(low, self.low) and provably_le(self.high, high)

    def stride(self, variable: Variable) -> Dim | None:
        """How far one step of `variable` moves this index, if that is always the same."""
        if any(
            not isinstance(atom, Variable) and variable in atom.numerator.variables for atom in self.terms
        ):
            return None
        return self.terms.get(variable, 0)

    def is_multiple_of(self, factor: int) -> bool:
        return all(dims.divides(factor, scale) for scale in (self.constant, *self.terms.values()))

    def substitute(self, bindings: Mapping[Variable, Index]) -> Index:
        if self.variables.isdisjoint(bindings):
            return self

        def replace(atom: Atom) -> Index:
            if isinstance(atom, Variable):
                return bindings[atom] if atom in bindings else of(atom)
            numerator = atom.numerator.substitute(bindings)
            return numerator // atom.divisor if isinstance(atom, Div) else numerator % atom.divisor

        return _combine([(replace(atom), scale) for atom, scale in self.terms.items()], self.constant)

    def __add__(self, other: Index | Dim) -> Index:
        if isinstance(other, Index):
            return _combine([(self, 1), (other, 1)])
        return self if other == 0 else Index(self.terms, self.constant + other)

    def __mul__(self, scale: Dim) -> Index:
        if scale == 0:
            return ZERO
        return (
            self
            if scale == 1
            else Index({a: s * scale for a, s in self.terms.items()}, self.constant * scale)
        )

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Index | Dim) -> Index:
        return self + -other

    def __floordiv__(self, divisor: Dim) -> Index:
        whole, rest = _split(self, divisor)
        if rest.within(0, divisor - 1):
            return whole
        if skewed := _unskewed(rest, divisor):
            return whole + skewed[0]
        if factored := _factor(rest, divisor):
            factor, coarse, _ = factored
            return whole + coarse // (divisor // factor)
        match list(rest.terms.items()):
            case [(Div(numerator, inner), 1)]:
                return whole + (numerator + rest.constant * inner) // (inner * divisor)
            case [(Mod(numerator, inner), 1)] if rest.constant == 0 and dims.divides(divisor, inner):
                return whole + (numerator // divisor) % (inner // divisor)
        lift = _fixed_lift(rest, divisor)
        return whole + of(Div(rest + lift * divisor, divisor)) - lift

    def __mod__(self, divisor: Dim) -> Index:
        _, rest = _split(self, divisor)
        if rest.within(0, divisor - 1):
            return rest
        if skewed := _unskewed(rest, divisor):
            return skewed[1]
        if factored := _factor(rest, divisor):
            factor, coarse, fine = factored
            return coarse % (divisor // factor) * factor + fine
        for atom, scale in rest.terms.items():
            if isinstance(atom, Mod) and dims.divides(divisor, atom.divisor * scale):
                others = Index({a: s for a, s in rest.terms.items() if a is not atom}, rest.constant)
                return _combine([(others, 1), (atom.numerator, scale)]) % divisor
        return of(Mod(rest + _fixed_lift(rest, divisor) * divisor, divisor))

    def spell(self, spell_variable: Callable[[Variable], str], spell_dim: Callable[[Dim], str]) -> str:
        """This index as a C expression, with its largest strides first."""

        def grouped(text: str) -> str:
            return f"({text})" if " " in text else text

        def spell_term(atom: Atom, scale: Dim) -> str:
            if isinstance(atom, Variable):
                text = spell_variable(atom)
            else:
                numerator = grouped(lifted_numerator(atom).spell(spell_variable, spell_dim))
                text = (
                    f"{numerator} {'/' if isinstance(atom, Div) else '%'} {grouped(spell_dim(atom.divisor))}"
                )
                if isinstance(atom, Div) and (lift := _lift(atom.numerator, atom.divisor)) != 0:
                    text = f"({text} - {grouped(spell_dim(lift))})"
            sign, scale = ("", scale) if provably_le(0, scale) else ("-", -scale)
            return sign + (text if scale == 1 else f"{text} * {grouped(spell_dim(scale))}")

        ordered = sorted(self.terms.items(), key=lambda term: -abs(dims.estimate(term[1])))
        parts = [spell_term(atom, scale) for atom, scale in ordered]
        if self.constant != 0 or not parts:
            parts.append(spell_dim(self.constant))
        return " + ".join(parts).replace("+ -", "- ")

    def __repr__(self) -> str:
        return self.spell(lambda variable: variable.name, str)


# One index for each axis of an array.
Indices: TypeAlias = tuple[Index, ...]
# Holds where none of its indices is negative.
Mask: TypeAlias = tuple[Index, ...]

ZERO = Index({})
NEVER: Mask = (Index({}, -1),)


def constant(value: Dim) -> Index:
    return Index({}, value)


def of(atom: Atom) -> Index:
    return constant(atom.low) if atom.low == atom.high else Index({atom: 1})


def counter(name: str, extent: Dim) -> Variable:
    """A variable that takes the values 0 to `extent` - 1."""
    return Variable(name, 0, extent - 1)


def _combine(parts: Iterable[tuple[Index, Dim]], offset: Dim = 0) -> Index:
    terms: dict[Atom, Dim] = {}
    for index, factor in parts:
        offset += index.constant * factor
        for atom, scale in index.terms.items():
            terms[atom] = terms.get(atom, 0) + scale * factor
    if 0 in terms.values():
        terms = {atom: scale for atom, scale in terms.items() if scale != 0}
    return _rejoin(Index(terms, offset))


def _rejoin(index: Index) -> Index:
    """Put digits together again: x // d * d + x % d is x, and x // d % e * d + x % d is x % (d * e)."""
    if len(index.terms) < 2:
        return index
    for low, scale in index.terms.items():
        if not isinstance(low, Mod):
            continue
        for high, high_scale in index.terms.items():
            if isinstance(high, Variable) or high_scale != scale * low.divisor:
                continue
            if isinstance(high, Div) and low.quotient == of(high):
                joined = low.numerator
            elif (
                isinstance(high, Div)
                and high.divisor == low.divisor
                and high.numerator % low.divisor == of(low)
            ):
                # The remainder may have been simplified further than the quotient could be.
                joined = high.numerator
            elif isinstance(high, Mod) and low.quotient == high.numerator:
                joined = low.numerator % (low.divisor * high.divisor)
                if len(joined.terms) > 1:
                    continue
            else:
                continue
            others = {atom: s for atom, s in index.terms.items() if atom is not low and atom is not high}
            return _combine([(Index(others, index.constant), 1), (joined, scale)])
    return index


def _unskewed(index: Index, divisor: Dim) -> tuple[Index, Index] | None:
    """The quotient and remainder, if strides just short of `divisor` only move the remainder back."""
    if not isinstance(divisor, int):
        return None
    near = {
        a: 1
        for a, scale in index.terms.items()
        if isinstance(scale, int) and divisor < 2 * scale < 2 * divisor
    }
    if not near:
        return None
    remainder = index - (quotient := Index(near)) * divisor
    return (quotient, remainder) if remainder.within(0, divisor - 1) else None


def _split(index: Index, divisor: Dim) -> tuple[Index, Index]:
    """`whole` and `rest` such that `index` is whole * divisor + rest."""
    whole: dict[Atom, Dim] = {}
    rest: dict[Atom, Dim] = {}
    for atom, scale in index.terms.items():
        quotient = dims.exact_quotient(scale, divisor)
        (rest if quotient is None else whole)[atom] = scale if quotient is None else quotient
    least = Index(rest, index.constant).low
    if isinstance(least, int) and isinstance(divisor, int):
        carried: Dim = least // divisor
    else:
        carried = dims.exact_quotient(least, divisor) or dims.exact_quotient(index.constant, divisor) or 0
    return Index(whole, carried), Index(rest, index.constant - carried * divisor)


def _factor(index: Index, divisor: Dim) -> tuple[Dim, Index, Index] | None:
    """A factor of `divisor`, and parts such that `index` is coarse * factor + fine, with fine below it."""
    for scale in sorted(index.terms.values(), key=lambda scale: -abs(dims.estimate(scale))):
        factor = math.gcd(scale, divisor) if isinstance(scale, int) and isinstance(divisor, int) else scale
        if provably_lt(0, factor) and factor not in (1, divisor) and dims.divides(factor, divisor):
            coarse, fine = _split(index, factor)
            if fine.within(0, factor - 1):
                return factor, coarse, fine
    return None


def _lift(index: Index, divisor: Dim) -> Dim:
    """How many divisors to add so that `index` is never negative."""
    return 0 if provably_le(0, index.low) else dims.ceil_div(dims.maximum(-index.low, 0), divisor)


def _fixed_lift(index: Index, divisor: Dim) -> int:
    """A symbolic lift waits for the spelling. Nothing can prove it enough, so each rewrite would add one."""
    lift = _lift(index, divisor)
    return lift if isinstance(lift, int) else 0


def lifted_numerator(atom: Div | Mod) -> Index:
    """What a kernel divides. It is never negative, since C rounds towards zero."""
    return atom.numerator + _lift(atom.numerator, atom.divisor) * atom.divisor


def flatten(indices: Sequence[Index], shape: Shape) -> Index:
    """The row-major position of an element."""
    if len(indices) == len(shape) == 1 and len(indices[0].terms) < 2:
        return indices[0]
    parts = []
    stride: Dim = 1
    for index, dim in zip(reversed(indices), reversed(shape), strict=True):
        parts.append((index, stride))
        stride *= dim
    return _combine(reversed(parts))


def unflatten(position: Index, shape: Shape) -> Indices:
    """The indices of the element at a row-major position, which is taken to be in range."""
    indices = []
    leading = next((axis for axis, dim in enumerate(shape) if dim != 1), 0)
    for axis in reversed(range(len(shape))):
        if shape[axis] == 1 or 0 in shape:
            indices.append(ZERO)
        elif axis == leading:
            indices.append(position)
        else:
            indices.append(position % shape[axis])
            position //= shape[axis]
    return tuple(reversed(indices))


def conjoin(*conditions: Index) -> Mask:
    """The mask of these conditions, without those that intervals decide."""
    if any(provably_lt(condition.high, 0) for condition in conditions):
        return NEVER
    return tuple(dict.fromkeys(condition for condition in conditions if not provably_le(0, condition.low)))


def below(index: Index, extent: Dim) -> Mask:
    """Holds where `index` is from 0 to `extent` - 1."""
    return conjoin(index, -index + (extent - 1))
