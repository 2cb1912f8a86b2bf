"""A short run with fixed seeds, and checks that the fuzzer sees what it should."""

import contextlib
import dataclasses
import functools
import multiprocessing
import os
import signal
from collections import Counter
from unittest import mock

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import CPU, H100, SMALL_GPU, kernel_devices
from tests.fuzz import shardings
from tests.fuzz.coverage import names_in, templates_of
from tests.fuzz.oracle import expected_outputs
from tests.fuzz.programs import generate
from tests.fuzz.shrinking import shrink
from tests.fuzz.slack import wrong_elements
from tests.fuzz.trials import Trial, compile_together, prepare
from tests.fuzz.workers import Campaign, Setup
from tests.lower.harness import compile_cuda, graph_of
from tests.marks import needs_kernels
from zyxf.lower.target import MMA
from zyxf.runtime.execution.runner import PlanRunner

EXAMPLES = int(os.environ.get("ZYXF_TEST_EXAMPLES", "25"))
SEED = int(os.environ.get("ZYXF_TEST_SEED", "0"))
NVIDIA_OPENCL = dataclasses.replace(
    H100, dialect="opencl", max_group_size=256, matrix_unit=MMA, dynamic_local_bytes=48 * 1024 - 256
)


@pytest.mark.slow
@needs_kernels
def test_random_programs_give_the_evaluators_results():
    for device in kernel_devices():
        seeds = range(SEED, SEED + EXAMPLES)
        trials = [prepare(generate(seed, device.target.has_float64), device) for seed in seeds]
        launchers = compile_together(trials, device)
        for trial in trials:
            trial.run(device, launchers)
            assert trial.fault is None, f"seed {trial.program.seed} on {device}: {trial.report()}"


@pytest.mark.slow
def test_random_shardings_give_the_evaluators_results(host):
    tried = [shardings.trial(seed, zyxf.devices()[0]) for seed in range(SEED, SEED + 12 * EXAMPLES)]
    assert sum(tried) > len(tried) / 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "seeds"),
    [
        (CPU, [7, 35, 118, 163, 171, 251, 335, 705, 824, 860, 1173, 1346, 1407]),
        (SMALL_GPU, [7, 11, 80, 98, 118, 124, 250, 310, 335, 651, 696, 705, 1207, 1346, 1447, 1877]),
        (H100, [7, 11, 80, 118, 124, 182, 250, 251, 310, 496, 705, 824, 854, 861, 1207, 1346, 1447, 1656]),
        (
            NVIDIA_OPENCL,
            [7, 11, 80, 118, 124, 171, 182, 250, 251, 310, 450, 696, 705, 824, 861, 1207, 1346, 1447],
        ),
    ],
    ids=["cpu", "gpu-shaped", "cuda", "nvidia-opencl"],
)
def test_programs_reach_every_template(target, seeds):
    trials = [Trial(generate(seed), target) for seed in seeds]
    if target is H100:
        for trial in trials:
            compile_cuda(trial.graph)
    reached = sum((trial.reached for trial in trials), Counter())
    assert set(names_in(reached, "templates")) >= templates_of(target)


@pytest.mark.slow
@needs_kernels
@pytest.mark.parametrize(("number", "word"), [("SIGKILL", "crashed"), ("SIGSTOP", "hung")])
def test_a_lost_worker_is_a_find_and_the_run_goes_on(number, word):
    reports, others = [], set(multiprocessing.active_children())
    campaign = Campaign(Setup(batch=1), [0, 1, 2])
    for outcome in campaign:
        reports.append(outcome.report)
        if len(reports) == 1:
            (worker,) = set(multiprocessing.active_children()) - others
            os.kill(worker.pid, getattr(signal, number))
            campaign.setup = campaign.setup._replace(hang_seconds=3)
        elif len(reports) == 2:
            campaign.setup = Setup(batch=1)
    assert reports[0] is None and reports[1].startswith(word) and reports[2:] == [None]


