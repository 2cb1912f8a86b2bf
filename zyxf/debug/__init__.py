"""Shows the values inside transformed functions."""

from zyxf.debug.inspection import callback, print

__all__ = ["callback", "print"]
