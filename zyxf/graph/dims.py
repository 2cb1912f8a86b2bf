"""`Dim`: an int, or a polynomial over named sizes, so that one program can serve many shapes."""

from __future__ import annotations

import contextlib
import functools
import math
import numbers
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeAlias

from zyxf.errors import ConcretizationTypeError

LARGEST_SIZE = 2**40
_TYPICAL_SIZE = 1024
_MOST_ELIMINATIONS = 3
REMEDY = (
    "Compute with arrays instead (zyxf.numpy.where, zyxf.lax.cond, zyxf.lax.fori_loop), "
    "or leave the axis out of dynamic_axes."
)


class _Comparisons(threading.local):
    are_strict = False


_comparisons = _Comparisons()


@contextlib.contextmanager
def strict_comparisons(are_strict: bool = True) -> Iterator[None]:
    """Within this, an `==` or a hash from outside zyxf raises if its answer depends on the sizes."""
    before, _comparisons.are_strict = _comparisons.are_strict, are_strict
    try:
        yield
    finally:
        _comparisons.are_strict = before


@dataclass(frozen=True)
class Size:
    """A size that is known only at run time, and is at least 1. `typical` guides heuristics alone.

    If that is None, it is chosen when a graph is compiled.
    """

    name: str
    typical: int | None = field(default=_TYPICAL_SIZE, compare=False)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Quotient:
    """The floor of a non-negative dimension over a positive one."""

    left: Dim
    right: Dim

    def __str__(self) -> str:
        return f"(({self.left}) // ({self.right}))"


@dataclass(frozen=True)
class Maximum:
    """The larger of two dimensions, at least one of which is non-negative."""

    left: Dim
    right: Dim

    def __str__(self) -> str:
        return f"max({self.left}, {self.right})"


Factor: TypeAlias = Size | Quotient | Maximum
Monomial: TypeAlias = tuple[Factor, ...]


