"""Records kernels, timed by their device, and compiles, as a table and as a trace that Perfetto opens."""

from zyxf.profiler.annotations import StepTraceAnnotation, TraceAnnotation, annotate_function
from zyxf.profiler.recording import start_trace, stop_trace, trace
from zyxf.profiler.summary import Profile

__all__ = [
    "Profile",
    "StepTraceAnnotation",
    "TraceAnnotation",
    "annotate_function",
    "start_trace",
    "stop_trace",
    "trace",
]
