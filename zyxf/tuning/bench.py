"""Runs and times plans on scratch memory."""

import math
import statistics
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from zyxf.errors import DeviceError
from zyxf.graph import dtypes
from zyxf.graph.control import WHILE
from zyxf.graph.dims import resolve
from zyxf.graph.nodes import Graph, Node, subgraphs
from zyxf.graph.opaque import Callback
from zyxf.graph.user_kernels import USER_KERNEL
from zyxf.lower.analysis.primitives import unfused
from zyxf.lower.egraph.eclasses import eclasses_of, resolved
from zyxf.lower.plan.steps import Kernel, Plan
from zyxf.runtime.driver.device import DriverDevice, PooledBuffer
from zyxf.runtime.execution.actions import Action, Binder, run_all
from zyxf.runtime.execution.blocks import BlockLayout
from zyxf.runtime.execution.runner import recurring_binder
from zyxf.runtime.interface.commands import Launcher
from zyxf.tuning import samples
from zyxf.tuning.agreement import Agreement, compare, tolerance
from zyxf.tuning.samples import Spread

# Runs go back to back for this long, so that the wait for the device is a small part of a timing.
_BURST_SECONDS = 1e-3
_MOST_LAUNCHES_IN_A_BURST = 128
# A rival may have several times the launches, and must be timed in the same way.
_MOST_RECORDED_LAUNCHES = 2048


def can_run_on_samples(graph: Graph, is_offered: bool = False) -> bool:
    """It needs no Python and no other rank, and on any inputs it ends and stays within its arrays."""
    classes = eclasses_of(graph)
    as_written = resolved(graph, dict.fromkeys(classes, 0)) if classes else graph
    written = {value for node in as_written.nodes for value in node.results}
    return all(_can_run(node, is_offered or written.isdisjoint(node.results)) for node in graph.nodes)


def _can_run(node: Node, is_offered: bool) -> bool:
    if node.primitive is USER_KERNEL:
        params = USER_KERNEL.params(node)
        return params["code"].is_safe_on_any_data(params["signature"], is_offered)
    if node.primitive.is_collective:
        return False
    if isinstance(node.primitive, Callback) or unfused(node).primitive is WHILE:
        return False
    return all(can_run_on_samples(body, is_offered) for body in subgraphs(node.params))


class Bench:
    """A device with the kernels that have been compiled for trials. `sizes` are the named sizes' values."""

    def __init__(self, device: DriverDevice, sizes: Mapping[str, int]) -> None:
        self.device, self.sizes = device, dict(sizes)
        self.launchers: dict[str, Launcher] = {}
        self.measurements = 0

    def load(self, plans: Iterable[Plan]) -> None:
        """Compiles their new kernels together. One that the compiler refuses is left out."""
        batches = [[kernel for plan in plans for kernel in plan.kernels]]
        while batches:
            kernels = batches.pop()
            try:
                self.require(kernels)
            except DeviceError:
                batches += [kernels[::2], kernels[1::2]] if len(kernels) > 1 else []

    def require(self, kernels: Iterable[Kernel]) -> None:
        new = {kernel.name: kernel for kernel in kernels if kernel.name not in self.launchers}
        self.launchers.update(zip(new, self.device.load(list(new.values())) if new else ()))

    def has(self, plan: Plan) -> bool:
        return all(kernel.name in self.launchers for kernel in plan.kernels)


class Workspace:
    """Inputs and results for the plans of one graph."""

    def __init__(self, bench: Bench, graph: Graph, spread: Spread, input_sets: int = 1) -> None:
        self.bench, self._graph = bench, graph
        types = list(enumerate(graph.input_types))
        self.input_sets = [
            [samples.sample(bench.device, type, bench.sizes, spread, seed) for seed, type in types]
            for _ in range(input_sets)
        ]
        self.results = self._fresh_results()

    def _fresh_results(self) -> list[PooledBuffer]:
        """They hold other numbers, so that no plan is credited with what an earlier one wrote."""
        bench, seed = self.bench, len(self._graph.inputs)
        return [
            samples.sample(bench.device, t, bench.sizes, Spread(), seed) for t in self._graph.output_types
        ]

    def outputs_of(self, plan: Plan) -> list[PooledBuffer]:
        results = self._fresh_results()
        Trial(self, plan, results).run()
        return results

    def agreement(self, actual: Sequence[PooledBuffer], expected: Sequence[PooledBuffer]) -> Agreement:
        error, found = tolerance(self._graph, self.bench.device.target), []
        for type, *pair in zip(self._graph.output_types, actual, expected, strict=True):
            dtype = samples.element_dtype(type)
            count = (
                0
                if type.dtype is dtypes.FLOAT0
                else samples.byte_count(type, self.bench.sizes) // dtype.itemsize
            )
            found.append(compare(pair[0], pair[1], dtype, count, error))
        return Agreement(all(each.agrees for each in found), min((each.finite for each in found), default=1))


