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
    """Start the profiler, where a `with trace(...)` block does not fit. It takes the same arguments.

    It returns a `Profile`, which `stop_trace` fills in.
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
    """Stop the profiler, print its table, and write its trace under the `log_dir` of `start_trace`."""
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
    """Profile a block: time each kernel on its device, and each compile.

    At the end it prints a table, and writes `<log_dir>/plugins/profile/<time>/perfetto_trace.json.gz`, which
    Perfetto opens. Meanwhile the host waits for each kernel, so the program is slower.

    Args:
        log_dir: The folder to write in. It is made if it is missing.
        create_perfetto_link: Not supported, so it must be False.
        create_perfetto_trace: Has no effect, since that is the trace's one format.
        profiler_options: Not supported, so it must be None.

    Yields:
        A `Profile`, which is filled in when the block ends.

    Example:
        >>> step = zyxf.jit(lambda x: jnp.tanh(x).sum())
        >>> with zyxf.profiler.trace("profiles") as profile:
        ...     y = step(jnp.ones(100))
        Kernels: ...
        Trace: .../perfetto_trace.json.gz
        >>> profile.kernels[0].calls
        1
    """
    profile = start_trace(log_dir, create_perfetto_link, create_perfetto_trace, profiler_options)
    try:
        yield profile
    finally:
        stop_trace()
