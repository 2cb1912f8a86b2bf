import os
import shutil
import tempfile
from unittest import mock

import pytest

pytest_plugins = ["tests.only_compiled", "tests.overheads"]

# JAX is the oracle. It stays on the CPU, so that it leaves the GPU and its memory to zyxf.
os.environ.setdefault("JAX_PLATFORMS", "cpu")


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        help="run the tests on cuda, opencl or numpy, with an optional :index; "
        "or on gpu-shaped, which is OpenCL with a GPU's kernels even on a CPU",
    )


def pytest_configure(config):
    if "ZYXF_CACHE_DIR" not in os.environ:
        folder = os.environ["ZYXF_CACHE_DIR"] = tempfile.mkdtemp(prefix="zyxf-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))

    import zyxf
    from tests.devices import gpu_shaped

    device = config.getoption("device")
    if device == "gpu-shaped":
        zyxf.config.update("device", str(gpu_shaped()))
    elif device:
        os.environ["ZYXF_DEVICE"] = device
        zyxf.config.update("device", device)
    if zyxf.devices()[0].backend != "numpy" and zyxf.devices()[0].target.matrix_unit:
        # The oracles multiply in full float32. The tests of TF32 ask for it.
        os.environ["ZYXF_DEFAULT_MATMUL_PRECISION"] = "highest"
        zyxf.config.update("default_matmul_precision", "highest")


def pytest_runtest_setup(item):
    if item.get_closest_marker("huge") and os.environ.get("ZYXF_TEST_HUGE") != "1":
        pytest.skip("It runs only with ZYXF_TEST_HUGE=1.")


@pytest.fixture(autouse=True)
def no_cached_plans_for_patched_code(request):
    """A plan's key covers lowering's files, and not what a test puts in place of their constants."""
    if "monkeypatch" not in request.fixturenames:
        yield
        return
    with mock.patch("zyxf.runtime.cache.plans.plan_key", lambda *arguments: None):
        yield


@pytest.fixture
def stepped_loops(monkeypatch):
    """No group runs a whole loop, so that small programs show how a plan runs its own."""
    from zyxf.lower.legalise import legaliser
    from zyxf.lower.loops.groups.choosing import Verdict

    monkeypatch.setattr(legaliser, "choose_level", lambda *arguments: Verdict(None, ""))


@pytest.fixture
def host():
    """`device_put`, with NumPy as the default device: for sweeps whose loops are not worth a compile each."""
    import zyxf

    with zyxf.config.override("device", "numpy"):
        yield zyxf.device_put


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A test is skipped if zyxf refuses it for a limit that the real device has."""
    import zyxf
    from tests.devices import lacks_float64

    try:
        return (yield)
    except zyxf.errors.DeviceError as error:
        if "has no float64" in str(error) and lacks_float64():
            pytest.skip("The device has no float64.")
        if str(error).startswith("llvmpipe stopped"):
            pytest.skip("Its loops are too long for llvmpipe.")
        raise
