"""Lets a library tell which transform is tracing, as it must to keep mutable state from leaking."""

import weakref
from typing import Any

from zyxf.core.tracing import Trace, state


class _Untraced:
    @property
    def main(self) -> "_Untraced":
        return self


_UNTRACED = _Untraced()


def find_top_trace(xs: Any = ()) -> Any:
    """An object that stands for the innermost transform. The arrays `xs` belong to it or to outer ones."""
    # A bare trace is only a block in which constants are computed at once.
    return next((trace for trace in reversed(state.stack) if type(trace) is not Trace), _UNTRACED)


class OpaqueTraceState:
    """Equal to another only if both were taken under the same transform, or both under none."""

    def __init__(self) -> None:
        self._trace = weakref.ref(find_top_trace())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OpaqueTraceState) and self._trace == other._trace

    def __repr__(self) -> str:
        return f"OpaqueTraceState({getattr(self._trace(), 'name', 'no transform')})"


def get_opaque_trace_state(convention: str | None = None) -> OpaqueTraceState:
    """The present `OpaqueTraceState`. `convention` names the library that asks, and all get the same."""
    return OpaqueTraceState()


def trace_state_clean() -> bool:
    """Whether no transform is tracing in this thread."""
    return find_top_trace() is _UNTRACED
