"""Shows what a function became, and the values inside it."""

from zyxf.debug.inspection import callback, print
from zyxf.debug.logging_flags import flags
from zyxf.debug.pictures import Page, to_dot, visualize

__all__ = ["Page", "callback", "flags", "print", "to_dot", "visualize"]
