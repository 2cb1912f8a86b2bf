"""`debug.breakpoint`: a prompt at which the variables of traced code have their contents."""

import cmd
import contextlib
import linecache
import pprint
import sys
import traceback
from types import FrameType
from typing import IO, Any, NamedTuple

from zyxf.core import pytree
from zyxf.core.source import is_the_users, user_frame
from zyxf.core.tracing import Tracer, is_live
from zyxf.transforms.effects.callbacks import debug_callback

_CONTEXT_LINES = 5


class _Frame(NamedTuple):
    """A call as it was while it was traced. It has returned by the time that the values exist."""

    place: traceback.FrameSummary
    globals: dict[str, Any]
    locals: dict[str, Any]


def _snapshot(frame: FrameType) -> _Frame:
    place = traceback.FrameSummary(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
    return _Frame(place, frame.f_globals, {} if frame.f_locals is frame.f_globals else dict(frame.f_locals))


def _leaves(value: Any) -> list[Any]:
    # Any object may be in scope, such as a list that holds itself, or one that is half built.
    with contextlib.suppress(Exception):
        return pytree.flatten(value)[0]
    return []


def _filled(value: Any, contents: dict[int, Any]) -> Any:
    if not any(id(leaf) in contents for leaf in _leaves(value)):
        return value
    return pytree.map_leaves(lambda leaf: contents.get(id(leaf), leaf), value)


class _Prompt(cmd.Cmd):
    prompt = "(jdb) "

    def __init__(self, frames: list[_Frame], stdin: IO[str] | None, stdout: IO[str] | None) -> None:
        super().__init__(stdin=stdin, stdout=stdout)
        self.use_rawinput = stdin is None
        self._frames, self._depth = frames, 0

    def _show(self, expression: str, format: Any) -> None:
        frame = self._frames[self._depth]
        try:
            text = format(eval(expression, frame.globals | frame.locals))
        except Exception as error:
            text = f"*** {type(error).__name__}: {error}"
        print(text, file=self.stdout)

    def default(self, line: str) -> None:
        self._show(line, repr)

    def emptyline(self) -> bool:
        return False

    def do_p(self, expression: str) -> None:
        """p expression: print its value."""
        self._show(expression, repr)

    def do_pp(self, expression: str) -> None:
        """pp expression: pretty-print its value."""
        self._show(expression, pprint.pformat)

    def do_list(self, _: str) -> None:
        """l(ist): show the source around this frame's line."""
        place = self._frames[self._depth].place
        here = place.lineno or 0
        print(f"> {place.filename}({here})", file=self.stdout)
        for number in range(max(here - _CONTEXT_LINES, 1), here + _CONTEXT_LINES + 1):
            line = linecache.getline(place.filename, number)
            self.stdout.write(line and ("->  " if number == here else "    ") + line)

    def _move(self, step: int) -> None:
        self._depth = min(max(self._depth + step, 0), len(self._frames) - 1)
        self.do_list("")

    def do_up(self, _: str) -> None:
        """u(p): go to the caller's frame."""
        self._move(1)

    def do_down(self, _: str) -> None:
        """d(own): go back to the frame that this one called."""
        self._move(-1)

    def do_where(self, _: str) -> None:
        """w(here), or bt: show the calls that led here."""
        self.stdout.writelines(traceback.format_list([frame.place for frame in reversed(self._frames)]))

    def do_continue(self, _: str) -> bool:
        """c(ontinue): go on with the program."""
        return True

    def do_quit(self, _: str) -> None:
        """q(uit): end the program."""
        sys.exit(0)

    do_l, do_u, do_d, do_w, do_bt, do_q, do_exit = (
        do_list,
        do_up,
        do_down,
        do_where,
        do_where,
        do_quit,
        do_quit,
    )
    do_c = do_cont = do_EOF = do_continue


def breakpoint(
    *,
    backend: str | None = None,
    filter_frames: bool = True,
    num_frames: int | None = None,
    ordered: bool = False,
    token: Any = None,
    stdin: IO[str] | None = None,
    stdout: IO[str] | None = None,
) -> Any:
    """Stop at a prompt each time that this point is computed, where traced variables show their contents.

    Type an expression, or one of pdb's `p`, `pp`, `l`, `u`, `d`, `w`, `c` and `q`. It cannot step.

    Args:
        backend: None or "cli", the only one.
        filter_frames: Whether to leave out zyxf's own frames.
        num_frames: How many frames to keep, from the innermost. Their arrays all go to the host.
        ordered: Has no effect, since callbacks always keep their order.
        token: Is returned. The breakpoint stops whether or not that is used.
        stdin: Where commands come from, in place of the terminal.
        stdout: Where answers go.
    """
    if backend not in (None, "cli"):
        raise ValueError(f"debug.breakpoint's only backend is 'cli', but got {backend!r}.")
    if num_frames is not None and num_frames < 1:
        raise ValueError(f"debug.breakpoint needs at least one frame, but num_frames is {num_frames}.")
    stack = (
        frame for frame, _ in traceback.walk_stack(user_frame()) if is_the_users(frame) or not filter_frames
    )
    frames = list(map(_snapshot, list(stack)[:num_frames]))
    leaves = (leaf for frame in frames for value in frame.locals.values() for leaf in _leaves(value))
    tracers = {id(leaf): leaf for leaf in leaves if isinstance(leaf, Tracer) and is_live(leaf)}

    def stop(*arrays: Any) -> None:
        contents = dict(zip(tracers, arrays))
        scopes = [{name: _filled(x, contents) for name, x in frame.locals.items()} for frame in frames]
        filled = [frame._replace(locals=scope) for frame, scope in zip(frames, scopes)]
        _Prompt(filled, stdin, stdout).cmdloop("Entering jdb:")

    debug_callback(stop, list(tracers.values()), {})
    return token
