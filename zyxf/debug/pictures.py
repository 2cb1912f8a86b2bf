"""`to_dot` and `visualize`. They import what does the work late, so that `import zyxf` stays quick."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Page:
    """The HTML page that `visualize` made. As the last value of a notebook's cell, it shows itself.

    Args:
        path: The file that it was written to, if any.
        html: Its text.
    """

    path: Path | None
    html: str = field(repr=False)

    def _repr_html_(self) -> str:
        from html import escape

        # The frame keeps the page's scripts, styles and ids apart from the notebook's and from other pages'.
        return (
            '<iframe sandbox="allow-scripts" title="A zyxf program" '
            f'style="width: 100%; height: 860px; border: 0" srcdoc="{escape(self.html)}"></iframe>'
        )


def to_dot(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> str:
    """Draw what a function compiles to, for Graphviz: a box for each kernel, with stored values filled.

    Args:
        f: The function. It is not run.
        *args: Its arguments. A `ShapeDtypeStruct` may stand for an array.
        **kwargs: Its keyword arguments.

    Returns:
        Text in the DOT language.

    Example:
        >>> zyxf.debug.to_dot(lambda x: (x * x).sum(), jnp.ones(8)).startswith("digraph")
        True
    """
    from zyxf.debug.drawing.dot import dot_text
    from zyxf.debug.drawing.subject import subject_of

    return dot_text(subject_of(f, args, kwargs, "to_dot"))


def visualize(
    f: Callable[..., Any], /, *args: Any, path: str | os.PathLike[str] | None = None, **kwargs: Any
) -> Page:
    """Make an offline HTML page that shows a function's graphs, its kernels, their times and its memory.

    To time the kernels, `f` is run a few times, or once if it has effects. No argument is donated.

    Args:
        f: The function.
        *args: Its arguments. If one is a `ShapeDtypeStruct`, nothing is timed.
        path: A file to write the page to.
        **kwargs: Its keyword arguments.

    Returns:
        A `Page`, which shows itself in a notebook.

    Example:
        >>> page = zyxf.debug.visualize(lambda x: (x * x).sum(), jnp.ones(8), path="squares.html")
        >>> page.path.name
        'squares.html'
    """
    from zyxf.debug.drawing.subject import subject_of
    from zyxf.debug.page.contents import contents_of
    from zyxf.debug.page.document import document

    file = None if path is None else _writable(path)
    html = document(contents_of(subject_of(f, args, kwargs, "visualize")))
    if file is not None:
        file.write_text(html, encoding="utf-8")
    return Page(file, html)


def _writable(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(
            f"visualize's path must be a string, a Path or None, but is {type(path).__name__}. "
            "If the function has an argument of that name, pass it by position."
        )
    file, refusal = Path(path), f"visualize cannot write to {os.fspath(path)!r}"
    if "\0" in str(file):
        raise ValueError(f"{refusal}: it holds a null character.")
    if file.is_dir() or os.fspath(path).endswith(os.sep):
        raise IsADirectoryError(f"{refusal}: it names a folder. Name a file, such as 'graph.html'.")
    if not file.parent.is_dir():
        raise FileNotFoundError(f"{refusal}: there is no folder {str(file.parent)!r}.")
    if not os.access(file if file.exists() else file.parent, os.W_OK):
        raise PermissionError(f"{refusal}: it is read-only.")
    return file
