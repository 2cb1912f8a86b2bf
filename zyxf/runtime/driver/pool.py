"""Pooled device memory.

A device runs its work in order, so a block can be handed out again while work that uses it is still queued.
"""

import gc
import weakref
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

from zyxf.debug_flags import Topic
from zyxf.runtime.reporting import log
from zyxf.text import describe_bytes

T = TypeVar("T")

_SMALLEST_BLOCK = 512
# Rounding an array of many gigabytes up by an eighth could be what keeps it from fitting.
_LARGEST_STEP = 2**26


class Block:
    """One allocation. `handle` is what a kernel takes; `owner` keeps the memory alive."""

    __slots__ = ("__weakref__", "handle", "nbytes", "owner")

    def __init__(self, nbytes: int, handle: Any, owner: Any) -> None:
        self.nbytes = nbytes
        self.handle = handle
        self.owner = owner


def size_class(nbytes: int) -> int:
    """`nbytes` rounded up by at most an eighth, so that arrays of similar sizes share blocks."""
    step = min(max(1 << max(nbytes.bit_length() - 4, 0), _SMALLEST_BLOCK), _LARGEST_STEP)
    return max(-(-nbytes // step), 1) * step


class Pool:
    def __init__(
        self,
        allocate: Callable[[int], Block],
        settle: Callable[[], None],
        idle_limit: int,
        owner: object = "a device",
    ) -> None:
        """`allocate` raises MemoryError if it cannot. `settle` waits until no queued work uses any block."""
        self._allocate = allocate
        self._settle = settle
        self._owner = owner
        self._idle_limit = idle_limit
        # By size. Buffers append their blocks to these very lists, so none is ever replaced.
        self.idle: dict[int, list[Block]] = defaultdict(list)
        # A twin of each block keeps its memory until `release`. Ctrl-C can lose a block that work still uses.
        self._twins: dict[weakref.ref[Block], Block] = {}
        self._held = 0
        # The most that it has held.
        self.peak_bytes = 0

    @property
    def held_bytes(self) -> int:
        """In use or idle."""
        return self._held

    @property
    def idle_bytes(self) -> int:
        return sum(nbytes * len(blocks) for nbytes, blocks in list(self.idle.items()))

    def take(self, nbytes: int) -> Block:
        """`nbytes` must be a size class."""
        if idle := self.idle[nbytes]:
            return idle.pop()
        if self.idle_bytes > self._idle_limit:
            self.release()
        if log.is_on(Topic.memory):
            idle_note = f"{describe_bytes(self.idle_bytes)} of other sizes are idle"
            log.write(Topic.memory, f"allocate {describe_bytes(nbytes)} on {self._owner}; {idle_note}")
        block = self.with_room(lambda: self._allocate(nbytes))
        self._twins[weakref.ref(block)] = Block(block.nbytes, block.handle, block.owner)
        self._held += nbytes
        self.peak_bytes = max(self.peak_bytes, self._held)
        return block

    def with_room(self, make: Callable[[], T]) -> T:
        """Make something that takes device memory, giving back the idle blocks if it needs them."""
        try:
            return make()
        except MemoryError:
            # Arrays in reference cycles hold their blocks until they are collected.
            gc.collect()
            self.release()
        return make()

    def give(self, block: Block) -> None:
        self.idle[block.nbytes].append(block)

    def release(self) -> None:
        if log.is_on(Topic.memory):
            log.write(Topic.memory, f"give back {describe_bytes(self.idle_bytes)} of {self._owner}")
        for blocks in list(self.idle.values()):
            blocks.clear()
        unused = [block for block in list(self._twins) if block() is None]
        self._settle()
        for block in unused:
            self._twins.pop(block, None)
        self._held = sum(twin.nbytes for twin in list(self._twins.values()))
