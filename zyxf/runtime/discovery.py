"""Finds devices, and picks the default one."""

import functools
import importlib
import os
import re
import threading
import warnings
from typing import Any, NamedTuple

from zyxf.debug_flags import Flags, Topic
from zyxf.errors import DeviceError
from zyxf.runtime.interface.device import Device
from zyxf.runtime.process import lifetime, world
from zyxf.runtime.reporting import log
from zyxf.settings import config
from zyxf.text import counted

# Each module has `find_devices`, which gives its devices best first, or raises DeviceError with the remedy.
BACKENDS = {
    "cuda": "zyxf.runtime.cuda.device",
    "opencl": "zyxf.runtime.opencl.device",
    "numpy": "zyxf.runtime.host",
}
_PLATFORM_BACKENDS = {
    "cpu": ("opencl", "numpy"),
    "gpu": ("cuda", "opencl"),
    "cuda": ("cuda",),
    "rocm": ("opencl",),
}
# What NVIDIA's driver puts on Linux, in WSL2 and on Windows.
_NVIDIA_FILES = ("/dev/nvidiactl", "/usr/lib/wsl/lib/libcuda.so.1", r"%SystemRoot%\System32\nvcuda.dll")
_XLA_DEVICE_COUNT = re.compile(r"--xla_force_host_platform_device_count=(\d+)")
# The alias turns it on. They are read when a back end is first used, as in JAX.
reads_xla_flags = False
_lock = threading.RLock()
lifetime.finish_before_forks(_lock)


class Survey(NamedTuple):
    devices: list[Device]
    # Why there are none, and what to install.
    problem: str | None


_surveys: dict[str, Survey] = {}


def survey(backend: str) -> Survey:
    """A back end's devices. The first call imports its driver."""
    with _lock:
        if backend not in _surveys:
            try:
                _surveys[backend] = Survey(importlib.import_module(BACKENDS[backend]).find_devices(), None)
            except DeviceError as error:
                _surveys[backend] = Survey([], str(error))
            if reads_xla_flags and (asked := _XLA_DEVICE_COUNT.findall(os.environ.get("XLA_FLAGS", ""))):
                _add_twins(_surveys[backend].devices, "cpu", int(asked[-1]))
        for platform in ("cpu", "gpu"):
            _add_twins(_surveys[backend].devices, platform, config.read_global(f"num_{platform}_devices"))
        return _surveys[backend]


def _add_twins(found: list[Any], platform: str, count: int) -> None:
    """Logical devices on the best of a platform, until it has `count` devices."""
    real = [device for device in found if device.platform == platform] if count > 1 else []
    for _ in range(count - len(real) if real else 0):
        found.append(real[0].twin(max(device.id for device in found) + 1))
        found[-1].original = real[0]


def found_devices() -> list[Device]:
    """The devices of the back ends that have been surveyed so far."""
    with _lock:
        return [device for found in _surveys.values() for device in found.devices]


def _backend_devices(backend: str) -> list[Device]:
    if backend not in BACKENDS:
        raise DeviceError(
            f"Unknown device {backend!r}. Name one of {', '.join(BACKENDS)}; "
            "`python -m zyxf devices` lists those of this machine."
        )
    found, problem = survey(backend)
    if not found:
        raise DeviceError(f"No {backend} device is available: {problem}")
    return found


def named_device(name: str) -> Device:
    backend, colon, index = name.partition(":")
    found = _backend_devices(backend)
    # A GPU keeps CUDA's number for it, even if one before it is left out.
    for device in found:
        if not colon or (index.isdecimal() and int(index) == device.id):
            return device
    raise DeviceError(f"There is no device {name!r}. Name one of: {', '.join(map(str, found))}.")


def _best_device() -> Device:
    if survey("cuda").devices:
        return survey("cuda").devices[0]
    device = (survey("opencl").devices or survey("numpy").devices)[0]
    if any(os.path.exists(os.path.expandvars(file)) for file in _NVIDIA_FILES):
        warnings.warn(f"zyxf is using {device!r}, not CUDA: {survey('cuda').problem}", stacklevel=1)
    if device.backend == "numpy":
        warnings.warn(
            f"zyxf is using NumPy, which compiles nothing: {survey('opencl').problem}", stacklevel=1
        )
    return device


