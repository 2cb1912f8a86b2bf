"""Devices with planted faults. The check's own process opens them, so they are in a module of their own."""

import ctypes
import dataclasses
import re
import time

from tests.devices import SMALL_GPU
from zyxf.runtime.discovery import survey
from zyxf.runtime.opencl.device import OpenCLDevice


class FaultyDevice(OpenCLDevice):
    """What it does to a program depends on the template of its first kernel."""

    def load(self, kernels):
        template = kernels[0].name
        if template.startswith("cumulative"):
            ctypes.string_at(0)
        if template.startswith("sort"):
            time.sleep(600)
        if template.startswith("transpose"):
            kernels = [edited(kernels[0], r"(out0\[[^;]*\] = )", r"\g<1>1 + ")]
        if template.startswith("horizontal"):
            kernels = [edited(kernels[0], "out0", "not C")]
        return super().load(kernels)


def edited(kernel, pattern, replacement):
    return dataclasses.replace(kernel, definition=re.sub(pattern, replacement, kernel.definition))


def open_device():
    return FaultyDevice(survey("opencl").devices[0].handle, 0, SMALL_GPU)
