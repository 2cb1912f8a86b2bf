"""The search for one task's fastest settings. It changes a knob at a time, starting from the default."""

import itertools
import time
import warnings
from collections.abc import Sequence
from typing import NamedTuple

from zyxf.debug_flags import Topic
from zyxf.errors import DeviceError
from zyxf.lower.analysis.remat_cost import is_inlinable
from zyxf.lower.attempts import Attempt, as_graph, attempt, estimated_seconds, title
from zyxf.lower.choices import ExtractionTask, LoweringTask, TuningTask
from zyxf.lower.plan.steps import Launch, Plan, Settings, walk_steps
from zyxf.runtime.reporting import log
from zyxf.text import describe_seconds
from zyxf.tuning.bench import Bench, Trial, Workspace, duel
from zyxf.tuning.samples import Spread, reads_words

# A challenger must take at most this share of the holder's time, and lose at most one of these rounds.
_WINNING_RATIO, _ROUNDS = 0.975, 7
# A change that was this much slower is not tried again beside other changes.
_HOPELESS_RATIO = 1.3
# Moving a fusion boundary seldom wins, and its time is that of all the kernels around it.
_BOUNDARY_PROMISE = 0.125
# Signed numbers first. A logarithm needs positive ones, and an exponential of a long sum needs small ones.
_SPREADS = ((True, 1.0), (False, 1.0), (True, 2.0**-5), (False, 2.0**-5))

Change = tuple[tuple[str, str], ...]


class TuningWarning(UserWarning):
    """A candidate gave other results than the default, or a program could not be tuned."""


class Candidate(NamedTuple):
    change: Change
    settings: Settings
    attempt: Attempt


