"""Finds devices, and picks the default one."""

import functools
import importlib
import os
import threading
import warnings
from typing import NamedTuple

from zyxf.errors import DeviceError
from zyxf.runtime.device import Device
from zyxf.settings import config

# Each module has `find_devices`, which gives its devices best first, or raises DeviceError with the remedy.
BACKENDS = {"cuda": "zyxf.runtime.cuda", "opencl": "zyxf.runtime.opencl", "numpy": "zyxf.runtime.host"}
_lock = threading.RLock()


class Survey(NamedTuple):
    devices: list[Device]
    # Why there are none, and what to install.
    problem: str | None


def survey(backend: str) -> Survey:
    with _lock:
        return _survey_once(backend)


@functools.cache
def _survey_once(backend: str) -> Survey:
    try:
        return Survey(importlib.import_module(BACKENDS[backend]).find_devices(), None)
    except DeviceError as error:
        return Survey([], str(error))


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


def _named_device(name: str) -> Device:
    backend, colon, index = name.partition(":")
    found = _backend_devices(backend)
    if colon and not (index.isdecimal() and int(index) < len(found)):
        raise DeviceError(f"There is no device {name!r}. Name one of: {', '.join(map(str, found))}.")
    return found[int(index or 0)]


def _best_device() -> Device:
    if survey("cuda").devices:
        return survey("cuda").devices[0]
    device = (survey("opencl").devices or survey("numpy").devices)[0]
    if os.path.exists("/dev/nvidiactl"):
        warnings.warn(f"zyxf is using {device!r}, not CUDA: {survey('cuda').problem}", stacklevel=1)
    elif device.backend == "numpy":
        warnings.warn(
            f"zyxf is using NumPy, which compiles nothing: {survey('opencl').problem}", stacklevel=1
        )
    return device


@functools.cache
def _choose(name: str | None) -> Device:
    return _named_device(name) if name else _best_device()


def default_device() -> Device:
    return _choose(config.read("device"))


def devices(backend: str | None = None) -> list[Device]:
    """The devices of a back end ("cuda", "opencl", "numpy") or of a platform ("gpu", "cpu").

    With no argument, those of the default device's back end. The default device comes first.
    """
    if backend in ("cpu", "gpu"):
        for name in dict.fromkeys([default_device().backend, *BACKENDS]):
            if found := [device for device in survey(name).devices if device.platform == backend]:
                return found
        raise DeviceError(f"No {backend} device is available. `python -m zyxf devices` says why.")
    if backend is not None:
        return list(_backend_devices(backend))
    default = default_device()
    return sorted(_backend_devices(default.backend), key=lambda device: device is not default)


def default_backend() -> str:
    """The default device's platform: "gpu" or "cpu"."""
    return default_device().platform
