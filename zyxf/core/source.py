"""Finds the user's line that zyxf is working for."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from types import FrameType

from zyxf.graph.nodes import SourceLine

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class _Attribution(threading.local):
    line: SourceLine | None = None


_attribution = _Attribution()


def user_line() -> SourceLine | None:
    """The line of the node being transformed, or else the innermost caller outside zyxf."""
    if _attribution.line is not None:
        return _attribution.line
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return None if frame is None else SourceLine(frame.f_code.co_filename, frame.f_lineno)


def user_stack_level() -> int:
    """The `stacklevel` at which the caller's warning points at the innermost caller outside zyxf."""
    frame, level = sys._getframe(1), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    return level


@contextlib.contextmanager
def attributed_to(line: SourceLine | None) -> Iterator[None]:
    before, _attribution.line = _attribution.line, line
    try:
        yield
    finally:
        _attribution.line = before
