"""Times work on a CUDA stream by the GPU's clock."""

from collections.abc import Callable
from typing import Any

from cuda.bindings import driver

from zyxf.lower.plan.steps import Kernel
from zyxf.runtime.cuda.launch import checked
from zyxf.runtime.interface.commands import Launcher

DELAY_KERNEL = Kernel(
    name="delay",
    preamble=(),
    definition="""\
extern "C" __global__ void delay(long long cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) {}
}
""",
    group_size=1,
    buffer_count=0,
    size_count=1,
)
# About 0.1 ms, which is longer than the host takes to queue a launch and two events.
_DELAY_CYCLES = 200_000


def time_on_stream(queue_work: Callable[[], Any], stream: int, delay: Launcher) -> float:
    """The GPU is kept busy meanwhile. An idle one would pass the first event, and then wait for the host."""
    start, end = (checked(driver.cuEventCreate(0)) for _ in range(2))
    try:
        delay(1, [], [_DELAY_CYCLES])
        checked(driver.cuEventRecord(start, stream))
        queue_work()
        checked(driver.cuEventRecord(end, stream))
        checked(driver.cuEventSynchronize(end))
        return checked(driver.cuEventElapsedTime(start, end)) / 1000
    finally:
        driver.cuEventDestroy(start)
        driver.cuEventDestroy(end)
