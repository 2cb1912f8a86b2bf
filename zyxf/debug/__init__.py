"""Shows what a function became, and the values inside it."""

from zyxf.debug.breakpoints import breakpoint
from zyxf.debug.inspection import callback, print
from zyxf.debug.logging_flags import flags
from zyxf.debug.pictures import Page, to_dot, visualize
from zyxf.debug.shardings import inspect_array_sharding, visualize_array_sharding, visualize_sharding

__all__ = [
    "Page",
    "breakpoint",
    "callback",
    "flags",
    "inspect_array_sharding",
    "print",
    "to_dot",
    "visualize",
    "visualize_array_sharding",
    "visualize_sharding",
]
