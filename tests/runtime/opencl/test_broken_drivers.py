"""A broken OpenCL driver is passed over with its cause, and neither ends the process nor hides another."""

import os
import select
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import zyxf
from zyxf.runtime.cache import store
from zyxf.runtime.discovery import survey
from zyxf.runtime.opencl import probe_results
from zyxf.runtime.opencl.drivers import Driver
from zyxf.runtime.opencl.probe_results import ProbeResult, probe_result

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the fake drivers are Linux libraries")
COMPUTE = "import zyxf; print(zyxf.devices()[0].backend, zyxf.jit(lambda x: x + 1)(1))"


@pytest.fixture
def fake_driver(tmp_path):
    """Installs a library that runs some C as it is loaded, in a folder for OCL_ICD_VENDORS."""

    def install(statement):
        if shutil.which("cc") is None:
            pytest.skip("there is no C compiler")
        library = tmp_path / "libfake.so"
        source = "".join(f"#include <{name}.h>\n" for name in ("signal", "stdio", "stdlib", "unistd"))
        source += f"__attribute__((constructor)) void on_load() {{ {statement} }}"
        subprocess.run(
            ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source.encode(), check=True
        )
        (tmp_path / "0-fake.icd").write_text(f"{library}\n")
        return Driver(str(library))

    survey("opencl")  # It imports pyopencl.
    return install


@pytest.mark.slow
def test_a_driver_that_crashes_does_not_hide_one_that_works(python, fake_driver, pocl_alone):
    fake_driver("abort();")
    done = python("-c", COMPUTE, ZYXF_DEVICE="opencl", **pocl_alone)
    assert done.stdout == "opencl 2\n"
    assert "libfake.so is passed over: it crashed (Aborted) while loading" in done.stderr
    listing = python("-m", "zyxf", "devices", **pocl_alone)
    assert "opencl:0" in listing.stdout and "libfake.so is passed over" in listing.stderr


@pytest.mark.slow
def test_pocl_without_a_linker(python, pocl_alone):
    done = python("-c", COMPUTE, PATH=os.devnull, CUDA_VISIBLE_DEVICES="", **pocl_alone)
    assert done.stdout == "numpy 2\n" and "needs the linker `ld`" in done.stderr
    done = python("-c", COMPUTE, PATH=os.devnull, ZYXF_DEVICE="opencl", status=1, **pocl_alone)
    assert "DeviceError: No opencl device" in done.stderr and "needs the linker `ld`" in done.stderr


@pytest.mark.slow
def test_a_driver_whose_builds_fail(python, pocl_alone):
    flags = {"POCL_EXTRA_BUILD_FLAGS": "-Dprobe=+"}
    done = python("-c", COMPUTE, ZYXF_DEVICE="opencl", status=1, **flags, **pocl_alone)
    assert "DeviceError: No opencl device" in done.stderr
    assert "cannot run a kernel" in done.stderr and "expected identifier" in done.stderr


def test_a_compiler_that_does_not_know_the_cpu(fake_driver):
    result = probe_result(fake_driver("""fputs("error: unknown target CPU 'generic'", stderr); abort();"""))
    assert not result.is_safe and "does not know this CPU" in result.faults[0]


def test_a_library_that_is_missing(tmp_path):
    survey("opencl")
    result = probe_result(Driver(str(tmp_path / "libgone.so")))
    assert not result.is_safe and "No such file" in result.faults[0]


def test_a_library_with_no_platform(fake_driver):
    result = probe_result(fake_driver(""))
    assert result.is_safe and result.is_idle and result.faults[0].endswith("lists no platform.")


@pytest.mark.slow
def test_a_driver_that_hangs(fake_driver, monkeypatch):
    monkeypatch.setattr(probe_results, "PROBE_SECONDS", 5)
    result = probe_result(fake_driver("pause();"))
    assert not result.is_safe and "stopped answering while loading" in result.faults[0]


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL", "SIGSEGV"])
def test_a_probe_that_is_stopped_from_outside_leaves_no_verdict(fake_driver, tmp_path, name):
    with zyxf.config.override("cache_dir", tmp_path / "cache"):
        result = probe_result(fake_driver(f"signal({name}, SIG_DFL); raise({name});"))
    is_crash = name == "SIGSEGV"
    assert not result.is_safe and ("crashed" if is_crash else "stopped from outside") in result.faults[0]
    assert len(list(tmp_path.glob("cache/*.verdict"))) == is_crash


PROBING = """
import os, signal, sys
# So that only this process and its children are signalled.
os.setsid()
from zyxf.runtime.opencl.drivers import Driver
from zyxf.runtime.opencl.probe_results import probe_result

signal.signal(signal.SIGINT, signal.default_int_handler if sys.argv[2:] else lambda *arguments: None)
print(probe_result(Driver(sys.argv[1])).faults[0])
"""


def test_a_ctrl_c_that_the_program_handles_does_not_reach_the_probe(python, fake_driver):
    driver = fake_driver("killpg(getppid(), SIGINT);")
    assert python("-c", PROBING, driver.path).stdout.endswith("lists no platform.\n")


@pytest.mark.parametrize("number, forks", [(signal.SIGINT, True), (signal.SIGKILL, False)])
def test_a_probe_ends_with_the_wait_for_it(python, fake_driver, tmp_path, number, forks):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as held:
        driver = fake_driver(
            f'int parent = getppid(); fopen("{pipe}", "w"); '
            f"if (!{int(forks)} || fork()) kill(parent, {int(number)}); sleep(60); _exit(0);"
        )
        python("-c", PROBING, driver.path, "raises", status=-number, TMPDIR=tmp_path)
        # The pipe ends when the last process that has it open does.
        assert select.select([held], [], [], 30)[0]


def test_verdicts_are_kept_until_the_driver_changes_or_a_fault_is_old(tmp_path, monkeypatch):
    probes, faults, age = [], [], 10**6

    def probe(driver):
        probes.append(driver)
        return ProbeResult(not faults, [], faults, False, time.time() - age), False

    def probes_after_asking_twice():
        probes.clear()
        assert (
            probe_result(Driver(str(library))).faults == probe_result(Driver(str(library))).faults == faults
        )
        return len(probes)

    monkeypatch.setattr(probe_results, "_probe", probe)
    (library := tmp_path / "lib.so").write_text("1")
    assert probes_after_asking_twice() == 1
    library.write_text("22")
    faults = ["It crashed."]
    assert probes_after_asking_twice() == 2
    age = 0
    assert probes_after_asking_twice() == 1


def test_the_committed_verdict_still_loads():
    entry = Path(__file__).with_name("driver_entry_version_1.verdict").read_bytes()
    expected = ProbeResult(True, ["GPU 1"], ["It cannot run a kernel."], False, 1.5e9)
    assert ProbeResult.from_json(store.decode(entry, store.PROBE_RESULT)) == expected
