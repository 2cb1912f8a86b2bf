"""`debug.callback` and `debug.print`."""

import functools
import string
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from zyxf.transforms.effects.callbacks import debug_callback


def callback(
    callback: Callable[..., Any] | None = None,
    *args: Any,
    ordered: bool = False,
    partitioned: bool = False,
    **kwargs: Any,
) -> Any:
    """Call `callback(*args, **kwargs)` on the contents of traced arrays, each time that they are computed.

    Under derivatives it sees the primal values, and under vmap each lane in turn. What `ordered` and
    `partitioned` ask for always holds: callbacks keep their order, and an array is on one device.
    Given only those options, this returns a function that takes the rest.
    """
    if callback is None:
        return _awaiting_the_rest(_callback, args, kwargs)
    return debug_callback(callback, args, kwargs)


# Within `callback`, its first parameter hides that name.
_callback = callback


def print(
    fmt: str | None = None,
    *args: Any,
    ordered: bool = False,
    partitioned: bool = False,
    skip_format_check: bool = False,
    **kwargs: Any,
) -> Any:
    """Print `fmt.format(*args, **kwargs)` with the contents of traced arrays, as `callback` would.

    >>> zyxf.debug.print("step {}: loss {loss:.3f}", step, loss=loss)
    """
    if fmt is None:
        return _awaiting_the_rest(functools.partial(print, skip_format_check=skip_format_check), args, kwargs)
    if not isinstance(fmt, str):
        raise TypeError(f'debug.print takes a format first, as in print("{{}}", x), but got {fmt!r}.')
    if not skip_format_check:
        _FormatCheck().vformat(fmt, args, kwargs)
    return debug_callback(functools.partial(_write, fmt), args, kwargs)


def _awaiting_the_rest(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if args or kwargs:
        raise TypeError("A debug callback or print with arguments needs its function or format first.")
    return function


def _write(fmt: str, /, *args: Any, **kwargs: Any) -> None:
    sys.stdout.write(fmt.format(*args, **kwargs) + "\n")


class _FormatCheck(string.Formatter):
    """Matches fields with arguments while tracing, when there are no contents to format."""

    def get_field(self, field_name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return super().get_field(field_name.partition(".")[0].partition("[")[0] or "0", args, kwargs)

    def format_field(self, value: Any, format_spec: str) -> str:
        return ""

    def check_unused_args(
        self, used_args: set[int | str], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        if unused := [key for key in (*range(len(args)), *kwargs) if key not in used_args]:
            raise ValueError(
                f"debug.print's format has no field for the arguments {unused}. "
                "Pass a plain string with {} fields, since an f-string is filled in while tracing."
            )
