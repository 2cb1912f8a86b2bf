"""The PoCL that comes with zyxf compiles for a model that fits the CPU, whatever its LLVM detects."""

import pytest

from zyxf.runtime.opencl.pocl.cpu import fitting_model

AVX2 = {"avx2", "fma", "f16c", "bmi1", "bmi2", "abm", "movbe"}

MISNAMED = """
import sys
import numpy as np
import zyxf
from zyxf.runtime.opencl import compiler
from zyxf.runtime.opencl.pocl import cpu

def misname_then_correct(device):
    cpu.set_model(device, sys.argv[1])
    return cpu.correct_cpu(device)

compiler.correct_cpu = misname_then_correct
x = np.random.default_rng().normal(size=4096).astype(np.float32)
# A new constant, so that no cache holds the program.
np.testing.assert_allclose(zyxf.jit(lambda y: zyxf.numpy.arctan(y * x[0]))(x), np.arctan(x * x[0]), 1e-5)
print(cpu.is_bundled(zyxf.devices()[0].handle))
"""


@pytest.mark.parametrize(
    ("detected", "has_avx512", "features", "expected"),
    [
        ("znver3", False, AVX2, "znver3"),
        ("sapphirerapids", True, AVX2, "sapphirerapids"),
        ("znver3", True, AVX2, "skylake-avx512"),
        ("generic", True, AVX2, "skylake-avx512"),
        ("generic", False, AVX2, "haswell"),
        ("tigerlake", False, AVX2, "haswell"),
        ("generic", False, AVX2 - {"fma"}, "generic"),
    ],
)
def test_the_model_fits_the_features(detected, has_avx512, features, expected):
    assert fitting_model(detected, has_avx512, features) == expected


@pytest.mark.slow
@pytest.mark.parametrize("detected", ["generic", "znver3"])
def test_a_misnamed_cpu_runs_library_functions(python, pocl_alone, detected):
    assert python("-c", MISNAMED, detected, ZYXF_DEVICE="opencl", **pocl_alone).stdout == "True\n"
