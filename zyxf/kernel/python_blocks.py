"""Python runs a block's body once, to record it. This refuses the bodies for which that would be wrong.

It reads the source of the line that opens the block, so it can say nothing of code that has no file.
"""

import ast
import contextlib
import functools
import linecache
from collections.abc import Iterator

from zyxf.core.source import user_frame
from zyxf.kernel.recorder import Recorder
from zyxf.kernel.values import Value


class PythonBlock:
    """The `for` or the `with` that the user's line opens. Making one refuses a jump out of it."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._frame = recorder, user_frame()
        self._node: ast.For | ast.With | None = None
        if self._frame is not None:
            source = "".join(linecache.getlines(self._frame.f_code.co_filename))
            self._node = _blocks_by_line(source).get(self._frame.f_lineno)
        # In a `for`, a `continue` only ends the recorded step early.
        kinds = (ast.Return, ast.Break, *[ast.Continue] * isinstance(self._node, ast.With))
        for statement in self._node.body if self._node else ():
            for jump in _jumps(statement, kinds):
                raise recorder.error(
                    f"the {type(jump).__name__.lower()} at line {jump.lineno} leaves a block that Python "
                    "runs only once, to record it. Skip steps with k.when, or stop early with k.loop_while."
                )

    def looping(self, steps: Iterator[Value]) -> Iterator[Value]:
        with self.repeating(contextlib.nullcontext()):
            yield from steps

    @contextlib.contextmanager
    def repeating(self, loop: contextlib.AbstractContextManager[None]) -> Iterator[None]:
        """Refuses a Python name that would hand a value from one step to the next."""
        is_read_first: dict[str, bool] = {}
        for name, is_read in _uses(self._node) if self._node else ():
            is_read_first.setdefault(name, is_read)
        before = {name: value for name, value in self._names().items() if is_read_first.get(name)}
        with loop:
            yield
        for name, value in self._names().items():
            if before.get(name, value) is not value:
                raise self._recorder.error(
                    f"the loop reads {name} and then assigns to it, which the next step would not see. "
                    "Make it a k.variable, and change that with += or .set()."
                )

    def _names(self) -> dict[str, object]:
        return dict(self._frame.f_locals) if self._frame else {}


@functools.lru_cache(maxsize=16)
def _blocks_by_line(source: str) -> dict[int, ast.For | ast.With]:
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return {}  # A notebook's cell, or a file that has changed.
    return {
        line: node
        for node in ast.walk(tree)
        if isinstance(node, ast.For | ast.With)
        for line in (node.lineno, *range(node.lineno, node.body[0].lineno))
    }


def _jumps(node: ast.AST, kinds: tuple[type[ast.stmt], ...]) -> Iterator[ast.stmt]:
    if isinstance(node, kinds):
        yield node
    if not isinstance(node, ast.FunctionDef):
        for child in ast.iter_child_nodes(node):
            yield from _jumps(child, (ast.Return,) if isinstance(node, ast.For | ast.While) else kinds)


def _uses(block: ast.For | ast.With) -> Iterator[tuple[str, bool]]:
    """Each name in a step of a loop, and whether it is read there, in the order of evaluation."""

    def visit(node: ast.AST) -> Iterator[tuple[str, bool]]:
        if isinstance(node, ast.Name):
            yield node.id, isinstance(node.ctx, ast.Load)
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            yield node.target.id, True
        if not isinstance(node, ast.FunctionDef | ast.Lambda):
            first = [getattr(node, field) for field in ("value", "iter") if hasattr(node, field)]
            for child in (*first, *getattr(node, "generators", ())):
                yield from visit(child) if isinstance(child, ast.AST) else ()
            for child in ast.iter_child_nodes(node):
                yield from visit(child) if child not in first else ()

    header = [block.target] if isinstance(block, ast.For) else []
    for part in (*header, *block.body):
        yield from visit(part)
