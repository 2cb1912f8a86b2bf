"""The order of an array's axes in memory. zyxf stores every array by rows."""

import enum
from dataclasses import dataclass
from typing import Any, ClassVar

from zyxf.core import pytree
from zyxf.core.shardings import Sharding

__all__ = ["Format", "Layout", "with_layout_constraint"]


class _Automatic(enum.Enum):
    AUTO = enum.auto()


@dataclass(frozen=True)
class Layout:
    """An order of axes in memory, slowest first. `Layout.AUTO` leaves it to the compiler."""

    AUTO: ClassVar[Any] = _Automatic.AUTO
    major_to_minor: tuple[int, ...]
    tiling: tuple[tuple[int, ...], ...] | None = None
    sub_byte_element_size_in_bits: int = 0

    def __post_init__(self) -> None:
        vars(self)["major_to_minor"] = tuple(self.major_to_minor)


@dataclass(frozen=True)
class Format:
    """A layout and a sharding. Either may be None, for the default."""

    layout: Any = None
    sharding: Sharding | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.layout, Layout | _Automatic | None):
            raise TypeError(f"Format's layout must be a Layout, Layout.AUTO or None, not {self.layout!r}.")
        if not isinstance(self.sharding, Sharding | None):
            raise TypeError(f"Format's sharding must be a Sharding or None, but got {self.sharding!r}.")


def by_rows(rank: int) -> Layout:
    return Layout(tuple(range(rank)), ())


def without_layout(target: Any) -> Any:
    """The sharding of a `Format`, whose layout must be zyxf's own. Anything else is returned as it is."""
    if not isinstance(target, Format):
        return target
    layout = target.layout
    if isinstance(layout, Layout) and (
        layout.tiling or layout.major_to_minor != by_rows(len(layout.major_to_minor)).major_to_minor
    ):
        raise NotImplementedError(f"zyxf stores every array by rows, so it cannot follow {layout}.")
    return target.sharding


def with_layout_constraint(x: Any, layouts: Any) -> Any:
    """`x`, if each of its arrays is asked to be stored by rows."""
    for layout in pytree.broadcast_prefix(layouts, x, "layouts"):
        without_layout(Format(layout))
    return x
