"""Prints what `python -m zyxf check` finds."""

import contextlib
import importlib.metadata
import platform
import textwrap
from collections.abc import Callable, Iterator, Sequence

from zyxf.check.catalogue import programs_for
from zyxf.check.worker import RATES, outcomes
from zyxf.errors import DeviceError
from zyxf.runtime.discovery import default_device
from zyxf.runtime.driver.device import DriverDevice

_PACKAGES = ("zyxf", "numpy", "pyopencl", "pycuda", "cuda-bindings")


def device_with_kernels() -> DriverDevice:
    device = default_device()
    if not isinstance(device, DriverDevice):
        raise DeviceError(
            f"{device} runs no kernels, so there is nothing to check. "
            "`python -m zyxf devices` lists the other devices, and ZYXF_DEVICE names one."
        )
    return device


def check(names: Sequence[str] = (), open_device: Callable[[], DriverDevice] = device_with_kernels) -> bool:
    """Runs the checks that are named, or else all, and tells whether they passed."""
    device = open_device()
    known = [*programs_for(device.target), RATES]
    if unknown := [name for name in names if name not in known]:
        raise DeviceError(f"{device} has no check named {unknown[0]!r}. Its checks are: {', '.join(known)}.")
    names, failed = names or known, []
    print(f"{device}  {device.platform}  {device.device_kind}", *device.facts(), sep="\n")
    print(", ".join(_versions()), platform.platform(), "", sep="\n", flush=True)
    for name, passed, seconds, remark in outcomes(names, open_device):
        heading = f"{'ok' if passed else 'FAILED':8}{name:24}{seconds:5.1f} s"
        is_brief = passed and name != RATES
        print(
            f"{heading}  {remark}" if is_brief else f"{heading}\n{textwrap.indent(remark, ' ' * 8)}",
            flush=True,
        )
        failed += [name] * (not passed)
    print(f"\n{len(names) - len(failed)} of {len(names)} checks passed on {device}.")
    if failed:
        print(f"FAILED: {', '.join(failed)}.")
        print("Do not trust zyxf's results on this device. Please report all of this output.")
    return not failed


def _versions() -> Iterator[str]:
    yield f"Python {platform.python_version()}"
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            yield f"{package} {importlib.metadata.version(package)}"
