"""A GPU's own compiler is what these test, so it gets more of them."""

import pytest

from tests.devices import kernel_devices
from tests.lower.render.compiler_bugs.chains import FILLING_COPIES, wrong_chains
from tests.marks import needs_kernels

_BATCH = 24


@needs_kernels
@pytest.mark.slow
@pytest.mark.parametrize("part", range(2))
@pytest.mark.parametrize("copies", [1, FILLING_COPIES])
def test_chains_of_exact_ops_give_numpys_bits(part, copies):
    for device in kernel_devices():
        count = _BATCH * (20 if device.target.has_ptx else 1)
        for first in range(part * count, (part + 1) * count, _BATCH):
            assert wrong_chains(range(first, first + _BATCH), device, copies) == []
