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
    """Call a Python function on the contents of traced arrays, each time that they are computed.

    Under a derivative it sees the primal values, and under `vmap` each batch element in turn.

    Args:
        callback: Called as `callback(*args, **kwargs)`. Its result is ignored.
        *args: Pytrees. Their arrays are passed with their contents, and other leaves as they are.
        ordered: Has no effect, since callbacks always keep their order.
        partitioned: Has no effect, since an array is whole on one device.
        **kwargs: More pytrees.

    Returns:
        None. Given only the options, it returns a function that takes the rest.

    Example:
        >>> seen = []
        >>> zyxf.jit(lambda x: zyxf.debug.callback(lambda y: seen.append(int(y)), x + 1))(2)
        >>> seen
        [3]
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
    """Print the contents of traced arrays, each time that they are computed.

    Python's own `print` runs once, while tracing, when there are no contents. Under a derivative this prints
    the primal values, and under `vmap` each batch element in turn.

    Args:
        fmt: A string for `str.format`. It must not be an f-string, which would be filled in while tracing.
        *args: The values of its numbered fields.
        ordered: Has no effect, since prints always keep their order.
        partitioned: Has no effect, since an array is whole on one device.
        skip_format_check: Whether to skip checking, while tracing, that the fields and the values match.
        **kwargs: The values of its named fields.

    Returns:
        None. Given only the options, it returns a function that takes the rest.

    Example:
        >>> @zyxf.jit
        ... def loss(x):
        ...     total = (x * x).sum()
        ...     zyxf.debug.print("x is {}, and the loss {total:.1f}", x, total=total)
        ...     return total
        >>> value = loss(jnp.array([1.0, 2.0]))
        x is [1. 2.], and the loss 5.0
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
