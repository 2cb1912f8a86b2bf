import functools
import ntpath
import warnings
from types import SimpleNamespace

import pytest

import zyxf
from zyxf.errors import DeviceError
from zyxf.runtime import discovery
from zyxf.runtime.host import HostDevice


@pytest.fixture
def machine(monkeypatch):
    """Pretends that the machine has devices of these platforms, whatever it really has."""

    def pretend(cuda=(), opencl=(), nvidia_driver=None):
        surveys = {}
        for backend, platforms in {"cuda": cuda, "opencl": opencl, "numpy": ["cpu"]}.items():
            found = [HostDevice() for _ in platforms]
            for id, (device, platform) in enumerate(zip(found, platforms)):
                vars(device).update(backend=backend, id=id, platform=platform)
            surveys[backend] = discovery.Survey(found, None if found else f"Install {backend}.")
        monkeypatch.setattr(discovery, "_surveys", surveys)
        monkeypatch.setattr(discovery, "_choose", functools.cache(discovery._choose.__wrapped__))
        monkeypatch.setenv("SystemRoot", r"D:\Windows")
        path = SimpleNamespace(exists=lambda path: path == nvidia_driver, expandvars=ntpath.expandvars)
        monkeypatch.setattr(discovery, "os", SimpleNamespace(path=path))

    with zyxf.config.override("device", None):
        yield pretend


def names(devices):
    return [str(device) for device in devices]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "expected", "platform"),
    [
        (None, ["cuda:0", "cuda:1"], "gpu"),
        ("cuda:1", ["cuda:1", "cuda:0"], "gpu"),
        ("opencl", ["opencl:0", "opencl:1"], "gpu"),
        ("opencl:1", ["opencl:1", "opencl:0"], "cpu"),
        ("numpy", ["numpy:0"], "cpu"),
    ],
)
def test_the_device_option_chooses_the_default(machine, name, expected, platform):
    machine(cuda=["gpu", "gpu"], opencl=["gpu", "cpu"], nvidia_driver="/dev/nvidiactl")
    with zyxf.config.override("device", name):
        assert names(zyxf.devices()) == names(zyxf.local_devices()) == expected
        assert zyxf.device_count() == zyxf.local_device_count() == len(expected)
        assert zyxf.default_backend() == platform


def test_devices_by_back_end_and_by_platform(machine):
    machine(cuda=["gpu"], opencl=["gpu", "cpu"])
    assert names(zyxf.devices("gpu")) == ["cuda:0"]
    assert names(zyxf.devices("cpu")) == names(zyxf.local_devices(0, "cpu")) == ["opencl:1"]
    assert zyxf.device_count("opencl") == zyxf.local_device_count("opencl") == 2
    with pytest.raises(ValueError, match="process_index must be below 1"):
        zyxf.local_devices(1)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("tpu", "Unknown device 'tpu'. Name one of cuda, opencl, numpy"),
        ("cuda", "No cuda device is available: Install cuda."),
        *[(f"opencl:{index}", f"no device 'opencl:{index}'.*opencl:0") for index in ("1", "-1", "x", "")],
    ],
)
def test_a_device_that_was_asked_for_and_is_missing_raises(machine, name, message):
    machine(opencl=["cpu"])
    with zyxf.config.override("device", name), pytest.raises(DeviceError, match=message):
        zyxf.numpy.ones(3) + 1


def test_a_missing_platform_raises(machine):
    machine(opencl=["cpu"])
    with pytest.raises(DeviceError, match=r"No gpu device.*python -m zyxf devices"):
        zyxf.devices("gpu")


