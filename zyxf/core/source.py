"""Finds the line of the user's code that a node or an error belongs to."""

import contextlib
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from types import FrameType

import numpy as np

from zyxf.graph.nodes import SourceLine
from zyxf.settings import config
from zyxf.text import source_text

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
# A user's `with` enters zyxf's context managers through contextlib, and `np.mean` calls an array's method.
_NOT_THE_USERS = (_PACKAGE, contextlib.__file__, os.path.dirname(np.__file__) + os.sep)
# How often `warn_user` has been called.
warning_count = 0


class _CallSite(SourceLine):
    call: tuple[int, int]


class _Attribution(threading.local):
    line: SourceLine | None = None
    is_backward = False


_attribution = _Attribution()


def user_line() -> SourceLine | None:
    """The line of the node being transformed, or else the innermost caller outside zyxf."""
    line = _attribution.line or _calling_line()
    return line.within("", True) if _attribution.is_backward and line else line


def _calling_line() -> SourceLine | None:
    frame = user_frame()
    if frame is None:
        return None
    if not config.read("debug_checks"):
        return SourceLine(frame.f_code.co_filename, frame.f_lineno)
    site = _CallSite(frame.f_code.co_filename, frame.f_lineno)
    site.call = hash(frame.f_code), frame.f_lasti
    return site


def call_of(line: SourceLine | None) -> object:
    """Equal for nodes that one call in the user's code made. Without `debug_checks`, a line counts as one."""
    return line, getattr(line, "call", None)


def user_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        frame = frame.f_back
    return frame


def is_the_users(frame: FrameType) -> bool:
    return not frame.f_code.co_filename.startswith(_NOT_THE_USERS)


def is_called_by_zyxf(past: tuple[str, ...]) -> bool:
    """Whether the innermost caller outside the modules `past` is a part of zyxf."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_globals.get("__name__") in past:
        frame = frame.f_back
    return frame.f_code.co_filename.startswith(_PACKAGE)


def quoted(line: SourceLine | None) -> str:
    """The text of a line, to end a message with, if its file can be read."""
    text = source_text(*line) if line else ""
    return f"\n    {text}" if text else ""


def warn_user(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the innermost caller outside zyxf."""
    global warning_count
    warning_count += 1
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


@contextlib.contextmanager
def attributed_to(line: SourceLine | None) -> Iterator[None]:
    before, _attribution.line = _attribution.line, line
    try:
        yield
    finally:
        _attribution.line = before


@contextlib.contextmanager
def backward_pass() -> Iterator[None]:
    before, _attribution.is_backward = _attribution.is_backward, True
    try:
        yield
    finally:
        _attribution.is_backward = before
