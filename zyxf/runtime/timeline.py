"""What happens while the profiler is on."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple


class Span(NamedTuple):
    # "kernel", "compile", "program" or "annotation".
    category: str
    name: str
    # A device's name, or "host".
    track: str
    # In seconds, by `time.perf_counter`.
    start: float
    duration: float
    details: Mapping[str, Any]


# None while the profiler is off.
spans: list[Span] | None = None


def record(category: str, name: str, track: str, duration: float, details: Mapping[str, Any]) -> None:
    """Something that has just ended."""
    if (recorded := spans) is not None:
        recorded.append(Span(category, name, track, time.perf_counter() - duration, duration, details))


@contextlib.contextmanager
def span(
    category: str, name: str, track: str = "host", details: Mapping[str, Any] | None = None
) -> Iterator[None]:
    start = time.perf_counter()
    try:
        yield
    finally:
        record(category, name, track, time.perf_counter() - start, details or {})
