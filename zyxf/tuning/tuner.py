"""Shares a time budget among a program's tasks, and checks the outcome on the whole program."""

import time
import warnings
from collections.abc import Callable, Sequence

from zyxf.graph.nodes import Graph
from zyxf.graph.sizing import conditions, first_unmet, graph_sizes
from zyxf.lower.attempts import estimated_seconds, title
from zyxf.lower.choices import Choices, ExtractionTask, KernelTask, LoweringTask
from zyxf.lower.egraph.estimates import LAUNCH_SECONDS
from zyxf.lower.pipeline import lower
from zyxf.lower.plan.steps import Plan
from zyxf.runtime.driver.device import DriverDevice
from zyxf.runtime.process.compile_units import usable_cores
from zyxf.runtime.process.gc_pause import rare_collections
from zyxf.runtime.reporting.progress import time_bar
from zyxf.tuning.bench import Bench, Trial, Workspace, can_run_on_samples, duel
from zyxf.tuning.records import Pick, Tuning
from zyxf.tuning.samples import Spread, byte_count, reads_words
from zyxf.tuning.search import Candidate, Search, TuningWarning

# Each kind of task depends on the answers to those before. It may take this share of the time left.
_PHASES = ((ExtractionTask, 0.4), (LoweringTask, 0.45), (KernelTask, 1.0))
_CANDIDATES_IN_A_TURN = 6
# A part that is estimated to take hardly more than its launch has nothing to gain.
_LEAST_SECONDS = 1.002 * LAUNCH_SECONDS
_WHOLE_BURST_SECONDS, _WHOLE_ROUNDS = 0.02, 12
# A CPU shares its cores, so a smaller gain there may be only noise.
_CPU_WINNING_RATIO = 0.97
# A run cannot be cut short, so what would not fit into the budget this often is never started.
_LEAST_RUNS = 24
_INPUT_SETS, _CACHE_BYTES = 3, 2**26
# What a driver that compiles at the first launch takes for each kernel of the whole program.
_LATE_COMPILE_SECONDS = 0.2


def tune(graph: Graph, device: DriverDevice, seconds: float) -> Tuning:
    sizes = _sizes_to_measure_at(graph)
    if sizes is None:
        message = "None of the sizes that tuning measures at suits this program's slices, so it is not tuned."
        warnings.warn(message, TuningWarning, stacklevel=1)
        return Tuning(is_complete=False)
    with rare_collections(), time_bar("tuning", seconds) as report:
        return _Tuner(graph, Bench(device, sizes), seconds, report).run()


def _sizes_to_measure_at(graph: Graph) -> dict[str, int] | None:
    """Those that its kernels are planned for, or smaller ones if its slices need that."""
    typical = {size.name: size.typical or 1 for size in graph_sizes(graph)}
    shrunk = ({name: max(size >> shift, 1) for name, size in typical.items()} for shift in range(24))
    return next((sizes for sizes in shrunk if first_unmet(conditions(graph), sizes) is None), None)


