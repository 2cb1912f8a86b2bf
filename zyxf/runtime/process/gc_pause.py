"""Keeps Python's cycle collector from scanning a graph over and over while it is built."""

import contextlib
import gc
from collections.abc import Iterator

# Collections stay on, since the function that is being traced may make cycles without end.
_OBJECTS_BETWEEN_COLLECTIONS = 200_000
# What has survived one of those is nearly all graph, so it is looked at again far more rarely.
_COLLECTIONS_BETWEEN_RESCANS = 100


@contextlib.contextmanager
def rare_collections() -> Iterator[None]:
    """The setting is the whole process's, so of blocks that overlap, only the first changes it."""
    before = gc.get_threshold()
    if not 0 < before[0] < _OBJECTS_BETWEEN_COLLECTIONS:
        yield
        return
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, _COLLECTIONS_BETWEEN_RESCANS)
    try:
        yield
    finally:
        if gc.get_threshold()[0] == _OBJECTS_BETWEEN_COLLECTIONS:
            gc.set_threshold(*before[:2])
