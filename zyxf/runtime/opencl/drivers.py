"""Finds the installed OpenCL drivers, and has the loader load only some of them."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from zyxf.runtime.process.environment import export, exporting

# How the names of those that steer a driver begin.
DRIVER_VARIABLES = ("POCL_", "OCL_ICD_ASSUME", "OPENCL_LAYER", "RUSTICL_", "LP_CL", "CL_CONFIG_")
_LOADER_VARIABLES = ("OCL_ICD_VENDORS", "OCL_ICD_FILENAMES", "OPENCL_VENDOR_PATH", "PYOPENCL_HOME")


class Driver(NamedTuple):
    # As the loader is given it. Empty for all that the loader finds by other means, such as a registry.
    library: str
    # The folder of pyopencl's wheel, if the driver came with that.
    home: str = ""

    @property
    def path(self) -> str:
        return os.path.join(self.home, ".libs", self.library) if self.home else self.library

    def __str__(self) -> str:
        return f"The OpenCL driver {self.path}" if self.library else "The system's OpenCL"


def _libraries(place: Path) -> list[str]:
    libraries = []
    for path in [place] if place.suffix == ".icd" else sorted(place.glob("*.icd")):
        with contextlib.suppress(OSError):
            libraries += os.fsdecode(path.read_bytes()).replace("\0", "").strip().splitlines()[:1]
    return libraries


def pyopencl_home() -> str:
    """Where its loader looks for drivers that came in wheels. Importing pyopencl sets the variable."""
    return os.getenv("PYOPENCL_HOME") or os.path.dirname(sys.modules["pyopencl"].__file__ or "")


def installed_drivers() -> list[Driver]:
    """Those that the loader would load. pyopencl must have been imported."""
    home = pyopencl_home()
    # A loader that conda installed looks in its own environment. A wheel brings its own loader.
    conda = Path(sys.prefix, "etc/OpenCL/vendors")
    is_conda = conda.is_dir() and not Path(home, ".libs").is_dir()
    folder = os.getenv("OPENCL_VENDOR_PATH") or (str(conda) if is_conda else "/etc/OpenCL/vendors")
    chosen = os.getenv("OCL_ICD_VENDORS") or folder
    if chosen.endswith(".icd") and os.sep not in chosen and Path(folder, chosen).exists():
        chosen = os.path.join(folder, chosen)
    is_library = chosen != folder and not chosen.endswith(".icd") and not os.path.isdir(chosen)
    libraries = [*filter(None, os.getenv("OCL_ICD_FILENAMES", "").split(os.pathsep))]
    libraries += [chosen] if is_library else _libraries(Path(chosen))
    bundled = [Driver(library, home) for library in _libraries(Path(home, ".libs"))]
    return list(dict.fromkeys([*map(Driver, libraries), *bundled])) or [Driver("")]


@contextlib.contextmanager
def selecting(drivers: Sequence[Driver]) -> Iterator[dict[str, str]]:
    """An environment in which the loader sees these drivers and no others."""
    environment = dict(os.environ)
    if Driver("") in drivers:
        yield environment
        return
    # It must be absent: an empty one corrupts the loader's heap.
    environment.pop("OCL_ICD_FILENAMES", None)
    with tempfile.TemporaryDirectory(prefix="zyxf-drivers-") as folder:
        for number, driver in enumerate(drivers):
            Path(folder, f"{number:03}.icd").write_bytes(os.fsencode(driver.path) + b"\n")
        yield {**environment, "OCL_ICD_VENDORS": folder, "PYOPENCL_HOME": folder}


@contextlib.contextmanager
def loading(only: Sequence[Driver] | None) -> Iterator[None]:
    """Shows the loader and the drivers what their probes saw. With None, the loader finds them itself.

    It reads its environment once, at the first call, which must be in this block.
    """
    export({name: value for name, value in os.environ.items() if name.startswith(DRIVER_VARIABLES)})
    as_found = contextlib.nullcontext({**os.environ, "PYOPENCL_HOME": pyopencl_home()})
    with (
        as_found if only is None else selecting(only) as environment,
        exporting({name: environment.get(name) for name in _LOADER_VARIABLES}),
    ):
        yield
