import numpy as np
import pytest

import zyxf
from zyxf.runtime.opencl.pocl import warming


@pytest.mark.slow
def test_helpers_compile_a_new_plans_last_kernels_once(tmp_path, monkeypatch):
    device = zyxf.devices()[0]
    if not (device.backend == "opencl" and device.compiles_at_first_launch and device.shares_host_memory):
        pytest.skip("the default device is not PoCL's CPU")
    helpers = []
    monkeypatch.setattr(
        "zyxf.runtime.opencl.compiler.start_helpers",
        lambda *job: helpers.extend(warming.start_helpers(*job)),
    )
    monkeypatch.setattr(warming, "KERNELS_PER_PROCESS", 1)
    monkeypatch.setattr(warming, "usable_cores", lambda: 2)
    # Only the helpers write to `tmp_path`, and nothing counts as compiled by an earlier process.
    monkeypatch.setattr(device._compiler, "_workspace", None)
    monkeypatch.setenv("POCL_CACHE_DIR", str(tmp_path))
    x = np.arange(300 * 300, dtype=np.int32).reshape(300, 300) % 7
    for _ in range(2):
        compiled = zyxf.jit(lambda x: x.cumsum(0).cumsum(1).max(0)).lower(x).compile()
        np.testing.assert_array_equal(compiled(x), x.cumsum(0).cumsum(1).max(0))
    (helper,) = helpers
    helper.join()
    in_cache = {path.stem for path in tmp_path.rglob("*.so")}
    assert compiled.kernels[-1].name in in_cache and compiled.kernels[0].name not in in_cache
