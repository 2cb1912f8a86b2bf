import ml_dtypes
import numpy as np
import pytest

from zyxf.tuning.agreement import compare

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize("count", [100, 2**20 + 3], ids=["on the host", "on the device"])
def test_one_wrong_element_is_found(device, count):
    def agrees(actual, expected, dtype=np.float32, others=1):
        arrays = [np.append(np.full(count - 1, others, dtype), dtype(last)) for last in (actual, expected)]
        return compare(*map(device.upload, arrays), np.dtype(dtype), count, 1e-3).agrees

    assert all(agrees(*pair) for pair in [(1.0005, 1), (5e-4, 0), (NAN, NAN), (INF, INF), (1000.5, 1000)])
    assert not any(agrees(*pair) for pair in [(1.01, 1), (NAN, 1), (1, NAN), (INF, 1), (1, INF), (-INF, INF)])
    assert not agrees(2, 1, others=-1e30)
    assert agrees(3, 3, np.int32) and not agrees(100_001, 100_000, np.int32)
    assert not agrees(1.5, 1, ml_dtypes.bfloat16)
