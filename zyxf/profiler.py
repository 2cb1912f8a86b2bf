"""Records kernels, timed by their device, and compiles. Perfetto (ui.perfetto.dev) opens the trace."""

import contextlib
import functools
import gzip
import json
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from zyxf.runtime import timeline
from zyxf.transforms.arguments import name_of

__all__ = [
    "StepTraceAnnotation",
    "TraceAnnotation",
    "annotate_function",
    "start_trace",
    "stop_trace",
    "trace",
]

_lock = threading.Lock()
_folders: list[Path] = []


def start_trace(
    log_dir: os.PathLike | str,
    create_perfetto_link: bool = False,
    create_perfetto_trace: bool = False,
    profiler_options: None = None,
) -> None:
    """Record until `stop_trace`. Meanwhile the host waits for each kernel, so the program is slower.

    What `create_perfetto_trace` asks for always holds: that is the trace's one format.
    """
    if create_perfetto_link or profiler_options is not None:
        raise NotImplementedError(
            "There is no create_perfetto_link or profiler_options. Open the trace at ui.perfetto.dev."
        )
    with _lock:
        if _folders:
            raise RuntimeError(
                f"The profiler is already recording, into {_folders[0]}. Call stop_trace first."
            )
        runs = Path(log_dir, "plugins", "profile")
        runs.mkdir(parents=True, exist_ok=True)
        _folders.append(Path(tempfile.mkdtemp(prefix=time.strftime("%Y_%m_%d_%H_%M_%S_"), dir=runs)))
        timeline.spans = []


def stop_trace() -> None:
    """Write `<log_dir>/plugins/profile/<time>/perfetto_trace.json.gz`."""
    with _lock:
        if not _folders:
            raise RuntimeError("The profiler is not recording. Call start_trace first.")
        folder, spans, timeline.spans = _folders.pop(), timeline.spans, None
    with gzip.open(folder / "perfetto_trace.json.gz", "wt") as file:
        json.dump({"displayTimeUnit": "ns", "traceEvents": _events(spans or [])}, file, default=str)


@contextlib.contextmanager
def trace(
    log_dir: os.PathLike | str,
    create_perfetto_link: bool = False,
    create_perfetto_trace: bool = False,
    profiler_options: None = None,
) -> Iterator[None]:
    """Record a block, as `start_trace` and `stop_trace` would.

    >>> with zyxf.profiler.trace("profiles"):
    ...     step(parameters, batch)
    """
    start_trace(log_dir, create_perfetto_link, create_perfetto_trace, profiler_options)
    try:
        yield
    finally:
        stop_trace()


def _events(spans: Sequence[timeline.Span]) -> list[dict[str, Any]]:
    """In Chrome's trace event format, whose times are microseconds."""
    origin = min((span.start for span in spans), default=0.0)
    tracks = {track: number for number, track in enumerate(dict.fromkeys(span.track for span in spans), 1)}
    names = [
        {"ph": "M", "name": "thread_name", "pid": 1, "tid": number, "args": {"name": track}}
        for track, number in tracks.items()
    ]
    return names + [
        {
            "ph": "X",
            "name": span.name,
            "cat": span.category,
            "pid": 1,
            "tid": tracks[span.track],
            "ts": (span.start - origin) * 1e6,
            "dur": span.duration * 1e6,
            "args": dict(span.details),
        }
        for span in spans
    ]


class TraceAnnotation:
    """Names a block in the trace. The keywords are shown beside it."""

    def __init__(self, name: str, **details: Any) -> None:
        self._new_span = functools.partial(timeline.span, "annotation", name, details=details)

    def __enter__(self) -> "TraceAnnotation":
        self._span = self._new_span()
        self._span.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._span.__exit__(None, None, None)


class StepTraceAnnotation(TraceAnnotation):
    """Names one step of a training loop, as in `StepTraceAnnotation("train", step_num=step)`."""


def annotate_function(
    func: Callable[..., Any], name: str | None = None, **details: Any
) -> Callable[..., Any]:
    """`func`, with each call named in the trace."""

    @functools.wraps(func)
    def annotated(*args: Any, **kwargs: Any) -> Any:
        with TraceAnnotation(name or name_of(func), **details):
            return func(*args, **kwargs)

    return annotated
