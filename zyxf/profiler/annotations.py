"""Names a user's blocks and functions in a trace."""

import functools
from collections.abc import Callable
from typing import Any

from zyxf.runtime.reporting import timeline
from zyxf.transforms.arguments import name_of


class TraceAnnotation:
    """A context manager that names a block in the profiler's trace. The keywords are shown beside it."""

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
    """Wrap `func` so that each call is named in the profiler's trace, by `name` or else by its own."""

    @functools.wraps(func)
    def annotated(*args: Any, **kwargs: Any) -> Any:
        with TraceAnnotation(name or name_of(func), **details):
            return func(*args, **kwargs)

    return annotated
