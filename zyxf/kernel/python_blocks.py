"""Python runs a block's body once, to record it. This refuses the bodies for which that would be wrong.

It reads the source of the line that opens the block, so it can say nothing of code that has no file.
"""

import ast
import contextlib
import functools
import linecache
from collections.abc import Iterable, Iterator

from zyxf.core.source import user_frame
from zyxf.kernel.recorder import Recorder
from zyxf.kernel.values import Value

# A block, and the function that it is in.
_Found = tuple[ast.For | ast.With, ast.FunctionDef]


class PythonBlock:
    """The `for` or the `with` that the user's line opens."""

    def __init__(self, recorder: Recorder, is_loop: bool) -> None:
        self._recorder, self._frame = recorder, user_frame()
        # The names that are read after the body, or by its next step, before they are assigned again.
        self._live: set[str] = set()
        if self._frame is not None:
            source = "".join(linecache.getlines(self._frame.f_code.co_filename))
            if found := _blocks_by_line(source).get(self._frame.f_lineno):
                self._inspect(*found, is_loop)

    def _inspect(self, block: ast.For | ast.With, function: ast.FunctionDef, is_loop: bool) -> None:
        # In a `for`, a `continue` only ends the recorded step early.
        kinds = (ast.Return, ast.Break, *[ast.Continue] * isinstance(block, ast.With))
        if jump := next((jump for statement in block.body for jump in _jumps(statement, kinds)), None):
            raise self._recorder.error(
                f"the {type(jump).__name__.lower()} at line {jump.lineno} leaves a block that Python "
                "runs only once, to record it. Skip steps with k.when, or stop early with k.loop_while."
            )
        end = block.end_lineno or block.lineno
        self._live = _read_first(use for use in _uses(function.body) if use[0].lineno > end)
        if is_loop:
            header = [block.target] if isinstance(block, ast.For) else []
            self._live |= _read_first(_uses([*header, *block.body]))

    def iterating(self, steps: Iterator[Value]) -> Iterator[Value]:
        with self.entering(contextlib.nullcontext()):
            yield from steps

    @contextlib.contextmanager
    def entering(self, block: contextlib.AbstractContextManager[None]) -> Iterator[None]:
        before = self._live_values()
        with block:
            yield
        for name, value in self._live_values().items():
            if before.get(name, value) is not value:
                raise self._recorder.error(
                    f"this block assigns to {name}, which a later step or line reads. Python does that "
                    "once, whatever happens on the device. Make it a k.variable, and use += or .set()."
                )

    def _live_values(self) -> dict[str, object]:
        names = self._frame.f_locals if self._frame else {}
        return {name: names[name] for name in sorted(self._live) if name in names}


@functools.lru_cache(maxsize=16)
def _blocks_by_line(source: str) -> dict[int, _Found]:
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return {}  # A notebook's cell, or a file that has changed.
    # An inner function is reached later, and so replaces the one around it.
    return {
        line: (block, function)
        for function in ast.walk(tree)
        if isinstance(function, ast.FunctionDef)
        for block in ast.walk(function)
        if isinstance(block, ast.For | ast.With)
        for line in (block.lineno, *range(block.lineno, block.body[0].lineno))
    }


def _jumps(node: ast.AST, kinds: tuple[type[ast.stmt], ...]) -> Iterator[ast.stmt]:
    if isinstance(node, kinds):
        yield node
    if not isinstance(node, ast.FunctionDef):
        for child in ast.iter_child_nodes(node):
            yield from _jumps(child, (ast.Return,) if isinstance(node, ast.For | ast.While) else kinds)


def _uses(nodes: Iterable[ast.AST]) -> Iterator[tuple[ast.Name, bool]]:
    """Each name, and whether it is read there, in the order of evaluation."""
    for node in nodes:
        if isinstance(node, ast.Name):
            yield node, isinstance(node.ctx, ast.Load)
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            yield node.target, True
        if not isinstance(node, ast.FunctionDef | ast.Lambda):
            first = [
                *getattr(node, "generators", ()),
                getattr(node, "iter", None),
                getattr(node, "value", None),
            ]
            children = list(ast.iter_child_nodes(node))
            yield from _uses(dict.fromkeys([*(child for child in first if child in children), *children]))


def _read_first(uses: Iterable[tuple[ast.Name, bool]]) -> set[str]:
    is_read: dict[str, bool] = {}
    for name, reads in uses:
        is_read.setdefault(name.id, reads)
    return {name for name, reads in is_read.items() if reads}
