"""Marks for tests. Importing this opens the default device, so only test modules do."""

import pytest

import zyxf

needs_kernels = pytest.mark.skipif(zyxf.devices()[0].backend == "numpy", reason="NumPy has no kernels")
