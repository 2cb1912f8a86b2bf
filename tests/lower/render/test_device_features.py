"""Templates that use OpenCL's float16 conversions or its subgroups give the results of those that do not."""

import dataclasses
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import zyxf
from tests.devices import SMALL_GPU, gpu_shaped
from tests.lower.harness import assert_same_bits, plan_of
from zyxf.check.program import whole
from zyxf.runtime.opencl.device import OpenCLDevice


def compiled_with(function, *arguments, **features):
    device = OpenCLDevice(gpu_shaped().handle, 0, dataclasses.replace(SMALL_GPU, **features))
    return zyxf.jit(function, device=device).lower(*arguments).compile()


def test_float16_conversions_have_the_same_bits():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        # Every float16, every tie between two, and the float32s on either side of those.
        words = np.arange(2**20, dtype=np.uint32) << 12
        floats = np.concatenate([words - 1, words, words + 1]).view(np.float32)
        expected = halves.astype(np.float32), floats.astype(np.float16)

    def convert(halves, floats):
        return halves.astype(np.float32), floats.astype(np.float16)

    native, portable = (compiled_with(convert, halves, floats, has_float16=has) for has in (True, False))
    assert "vload_half" in native.as_text() and "vstore_half_rte" in native.as_text()
    assert "_half" not in portable.as_text()
    (widened, rounded), (_, rounded_by_hand) = native(halves, floats), portable(halves, floats)
    with np.errstate(all="ignore"):
        assert_same_bits(np.asarray(widened), expected[0])
        assert_same_bits(np.asarray(rounded), expected[1])
    assert rounded.tobytes() == rounded_by_hand.tobytes()


def sums(x, counts):
    return x - x.sum(1, keepdims=True), x.max(1), counts.sum(1), (x - x.max(1, keepdims=True)).sum(1)


SUMMED = [*whole((3, 4099)), *whole((2, 1500), dtype=np.int32)]


def test_only_a_target_with_subgroups_is_given_them():
    for has in (True, False):
        kernels = plan_of(sums, *SUMMED, target=dataclasses.replace(SMALL_GPU, has_subgroups=has)).kernels
        assert any("sub_group_reduce_add" in kernel.source for kernel in kernels) == has


def test_sums_by_subgroups():
    if "cl_khr_subgroups" not in gpu_shaped().handle.extensions.split():
        pytest.skip("the OpenCL driver has no subgroups")
    for actual, expected in zip(compiled_with(sums, *SUMMED, has_subgroups=True)(*SUMMED), sums(*SUMMED)):
        assert_array_equal(actual, expected)


# Subgroups that no driver here has: interleaved, of unequal sizes, and led by their last members.
_ODD_SUBGROUPS = """
#define get_num_sub_groups() 5u
#define get_sub_group_id() (get_local_id(0) % 5)
#define get_sub_group_local_id() ((get_local_size(0) - 1 - get_local_id(0)) / 5)
#define sub_group_reduce_add(x) ({ \\
    barrier(CLK_LOCAL_MEM_FENCE); offered[get_local_id(0)] = x; barrier(CLK_LOCAL_MEM_FENCE); \\
    float sum = 0; \\
    for (int at = get_sub_group_id(); at < get_local_size(0); at += 5) sum += offered[at]; \\
    sum; })
"""


def test_sums_assume_nothing_of_a_subgroups_size_or_members(monkeypatch):
    build = OpenCLDevice.build_program

    def build_with_odd_subgroups(device, source):
        source = re.sub(r"__local \w+ shared_total0\[", r"__local float offered[256]; \g<0>", source)
        # Under another name, so that it is built as OpenCL C 1.2.
        return build(device, (_ODD_SUBGROUPS + source).replace("sub_group", "odd_group"))

    monkeypatch.setattr(OpenCLDevice, "build_program", build_with_odd_subgroups)
    for actual, expected in zip(compiled_with(sums, *SUMMED, has_subgroups=True)(*SUMMED), sums(*SUMMED)):
        assert_array_equal(actual, expected)
