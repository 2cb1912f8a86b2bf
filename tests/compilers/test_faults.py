import dataclasses
from types import SimpleNamespace

import pytest

from tests.compilers import faults
from tests.compilers.back_ends import BACK_ENDS
from tests.marks import needs_nvrtc
from zyxf.lower.plan.steps import Kernel

pytestmark = needs_nvrtc
TURING = BACK_ENDS["sm_75"]
SOURCE = """extern "C" __global__ void swap(int* x) {
    __shared__ int held[256];
    held[threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    x[threadIdx.x] = held[threadIdx.x ^ 1];
}"""
SWAP = Kernel("swap", (), SOURCE, 256, 1, 0)


def test_local_memory_counts_what_is_declared_and_what_a_launch_asks_for():
    fitting = dataclasses.replace(SWAP, dynamic_local_bytes=63 * 1024)
    assert faults.examine(TURING, [fitting]) == ([], 65_536, 0)
    (fault,), _, _ = faults.examine(TURING, [dataclasses.replace(SWAP, dynamic_local_bytes=64 * 1024)])
    assert fault == "swap takes 66,560 bytes of local memory, and there are 65,536."


@pytest.mark.parametrize("limit, words", [(0, "spilling: planted spills"), (10**6, "was not reported")])
def test_a_spill_fails_the_check_and_so_does_a_check_that_sees_none(monkeypatch, limit, words):
    plan = SimpleNamespace(kernels=[faults.planted(TURING.target)["spills"]])
    monkeypatch.setattr(faults, "graphs_for", lambda target: [("spilling", None)])
    monkeypatch.setattr(faults, "lower", lambda graph, target: plan)
    monkeypatch.setattr(faults, "MOST_SCRATCH_BYTES", limit)
    (fault,) = faults.check("sm_75")[1]
    assert words in fault
