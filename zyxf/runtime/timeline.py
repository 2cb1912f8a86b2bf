"""What happens while the profiler is on."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from zyxf.debug_flags import Topic
from zyxf.graph.nodes import SourceLine
from zyxf.runtime import log
from zyxf.runtime.program import Program
from zyxf.text import describe_seconds


class StepRun(NamedTuple):
    """One run of a step of a plan."""

    program: Program
    # The step's place in `walk_steps` of the plan.
    position: int
    sizes: Mapping[str, int]
    # The line that called the program.
    caller: SourceLine | None


class Span(NamedTuple):
    # "kernel", "copy", "compile", "program" or "annotation".
    category: str
    name: str
    # A device's name, or a thread's.
    track: str
    # In seconds, by `time.perf_counter`.
    start: float
    duration: float
    details: Mapping[str, Any]
    run: StepRun | None = None


class Recording(NamedTuple):
    spans: list[Span]
    # Gives the user's line that is running.
    find_line: Callable[[], SourceLine | None]


class _Compiling(threading.local):
    # The seconds of each stage of the outermost compile so far, without those of the stages within it.
    stages: dict[str, float] | None = None
    within = 0.0


# None while the profiler is off.
recording: Recording | None = None
_compiling = _Compiling()


def record(
    category: str,
    name: str,
    track: str | None,
    duration: float,
    details: Mapping[str, Any],
    run: StepRun | None = None,
) -> None:
    """Something that has just ended. With no `track`, it ran in this thread."""
    if (current := recording) is not None:
        start = time.perf_counter() - duration
        current.spans.append(Span(category, name, track or _thread_track(), start, duration, details, run))


def record_late_compile(seconds: float, kernel_seconds: float) -> None:
    """What a driver took to compile a kernel at its first launch, which has just ended."""
    if (current := recording) is not None:
        stage, start = "the driver's compiler", time.perf_counter() - kernel_seconds - seconds
        details = {"stage": stage, "own seconds": seconds}
        current.spans.append(Span("compile", stage, _thread_track(), start, seconds, details))


def _thread_track() -> str:
    return f"host: {threading.current_thread().name}"


@contextlib.contextmanager
def span(
    category: str, name: str, track: str | None = None, details: Mapping[str, Any] | None = None
) -> Iterator[None]:
    start = time.perf_counter()
    try:
        yield
    finally:
        record(category, name, track, time.perf_counter() - start, details or {})


@contextlib.contextmanager
def compile_stage(stage: str, program: str | None = None) -> Iterator[None]:
    """Stages nest, and each has as its "own seconds" those that none within it took."""
    if recording is None and not log.is_on(Topic.compile):
        yield
        return
    outer, outer_within, start = _compiling.stages, _compiling.within, time.perf_counter()
    stages = _compiling.stages = {} if outer is None or program else outer
    _compiling.within = 0.0
    try:
        yield
    finally:
        seconds = time.perf_counter() - start
        own = seconds - _compiling.within
        _compiling.stages, _compiling.within = outer, outer_within + seconds
        stages[stage] = stages.get(stage, 0) + own
        details = {"stage": stage, "own seconds": own}
        name = f"{stage} {program}" if program else stage
        record("compile", name, None, seconds, details)
        if stages is not outer and log.is_on(Topic.compile):
            parts = (f"{describe_seconds(stages[each]):>9}  {each}" for each in stages if each != stage)
            log.write(Topic.compile, f"{name}: {describe_seconds(seconds)}", parts)
