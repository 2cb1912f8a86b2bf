import pytest

import zyxf
from tests.marks import needs_nvrtc
from zyxf.errors import DeviceError
from zyxf.lower.plan.steps import Kernel
from zyxf.runtime.process.compile_units import divide_into_units


def kernels_of(sizes):
    return [Kernel(f"k{number}", (), " " * size, 1, 0, 0) for number, size in enumerate(sizes)]


@pytest.mark.parametrize(
    ("sizes", "cores", "count"),
    [([500] * 20, 16, 1), ([500] * 64, 16, 4), ([9000] * 64, 16, 16), ([9000] * 64, 1, 1), ([10**6], 16, 1)],
)
def test_units_follow_the_cores_and_the_source(sizes, cores, count):
    kernels = kernels_of(sizes)
    units = divide_into_units(kernels, cores)
    assert [len(unit) for unit in units] == [len(sizes) // count] * count
    assert {kernel for unit in units for kernel in unit} == set(kernels)


def test_a_large_kernel_has_a_unit_to_itself():
    *small, large = kernels = kernels_of([9000, 9000, 9000, 30000])
    assert divide_into_units(kernels, 2) == [[large], small]


def source(number):
    return f'extern "C" __global__ void store_{number}(int *x) {{ *x = {number}; }}'


@needs_nvrtc
def test_threads_keep_the_order_and_the_callers_cache(tmp_path):
    from zyxf.runtime.cuda.nvrtc import compile_cubins

    with zyxf.config.override("cache_dir", tmp_path):
        cubins = compile_cubins([source(number) for number in range(4)], "sm_90")
    assert [f"store_{number}".encode() in cubin for number, cubin in enumerate(cubins)] == [True] * 4
    assert len(list(tmp_path.glob("*.bin"))) == 4


@needs_nvrtc
def test_an_error_in_one_unit_reaches_the_caller():
    from zyxf.runtime.cuda.nvrtc import compile_cubins

    with pytest.raises(DeviceError, match="undeclared_name"):
        compile_cubins([source(0), source("undeclared_name")], "sm_90")