@pytest.mark.parametrize(
    ("hardware", "default", "remedies"),
    [
        ({"opencl": ["cpu"]}, "opencl:0", []),
        ({}, "numpy:0", ["Install opencl."]),
        ({"opencl": ["gpu"], "nvidia_driver": "/dev/nvidiactl"}, "opencl:0", ["Install cuda."]),
        (
            {"opencl": ["cpu"], "nvidia_driver": "/usr/lib/wsl/lib/libcuda.so.1"},
            "opencl:0",
            ["Install cuda."],
        ),
        (
            {"opencl": ["cpu"], "nvidia_driver": r"D:\Windows\System32\nvcuda.dll"},
            "opencl:0",
            ["Install cuda."],
        ),
    ],
)
def test_settling_for_less_warns_once_with_the_remedy(machine, hardware, default, remedies):
    machine(**hardware)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert names(zyxf.devices()) == names(zyxf.devices()) == [default]
    assert [str(warning.message).split(": ")[-1] for warning in caught] == remedies


def test_the_command_lists_devices_and_marks_the_default(python):
    lines = python("-m", "zyxf", "devices", ZYXF_DEVICE="numpy").stdout.splitlines()
    assert [line.split()[0] for line in lines if line.endswith("(default)")] == ["numpy:0"]
    assert any(line.startswith("opencl:0") for line in lines)


def test_the_command_says_why_a_back_end_is_missing_and_what_to_install(python, tmp_path):
    for package in ("cuda", "pycuda", "pyopencl"):
        (tmp_path / f"{package}.py").write_text(f"raise ImportError('{package} is hidden')")
    script = f"import runpy, sys; sys.path.insert(0, {str(tmp_path)!r}); sys.modules.pop('cuda', None); "
    script += "runpy.run_module('zyxf', run_name='__main__')"
    done = python("-c", script, "devices", ZYXF_DEVICE="cuda", status=1)
    cuda, opencl, numpy = done.stdout.splitlines()
    assert "cuda is hidden" in cuda and "python -m zyxf install-cuda" in cuda
    assert "pyopencl is hidden" in opencl and "pip install pyopencl" in opencl
    assert numpy.startswith("numpy:0")
    assert "ZYXF_DEVICE cannot be met" in done.stderr


def test_importing_and_clearing_caches_open_no_device(python):
    script = """
import sys
import zyxf
zyxf.clear_caches()
print(zyxf.runtime.discovery.found_devices())
print([name for name in ("pyopencl", "pycuda", "cuda.bindings", "jinja2", "scipy") if name in sys.modules])
"""
    assert python("-c", script).stdout == "[]\n[]\n"


def test_there_is_one_process():
    assert (zyxf.process_index(), zyxf.process_count()) == (0, 1)


WITH_A_PLAIN_DICT = """
import os
os.environ = os.environ.copy()
os.environ["POCL_MAX_PTHREAD_COUNT"] = "3"
import zyxf
print(zyxf.jit(lambda x: x + 1)(1), zyxf.devices("opencl")[0].target.compute_units)
"""


def test_the_bundled_driver_is_found_and_steered_after_os_environ_is_replaced(python, pocl_alone):
    done = python("-W", "error", "-c", WITH_A_PLAIN_DICT, ZYXF_DEVICE="opencl", **pocl_alone)
    assert done.stdout == "2 3\n"


def test_jaxs_platforms_choose_the_device_unless_one_is_named(machine):
    machine(opencl=["gpu", "cpu"])

    def chosen(option, value):
        with zyxf.config.override(option, value):
            return str(zyxf.devices()[0])

    assert chosen("jax_platform_name", "cpu") == chosen("jax_platforms", "tpu,cuda,cpu") == "opencl:1"
    assert chosen("jax_default_device", "cpu") == "opencl:1"
    assert chosen("jax_platforms", "gpu") == chosen("jax_platforms", "") == "opencl:0"
    with pytest.raises(DeviceError, match="No cuda device"):
        chosen("jax_platforms", "cuda")
    with zyxf.config.override("device", "numpy"):
        assert chosen("jax_platforms", "gpu") == "numpy:0"


def test_the_environments_description_has_the_versions_and_the_devices(capsys):
    assert zyxf.print_environment_info() is None
    text = zyxf.print_environment_info(return_string=True)
    assert capsys.readouterr().out == text + "\n"
    assert f"zyxf: {zyxf.__version__}" in text and f"{zyxf.devices()[0]}: " in text
