"""What PoCL keeps for discarded programs is bounded, and nothing that it still needs is taken from it."""

import gc
import uuid

import numpy as np
import pytest

import zyxf
from zyxf.runtime.cache import store
from zyxf.runtime.discovery import survey
from zyxf.runtime.opencl.pocl import cache as pocl_cache


@pytest.fixture
def device(monkeypatch):
    for each in survey("opencl").devices:
        if each._compiler._workspace is not None:
            monkeypatch.setattr(pocl_cache, "_SPARE_PROGRAMS", 1)
            # With a fresh count, no program is held for its binary.
            monkeypatch.setattr(each._compiler, "_binaries", type(each._compiler._binaries)())
            return each
    pytest.skip("needs PoCL, in zyxf's folder")


def new_kernel():
    name = f"k{uuid.uuid4().hex}"
    return name, f"__kernel void {name}(__global int* x) {{ x[0] = 7; }}"


def is_on_disk(device, name):
    return any(
        name.encode() in path.read_bytes() for path in device._compiler._workspace.path.glob("*/*/*.bc")
    )


def build_others(device):
    gc.collect()
    for _ in range(3):
        device.build_program(new_kernel()[1])


MANY = """
import sys, zyxf
from zyxf.runtime.opencl.pocl import binaries

binaries._FIRST_PROGRAMS = 1
device = zyxf.devices()[0]
for number in range(int(sys.argv[1])):
    device.build_program(f"__kernel void numbered{number}() {{}}")
print(len({line.split()[5] for line in open("/proc/self/maps") if "numbered" in line}))
"""


@pytest.mark.slow
def test_every_binary_is_saved_and_pocl_can_still_unload_its_kernels(python, pocl_alone, tmp_path):
    variables = {"ZYXF_DEVICE": "opencl", "ZYXF_CACHE_DIR": tmp_path / "cache", **pocl_alone}
    # PoCL keeps the last 128 loaded.
    assert int(python("-c", MANY, "136", **variables).stdout) <= 128
    assert len(list(tmp_path.glob("cache/*.bin"))) == 136
    # Programs that are built from binaries load nothing until they run.
    assert python("-c", MANY, "136", **variables).stdout == "0\n"


@pytest.mark.slow
@pytest.mark.parametrize("twin", ["", "/* The same, once it is preprocessed. */"], ids=["own", "shared"])
def test_a_folder_is_deleted_only_after_the_last_queued_launch(device, twin):
    import pyopencl as cl

    name, source = new_kernel()
    device.build_program(source)
    kernel = cl.Kernel(device.build_program(source + twin), name)
    kernel.set_arg(0, memory := cl.Buffer(device.context, cl.mem_flags.READ_WRITE, 4))
    gate = cl.UserEvent(device.context)
    try:
        cl.enqueue_nd_range_kernel(device.queue, kernel, (1,), (1,), wait_for=[gate])
        del kernel
        build_others(device)
        assert is_on_disk(device, name)
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    cl.enqueue_copy(device.queue, result := np.zeros(1, np.int32), memory)
    assert result == 7
    build_others(device)
    assert not is_on_disk(device, name)


def test_a_deleted_folder_comes_back_from_the_cache(device):
    store.folder().mkdir(mode=0o700, exist_ok=True)
    scale, folder = np.random.default_rng().random(), device._compiler._workspace.path
    function = zyxf.jit(lambda x: x * scale, device=device)
    name = function.lower(1.0).compile().kernels[0].name
    assert function(1.0) == np.float32(scale)
    libraries = set(folder.rglob(f"{name}.so"))
    del function
    build_others(device)
    assert not list(folder.rglob(f"{name}.so"))
    function = zyxf.jit(lambda x: x * scale, device=device)
    function.lower(1.0).compile()
    assert set(folder.rglob(f"{name}.so")) == libraries
    assert function(1.0) == np.float32(scale)
