"""Hears Ctrl-C while the main thread is in a driver, where Python's own handler cannot run.

Python writes the number of each signal to its wakeup file at once, and a thread reads that.
"""

import _signal  # type: ignore[import-not-found]
import contextlib
import os
import signal
import socket
import threading
from collections.abc import Callable


class _Listener:
    def __init__(self) -> None:
        self.tasks: dict[Callable[[], None], None] = {}
        # The wakeup file that this one stands in for, as an event loop's.
        self._replaced = -1
        # The end that the thread reads, and that which Python writes to.
        self.sockets: tuple[socket.socket, ...] = ()
        self._is_installed = False

    def install(self) -> None:
        if not self.sockets:
            reader, writer = socket.socketpair()
            writer.setblocking(False)
            threading.Thread(target=self._listen, args=(reader,), name="zyxf-interrupts", daemon=True).start()
            self.sockets = reader, writer
        own, self._is_installed = self.sockets[1].fileno(), True
        if (replaced := signal.set_wakeup_fd(own, warn_on_full_buffer=False)) != own:
            self._replaced = replaced

    def uninstall(self) -> None:
        if self._is_installed:
            replaced, self._replaced, self._is_installed = self._replaced, -1, False
            # Another file may have taken this one's place since, and its owner may have closed the first.
            if (current := signal.set_wakeup_fd(-1)) == self.sockets[1].fileno():
                current = replaced
            if current != -1:
                with contextlib.suppress(OSError, ValueError):
                    signal.set_wakeup_fd(current)

    def _listen(self, reader: socket.socket) -> None:
        while numbers := reader.recv(64):
            if (replaced := self._replaced) != -1:
                with contextlib.suppress(OSError):
                    os.write(replaced, numbers)
            # A program's own handler may want the work to go on.
            if signal.SIGINT in numbers and _signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                for task in list(self.tasks):
                    task()


_listener = _Listener()


def listen(task: Callable[[], None]) -> None:
    """Until it is forgotten, another thread calls `task` at each Ctrl-C, once the main thread has asked."""
    _listener.tasks[task] = None
    if threading.current_thread() is threading.main_thread():
        # Python 3.12 starts no thread once it is exiting.
        with contextlib.suppress(RuntimeError):
            _listener.install()


def forget(task: Callable[[], None]) -> None:
    _listener.tasks.pop(task, None)
    if not _listener.tasks and threading.current_thread() is threading.main_thread():
        _listener.uninstall()


def _start_afresh() -> None:
    """A child's signals are not its parent's."""
    global _listener
    _listener.uninstall()
    for end in _listener.sockets:
        end.close()
    _listener = _Listener()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
