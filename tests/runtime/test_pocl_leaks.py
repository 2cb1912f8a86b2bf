"""What PoCL keeps for discarded programs is bounded, and nothing that it still needs is taken from it."""

import gc
import uuid
from pathlib import Path

import numpy as np
import pytest

import zyxf
from zyxf.runtime import cache, pocl_cache
from zyxf.runtime.discovery import survey


@pytest.fixture
def device():
    for each in survey("opencl").devices:
        if each._compiler._workspace is not None:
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


def test_only_so_many_kernels_are_loaded_for_good(device, monkeypatch, tmp_path):
    monkeypatch.setattr(device._compiler, "_pinned_kernels", 0)
    monkeypatch.setattr("zyxf.runtime.opencl_compiler._MOST_PINNED_KERNELS", 1)
    kernels = dict(new_kernel() for _ in range(3))
    with zyxf.config.override("cache_dir", tmp_path):
        for source in kernels.values():
            device.build_program(source)
    loaded = Path("/proc/self/maps").read_text()
    assert not any(name in loaded for name in list(kernels)[1:])
    assert len(list(tmp_path.glob("*.bin"))) == 1


@pytest.mark.parametrize("twin", ["", "/* The same, once it is preprocessed. */"], ids=["own", "shared"])
def test_a_folder_is_deleted_only_after_the_last_queued_launch(device, monkeypatch, twin):
    import pyopencl as cl

    monkeypatch.setattr(pocl_cache, "_SPARE_PROGRAMS", 1)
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


def test_a_deleted_folder_comes_back_from_the_cache(device, monkeypatch):
    monkeypatch.setattr(pocl_cache, "_SPARE_PROGRAMS", 1)
    monkeypatch.setattr(device._compiler, "_pinned_kernels", 10**6)
    cache.folder().mkdir(mode=0o700, exist_ok=True)
    scale, folder = np.random.default_rng().random(), device._compiler._workspace.path
    function = zyxf.jit(lambda x: x * scale, device=device)
    name = function.lower(1.0).compile().kernels[0].name
    assert function(1.0) == np.float32(scale)
    del function
    build_others(device)
    assert not list(folder.rglob(f"{name}.so"))
    function = zyxf.jit(lambda x: x * scale, device=device)
    function.lower(1.0).compile()
    assert list(folder.rglob(f"{name}.so"))
    assert function(1.0) == np.float32(scale)
