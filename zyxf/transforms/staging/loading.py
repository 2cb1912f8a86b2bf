"""`load_compiled`. It imports the loader only when called, so that `import zyxf` stays quick."""

import os
from pathlib import Path

from zyxf.runtime.interface.device import Device
from zyxf.transforms.staging.stages import Compiled


def load_compiled(path: str | os.PathLike[str], device: Device | None = None) -> Compiled:
    """Load a program that `Compiled.save` wrote. Neither its Python source nor tracing is needed.

    The file holds kernels that will be run, so trust it as you would a shared library.

    Args:
        path: The file.
        device: The device to build it for, or None for the default one.

    Returns:
        A `stages.Compiled`, to be called with the arguments that were not static.
    """
    # Imported late, so that `import zyxf` stays quick.
    from zyxf.transforms.staging.loaded import Loaded

    if device is not None and not isinstance(device, Device):
        raise TypeError(f"load_compiled's device must be one of zyxf.devices(), but is {device!r}.")
    return Loaded(Path(path), device)
