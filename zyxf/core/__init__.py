"""Arrays, pytrees, tracing, and applying a primitive."""

from zyxf.core.tracing import Tracer

__all__ = ["Tracer"]
