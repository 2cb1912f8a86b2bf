"""Lowers programs, runs them on a device, and compares their results with the oracle's."""

import contextlib
import dataclasses
import traceback
from collections import Counter
from random import Random
from unittest import mock

import numpy as np

import zyxf
from tests.fuzz.accuracy import expected_accuracy
from tests.fuzz.oracle import expected_outputs
from tests.fuzz.picks import lower_at_random
from tests.fuzz.slack import SIGN, wrong_elements
from zyxf.core.eager import with_typical_sizes
from zyxf.core.packed import formats_of, taking_words
from zyxf.graph.builder import specialise
from zyxf.graph.nodes import all_nodes
from zyxf.graph.patterns.offers import without_offers
from zyxf.graph.printer import format_graph
from zyxf.graph.sizing import conditions, first_unmet
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.pipeline import lower
from zyxf.runtime.execution.runner import PlanRunner
from zyxf.runtime.reporting import program as runtime
from zyxf.runtime.reporting.progress import CompileProgress


class Trial:
    """One program. `fault` stays None while nothing is wrong; its first word is the stage that failed."""

    def __init__(self, program, target, has_cublas=False):
        self.program, self.fault, self.graph, self.plan, self.turned = program, None, None, None, []
        # What it covers, by (category, name).
        self.reached = Counter()
        self.target = dataclasses.replace(target, compute_units=2) if program.has_few_units else target
        with self._stage("tracing"):
            self.offered, self.captures = program.trace()
            self.graph = without_offers(self.offered)
        if self.fault is None:
            with self._stage("lowering"):
                self._lower(has_cublas)

    @contextlib.contextmanager
    def _stage(self, name):
        try:
            with zyxf.enable_x64(self.program.has_x64), zyxf.default_matmul_precision("default"):
                yield
        except Exception as error:
            self.fault = f"{name} raised {type(error).__name__}\n{traceback.format_exc(limit=-5)[-2500:]}"

    def _lower(self, has_cublas):
        program, random, launch = self.program, Random(self.program.seed), KernelWriter.launch
        self.donated = frozenset(
            n for n in range(len(self.graph.inputs)) if program.donates and random.random() < 0.8
        )

        def noting_launch(writer, template, *arguments, **context):
            self.reached["templates", template] = 1
            return launch(writer, template, *arguments, **context)

        graph = self.offered
        if formats := formats_of(self.captures):
            formats += (None,) * len(program.inputs)
            graph, self.donated = taking_words(graph, formats, self.donated)
        graph = with_typical_sizes(graph)
        with mock.patch.object(KernelWriter, "launch", noting_launch):
            if program.is_tuned:
                self.plan, self.turned = lower_at_random(
                    graph, self.target, self.donated, program.seed, has_cublas
                )
            else:
                self.plan = lower(graph, self.target, self.donated)
        names = {("primitives", node.primitive.name) for g in (self.graph, graph) for node in all_nodes(g)}
        names |= {("dtypes", str(y.type.dtype)) for node in all_nodes(self.graph) for y in node.results}
        names |= {("knobs", setting.split("=")[0]) for setting in self.turned if not setting[0].isdigit()}
        names |= {
            ("templates", "sequence") for kernel in self.plan.kernels if kernel.name.startswith("sequence")
        }
        self.reached.update(names)

    def run(self, device, launchers=None, evaluating=contextlib.nullcontext):
        """`launchers` are its kernels by name, if they were compiled with those of other trials.

        The oracle works inside `evaluating()`, and the device outside it.
        """
        if self.fault is not None:
            return
        load = device.load if launchers is None else lambda kernels: [launchers[k.name] for k in kernels]
        # That would compile the kernels again, in processes of their own.
        with self._stage("running"), mock.patch.object(device, "before_first_run", lambda plan: None):
            program = runtime.CompiledProgram("a random program", device, self.plan)
            # Only here: a replay on CUDA loads kernels of its own.
            with mock.patch.object(device, "load", load):
                runner = PlanRunner(device, program, self.donated, CompileProgress())
            self._compare(device, runner, evaluating)

    def _calls(self):
        """Each call's sizes and its variant of the arguments. Later calls at the same sizes are replayed."""
        first, *others = self.program.sizes
        if not first:
            return [({}, 0), ({}, 1), ({}, 0)]
        calls = [({"n": size}, 0) for size in (first, *others, first, first)]
        return [call for call in calls if first_unmet(conditions(self.graph), call[0]) is None]

    def _compare(self, device, runner, evaluating):
        references = {}
        for number, (sizes, variant) in enumerate(self._calls()):
            key = sizes.get("n", 0), variant
            if key not in references:
                given = self.program.arguments(*key)
                values = [*(np.asarray(x._read()) for x in self.captures), *given]
                stored = [
                    *(x._words() if x._packing else np.asarray(x._read()) for x in self.captures),
                    *given,
                ]
                graph = specialise(self.graph, sizes) if sizes else self.graph
                with evaluating():
                    references[key] = stored, self._expected(graph, values)
                self._count(references[key][1])
            arguments, expected = references[key]
            buffers = [device.upload(argument.copy()) for argument in arguments]
            results = runner.run(buffers, sizes)
            faults = [_difference(n, *pair) for n, pair in enumerate(zip(results, expected, strict=True))]
            faults += [
                f"input {n} changed, and was not donated"
                for n, (buffer, x) in enumerate(zip(buffers, arguments))
                if n not in self.donated and buffer.read(x.shape, x.dtype).tobytes() != x.tobytes()
            ]
            if any(faults):
                self.fault = f"wrong at call {number} {sizes or ''}\n" + "\n".join(filter(None, faults))
                return

    def _expected(self, graph, values):
        if self.program.is_ill_conditioned:
            return expected_accuracy(self.program, graph, values)
        return expected_outputs(graph, values, bool(self.target.matrix_unit))

    def _count(self, expected):
        for y in expected:
            if y.value.size:
                exact, free = np.mean(y.radius <= SIGN), np.mean(np.isinf(y.radius))
                shares = {"exactly": exact, "within a bound": 1 - exact - free, "not at all": free}
                self.reached.update({("compared", how): float(share) for how, share in shares.items()})

    def report(self):
        graph = "" if self.graph is None else format_graph(self.graph)
        kernels = [kernel.name for kernel in self.plan.kernels] if self.plan else []
        details = (
            f"donated: {sorted(self.donated)}  knobs: {self.turned}  kernels: {kernels}" if self.plan else ""
        )
        return "\n".join([self.fault, str(self.program), *graph.splitlines()[:60], details])


def _difference(number, buffer, expected):
    actual = buffer.read(expected.value.shape, expected.value.dtype)
    wrong = wrong_elements(actual, expected)
    if not wrong.any():
        return None
    at = tuple(map(int, np.argwhere(wrong)[0]))
    return (
        f"output {number}: {wrong.sum()} of {wrong.size} elements; at {at}, {actual[at]} "
        f"should be {expected.value[at]}, within {expected.radius[at]:.3g}"
    )


def prepare(program, device):
    return Trial(program, device.target, program.is_tuned and device.cublas_version is not None)


def compile_together(trials, device):
    """Their kernels' launchers by name, or None if the driver refuses one: each trial then compiles alone."""
    kernels = {kernel.name: kernel for trial in trials if trial.plan for kernel in trial.plan.kernels}
    try:
        return dict(zip(kernels, device.load(list(kernels.values())) if kernels else []))
    except zyxf.errors.DeviceError:
        return None


def try_alone(program, device):
    trial = prepare(program, device)
    trial.run(device)
    return trial
