"""Times each step of a program by its device's clock."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from zyxf.runtime.execution.runner import PlanRunner
from zyxf.runtime.execution.watching import Timing

_MOST_RUNS = 5
# No further run starts after this long.
_BUDGET_SECONDS = 0.5


class StepTime(NamedTuple):
    # Of all its launches in one run.
    seconds: float
    launches: int


class Times(NamedTuple):
    # By position among the plan's steps. One that never ran is left out.
    steps: Mapping[int, StepTime]
    runs: int


def time_once(runner: PlanRunner, buffers: Sequence[Any], sizes: Mapping[str, int]) -> Times:
    """The buffers are left as they are, even those that the program takes as donated."""
    seconds: dict[int, float] = defaultdict(float)
    launches: Counter[int] = Counter()

    def report(timing: Timing) -> None:
        seconds[timing.position] += timing.seconds
        launches[timing.position] += 1

    device = runner.device
    inputs: list[Any] = [device.duplicate(x) if at in runner.donated else x for at, x in enumerate(buffers)]
    runner.run(inputs, sizes, report)
    device.synchronize()
    return Times({at: StepTime(seconds[at], count) for at, count in launches.items()}, 1)


def time_warm(runner: PlanRunner, buffers: Sequence[Any], sizes: Mapping[str, int]) -> Times:
    """Each step's median over a few runs, after one that does not count."""
    time_once(runner, buffers, sizes)
    runs: list[Mapping[int, StepTime]] = []
    deadline = time.perf_counter() + _BUDGET_SECONDS
    while not runs or (len(runs) < _MOST_RUNS and time.perf_counter() < deadline):
        runs.append(time_once(runner, buffers, sizes).steps)
    positions = {at for run in runs for at in run}
    return Times({at: _median([run[at] for run in runs if at in run]) for at in positions}, len(runs))


def _median(times: list[StepTime]) -> StepTime:
    return sorted(times)[(len(times) - 1) // 2]
