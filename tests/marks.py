"""Marks for tests. Importing this opens the default device, so only test modules do."""

import pytest

import zyxf
from tests.devices import HAS_NVRTC

needs_kernels = pytest.mark.skipif(zyxf.devices()[0].backend == "numpy", reason="NumPy has no kernels")
needs_nvrtc = pytest.mark.skipif(not HAS_NVRTC, reason="needs NVRTC")