class Search:
    def __init__(self, task: TuningTask, count: int, bench: Bench, has_cublas: bool) -> None:
        """A run of the program computes what `task` is about `count` times."""
        self.task, self._count, self._bench, self._has_cublas = task, count, bench, has_cublas
        self.graph = as_graph(task)
        self.seconds = estimated_seconds(task, bench.device.target)
        is_boundary = isinstance(task, LoweringTask) and all(
            is_inlinable(node.primitive) for node in self.graph.nodes if node.results[0] in task.subjects
        )
        self._promise = _BOUNDARY_PROMISE if is_boundary else 1.0
        self.speedup = 1.0
        self.tried = self.rejected = self._waiting = 0
        self.best: Candidate | None = None
        self._reference: Plan | None = None
        self._spread: Spread | None = None
        self._pending: list[Change] | None = None
        self._seen: set[object] = set()
        # For each change that has been timed, its time over the holder's.
        self._ratios: dict[Change, float] = {}

    @property
    def is_over(self) -> bool:
        return self._pending == []

    @property
    def is_complete(self) -> bool:
        """It is over, and the time did not run out on any that it proposed."""
        return self.is_over and not self._waiting

    @property
    def is_measured(self) -> bool:
        return self._spread is not None

    @property
    def urgency(self) -> float:
        """Its share of the program's time, which counts for less the more it has been tried."""
        return self._count * self.seconds * self._promise / (4 + self.tried)

    def _candidate(self, change: Change) -> Candidate:
        wanted = tuple(sorted((dict(self.best.settings if self.best else ()) | dict(change)).items()))
        made = attempt(self.task, wanted, self._bench.device.target, self._has_cublas)
        settings = tuple((knob, label) for knob, label in wanted if label in made.offered.get(knob, ())[1:])
        return Candidate(change, settings, made)

    def _hold(self, best: Candidate) -> None:
        self.best, offered = best, best.attempt.offered
        self._seen.add(_work_of(best.attempt.plan))
        by_knob = [[((knob, label),) for label in labels] for knob, labels in offered.items()]
        changes = [change for turn in itertools.zip_longest(*by_knob) for change in turn if change]
        if isinstance(self.task, ExtractionTask):
            changes = [*_joint_changes(offered), *changes]
        held = {(knob, dict(best.settings).get(knob, labels[0])) for knob, labels in offered.items()}
        hopeful = [c for c in changes if not held.issuperset(c) and self._ratios.get(c, 1) < _HOPELESS_RATIO]
        self._pending = sorted(hopeful, key=lambda change: self._ratios.get(change, 1))

    def propose(self, most: int) -> list[Candidate]:
        """Settings that give plans which it has not met."""
        if self.best is None:
            first = self._candidate(())
            if isinstance(self.task, ExtractionTask):
                # The reference is what the user wrote, even if the estimate prefers another alternative.
                first = self._candidate(_joint_changes(first.attempt.offered)[0])
            self._reference = first.attempt.plan
            self._hold(first)
        proposed: list[Candidate] = []
        while self._pending and len(proposed) < most:
            candidate = self._candidate(self._pending.pop(0))
            if (work := _work_of(candidate.attempt.plan)) not in self._seen:
                self._seen.add(work)
                proposed.append(candidate)
        self._waiting += len(proposed)
        return proposed

    def plans(self, candidates: Sequence[Candidate]) -> list[Plan]:
        """What `judge` will run."""
        return [each.attempt.plan for each in (self.best, *candidates) if each and candidates]

    def judge(self, candidates: Sequence[Candidate], deadline: float) -> None:
        assert self.best is not None
        try:
            space = self._workspace() if self._bench.has(self.best.attempt.plan) else None
            if space is not None:
                return self._judge(space, self.best, candidates, deadline)
        except MemoryError:
            warnings.warn(f"There is no memory to tune {title(self.task)}.", TuningWarning, stacklevel=1)
        self._pending, self._waiting = [], 0

    def _workspace(self) -> Workspace | None:
        """With inputs at which the results are finite, or mostly so. Without, nothing could be checked."""
        if self._spread is not None:
            return Workspace(self._bench, self.graph, self._spread)
        assert self._reference is not None
        has_words = reads_words(self.graph)
        # A user's kernel might round its inputs, which coarse ones would hide.
        is_coarse, shares = not isinstance(self.task, ExtractionTask), {}
        for is_signed, scale in _SPREADS:
            spread = Spread(is_signed, scale, is_coarse, has_words)
            space = Workspace(self._bench, self.graph, spread)
            expected = space.outputs_of(self._reference)
            shares[spread] = space.agreement(expected, expected).finite
            if shares[spread] > 0.999:
                self._spread = spread
                return space
        if max(shares.values()) < 0.25:
            return None
        self._spread = max(shares, key=shares.__getitem__)
        return self._workspace()

    def _judge(
        self, space: Workspace, best: Candidate, candidates: Sequence[Candidate], deadline: float
    ) -> None:
        holder = Trial(space, best.attempt.plan)
        runs = holder.runs_in_a_burst()
        self.seconds = min(holder.seconds(runs) for _ in range(3))
        timed = []
        for candidate in itertools.takewhile(lambda _: time.monotonic() < deadline, candidates):
            self._waiting -= 1
            if seconds := self._seconds(space, candidate, runs):
                self._ratios[candidate.change] = seconds / self.seconds
                timed.append(candidate)
                self._log(candidate, f"{describe_seconds(seconds)} against {describe_seconds(self.seconds)}")
            else:
                self._log(candidate, "the driver refused it")
        self.tried += len(candidates)
        for candidate in sorted(timed, key=lambda each: self._ratios[each.change])[:2]:
            if self._ratios[candidate.change] >= 1:
                return
            outcome = duel(Trial(space, candidate.attempt.plan), holder, runs, _ROUNDS)
            self._ratios[candidate.change] = outcome.ratio
            if (
                outcome.ratio <= _WINNING_RATIO
                and outcome.lost_rounds <= 1
                and self._agrees(space, candidate)
            ):
                self.speedup /= outcome.ratio
                self.seconds *= outcome.ratio
                self._log(candidate, f"wins, at {1 / outcome.ratio:.2f}x")
                return self._hold(candidate)

    def _log(self, candidate: Candidate, outcome: str) -> None:
        if log.is_on(Topic.autotune):
            settings = ", ".join(map("=".join, candidate.change))
            log.write(Topic.autotune, f"{title(self.task)}: {settings}: {outcome}")

    def _seconds(self, space: Workspace, candidate: Candidate, runs: int) -> float | None:
        """None if the driver refuses it, as it may a kernel with too many registers."""
        if not self._bench.has(candidate.attempt.plan):
            return None
        try:
            trial = Trial(space, candidate.attempt.plan)
            seconds = trial.seconds(runs)
            return (
                seconds
                if seconds > 2 * self.seconds
                else min(seconds, trial.seconds(runs), trial.seconds(runs))
            )
        except (DeviceError, MemoryError):
            # If the device itself has failed, this raises.
            self._bench.device.synchronize()
            return None

    def _agrees(self, space: Workspace, candidate: Candidate) -> bool:
        assert self._reference is not None
        if space.agreement(
            space.outputs_of(candidate.attempt.plan), space.outputs_of(self._reference)
        ).agrees:
            return True
        self.rejected += 1
        self._log(candidate, "rejected, since its results differ")
        self._ratios[candidate.change] = _HOPELESS_RATIO
        if isinstance(self.task, ExtractionTask):
            alternatives = ", ".join(label for _, label in candidate.change)
            message = f"For {title(self.task)}, {alternatives} gives other results than the code as written."
            warnings.warn(f"{message} The tuned program does not use it.", TuningWarning, stacklevel=1)
        return False


def _work_of(plan: Plan) -> tuple[object, ...]:
    """Equal for plans that differ only in their reasons."""
    return tuple(
        (step.kernel.name, step.groups) if isinstance(step, Launch) else type(step)
        for step in walk_steps(plan.steps)
    )


def _joint_changes(offered: dict[str, list[str]]) -> list[Change]:
    """All e-classes change alternative together, since shared work is saved only if all leave it."""
    alternatives = {knob: sorted(labels) for knob, labels in offered.items()}
    return [
        tuple((knob, labels[min(alternative, len(labels) - 1)]) for knob, labels in alternatives.items())
        for alternative in range(max(map(len, alternatives.values())))
    ]
