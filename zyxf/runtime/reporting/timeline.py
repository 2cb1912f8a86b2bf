"""What happens while the profiler is on."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from zyxf.debug_flags import Topic
from zyxf.graph.nodes import SourceLine
from zyxf.runtime.reporting import log
from zyxf.runtime.reporting.program import CompiledProgram
from zyxf.text import describe_seconds

DRIVER_PHASE = "the driver's compiler"


class StepRun(NamedTuple):
    """One run of a step of a plan."""

    program: CompiledProgram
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
    # The seconds of each phase of the outermost compile so far, without those of the phases within it.
    phases: dict[str, float] | None = None
    within = 0.0


# None while the profiler is off.
recording: Recording | None = None
_compiling = _Compiling()


def _add(span: Span) -> None:
    if (current := recording) is not None:
        current.spans.append(span)


def record_step(category: str, name: str, seconds: float, run: StepRun, compile_seconds: float = 0) -> None:
    """A launch or a copy that has just ended. A driver may have compiled the kernel just before."""
    start = time.perf_counter() - seconds
    _add(Span(category, name, str(run.program.device), start, seconds, {}, run))
    if compile_seconds:
        details = {"phase": DRIVER_PHASE, "own seconds": compile_seconds}
        _add(
            Span("compile", DRIVER_PHASE, _thread_track(), start - compile_seconds, compile_seconds, details)
        )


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
        _add(
            Span(category, name, track or _thread_track(), start, time.perf_counter() - start, details or {})
        )


@contextlib.contextmanager
def compile_phase(phase: str, program: str | None = None) -> Iterator[None]:
    """Phases nest, and each has as its "own seconds" those that none within it took."""
    if recording is None and not log.is_on(Topic.compile):
        yield
        return
    outer, outer_within, start = _compiling.phases, _compiling.within, time.perf_counter()
    phases = _compiling.phases = {} if outer is None or program else outer
    _compiling.within = 0.0
    try:
        yield
    finally:
        seconds = time.perf_counter() - start
        own = seconds - _compiling.within
        _compiling.phases, _compiling.within = outer, outer_within + seconds
        phases[phase] = phases.get(phase, 0) + own
        details = {"phase": phase, "own seconds": own}
        name = f"{phase} {program}" if program else phase
        _add(Span("compile", name, _thread_track(), start, seconds, details))
        if phases is not outer and log.is_on(Topic.compile):
            parts = (f"{describe_seconds(phases[each]):>9}  {each}" for each in phases if each != phase)
            log.write(Topic.compile, f"{name}: {describe_seconds(seconds)}", parts)
