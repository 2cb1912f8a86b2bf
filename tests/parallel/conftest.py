import pytest

import zyxf
from tests.parallel.meshes import logical_devices


@pytest.fixture
def devices(host):
    """Eight logical devices on NumPy, which compiles nothing."""
    return logical_devices(zyxf.devices("numpy")[0])


@pytest.fixture
def real_devices():
    """Eight on the device under test."""
    return logical_devices(zyxf.devices()[0])