class Trial:
    """One plan in a workspace. It is launched as a program's later calls are."""

    def __init__(self, space: Workspace, plan: Plan, results: Sequence[PooledBuffer] | None = None) -> None:
        self._bench, self._plan, self._input_sets = space.bench, plan, space.input_sets
        device, sizes = space.bench.device, space.bench.sizes
        with device.active:
            arenas = [device.new_buffer(resolve(nbytes, sizes)) for nbytes in plan.arenas]
        self._written = [*(space.results if results is None else results), *arenas]
        # By the number of runs: actions, each with the handles to run them on.
        self._bursts: dict[int, list[tuple[list[Action], list[Any]]]] = {}

    def run(self, runs: int = 1) -> float:
        """The seconds that each of `runs` in a row takes, on each set of inputs in turn."""
        device, sizes = self._bench.device, dict(self._bench.sizes)
        with device.active:
            if runs not in self._bursts:
                self._bursts[runs] = self._burst(runs)
            device.synchronize()
            start = time.perf_counter()
            for actions, handles in self._bursts[runs]:
                run_all(actions, handles, sizes)
            device.synchronize()
        return (time.perf_counter() - start) / runs / len(self._input_sets)

    def seconds(self, runs: int) -> float:
        """Like `run`, but not of the first, which compiles or records."""
        if runs not in self._bursts:
            self.run(runs)
        self._bench.measurements += 1
        return self.run(runs)

    def runs_in_a_burst(self, seconds: float = _BURST_SECONDS) -> int:
        most = _MOST_LAUNCHES_IN_A_BURST * seconds / _BURST_SECONDS // max(len(self._plan.kernels), 1)
        return max(min(math.ceil(seconds / self.seconds(1)) * 2 - 1, int(most)) // len(self._input_sets), 1)

    def _burst(self, runs: int) -> list[tuple[list[Action], list[Any]]]:
        """A part of a program is recorded with its repeats, so that it is timed as it runs in a long one."""
        is_short = runs * len(self._plan.kernels) <= _MOST_RECORDED_LAUNCHES
        copies = runs if is_short and self._bench.device.recorder and len(self._input_sets) == 1 else 1
        return [self._bind(inputs, copies) for inputs in self._input_sets] * (runs // copies)

    def _bind(self, inputs: Sequence[PooledBuffer], copies: int) -> tuple[list[Action], list[Any]]:
        bench, device = self._bench, self._bench.device
        layout = BlockLayout(self._plan, bench.sizes)
        binder = recurring_binder(device) or Binder
        actions = binder(device, bench.launchers, layout, bench.sizes).bind_plan(self._plan.steps * copies)
        handles = [buffer.block.handle for buffer in (*inputs, *self._written)]
        handles += [device.stopper.flag] if self._plan.is_stoppable else []
        return actions, handles + [handles[number] + offset for number, offset in layout.windows]


class Duel(NamedTuple):
    # The challenger's time over the holder's, as the median of the rounds.
    ratio: float
    lost_rounds: int


def duel(challenger: Trial, holder: Trial, runs: int, rounds: int) -> Duel:
    """They take turns to go first, so that a drifting clock favours neither."""
    ratios = []
    for round in range(rounds):
        order = (challenger, holder)[:: -1 if round % 2 else 1]
        seconds = {trial: trial.seconds(runs) for trial in order}
        ratios.append(seconds[challenger] / seconds[holder])
    return Duel(statistics.median(ratios), sum(ratio >= 1 for ratio in ratios))
