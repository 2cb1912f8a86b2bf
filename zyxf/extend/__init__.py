"""What libraries build on: primitives of their own, and traced functions to read."""

from zyxf.extend import backend, core, linear_util

__all__ = ["backend", "core", "linear_util"]