@dataclass(frozen=True)
class SymbolicDim:
    """A canonical sum of products. `==` compares forms; an order that cannot be proved raises."""

    terms: tuple[tuple[Monomial, int], ...]

    def __eq__(self, other: object) -> bool:
        if isinstance(other, SymbolicDim) and self.terms == other.terms:
            return True
        if not isinstance(other, SymbolicDim | int | numbers.Real):
            return NotImplemented
        if _comparisons.are_strict and _is_called_by_user():
            gap = self - other if isinstance(other, SymbolicDim) else self - round(other)  # type: ignore
            if not (provably_lt(gap, 0) or provably_lt(0, gap)):
                raise _undecided(f"{self} == {other}")
        return False

    def __hash__(self) -> int:
        # A look-up among integers would find none, without ever asking `==`.
        if _comparisons.are_strict and _is_called_by_user():
            raise _undecided(f"{self} is in a dict or a set")
        return self._hash

    @functools.cached_property
    def _hash(self) -> int:
        return hash(self.terms)

    def __reduce__(self) -> tuple[Any, ...]:
        return SymbolicDim, (self.terms,)  # The hash of a name differs between processes.

    def __bool__(self) -> bool:
        if _comparisons.are_strict and _is_called_by_user() and not provably_lt(0, self):
            raise _undecided(f"{self} is 0")
        return True

    def __index__(self) -> NoReturn:
        raise ConcretizationTypeError(
            f"Python needs the value of the size {self}, which is known only at run time. It can be used in "
            "shapes, indices and arithmetic: write x.shape[0] for len(x), n ** 0.5 for math.sqrt(n), and "
            "zyxf.lax.fori_loop for range(n). Otherwise leave the axis out of dynamic_axes."
        )

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, int | SymbolicDim):
            return NotImplemented
        return _from_terms([*self.terms, *_terms(other)])

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, int | SymbolicDim):
            return NotImplemented
        return _from_terms((a + b, x * y) for a, x in self.terms for b, y in _terms(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __le__(self, other: Dim) -> bool:
        return _decide_le(self, other)

    def __lt__(self, other: Dim) -> bool:
        return _decide_le(self + 1, other)

    def __ge__(self, other: Dim) -> bool:
        return _decide_le(other, self)

    def __gt__(self, other: Dim) -> bool:
        return _decide_le(other + 1, self)

    def __repr__(self) -> str:
        return self._text

    @functools.cached_property
    def _text(self) -> str:
        """The dimension as text. It is cached, since every sum sorts its terms by it."""
        return spell(self, str)


Dim: TypeAlias = int | SymbolicDim
Shape: TypeAlias = tuple[Dim, ...]


def _is_called_by_user() -> bool:
    """Whether the method that calls this was itself called from outside zyxf."""
    return sys._getframe(2).f_globals.get("__name__", "").partition(".")[0] != "zyxf"


def _undecided(question: str) -> ConcretizationTypeError:
    return ConcretizationTypeError(
        f"Whether {question} depends on sizes that are known only at run time. {REMEDY}"
    )


def named(name: str, typical: int | None = _TYPICAL_SIZE) -> Dim:
    """The dimension that is the named size."""
    return _from_factor(Size(name, typical))


def _from_factor(factor: Factor) -> Dim:
    return SymbolicDim((((factor,), 1),))


def _terms(dim: Dim) -> tuple[tuple[Monomial, int], ...]:
    if isinstance(dim, SymbolicDim):
        return dim.terms
    return (((), dim),) if dim else ()


def _from_terms(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        key = tuple(sorted(monomial, key=str))
        sums[key] = sums.get(key, 0) + coefficient
    kept = [term for term in sums.items() if term[1]]
    if not any(monomial for monomial, _ in kept):
        return sums.get((), 0)
    return SymbolicDim(tuple(sorted(kept, key=lambda term: (-len(term[0]), list(map(str, term[0]))))))


def spell(dim: Dim, spell_factor: Callable[[Factor], str]) -> str:
    """`dim` as an infix sum of products."""
    products = [
        " * ".join([*([str(scale)] if scale != 1 or not monomial else []), *map(spell_factor, monomial)])
        for monomial, scale in _terms(dim)
    ]
    return " + ".join(products).replace("+ -", "- ") or "0"


def exact_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """`dividend / divisor` if it is whole at every size."""
    if isinstance(dividend, int) and isinstance(divisor, int):
        return dividend // divisor if divisor and dividend % divisor == 0 else None
    if divisor == 0:
        return None
    leading, scale = _terms(divisor)[0]
    quotient: Dim = 0
    while dividend != 0:
        monomial, coefficient = _terms(dividend)[0]
        if coefficient % scale or any(monomial.count(f) < leading.count(f) for f in leading):
            return None
        remaining = list(monomial)
        for factor in leading:
            remaining.remove(factor)
        step = _from_terms([(tuple(remaining), coefficient // scale)])
        quotient, dividend = quotient + step, dividend - step * divisor
    return quotient


def divides(divisor: Dim, dividend: Dim) -> bool:
    return exact_quotient(dividend, divisor) is not None


def common_factor(dim: Dim) -> int:
    """The greatest integer that divides every term."""
    return math.gcd(*(scale for _, scale in _terms(dim)))


def _floor_divide(dividend: Dim, divisor: Dim) -> Dim:
    exact = exact_quotient(dividend, divisor)
    if exact is not None:
        return exact
    if provably_lt(divisor, 0):
        return -dividend // -divisor
    if not isinstance(divisor, int) and provably_le(dividend, 0):
        return -ceil_div(-dividend, divisor)
    whole: Dim = 0
    if isinstance(divisor, int):
        whole = _from_terms((monomial, scale // divisor) for monomial, scale in _terms(dividend))
        dividend = dividend - whole * divisor
    if provably_le(0, dividend) and provably_lt(dividend, divisor):
        return whole
    return whole + _from_factor(Quotient(dividend, divisor))


def ceil_div(dividend: Dim, divisor: Dim) -> Dim:
    exact = exact_quotient(dividend, divisor)
    return (dividend + divisor - 1) // divisor if exact is None else exact


def round_up(dim: Dim, multiple: Dim) -> Dim:
    return ceil_div(dim, multiple) * multiple


def maximum(left: Dim, right: Dim) -> Dim:
    if provably_le(left, right):
        return right
    if provably_le(right, left):
        return left
    if provably_le(0, left) or provably_le(0, right):
        return _from_factor(Maximum(left, right))
    return right + _from_factor(Maximum(left - right, 0))


def minimum(left: Dim, right: Dim) -> Dim:
    return left + right - maximum(left, right)


def product(dims: Iterable[Dim]) -> Dim:
    return math.prod(dims)


def _factor_bounds(factor: Factor) -> tuple[int, int]:
    if isinstance(factor, Size):
        return 1, LARGEST_SIZE
    (left_low, left_high), (right_low, right_high) = bounds(factor.left), bounds(factor.right)
    if isinstance(factor, Maximum):
        return max(left_low, right_low, 0), max(left_high, right_high)
    return max(left_low, 0) // right_high, left_high // max(right_low, 1)


def bounds(dim: Dim) -> tuple[int, int]:
    """Integers that `dim` lies between, inclusive, at every size."""
    if isinstance(dim, int):
        return dim, dim
    return _symbolic_bounds(dim)


@functools.lru_cache(maxsize=4096)
def _symbolic_bounds(dim: SymbolicDim) -> tuple[int, int]:
    # Measuring each factor from its least value lets terms cancel: n*m - n is never negative.
    shifted: Dim = 0
    for monomial, scale in dim.terms:
        shifted += scale * product(_from_factor(f) + _factor_bounds(f)[0] for f in monomial)
    low = high = 0
    for monomial, scale in _terms(shifted):
        reach = scale * math.prod(top - bottom for bottom, top in map(_factor_bounds, monomial))
        low += min(reach, 0) if monomial else reach
        high += max(reach, 0) if monomial else reach
    return low, high


def magnitude(dim: Dim) -> Dim:
    """A bound on the absolute value of every partial sum of `dim`."""
    return _from_terms((monomial, abs(scale)) for monomial, scale in _terms(dim))


def provably_le(left: Dim, right: Dim) -> bool:
    gap = right - left
    return gap >= 0 if isinstance(gap, int) else _is_never_negative(gap, _MOST_ELIMINATIONS)


@functools.lru_cache(maxsize=16384)
def _is_never_negative(dim: Dim, eliminations: int) -> bool:
    """Bounds forget how a quotient or a maximum follows its operands, so those are put in its place."""
    low, high = bounds(dim)
    if low >= 0 or high < 0 or not eliminations:
        return low >= 0
    for monomial, scale in _terms(dim):
        for position, factor in enumerate(monomial):
            is_eliminable = isinstance(factor, Maximum) or (
                isinstance(factor, Quotient) and isinstance(factor.right, int)
            )
            if isinstance(factor, Size) or not is_eliminable:
                continue
            weight = _from_terms([(monomial[:position] + monomial[position + 1 :], scale)])
            rest = dim - weight * _from_factor(factor)
            if isinstance(factor, Maximum):
                cases = (rest + weight * operand for operand in (factor.left, factor.right))
                return (any if scale > 0 else all)(
                    _is_never_negative(case, eliminations - 1) for case in cases
                )
            spare = factor.right - 1
            least = rest * factor.right + weight * (factor.left - spare if scale > 0 else factor.left)
            # An integer above -1 is not negative.
            return _is_never_negative(least + spare, eliminations - 1)
    return False


def provably_lt(left: Dim, right: Dim) -> bool:
    return provably_le(left + 1, right)


def _decide_le(left: Dim, right: Dim) -> bool:
    if provably_le(left, right):
        return True
    if provably_lt(right, left):
        return False
    raise _undecided(f"{left} <= {right}")


def _compute(dim: Dim, value_of: Callable[[Size], Any]) -> Any:
    def factor_value(factor: Factor) -> Any:
        if isinstance(factor, Size):
            return value_of(factor)
        left, right = _compute(factor.left, value_of), _compute(factor.right, value_of)
        return maximum(left, right) if isinstance(factor, Maximum) else left // right

    if isinstance(dim, int):
        return dim
    return sum(scale * math.prod(map(factor_value, monomial)) for monomial, scale in dim.terms)


def resolve(dim: Dim, sizes: Mapping[str, int]) -> int:
    """The value of `dim` at these sizes."""
    return dim if isinstance(dim, int) else _compute(dim, lambda size: sizes[size.name])


def substitute(dim: Dim, sizes: Mapping[str, Dim]) -> Dim:
    """`dim`, with these dimensions in place of its named sizes."""
    return _compute(dim, lambda size: sizes[size.name])


def resolve_within(item: Any, sizes: Mapping[str, Dim]) -> Any:
    """`item` with each dimension in it, at any depth of tuples, resolved."""
    if isinstance(item, tuple):
        return getattr(item, "_make", tuple)(resolve_within(part, sizes) for part in item)
    return substitute(item, sizes) if isinstance(item, SymbolicDim) else item


def estimate(dim: Dim) -> int:
    """The value of `dim` at typical sizes. Only speed may depend on it.

    A symbolic one that could be an extent gives at least 1, since a plan runs only where none is less.
    """
    if isinstance(dim, int):
        return dim
    value = _compute(dim, lambda size: size.typical or _TYPICAL_SIZE)
    return value if value > 0 or (value < 0 and provably_le(dim, 0)) else 1


def fixed(dim: Dim) -> int:
    """`dim` as an int, for code that needs its value. The caller has ruled out a symbolic one."""
    if not isinstance(dim, int):
        raise AssertionError(f"The size {dim} is known only at run time, but was taken for a fixed one.")
    return dim


def is_fixed_within(dim: Dim, limit: int) -> bool:
    """Whether code can be written out `dim` times. A bound is not enough, since `n % 3` has one."""
    return isinstance(dim, int) and dim <= limit


def factors(dim: Dim) -> Iterator[Factor]:
    """The factors at every depth, each after those that are inside it."""
    for monomial, _ in _terms(dim):
        for factor in monomial:
            if not isinstance(factor, Size):
                yield from factors(factor.left)
                yield from factors(factor.right)
            yield factor


def size_names(dim: Dim) -> set[str]:
    return {factor.name for factor in factors(dim) if isinstance(factor, Size)}


def _solve(dim: Dim, extent: int, known: Mapping[str, int]) -> dict[str, int] | None:
    """The nearest value of the one unknown size in `dim`, if `dim` is linear in that."""
    if known:
        dim = _compute(dim, lambda size: known.get(size.name) or _from_factor(size))
    match _terms(dim):
        case [((Size(name),), scale)]:
            return {name: max(extent // scale, 1)}
        case [((Size(name),), scale), ((), offset)]:
            return {name: max((extent - offset) // scale, 1)}
    return None


def solve_sizes(expected: Iterable[Shape], actual: Iterable[tuple[int, ...]]) -> dict[str, int]:
    """The sizes at which the `expected` shapes are the `actual` ones."""
    pairs = list(zip(expected, actual, strict=True))
    sizes: dict[str, int] = {}
    for pattern, shape in pairs:
        if len(pattern) != len(shape):
            raise TypeError(f"Expected an array of shape {pattern}, but got shape {shape}.")
    pending = [(dim, extent) for pair in pairs for dim, extent in zip(*pair) if isinstance(dim, SymbolicDim)]
    while pending:
        solvable = (found for dim, extent in pending if (found := _solve(dim, extent, sizes)))
        if (solution := next(solvable, None)) is None:
            raise TypeError(
                f"The sizes in {[dim for dim, _ in pending]} cannot be found from the arguments' shapes. "
                "Each must be the only unknown in an extent that is linear in it, such as 2 * n + 1."
            )
        sizes.update(solution)
        pending = [(dim, extent) for dim, extent in pending if not size_names(dim) <= sizes.keys()]
    for pattern, shape in pairs:
        if resolve_within(pattern, sizes) != shape:
            where = f" where {sizes} (a named size is at least 1)" if sizes else ""
            raise TypeError(f"Expected an array of shape {pattern}{where}, but got shape {shape}.")
    return sizes
