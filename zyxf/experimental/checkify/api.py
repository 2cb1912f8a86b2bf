"""`checkify`, and the checks that a function makes."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from zyxf.core import ops, pytree
from zyxf.core.array import ConcreteArray, is_array_like
from zyxf.core.bounds import emit_check
from zyxf.core.pytree import PyTreeDef
from zyxf.core.tracing import is_within_body, to_array, trace_body
from zyxf.experimental.checkify.categories import (
    Categories,
    FailedCheckError,
    OOBError,
    all_checks,
    user_checks,
)
from zyxf.experimental.checkify.discharge import discharge
from zyxf.experimental.checkify.outcomes import Error, Failure, Layout, slots_for, unbatched
from zyxf.graph import dtypes
from zyxf.settings import config
from zyxf.transforms.arguments import FlatFunction, flatten_arrays, name_of, require_callable

Result = TypeVar("Result")


@dataclass(frozen=True)
class _Message:
    template: str
    structure: PyTreeDef

    def __call__(self, *values: Any) -> str:
        args, kwargs = self.structure.unflatten(values)
        return f"{self.template.format(*args, **kwargs)} (`check` failed)"


def check(pred: Any, msg: str, *fmt_args: Any, debug: bool = False, **fmt_kwargs: Any) -> None:
    """Assert that `pred` is true. Within `checkify` a failure goes into its `Error`, and elsewhere it raises.

    Args:
        pred: A boolean scalar, which may be traced.
        msg: The message, as a template for `str.format`.
        *fmt_args: Arrays, or pytrees of them, that the message quotes.
        debug: Whether to act as `debug_check` does.
        **fmt_kwargs: Those that it quotes by name.

    Example:
        >>> from zyxf.experimental import checkify
        >>> checkify.check(jnp.array(2) < 1, "{} is too large", jnp.array(2))
        Traceback (most recent call last):
        zyxf.experimental.checkify.categories.JaxRuntimeError: 2 is too large (`check` failed)
    """
    holds = to_array(pred) if is_array_like(pred) else None
    if holds is None or holds.shape or holds.dtype != dtypes.BOOL:
        given = type(pred).__name__ if holds is None else holds._type
        raise TypeError(
            f"check takes a scalar pred of dtype bool, but got {given}. Reduce it with all or any."
        )
    if not isinstance(msg, str):
        raise TypeError(f"check takes a string as its message, but got {type(msg).__name__}.")
    values, structure = flatten_arrays((fmt_args, fmt_kwargs), "check's (fmt_args, fmt_kwargs)")
    if config.read("debug_checks") or not debug:
        failure = Failure(FailedCheckError, _Message(msg, structure), tuple(slots_for(values)))
        code = ops.cast(ops.eq(holds, False), dtypes.INT32)
        check_error(Error(Layout((failure,), failure.slots), [code, *values]))


def debug_check(pred: Any, msg: str, *fmt_args: Any, **fmt_kwargs: Any) -> None:
    """Like `check`, but it does nothing outside `checkify`, unless the option `debug_checks` is on."""
    check(pred, msg, *fmt_args, debug=True, **fmt_kwargs)


def check_error(error: Error) -> None:
    """Fail as `error` did, if it did. It passes on the error of an inner `checkify` to an outer one."""
    if not isinstance(error, Error):
        raise TypeError(f"check_error takes an Error, but got {type(error).__name__}.")
    if not is_within_body() and all(isinstance(x, ConcreteArray | np.ndarray) for x in error._arrays):
        error.throw()
    elif error._arrays:
        emit_check(error._layout, list(map(ops.stop_gradient, unbatched(error)._arrays)))


def checkify(
    f: Callable[..., Result], errors: Categories = user_checks
) -> Callable[..., tuple[Error, Result]]:
    """Make a function return the first failure of its checks as a value, beside its result.

    The new function is pure, so it never waits for the host. It goes on after a failure.

    Args:
        f: The function. Its arguments reach it as they are, and its result is a pytree of arrays.
        errors: Which checks to make: `user_checks` (calls of `check`), `nan_checks`, `div_checks`,
            `index_checks`, or a union such as `float_checks`, `automatic_checks` and `all_checks`.

    Returns:
        A function that gives `(error, result)`.

    Example:
        >>> from zyxf.experimental import checkify
        >>> def root(x):
        ...     checkify.check(x >= 0, "{} is negative", x)
        ...     return jnp.sqrt(x)
        >>> error, result = zyxf.jit(checkify.checkify(root))(-4.0)
        >>> print(error.get())
        -4.0 is negative (`check` failed)
    """
    require_callable(f, "checkify")
    if not isinstance(errors, set | frozenset) or not errors <= all_checks:
        raise TypeError(f"checkify's errors must be a set such as checkify.user_checks, but got {errors!r}.")
    categories = frozenset(errors)

    @functools.wraps(f, updated=())
    def checked(*args: Any, **kwargs: Any) -> tuple[Error, Result]:
        flat = FlatFunction(lambda: f(*args, **kwargs), pytree.flatten(())[1], name_of(f))
        checks_bounds = OOBError in categories or config.read("debug_bounds")
        with config.override("debug_checks", True), config.override("debug_bounds", checks_bounds):
            graph, captures = trace_body(flat, [], f"checkify({name_of(f)})")
        results, error = discharge(graph, captures, categories)
        return error, flat.result_structure.unflatten(results)

    return checked