class _Tuner:
    def __init__(self, graph: Graph, bench: Bench, seconds: float, report: Callable[[str], None]) -> None:
        self._graph, self._bench, self._report = graph, bench, report
        self._target, self._has_cublas = bench.device.target, bench.device.cublas_version is not None
        self._start, self._seconds = time.monotonic(), seconds
        self._searches: dict[str, Search] = {}
        self._seconds_for_a_candidate = 0.0
        self._is_any_too_long = False

    def run(self) -> Tuning:
        plan, choices = self._lowered(())
        # What is kept back is for lowering again, and for the whole program's comparison.
        kept_back = 4 * (time.monotonic() - self._start) + 0.08 * self._seconds
        kept_back += (
            _LATE_COMPILE_SECONDS * len(set(plan.kernels)) * self._bench.device.compiles_at_first_launch
        )
        end = self._start + self._seconds - min(kept_back, self._seconds / 3)
        lowered_with: Sequence[Pick] = ()
        for kind, share in _PHASES:
            if (picks := self._picks()) != lowered_with and time.monotonic() < end:
                choices, lowered_with = self._lowered(picks)[1], picks
            searches = self._open(choices, kind)
            deadline = time.monotonic() + share * (end - time.monotonic())
            # An estimate of a user's kernel can be far out, so a slow compile must not cost it its timing.
            self._search(searches, deadline, end if kind is ExtractionTask else deadline)
        picks, speedup = self._confirmed(self._picks(), choices)
        everything = self._searches.values()
        return Tuning(
            picks,
            speedup,
            candidates=sum(search.tried for search in everything),
            rejected=sum(search.rejected for search in everything),
            is_complete=all(search.is_complete for search in everything) and not self._is_any_too_long,
            measurements=self._bench.measurements,
            seconds=time.monotonic() - self._start,
        )

    def _lowered(self, picks: Sequence[Pick]) -> tuple[Plan, Choices]:
        choices = Choices({pick.key: pick.settings for pick in picks}, self._has_cublas)
        return lower(self._graph, self._target, (), choices), choices

    def _open(self, choices: Choices, kind: type) -> list[Search]:
        opened = {
            key: Search(task, choices.counts[key], self._bench, self._has_cublas)
            for key, task in choices.asked.items()
            if isinstance(task, kind)
        }
        worthwhile = {key: search for key, search in opened.items() if self._is_worthwhile(search)}
        self._searches.update(worthwhile)
        return list(worthwhile.values())

    def _is_worthwhile(self, search: Search) -> bool:
        has_alternatives = isinstance(search.task, ExtractionTask)
        if not can_run_on_samples(search.graph):
            if has_alternatives:
                message = (
                    f"The alternative for {title(search.task)} is picked by estimate. One of them loops "
                    "on its data or is a template that takes integers, so it is not run on made-up inputs."
                )
                warnings.warn(message, TuningWarning, stacklevel=1)
            return False
        if self._is_too_long(search.seconds):
            self._is_any_too_long = True
            return False
        return has_alternatives or search.seconds >= _LEAST_SECONDS

    def _is_too_long(self, seconds: float) -> bool:
        return _LEAST_RUNS * seconds > self._seconds

    def _seconds_for_a_run(self, choices: Choices) -> float:
        """Of the whole program: its kernels' times, as far as they have been measured."""
        return sum(
            choices.counts[key]
            * (self._searches[key].seconds if key in self._searches else estimated_seconds(q, self._target))
            for key, q in choices.asked.items()
            if isinstance(q, KernelTask)
        )

    def _search(self, searches: list[Search], deadline: float, timing_deadline: float) -> None:
        """Candidates are compiled in batches, which takes little longer than one does."""
        while (searches := [each for each in searches if not each.is_over]) and time.monotonic() < deadline:
            start = time.monotonic()
            room = max(2 * usable_cores(), 2 * _CANDIDATES_IN_A_TURN)
            if self._seconds_for_a_candidate:
                room = min(room, int((deadline - start) / self._seconds_for_a_candidate) + 1)
            turns: list[tuple[Search, list[Candidate]]] = []
            count = 0
            for search in sorted(searches, key=lambda each: -each.urgency):
                is_urgent = not turns or 8 * search.urgency >= turns[0][0].urgency
                if count < room and is_urgent and time.monotonic() < deadline:
                    most = room if len(searches) == 1 else _CANDIDATES_IN_A_TURN
                    if candidates := search.propose(min(most, room - count)):
                        turns.append((search, candidates))
                        count += len(candidates)
            self._bench.load(plan for search, candidates in turns for plan in search.plans(candidates))
            for search, candidates in turns:
                if time.monotonic() < timing_deadline:
                    search.judge(candidates, timing_deadline)
                    self._report(f"{sum(each.tried for each in self._searches.values())} candidates")
            self._seconds_for_a_candidate = (time.monotonic() - start) / count if count else 0.0

    def _picks(self) -> tuple[Pick, ...]:
        return tuple(
            Pick(key, title(search.task), search.best.settings, search.speedup)
            for key, search in self._searches.items()
            if search.best and search.best.settings and search.is_measured
        )

    def _confirmed(self, picks: tuple[Pick, ...], choices: Choices) -> tuple[tuple[Pick, ...], float | None]:
        """A part can be slower in its place, where caches are cold or its neighbours fuse otherwise."""
        if not picks:
            return picks, 1.0
        if not can_run_on_samples(self._graph) or self._is_too_long(self._seconds_for_a_run(choices)):
            return picks, None
        # These keep out an alternative that gave wrong results, so they stay whatever the time.
        needed = tuple(
            pick
            for pick in picks
            if isinstance((search := self._searches[pick.key]).task, ExtractionTask) and search.rejected
        )
        milder = tuple(pick for pick in picks if not isinstance(self._searches[pick.key].task, LoweringTask))
        try:
            space = self._whole_workspace()
            default = self._trial(space, needed)
            runs = default.runs_in_a_burst(_WHOLE_BURST_SECONDS)
            if self._is_too_long(default.seconds(1)):
                return picks, None
            for tried in dict.fromkeys([picks, milder]):
                has_time = tried is picks or time.monotonic() < self._start + self._seconds
                if tried != needed and has_time:
                    outcome = duel(self._trial(space, tried), default, runs, _WHOLE_ROUNDS)
                    is_clear = self._target.is_gpu or outcome.ratio <= _CPU_WINNING_RATIO
                    if is_clear and outcome.lost_rounds <= _WHOLE_ROUNDS // 3:
                        return tried, 1 / outcome.ratio
        except MemoryError:
            return picks, None
        return needed, 1.0

    def _whole_workspace(self) -> Workspace:
        """Each call of a real program has other arguments, so a cache must not hold the next one's."""
        nbytes = sum(byte_count(type, self._bench.sizes) for type in self._graph.input_types)
        spread = Spread(scale=2.0**-4, is_coarse=False, has_words=reads_words(self._graph))
        return Workspace(self._bench, self._graph, spread, _INPUT_SETS if nbytes <= _CACHE_BYTES else 1)

    def _trial(self, space: Workspace, picks: Sequence[Pick]) -> Trial:
        self._report("the whole program")
        plan = self._lowered(picks)[0] if picks else lower(self._graph, self._target)
        self._bench.require(plan.kernels)
        return Trial(space, plan)
