"""The patterns that are registered. Whatever caches a trace or a program has `active()` in its key."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Protocol

from zyxf.graph.nodes import Graph
from zyxf.graph.patterns.skeleton import Skeleton
from zyxf.graph.types import ArrayType

Types = tuple[ArrayType, ...]


class Pattern(Protocol):
    """A computation to look for, and an alternative to offer for it, which is called `name`."""

    name: str
    skeleton: Skeleton

    def meaning(self, types: Types) -> Graph | None:
        """What must be computed from inputs of these types, if the pattern takes them."""

    def alternative(self, types: Types) -> Graph | None:
        """The graph to offer for inputs of these types, if there is one."""


class _Thread(threading.local):
    is_suspended = False


_thread = _Thread()
_lock = threading.Lock()
# Replaced and never changed, so that reading it needs no lock.
_registered: tuple[Pattern, ...] = ()


def active() -> tuple[Pattern, ...]:
    return () if not _registered or _thread.is_suspended else _registered


def add(pattern: Pattern) -> None:
    global _registered
    with _lock:
        _registered = (*_registered, pattern)


def discard(pattern: Pattern) -> None:
    global _registered
    with _lock:
        _registered = tuple(other for other in _registered if other is not pattern)


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """In this block and thread nothing matches, so an implementation may contain its own pattern."""
    before, _thread.is_suspended = _thread.is_suspended, True
    try:
        yield
    finally:
        _thread.is_suspended = before
