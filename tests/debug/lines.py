import inspect

import pytest

import zyxf
from zyxf.graph.nodes import SourceLine

needs_kernels = pytest.mark.skipif(zyxf.devices()[0].backend == "numpy", reason="NumPy has no kernels")


def source_line(function, text=""):
    """The first line of `function` that has `text`."""
    lines, first = inspect.getsourcelines(function)
    number = first + next(n for n, line in enumerate(lines) if text in line)
    return SourceLine(inspect.getsourcefile(function), number)


def line_of(function, text=""):
    return str(source_line(function, text))
