"""Runs kernels on the tensor cores where there are any, and compiles them elsewhere."""

import dataclasses
import functools

import numpy as np
import pytest

import zyxf
from tests.devices import HAS_NVRTC
from tests.only_compiled import note_only_compiled
from tests.support import sample
from zyxf.lower.plan.steps import program_source
from zyxf.lower.target import MMA, WGMMA

UNITS = {unit.name: unit for unit in (MMA, WGMMA)}


def compile_only(kernels, unit, capability=(8, 0)):
    """For a machine that cannot run the matrix instruction `unit`. The test will not count as passed."""
    if not HAS_NVRTC:
        pytest.skip("It needs tensor cores to run, or NVRTC to compile.")
    from zyxf.runtime.cuda.nvrtc import compile_cubin

    assert compile_cubin(
        program_source(kernels), "sm_90a" if unit == "wgmma" else "sm_{}{}".format(*capability)
    )
    note_only_compiled(f"an NVIDIA GPU with {unit}")


@functools.cache
def device_with(unit, capability=None):
    """The GPU with another matrix instruction, and so few units that modest sizes get large tiles."""
    default = zyxf.devices()[0]
    device = type(default)(*([default.id] if default.backend == "cuda" else [default.handle, default.id]))
    device.target = dataclasses.replace(
        device.target,
        matrix_unit=UNITS[unit],
        capability=capability or device.target.capability,
        compute_units=2,
    )
    return device


def whole_numbers(shape, dtype, seed):
    return sample(shape, np.int8, seed).astype(dtype)


def close_in_16_bits(actual, wanted):
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(wanted))
    actual, wanted = np.nan_to_num(actual), np.nan_to_num(wanted)
    assert np.linalg.norm(actual - wanted) <= 0.015 * np.linalg.norm(wanted)
    assert np.abs(actual - wanted).max() <= 0.05 * np.abs(wanted).max()
