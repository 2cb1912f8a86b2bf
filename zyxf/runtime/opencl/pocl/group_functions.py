"""Calls a kernel that PoCL has compiled, without PoCL.

PoCL links each kernel into a library of its own, with a function that runs one group.
"""

import _ctypes
import ctypes
import functools
import operator
import re
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from zyxf.lower.plan.steps import Kernel

# That function is no part of PoCL's interface, so it is used only in versions known to have it.
_KNOWN_VERSIONS = re.compile(r"PoCL [3-7]\.")
# Each library takes several of the mappings that a process may have.
_MOST_LOADED = 2048
# No kernel reads these: the counts of groups, the offsets and the group's sizes. The rest is for `printf`.
_GRID = (ctypes.c_size_t * 32)(1, 1, 1, 0, 0, 0, 1, 1, 1)
_FIRST = ctypes.c_size_t(0)


class GroupFunction:
    """A `Launcher` whose groups have ended when it returns."""

    # Until a library is loaded, it does nothing.
    unload: Callable[[], Any] = tuple
    # No Python runs here: a Ctrl-C that arrived within a finaliser would be printed and then ignored.
    __del__: Any = property(operator.attrgetter("unload"))

    def __init__(self, folder: Path, kernel: Kernel) -> None:
        """`folder` is the program's, in PoCL's cache."""
        self._folder, self._name = folder, kernel.name
        # Once it is loaded, this runs one group on `arguments`: the buffers' addresses, and then the sizes.
        self.run: Any = None
        count = kernel.buffer_count + kernel.size_count
        self.arguments = (ctypes.c_int64 * count)()
        start = ctypes.addressof(self.arguments)
        self._addresses = (ctypes.c_void_p * count)(*range(start, start + 8 * count, 8))

    def load(self) -> bool:
        """False until the kernel has been launched, which is when PoCL compiles it."""
        if self.run is None and len(_loaded) < _MOST_LOADED:
            for path in self._folder.glob(f"{self._name}/1-1-1*/{self._name}.so"):
                library = ctypes.CDLL(str(path))
                self.unload = functools.partial(_ctypes.dlclose, library._handle)
                function = library[f"_pocl_kernel_{self._name}_workgroup"]
                self.run = functools.partial(function, self._addresses, _GRID, _FIRST, _FIRST, _FIRST)
                # This keeps the GIL. Given up after every group, it could take long to get back.
                self._run_briefly = ctypes.cast(function, ctypes.PYFUNCTYPE(None))
                _loaded.add(self)
                break
        return self.run is not None

    def __call__(self, groups: int, handles: Sequence[Any], sizes: Sequence[int]) -> None:
        self.arguments[:] = [*(handle.address for handle in handles), *sizes]
        if groups == 1:
            return self.run()
        for group in map(ctypes.c_size_t, range(groups)):
            self._run_briefly(self._addresses, _GRID, group, _FIRST, _FIRST)


_loaded: weakref.WeakSet[GroupFunction] = weakref.WeakSet()


def has_group_functions(platform: Any) -> bool:
    return bool(_KNOWN_VERSIONS.search(platform.version)) and ctypes.sizeof(ctypes.c_void_p) == 8


def needs_no_driver(kernel: Kernel) -> bool:
    """PoCL provides local memory, and steps over a user's division by zero."""
    return kernel.group_size == 1 and not kernel.name.startswith("user_") and "__local" not in kernel.source