def _first_platform(platforms: str) -> Device:
    """The best device of the first that has one, among JAX's names such as "cuda,cpu"."""
    for platform in platforms.split(","):
        kind = "gpu" if platform == "rocm" else platform
        for backend in _PLATFORM_BACKENDS.get(platform, ()):
            for device in survey(backend).devices:
                if kind in (backend, device.platform):
                    return device
    reason = "zyxf has no back end for TPUs" if platforms == "tpu" else "`python -m zyxf devices` says why"
    raise DeviceError(f"No {platforms} device is available. {reason}.")


@functools.cache
def _choose(name: str | None, platforms: str | None) -> Device:
    if name:
        return _first_platform(name) if name in ("cpu", "gpu") else named_device(name)
    return _first_platform(platforms) if platforms else _best_device()


def default_device() -> Device:
    device = _choose(config.read("device"), config.read("platforms"))
    if Flags.have_been_set:
        show_device(device)
    return device


def show_device(device: Device) -> None:
    """Under the topic `dev`: the back ends that have been looked at, and a device that is in use."""
    if not log.is_due(Topic.dev, device):
        return
    for backend, (found, problem) in list(_surveys.items()):
        listed = (f"{each}  {each.platform}  {each.device_kind}" for each in found)
        log.write(Topic.dev, f"{backend}: {problem or counted(len(found), 'device')}", listed)
    log.write(Topic.dev, f"using {device}, {device.device_kind}", device.facts())


def devices(backend: str | None = None) -> list[Device]:
    """List the devices that zyxf can compute on: after `distributed.initialize`, those of every process.

    Args:
        backend: A back end ("cuda", "opencl" or "numpy") or a platform ("gpu" or "cpu"). None is the default
            device's back end, with that device first.

    Returns:
        A list of `Device` objects. If there would be none, it raises `DeviceError` with the reason.

    Example:
        >>> [str(device) for device in zyxf.devices("numpy")]
        ['numpy:0']
    """
    own = _visible_devices(backend)
    everyone = world.current.devices if world.current else ()
    return list(everyone) if any(device in everyone for device in own) else own


def _visible_devices(backend: str | None) -> list[Device]:
    if backend in ("cpu", "gpu"):
        for name in dict.fromkeys([default_device().backend, *BACKENDS]):
            if found := [device for device in survey(name).devices if device.platform == backend]:
                return found
        raise DeviceError(f"No {backend} device is available. `python -m zyxf devices` says why.")
    if backend is not None:
        return list(_backend_devices(backend))
    default = default_device()
    return sorted(_backend_devices(default.backend), key=lambda device: device is not default)


def local_devices(process_index: int | None = None, backend: str | None = None) -> list[Device]:
    """Those of `devices(backend)` that belong to this process, or to the one with that index."""
    if process_index is not None and process_index not in process_indices(backend):
        count = process_count(backend)
        raise ValueError(f"process_index must be below {count}, the process count, but is {process_index!r}.")
    found = devices(backend)
    return [
        d for d in found if (d.is_addressable if process_index is None else d.process_index == process_index)
    ]


def device_count(backend: str | None = None) -> int:
    """The number of devices that `devices(backend)` lists."""
    return len(devices(backend))


def local_device_count(backend: str | None = None) -> int:
    """The number of devices that `local_devices(backend=backend)` lists."""
    return len(local_devices(backend=backend))


def process_count(backend: str | None = None) -> int:
    """The number of ranks in the job that `distributed.initialize` joined, or else 1."""
    devices(backend)  # Raises for a back end that is not there.
    return world.current.size if world.current else 1


def process_index(backend: str | None = None) -> int:
    """This process's rank in the job that `distributed.initialize` joined, or else 0."""
    return world.current.rank if process_count(backend) > 1 and world.current else 0


def process_indices(backend: str | None = None) -> list[int]:
    """Every rank in the job that `distributed.initialize` joined, or else `[0]`."""
    return list(range(process_count(backend)))


def default_backend() -> str:
    """The default device's platform: "gpu" or "cpu"."""
    return default_device().platform
