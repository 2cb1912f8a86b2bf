"""Short cumulative ops, which fuse; running counts of bools; and a GPU's scan in vectors."""

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import CPU, H100
from tests.lower.harness import check_kernels, plan_of
from zyxf import lax
from zyxf.check.program import whole
from zyxf.lower.target import Target


def test_short_axes():
    def running(x, half):
        x = x.at[3, 2, 4].set(np.nan)
        return (
            x.cumsum(2),
            lax.cummax(x, 1, reverse=True),
            (x % 3).cumprod(1),
            half.cumsum(1),
            (x > 0).cumsum(2),
        )

    check_kernels(running, *whole((37, 5, 16)), *whole((9, 7), dtype=np.float16), tolerance=0)


@pytest.mark.parametrize("target", [CPU, H100], ids=["cpu", "gpu"])
def test_a_short_one_fuses_with_the_steps_around_it(target):
    x = zyxf.ShapeDtypeStruct((100_000, 8), np.float32)
    assert len(plan_of(lambda x: jnp.tanh((x * 2).cumsum(1)) + x, x, target=target).kernels) == 1


def test_a_loop_with_a_short_one_is_one_kernel():
    def loop(x):
        return lax.fori_loop(0, 20, lambda _, y: y.cumsum(1) % 5 + x, x)

    (x,) = whole((301, 6))
    check_kernels(loop, x, tolerance=0)
    assert len(plan_of(loop, x).steps) == 1


def test_running_counts_and_compaction():
    def counts(x):
        return (x > 2).cumsum(1), (x < 0).cumsum(1, np.int8), jnp.nonzero(x > 7, size=5000, fill_value=-1)

    check_kernels(counts, *whole((3, 22_003)))


def test_a_gpu_compacts_with_no_sort_and_no_count_for_each_element():
    size = 2**22
    plan = plan_of(lambda x: jnp.nonzero(x > 1, size=size // 8), zyxf.ShapeDtypeStruct((size,), np.float32))
    assert not any("sort" in kernel.name for kernel in plan.kernels)
    assert max(slot.nbytes for slot in plan.slots if slot.home == "arena") <= size


def test_rows_of_whole_vectors():
    check_kernels(lambda x: (x.cumsum(1), lax.cummin(x.astype(np.int8), 1)), *whole((3, 1332)), tolerance=0)


@pytest.fixture
def waiting_groups(monkeypatch):
    """PoCL also finishes each group that it has started."""
    monkeypatch.setattr(Target, "can_wait_for_groups", property(lambda target: target.is_gpu))


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((2, 2**21 + 9004), np.float32),
        pytest.param((3, 20_001), np.int8, marks=pytest.mark.slow),
        pytest.param((1, 2**20 + 9002), np.int64, marks=pytest.mark.slow),
        pytest.param((2, 20_001), np.float64, marks=pytest.mark.slow),
    ],
)
def test_a_single_pass(waiting_groups, shape, dtype):
    x = np.random.default_rng(0).integers(-3, 4, shape).astype(dtype)
    with zyxf.enable_x64():
        check_kernels(lambda x: (lax.cumsum(x, 1), lax.cummin(x[:, ::-1] * 2, 1)), x, tolerance=0)


def test_a_single_pass_reads_and_writes_each_element_once():
    plan = plan_of(jnp.cumsum, zyxf.ShapeDtypeStruct((2**24,), np.float32))
    assert [kernel.name.split("_")[0] for kernel in plan.kernels] == ["clear", "cumulative"]
