"""Shows what a function became, and the values inside it."""

from zyxf.debug.inspection import callback, print
from zyxf.debug.logging_flags import flags

__all__ = ["callback", "flags", "print"]
