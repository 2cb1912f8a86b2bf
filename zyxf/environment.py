"""Describes the installation, for a bug report."""

import platform
from importlib import metadata

from zyxf.release import __version__
from zyxf.runtime.discovery import BACKENDS, process_count, survey

_PACKAGES = ("numpy", "scipy", "ml_dtypes", "pyopencl", "pycuda")


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def print_environment_info(return_string: bool = False) -> str | None:
    """Print the versions of zyxf and its libraries, and the devices. `return_string` returns that instead."""
    lines = [f"zyxf: {__version__}", *(f"{package}: {_version(package)}" for package in _PACKAGES)]
    lines += [f"python: {platform.python_version()}", f"platform: {platform.platform()}"]
    for backend in BACKENDS:
        devices, problem = survey(backend)
        lines += [f"{device}: {device.device_kind}, driver {device.driver_version}" for device in devices]
        lines += [] if devices else [f"{backend}: unavailable: {problem}"]
    text = "\n".join([*lines, f"processes: {process_count()}"])
    if return_string:
        return text
    print(text)
    return None
