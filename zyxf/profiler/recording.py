"""Starts and stops the profiler."""

import contextlib
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from zyxf.core.source import user_line
from zyxf.profiler.measures import measured
from zyxf.profiler.summary import Profile
from zyxf.profiler.trace_file import write_trace
from zyxf.runtime.reporting import timeline

_lock = threading.Lock()
_running: list[Profile] = []


def start_trace(
    log_dir: os.PathLike | str,
    create_perfetto_link: bool = False,
    create_perfetto_trace: bool = False,
    profiler_options: None = None,
) -> Profile:
    """Record until `stop_trace`, which fills in the profile that this returns.

    Meanwhile the host waits for each kernel, so the program is slower. What `create_perfetto_trace` asks for
    always holds: that is the trace's one format.
    """
    if create_perfetto_link or profiler_options is not None:
        raise NotImplementedError(
            "There is no create_perfetto_link or profiler_options. Open the trace at ui.perfetto.dev."
        )
    with _lock:
        if _running:
            raise RuntimeError(
                f"The profiler is already recording, into {_running[0].path.parent}. Call stop_trace first."
            )
        runs = Path(log_dir, "plugins", "profile").absolute()
        runs.mkdir(parents=True, exist_ok=True)
        folder = tempfile.mkdtemp(prefix=time.strftime("%Y_%m_%d_%H_%M_%S_"), dir=runs)
        _running.append(Profile(Path(folder, "perfetto_trace.json.gz")))
        timeline.recording = timeline.Recording([], user_line)
        return _running[0]


def stop_trace() -> None:
    """Print the table, and write `<log_dir>/plugins/profile/<time>/perfetto_trace.json.gz`."""
    with _lock:
        if not _running or timeline.recording is None:
            raise RuntimeError("The profiler is not recording. Call start_trace first.")
        profile, spans, timeline.recording = _running.pop(), timeline.recording.spans, None
    measures = measured(spans[:])
    profile.add(measures)
    write_trace(profile.path, measures)
    print(profile)


@contextlib.contextmanager
def trace(
    log_dir: os.PathLike | str,
    create_perfetto_link: bool = False,
    create_perfetto_trace: bool = False,
    profiler_options: None = None,
) -> Iterator[Profile]:
    """Record a block, as `start_trace` and `stop_trace` would.

    >>> with zyxf.profiler.trace("profiles") as profile:
    ...     step(parameters, batch)
    >>> profile.kernels[0].line
    """
    profile = start_trace(log_dir, create_perfetto_link, create_perfetto_trace, profiler_options)
    try:
        yield profile
    finally:
        stop_trace()
