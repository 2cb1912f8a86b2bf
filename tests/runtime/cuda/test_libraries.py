"""Opening and calling cuBLAS and cuSOLVER, on mocks."""

import sys

import numpy as np
import pytest

from tests.marks import needs_nvrtc
from tests.support import assert_close, sample
from zyxf.errors import DeviceError
from zyxf.lower.plan.steps import CusolverCall, Gemm

pytestmark = needs_nvrtc


@pytest.fixture
def opened():
    from tests.runtime.cuda.mock_libraries import host_libraries

    return host_libraries(calls := []), calls


def test_handles_are_on_the_stream_and_deterministic(opened):
    settings = [call for call in opened[1] if isinstance(call, tuple)]
    assert settings == [
        ("set_stream", 7),
        ("set_math_mode", 16),
        ("set_stream", 7),
        ("set_deterministic_mode", 1),
    ]


@pytest.mark.parametrize(("dtype", "transposed"), [("float32", (False, True)), ("float64", (True, False))])
def test_a_matmul_reads_operands_either_way_round(opened, dtype, transposed):
    from zyxf.runtime.cuda.routines import GemmLauncher

    a, b, c = sample((2, 3, 5), dtype), sample((2, 5, 4), dtype, 1), np.full((2, 3, 4), np.nan, dtype)
    stored = [np.ascontiguousarray(x.mT if turned else x) for x, turned in zip((a, b), transposed)]
    launch = GemmLauncher(opened[0], Gemm(2, 3, 4, 5, transposed, dtype, dtype, (0, 0, 16), ()))
    launch(1, [*(x.ctypes.data for x in stored), c.ctypes.data - 16], [])
    assert_close(c, a @ b, 1e-6)


def test_a_long_stack_takes_several_batched_calls(opened, monkeypatch):
    from zyxf.runtime.cuda import routines

    monkeypatch.setattr(routines, "_MOST_MATRICES", 3)
    roots = np.arange(1, 8, dtype=np.float32)[:, None, None] * np.eye(2, dtype=np.float32)
    arrays = roots**2, np.empty_like(roots), np.ones(7, np.int32)
    layout = tuple(x.shape for x in arrays), tuple(x.dtype.name for x in arrays), (0, 0, 0), ()
    launch = routines.RoutineLauncher(opened[0], CusolverCall("potrf", (("batched", True),), 1, *layout))
    launch(1, [x.ctypes.data for x in arrays], [])
    assert (arrays[1] == roots).all() and not arrays[2].any() and opened[1].count("spotrf_batched") == 3


def test_a_routine_of_a_later_release_is_refused(opened):
    from zyxf.runtime.cuda.routines import RoutineLauncher

    with pytest.raises(DeviceError, match="cuSOLVER's sytrf, which needs a later zyxf"):
        RoutineLauncher(opened[0], CusolverCall("sytrf", (), 1, (), (), (), ()))


def test_a_missing_library_is_named_with_the_remedy(monkeypatch):
    from zyxf.runtime.cuda import libraries

    monkeypatch.setitem(sys.modules, "nvmath.bindings.cusolverDn", None)
    with pytest.raises(DeviceError, match=r"calls cuSOLVER, which cannot be loaded \(.*nvmath.*install-cuda"):
        libraries._bindings.__wrapped__(*libraries._CUSOLVER)


@pytest.mark.parametrize(("status", "kind"), [(2, MemoryError), (3, DeviceError)])
def test_a_failure_of_the_library_is_one_of_zyxfs_errors(status, kind):
    from zyxf.runtime.cuda.libraries import as_device_errors

    cusolver = pytest.importorskip("nvmath.bindings.cusolver")
    with pytest.raises(kind, match=cusolver.Status(status).name), as_device_errors():
        cusolver.check_status(status)
