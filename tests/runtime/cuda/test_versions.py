"""Old and new GPUs, drivers and libraries, on a mock driver."""

import importlib.metadata
import json
import re
import sys
from pathlib import Path

import pytest

import zyxf
from tests.marks import needs_nvrtc
from zyxf.runtime.cuda.versions import architecture_for, needs_cuda_12, release

on_a_mock = [
    needs_nvrtc,
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="builds a .so"),
]
SCRIPT = """
import gc, json, warnings
from tests.runtime.cuda import mock_driver
driver = mock_driver.MockDriver({version}, {gpus})
{before}
import zyxf
from zyxf.runtime import discovery
from zyxf.runtime.cuda import nvrtc
discovery._NVIDIA_FILES = ("/",)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    devices = zyxf.devices()
{after}
gc.collect()
print(json.dumps({{
    "devices": [str(device) for device in devices],
    "warnings": " ".join(str(warning.message) for warning in caught),
    "nvrtc": nvrtc.release()[0],
    "called": sorted(driver.called),
    "dependencies": driver.dependencies,
}}))
"""
USE = "mock_driver.use_everything(devices[0])"
WITHOUT_NVRTC_12 = "from zyxf.runtime.cuda import versions; versions._WHEELS['nvrtc'] = ('absent',)"


def marked(test):
    for mark in on_a_mock:
        test = mark(test)
    return test


@pytest.fixture
def machine(python, pocl_alone):
    def run(version, gpus, before="", after=""):
        script = SCRIPT.format(version=version, gpus=gpus, before=before, after=after)
        # NVIDIA's real OpenCL driver must not meet the mock.
        return json.loads(python("-c", script, **pocl_alone).stdout)

    return run


@pytest.fixture
def nvrtc_13():
    """Skips the test unless NVRTC 13 is installed, with bindings of its own version."""
    for package in ("cuda-bindings", "nvidia-cuda-nvrtc"):
        if not any(
            found.version.startswith("13.")
            for found in list(importlib.metadata.distributions(name=package))[:1]
        ):
            pytest.skip(f"needs version 13 of {package}")


@pytest.fixture
def nvrtc_12():
    if not list(importlib.metadata.distributions(name="nvidia-cuda-nvrtc-cu12")):
        pytest.skip("needs NVRTC 12")


@marked
def test_every_call_suits_the_bindings_and_a_driver_for_cuda_12_8(machine, nvrtc_12):
    found = machine(12080, [(9, 0)], after=USE)
    assert (found["devices"], found["warnings"], found["nvrtc"]) == (["cuda:0"], "", 12)
    source = "".join(path.read_text() for path in Path(zyxf.__file__).parent.glob("runtime/cuda/*.py"))
    called = {name.removesuffix("WithFlags") for name in found["called"]}
    assert not set(re.findall(r"driver\.(cu[A-Z]\w+)", source)) - called
    assert set(found["dependencies"]) == {1}


@marked
def test_old_gpus_run_on_nvrtc_12(machine, nvrtc_12):
    found = machine(13000, [(6, 0), (6, 1), (7, 0)], after=USE)
    assert (found["devices"], found["warnings"], found["nvrtc"]) == (["cuda:0", "cuda:1", "cuda:2"], "", 12)
    assert {"cuLaunchKernel", "cuGraphLaunch"} <= set(found["called"])


@marked
def test_a_recent_gpu_and_driver_get_nvrtc_13(machine, nvrtc_13):
    assert machine(13000, [(7, 5)])["nvrtc"] == 13


@marked
@pytest.mark.parametrize(
    "version, gpu, message",
    [
        (13000, (7, 0), r"cannot compile for Mock GPU 0 \(sm_70\). It needs NVRTC 12. Run .*install-cuda"),
        (12090, (9, 0), r"NVRTC is version 13.*needs one from 12.8 to 12.x.* Run .*install-cuda"),
        (12040, (9, 0), r"runs CUDA 12.4, but zyxf needs 12.8. Update the driver"),
        (13000, (99, 0), r"cannot compile for Mock GPU 0 \(sm_990\). Run `pip install -U"),
    ],
)
def test_where_cuda_cannot_work_opencl_is_used_and_the_remedy_given(machine, nvrtc_13, version, gpu, message):
    found = machine(version, [gpu], before=WITHOUT_NVRTC_12)
    assert found["devices"][0] == "opencl:0"
    assert re.search(message, found["warnings"])


@marked
def test_a_gpu_that_is_left_out_does_not_take_the_others_or_their_numbers(machine, nvrtc_13):
    named = "assert discovery.named_device('cuda:1') is discovery.named_device('cuda') is devices[0]"
    found = machine(13000, [(6, 1), (8, 9)], before=WITHOUT_NVRTC_12, after=named)
    assert found["devices"] == ["cuda:1"] and "Mock GPU 0 (sm_61)" in found["warnings"]


def test_a_gpu_gets_the_latest_architecture_that_it_can_run():
    known = [75, 80, 86, 90, 100, 120]
    wanted = {
        (7, 5): "sm_75",
        (8, 9): "sm_86",
        (9, 0): "sm_90a",
        (12, 1): "sm_120",
        (7, 0): None,
        (11, 0): None,
    }
    assert {gpu: architecture_for(gpu, known) for gpu in wanted} == wanted


def test_the_driver_the_bindings_and_each_gpu_can_each_call_for_cuda_12():
    old, new = release(12090), release(13000)
    assert not needs_cuda_12(new, new, [(7, 5), (12, 0)])
    assert needs_cuda_12(old, new, [(9, 0)]) and needs_cuda_12(new, old, [(9, 0)])
    assert needs_cuda_12(new, new, [(9, 0), (7, 0)])
