import inspect

from zyxf.graph.nodes import SourceLine


def source_line(function, text=""):
    """The first line of `function` that has `text`."""
    lines, first = inspect.getsourcelines(function)
    number = first + next(n for n, line in enumerate(lines) if text in line)
    return SourceLine(inspect.getsourcefile(function), number)


def line_of(function, text=""):
    return str(source_line(function, text))
