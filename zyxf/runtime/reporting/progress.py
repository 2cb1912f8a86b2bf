"""Shows on a terminal how a long compile, load or save is getting on."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from zyxf.runtime.interface.commands import Launcher

QUIET_SECONDS = 2.0
# Fewer are never worth importing tqdm for.
FEWEST_COUNTED_BYTES = 2**26
_REDRAW_SECONDS = 0.25

Item = TypeVar("Item")


def has_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):
        # It is None, or closed.
        return False


class CompileProgress:
    """The phases of one compile. Their times add up, and nothing is on the screen between them."""

    def __init__(self) -> None:
        self._seconds = 0.0

    @contextlib.contextmanager
    def phase(self, description: str, done: int = 0, total: int | None = None) -> Iterator[None]:
        if not has_terminal():
            yield
            return
        origin, ended = time.monotonic() - self._seconds, threading.Event()
        arguments = description, done, total, origin, ended
        # A driver's compiler does not come back to Python until it has finished.
        painter = threading.Thread(target=_paint, name="zyxf-progress", args=arguments, daemon=True)
        try:
            # Python 3.12 starts no thread once it is exiting.
            with contextlib.suppress(RuntimeError):
                painter.start()
            yield
        finally:
            ended.set()
            if painter.is_alive():
                painter.join()
            self._seconds = time.monotonic() - origin

    def of_first_launches(
        self, launchers: Mapping[str, Launcher], wait: Callable[[], None]
    ) -> dict[str, Launcher]:
        """For a driver that compiles each kernel at its first launch: launchers that wait for that one."""
        launched: set[str] = set()

        def watched(name: str) -> Launcher:
            def launch(groups: int, handles: Sequence[Any], sizes: Sequence[int]) -> None:
                if name in launched:
                    return launchers[name](groups, handles, sizes)
                wait()  # Earlier work is no part of the compile.
                with self.phase("compiling kernels", len(launched), len(launchers)):
                    launchers[name](groups, handles, sizes)
                    wait()
                launched.add(name)

            return launch

        return {name: watched(name) for name in launchers}


def _paint(description: str, done: int, total: int | None, origin: float, ended: threading.Event) -> None:
    quiet = origin + QUIET_SECONDS - time.monotonic()
    if quiet > 0 and ended.wait(quiet):
        return
    # Slow to import, and seldom needed.
    from tqdm import tqdm  # type: ignore[import-untyped, unused-ignore]

    def label() -> str:
        return f"zyxf: {description} ({time.monotonic() - origin:.0f} s)"

    layout = "{desc}" if total is None else "{desc} |{bar:20}| {n}/{total}"
    with tqdm(desc=label(), initial=done, total=total, bar_format=layout, leave=False) as bar:
        while not ended.wait(_REDRAW_SECONDS):
            bar.set_description_str(label())


def counting(description: str, items: Collection[Item], nbytes: Callable[[Item], Any]) -> Iterator[Item]:
    """`items`. A loop over them that takes long shows how many of their bytes it has dealt with."""
    sizes = list(map(nbytes, items)) if has_terminal() else []
    if sum(sizes) < FEWEST_COUNTED_BYTES:
        yield from items
        return
    from tqdm import tqdm  # type: ignore[import-untyped, unused-ignore]

    layout: dict[str, Any] = {"unit": "B", "unit_scale": True, "leave": False, "miniters": 1}
    with tqdm(desc=f"zyxf: {description}", total=sum(sizes), delay=QUIET_SECONDS, **layout) as bar:
        for item, size in zip(items, sizes):
            yield item
            bar.update(size)


@contextlib.contextmanager
def time_bar(description: str, seconds: float) -> Iterator[Callable[[str], None]]:
    """A bar that fills as `seconds` pass. It gives a function that redraws it with a remark."""
    if not has_terminal():
        yield lambda remark: None
        return
    from tqdm import tqdm  # type: ignore[import-untyped, unused-ignore]

    start, layout = time.monotonic(), "{desc} |{bar:20}| {n:.0f}/{total:.0f} s{postfix}"
    with tqdm(desc=f"zyxf: {description}", total=seconds, bar_format=layout, leave=False) as bar:

        def report(remark: str) -> None:
            bar.n = min(time.monotonic() - start, seconds)
            bar.set_postfix_str(remark)

        yield report
