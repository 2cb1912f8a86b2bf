"""Which frames are a library's own. zyxf hides none from a traceback, but Equinox's messages ask."""

from pathlib import Path
from types import FrameType
from typing import TypeVar

__all__ = ["_exclude_paths", "api_boundary", "include_filename", "include_frame", "register_exclusion"]

Function = TypeVar("Function")

_exclude_paths = [str(Path(__file__).parents[1])]


def register_exclusion(path: str) -> None:
    _exclude_paths.append(path)


def include_filename(filename: str) -> bool:
    return not any(Path(filename).is_relative_to(path) for path in _exclude_paths)


def include_frame(frame: FrameType) -> bool:
    return include_filename(frame.f_code.co_filename)


def api_boundary(fun: Function) -> Function:
    return fun
