import inspect


def line_of(function, text=""):
    """`file:line` of the first line of `function` that has `text`."""
    lines, first = inspect.getsourcelines(function)
    number = first + next(n for n, line in enumerate(lines) if text in line)
    return f"{inspect.getsourcefile(function)}:{number}"
