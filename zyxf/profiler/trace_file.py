"""Writes a recording in Chrome's trace event format, whose times are microseconds."""

import gzip
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from zyxf.profiler.measures import Measure


def write_trace(path: Path, measures: Sequence[Measure]) -> None:
    origin = min((measure.span.start for measure in measures), default=0.0)
    tracks = dict.fromkeys(measure.span.track for measure in measures)
    numbers = {track: number for number, track in enumerate(tracks, 1)}
    names = [
        {"ph": "M", "name": "thread_name", "pid": 1, "tid": number, "args": {"name": track}}
        for track, number in numbers.items()
    ]
    events = [_event(measure, numbers[measure.span.track], origin) for measure in measures]
    with gzip.open(path, "wt", compresslevel=6) as file:
        file.write(json.dumps({"displayTimeUnit": "ns", "traceEvents": names + events}))


def _event(measure: Measure, track: int, origin: float) -> dict[str, Any]:
    span, (lines, scope, is_backward), nbytes, flops, *_ = measure
    details = {name: _plain(detail) for name, detail in span.details.items()}
    if span.run is not None:
        details |= {"program": span.run.program.name, "lines": ", ".join(map(str, lines))}
        details |= {"scope": scope} if scope else {}
        details |= {"pass": "backward"} if is_backward else {}
        details |= {name: n for name, n in (("bytes", nbytes), ("flops", flops)) if n is not None}
    place = {"pid": 1, "tid": track, "ts": (span.start - origin) * 1e6, "dur": span.duration * 1e6}
    return {"ph": "X", "name": str(span.name), "cat": span.category, **place, "args": details}


def _plain(detail: Any) -> Any:
    """JSON has no NaN or infinity, and a user's annotation may hold anything."""
    is_finite = isinstance(detail, float) and detail - detail == 0
    return detail if is_finite or isinstance(detail, int | str) else str(detail)
