"""Cuts up and filters the lists of operands and results that nested graphs take and give."""

from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


def sections(items: Sequence[T], *counts: int) -> list[list[T]]:
    """`items` cut into runs of these lengths, and the rest."""
    runs, start = [], 0
    for count in counts:
        runs.append(list(items[start : start + count]))
        start += count
    return [*runs, list(items[start:])]


def selected(items: Sequence[T], flags: Sequence[bool]) -> list[T]:
    return [item for item, flag in zip(items, flags, strict=True) if flag]


def present(items: Sequence[T | None]) -> list[T]:
    return [item for item in items if item is not None]


def presence(items: Sequence[object]) -> tuple[bool, ...]:
    return tuple(item is not None for item in items)


def spread(items: Sequence[T], flags: Sequence[bool]) -> list[T | None]:
    """The inverse of `selected`: `items` where a flag is set, and None elsewhere."""
    remaining = iter(items)
    return [next(remaining) if flag else None for flag in flags]
