"""The option `check_tracer_leaks`: finds tracers that outlive the function that they were made for.

A tracer is only a handle. The function gets fresh ones, and its results are replaced by fresh ones, so any
other that is still alive afterwards has been stored somewhere.
"""

import gc
from collections.abc import Callable, Iterable
from typing import Any

from zyxf import errors
from zyxf.core import pytree
from zyxf.core.source import attributed_to, quoted
from zyxf.core.tracing import Trace, Tracer, state
from zyxf.settings import config


def call_user(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call the function that the innermost trace is for."""
    with attributed_to(None):
        if not (config.read("check_tracer_leaks") and state.stack) or state.stack[-1].exempt is not None:
            return function(*args, **kwargs)
        trace = state.stack[-1]
        trace.exempt = _alive(trace)
        result = _renewed(trace, function(*_renewed(trace, args), **_renewed(trace, kwargs)))
    exempt(pytree.flatten(result)[0])
    if _strays(trace):
        gc.collect()
        if strays := _strays(trace):
            maker = trace.builder.producers.get(strays[0]._value)
            origin = f"made at {maker.source}" if maker else "an argument"
            raise errors.UnexpectedTracerError(
                f"Leaked trace {trace.name} (called at {trace.began_at}): a traced {strays[0]._type}, which "
                f"was {origin}, is still stored in a global, a list or an attribute. Return it instead."
                f"{quoted(maker.source if maker else None)}"
            )
    return result


def exempt(leaves: Iterable[Any]) -> None:
    """Say that zyxf itself keeps these."""
    for leaf in leaves:
        if isinstance(leaf, Tracer) and leaf._trace.exempt is not None:
            leaf._trace.exempt.append(leaf)


def _alive(trace: Trace) -> list[Tracer]:
    # Another thread's tracer may be half made.
    return [x for x in gc.get_objects() if type(x) is Tracer and getattr(x, "_trace", None) is trace]


def _strays(trace: Trace) -> list[Tracer]:
    known = set(map(id, trace.exempt or ()))
    return [x for x in _alive(trace) if id(x) not in known]


def _renewed(trace: Trace, tree: Any) -> Any:
    leaves, structure = pytree.flatten(tree)
    if not any(map(trace.owns, leaves)):
        return tree
    return structure.unflatten([Tracer(trace, x._value) if trace.owns(x) else x for x in leaves])
