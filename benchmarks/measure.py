"""Runs one workload on both frameworks: do they agree, and how fast is each?"""

import itertools
import statistics
import time
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

import zyxf
from benchmarks.inputs import Setting, draw_sets
from benchmarks.workloads import Program, Workload

SECONDS_PER_SIDE = 0.5
ROUNDS = 7
FLOAT32_TOLERANCE = 1e-4
# bfloat16 keeps 8 bits. TF32 keeps 11, but that flips enough relus to move a gradient by 2%.
REDUCED_PRECISION_TOLERANCE = 5e-2


@dataclass(frozen=True)
class Cost:
    ms_per_call: float
    first_call_seconds: float
    # Arguments, results and temporaries, as the compiler plans them.
    peak_bytes: int | None


@dataclass(frozen=True)
class Comparison:
    zyxf: Cost
    jax: Cost
    # JAX's time over zyxf's: the median over the rounds.
    speedup: float
    kernels: int
    error: float
    tolerance: float

    @property
    def agrees(self) -> bool:
        return self.error <= self.tolerance


class _Runner:
    """One framework's jitted program and its inputs on the device."""

    def __init__(self, fw: Any, program: Program, input_sets: list[tuple[Any, ...]]) -> None:
        self.fw = fw
        self.jitted = fw.jit(program.function)
        on_device = fw.block_until_ready(fw.device_put(input_sets))
        self.inputs = itertools.cycle(on_device)
        self.result: Any = None
        self.first_call_seconds = self.seconds_per_call(1)
        self.first_result = fw.device_get(self.result)
        self.compiled = self.jitted.lower(*on_device[0]).compile()

    def seconds_per_call(self, calls: int) -> float:
        jitted, result, self.result = self.jitted, self.result, None
        start = time.perf_counter()
        for arguments in itertools.islice(self.inputs, calls):
            # The last result is still held during the next call, as it is in a real loop.
            result = jitted(*arguments)
        self.result = self.fw.block_until_ready(result)
        return (time.perf_counter() - start) / calls

    def calls_per_round(self) -> int:
        # The first few calls fill the memory pool, and record what later ones replay.
        self.seconds_per_call(4)
        target = SECONDS_PER_SIDE / ROUNDS
        calls = 2
        while (seconds := self.seconds_per_call(calls)) * calls < target / 4:
            calls *= 4
        return max(1, round(target / seconds))

    def cost(self, seconds: list[float]) -> Cost:
        memory = self.compiled.memory_analysis()
        peak = (
            memory and memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
        )
        return Cost(1000 * statistics.median(seconds), self.first_call_seconds, peak)


def _relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return np.inf
    actual, expected = (array.astype(np.float32, copy=False) for array in (actual, expected))
    return float(np.linalg.norm(actual - expected) / max(np.linalg.norm(expected), 1e-30))


def _worst_error(program: Program, arguments: tuple[Any, ...], *results: Any) -> float:
    if program.is_step:
        # The parameters would drown an error in their update.
        results = tuple((loss, zyxf.tree.map(np.subtract, new, arguments[0])) for loss, new in results)
    return float(np.max(zyxf.tree.leaves(zyxf.tree.map(_relative_error, *results))))


def compare(workload: Workload, setting: Setting) -> Comparison:
    program = workload(zyxf, setting)
    input_sets = draw_sets(program.inputs)
    ours, theirs = _Runner(zyxf, program, input_sets), _Runner(jax, workload(jax, setting), input_sets)
    error = _worst_error(program, input_sets[0], ours.first_result, theirs.first_result)

    our_calls, their_calls = ours.calls_per_round(), theirs.calls_per_round()
    our_seconds, their_seconds = [], []
    for _ in range(ROUNDS):
        our_seconds.append(ours.seconds_per_call(our_calls))
        their_seconds.append(theirs.seconds_per_call(their_calls))

    return Comparison(
        zyxf=ours.cost(our_seconds),
        jax=theirs.cost(their_seconds),
        speedup=statistics.median(theirs / ours for ours, theirs in zip(our_seconds, their_seconds)),
        kernels=len(ours.compiled.kernels),
        error=error,
        tolerance=REDUCED_PRECISION_TOLERANCE
        if setting.gpu and program.reduced_precision
        else FLOAT32_TOLERANCE,
    )