@needs_kernels
def test_the_oracles_time_is_told_from_the_devices():
    device, events = kernel_devices()[0], []

    @contextlib.contextmanager
    def evaluating():
        events.append("(")
        yield
        events.append(")")

    def noting(event, function):
        return lambda *arguments: events.append(event) or function(*arguments)

    trial = prepare(generate(0, device.target.has_float64), device)
    with (
        mock.patch("tests.fuzz.trials.expected_outputs", noting("oracle", expected_outputs)),
        mock.patch.object(PlanRunner, "run", noting("device", PlanRunner.run)),
    ):
        trial.run(device, evaluating=evaluating)
    assert trial.fault is None and " ".join(events) == "( oracle ) device ( oracle ) device device"


def test_shrinking_keeps_only_the_step_that_fails():
    program = next(p for p in map(generate, range(999)) if len(p.steps) > 5 and p.steps[3].name == "pad")
    culprit = program.steps[3].seed

    @dataclasses.dataclass
    class ProbeResult:
        program: object

        @functools.cached_property
        def fault(self):
            return "wrong" if any(step.seed == culprit for step in self.program.steps) else None

    smallest = shrink(ProbeResult(program), ProbeResult, seconds=60).program
    assert [step.seed for step in smallest.steps] == [culprit] and len(smallest.outputs) == 1


def accepts(function, arguments, actual, has_tf32=False):
    arguments = [np.asarray(x, np.float32) for x in arguments]
    (expected,) = expected_outputs(graph_of(function, *arguments), arguments, has_tf32)
    return not wrong_elements(np.asarray(actual, expected.value.dtype), expected).any()


def nudged(x, ulps):
    return (np.float32(x).view(np.int32) + np.int32(ulps)).view(np.float32)


ONES = np.ones(5000)
VERDICTS = {
    "a whole sum is exact": (jnp.sum, [ONES], 5000, nudged(5000, 1)),
    "another sum has an ulp a term": (jnp.sum, [[0.1, 0.2, 0.3]], nudged(0.6, 1), nudged(0.6, 20)),
    "a product keeps its zero's sign": (lambda x: x * 0, [-1], -0.0, 0.0),
    "a sum need not": (jnp.sum, [[-0.0, -0.0]], -0.0, 1e-45),
    "a maximum spreads NaN": (jnp.max, [[1, np.nan]], np.nan, 1),
    "a sum keeps infinity": (jnp.sum, [[1, np.inf]], np.inf, np.nan),
    "a function has a few ulps": (jnp.exp, [1], nudged(np.e, 3), nudged(np.e, 100)),
    "a clear comparison is exact": (lambda x: jnp.exp(x) < 3, [1], True, False),
    "a cast rounds": (lambda x: x.astype(jnp.bfloat16).astype(np.float32), [257], 256, 257),
    "a fused sum need not": (lambda x: (x.astype(jnp.bfloat16) + 1 - 2).astype(np.float32), [256], 255, 245),
}


@pytest.mark.parametrize(("function", "arguments", "right", "wrong"), VERDICTS.values(), ids=VERDICTS)
def test_the_oracle_allows_what_a_kernel_may_do_and_no_more(function, arguments, right, wrong):
    assert accepts(function, arguments, right) and not accepts(function, arguments, wrong)


def test_tf32_may_round_only_operands_that_it_cannot_hold():
    product = functools.partial(jnp.matmul, precision="default")
    assert accepts(product, [[[2049]], [[1]]], [[2048]], has_tf32=True)
    assert not accepts(product, [[[2049]], [[1]]], [[2048]])
    assert not accepts(product, [[[2048]], [[1]]], [[nudged(2048, 1)]], has_tf32=True)


def test_a_weight_that_tf32_rounds_to_infinity_may_make_padding_nan():
    def smoothed(x, w):
        return jnp.convolve(x, w, "same", precision="default")

    x, largest = [0.25, 0.25, 0.25], np.finfo(np.float32).max
    assert accepts(smoothed, [x, [0, 0, largest]], [np.nan, np.inf, np.inf], has_tf32=True)
    assert not accepts(smoothed, [x, [0, 0, largest]], [np.nan, np.inf, np.inf])
    assert not accepts(smoothed, [x, [0, 0, 4]], [np.nan, 1, 1], has_tf32=True)
