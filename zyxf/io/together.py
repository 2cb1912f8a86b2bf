"""Saves arrays that span processes. Each writes its own parts into one file, in a shared folder."""

import contextlib
import hashlib
import math
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from zyxf.core.sharded import spans_processes
from zyxf.io import notes
from zyxf.io.atomic import replacing
from zyxf.io.contents import Entry
from zyxf.io.safetensors_files import layout
from zyxf.runtime.discovery import process_index
from zyxf.runtime.mpi.on_host import from_rank_zero, on_any_rank


def write(
    path: Path, leaves: Mapping[str, Any], entries: Mapping[str, Entry], metadata: Mapping[str, str]
) -> None:
    """Rank 0 makes the draft, writes the leaves that every rank holds, and renames it once all are done."""
    header, names = layout(path, entries, metadata)
    is_first = process_index() == 0
    # Ranks compare this, so that all lay the file out alike.
    purpose = f"saving a file whose header hashes to {hashlib.sha256(header).hexdigest()[:16]}"

    def on_every_rank(work: Callable[[], Any]) -> None:
        try:
            work()
        except Exception:
            on_any_rank(True, purpose)
            raise
        if on_any_rank(False, purpose):
            raise OSError(f"Cannot save {path}: Another process has failed to write its part.")

    def write_parts(draft: Path) -> None:
        with open(draft, "r+b") as file:
            start = len(header)
            for name in names:
                for offset, run in _runs(leaves[name], entries[name], is_first):
                    file.seek(start + offset)
                    file.write(run.data)
                start += entries[name].nbytes
            file.flush()
            os.fsync(file.fileno())

    with contextlib.ExitStack() as stack:
        drafts: list[BinaryIO] = []

        def begin() -> None:
            drafts.append(stack.enter_context(replacing(path)))
            drafts[0].write(header)
            drafts[0].truncate(len(header) + sum(entry.nbytes for entry in entries.values()))

        on_every_rank(begin if is_first else lambda: None)
        name = os.fsdecode(from_rank_zero(lambda: os.fsencode(Path(drafts[0].name).name), purpose))
        on_every_rank(lambda: write_parts(path.with_name(name)))
        on_every_rank(stack.close)


def _runs(leaf: Any, entry: Entry, is_first: bool) -> Iterator[tuple[int, np.ndarray]]:
    """The runs of a tensor's bytes that this process writes, each with its offset."""
    if not spans_processes(leaf):
        if is_first:
            yield 0, entry.raw()
        return
    if leaf.sharding.spec.unreduced:
        raise NotImplementedError(
            "An unreduced array that spans processes cannot be saved. Reshard it first."
        )
    for _, index, replica, part in leaf.addressable_shards:
        if replica == 0 and part.size:
            corner = [span.start or 0 for span in index]
            strides = [entry.nbytes // math.prod(leaf.shape[: axis + 1]) for axis in range(leaf.ndim)]
            # From the last axis that is split on, a part is contiguous in the file.
            last = max((axis for axis in range(leaf.ndim) if part.shape[axis] != leaf.shape[axis]), default=0)
            runs = notes.stored(part, False)[0].raw().reshape(math.prod(part.shape[:last]), -1)
            first = sum(start * stride for start, stride in zip(corner, strides))
            for place, run in zip(np.ndindex(part.shape[:last]), runs):
                yield first + sum(at * stride for at, stride in zip(place, strides)), run
