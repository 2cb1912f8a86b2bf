"""Runs one workload on zyxf and a peer: do they agree, and how fast is each?"""

import contextlib
import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import zyxf
from benchmarks import checks
from benchmarks.frameworks import Framework
from benchmarks.inputs import Setting, draw_sets
from benchmarks.suite import PROGRAMS
from benchmarks.workloads import Program

SECONDS_PER_SIDE = 0.5
ROUNDS = 7


@dataclass(frozen=True)
class Cost:
    variant: str
    ms_per_call: float
    # None unless every compile cache was cold.
    first_call_seconds: float | None
    peak_bytes: int | None
    kernels: int | None


@dataclass(frozen=True)
class Comparison:
    zyxf: Cost
    peer: Cost
    # The peer's time over zyxf's: the median over the rounds.
    speedup: float
    error: float
    tolerance: float
    # Whether zyxf's first call and its last, on the same inputs, gave the same bits.
    repeats: bool

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance and self.repeats


class Runner:
    """One program and its inputs on the device. Making a runner makes the program's first call."""

    def __init__(self, fw: Framework, variant: str, function: Callable[..., Any], on_device: Any) -> None:
        self.fw, self.variant, self.function = fw, variant, function
        self.first_arguments = on_device[0]
        self.inputs = itertools.cycle(on_device)
        self.result: Any = None
        self.rounds: list[float] = []
        self.first_call_seconds = self.seconds_per_call(1)

    def seconds_per_call(self, calls: int) -> float:
        function, result, self.result = self.function, self.result, None
        start = time.perf_counter()
        for arguments in itertools.islice(self.inputs, calls):
            # The last result is still held during the next call, as it is in a real loop.
            result = function(*arguments)
        self.fw.wait_for(result)
        self.result = result
        return (time.perf_counter() - start) / calls

    def calls_per_round(self) -> int:
        # The first few calls fill the memory pool, and record what later ones replay.
        self.seconds_per_call(4)
        target = SECONDS_PER_SIDE / ROUNDS
        calls = 2
        while (seconds := self.seconds_per_call(calls)) * calls < target / 4:
            calls *= 4
        return max(1, round(target / seconds))

    def repeat_first_call(self) -> Any:
        return self.fw.to_host(self.function(*self.first_arguments))

    def cost(self, is_cold: bool) -> Cost:
        first_call = self.first_call_seconds if is_cold else None
        plan = self.fw.plan(self.function, self.first_arguments)
        return Cost(self.variant, 1000 * statistics.median(self.rounds), first_call, *plan)


def _start(fw: Framework, name: str, setting: Setting, input_sets: list[tuple[Any, ...]]) -> list[Runner]:
    on_device = fw.to_device(input_sets)
    fw.wait_for(on_device)
    return [Runner(fw, *variant, on_device) for variant in fw.variants(name, setting).items()]


@contextlib.contextmanager
def _types_of(program: Program, *frameworks: Framework) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for fw in frameworks if program.x64 else ():
            stack.enter_context(fw.enable_x64())
        yield


def call_once(fw: Framework, name: str, setting: Setting) -> float:
    """The seconds that the first calls of a workload's variants take."""
    program = PROGRAMS[name](zyxf, setting)
    with _types_of(program, fw):
        runners = _start(fw, name, setting, draw_sets(program.inputs, count=1))
    return sum(runner.first_call_seconds for runner in runners)


def _alternate(runners: list[Runner]) -> None:
    counts = [runner.calls_per_round() for runner in runners]
    for _ in range(ROUNDS):
        for runner, calls in zip(runners, counts):
            runner.rounds.append(runner.seconds_per_call(calls))


def compare(subject: Framework, peer: Framework, name: str, setting: Setting, is_cold: bool) -> Comparison:
    program = PROGRAMS[name](zyxf, setting)
    with _types_of(program, subject, peer):
        return _compare(subject, peer, name, program, setting, is_cold)


def _compare(
    subject: Framework, peer: Framework, name: str, program: Program, setting: Setting, is_cold: bool
) -> Comparison:
    input_sets = draw_sets(program.inputs)
    (ours,) = _start(subject, name, setting, input_sets)
    our_result = subject.to_host(ours.result)
    rivals = _start(peer, name, setting, input_sets)
    _alternate([ours, *rivals])
    theirs = min(rivals, key=lambda runner: statistics.median(runner.rounds))
    return Comparison(
        zyxf=ours.cost(is_cold),
        peer=theirs.cost(is_cold),
        speedup=statistics.median(their / our for our, their in zip(ours.rounds, theirs.rounds)),
        error=checks.worst_error(program, input_sets[0], our_result, theirs.repeat_first_call()),
        tolerance=checks.tolerance(program, setting),
        # After the rounds, so that a replayed call is checked against the one that compiled.
        repeats=checks.same_bits(our_result, ours.repeat_first_call()),
    )
