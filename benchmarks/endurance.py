"""`python -m benchmarks.endurance` follows a process's memory over many steps and discarded functions.

It reads Linux's /proc. A GPU's own memory is not resident, so the pool's total is shown beside it.
"""

import argparse
import gc
import mmap
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import zyxf
import zyxf.numpy as jnp

_REPORTS = 5


def _follow(title: str, count: int, step: Callable[[int], Any]) -> None:
    device: Any = zyxf.devices()[0]
    print(f"{title:>12}{'resident MiB':>14}{'pool KiB':>10}{'objects':>10}{'CPU s':>8}")
    start = time.process_time()
    for number in range(1, count + 1):
        result = step(number)
        if number % max(count // _REPORTS, 1) == 0:
            zyxf.block_until_ready(result)
            gc.collect()
            resident = int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
            pooled = 0 if device.backend == "numpy" else device.pool.held_bytes
            objects, seconds = len(gc.get_objects()), time.process_time() - start
            print(
                f"{number:12}{resident / 2**20:14.1f}{pooled // 1024:10}{objects:10}{seconds:8.1f}",
                flush=True,
            )


def training(steps: int) -> None:
    """It never waits between reports, so the driver's queue counts too."""

    def loss(w: Any, x: Any) -> Any:
        return jnp.mean(jnp.tanh(x @ w) ** 2)

    update = zyxf.jit(lambda w, x: w - 0.01 * zyxf.grad(loss)(w, x), donate_argnums=0)
    w, x = jnp.ones((64, 64)) / 64, jnp.ones((256, 64))

    def step(number: int) -> Any:
        nonlocal w
        w = update(w, x)
        return w

    _follow("steps", steps, step)


def discarding(functions: int, distinct: int) -> None:
    x = jnp.ones(1024)

    def step(number: int) -> Any:
        captured, scale = jnp.ones(1024), 2.0 + number % distinct
        function = zyxf.jit(lambda x: x * scale + captured)
        # The second call binds kernels, or records them.
        return function(function(x))

    _follow("functions", functions, step)


def _main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--functions", type=int, default=2_000)
    parser.add_argument("--distinct", type=int, default=10, help="how many different kernels they have")
    options = parser.parse_args()
    print(f"On {zyxf.devices()[0]!r}")
    training(options.steps)
    discarding(options.functions, options.distinct)


if __name__ == "__main__":
    _main()
