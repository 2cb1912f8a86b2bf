"""Kernels of your own: written once with a builder for every device, or as templates of source."""

from zyxf.kernel.builder import Builder
from zyxf.kernel.calling import Kernel
from zyxf.kernel.defining import define
from zyxf.kernel.patterns import register
from zyxf.kernel.templating import from_template
from zyxf.lower.ir.verifier import InvalidKernel

__all__ = [
    "Builder",
    "InvalidKernel",
    "Kernel",
    "define",
    "from_template",
    "register",
]
