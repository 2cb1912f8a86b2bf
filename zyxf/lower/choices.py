"""The places where lowering could do otherwise, and what a tuner has picked for them."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias, TypeVar

from zyxf.graph.control import SCAN, WHILE
from zyxf.graph.digest import loose_digest
from zyxf.graph.dims import estimate
from zyxf.graph.nodes import Graph, Node, Value
from zyxf.lower.analysis.fusions import Fusion
from zyxf.lower.analysis.primitives import unfused
from zyxf.lower.plan.steps import Picks, Settings

T = TypeVar("T")
# The steps that a while loop is taken to have.
WHILE_TRIPS = 16


def _label(option: Any) -> str:
    return "x".join(map(_label, option)) if isinstance(option, tuple) else str(option)


class Knobs:
    """Gives a heuristic's answer unless the settings name another option, and notes what was on offer."""

    def __init__(self, settings: Settings = ()) -> None:
        self._settings = dict(settings)
        # The labels of each knob's options, the default first.
        self.offered: dict[str, list[str]] = {}

    def choose(self, name: str, default: T, options: Iterable[T]) -> T:
        """Each option must be right, and within the device's limits. They may depend on earlier knobs."""
        labelled = {_label(option): option for option in (default, *options)}
        self.offered[name] = list(dict.fromkeys([*self.offered.get(name, ()), *labelled]))
        return labelled.get(self._settings.get(name, ""), default)


class ExtractionTask(NamedTuple):
    """Which alternative to compute each e-class of a region. Its knobs are the e-classes, by number."""

    region: Graph


class LoweringTask(NamedTuple):
    """Which template or library computes some values of a region, and whether they are stored."""

    region: Graph
    subjects: tuple[Value, ...]


class KernelTask(NamedTuple):
    """The tiles, stages, widths and group size of one fusion's kernel."""

    fusion: Fusion


TuningTask: TypeAlias = ExtractionTask | LoweringTask | KernelTask


def key_of(task: TuningTask) -> str:
    """Equal for equal tasks, in any process."""
    return loose_digest((type(task).__name__, *_structure(task)))[:24]


def _structure(task: TuningTask) -> tuple[Any, ...]:
    if isinstance(task, KernelTask):
        return (task.fusion.structure(),)
    region = task.region
    return region.inputs, region.nodes, region.outputs, *task[1:]


class Choices:
    """What one lowering is told, and what it asked. Without one, lowering asks nothing."""

    def __init__(self, picks: Picks, has_cublas: bool = False) -> None:
        self.picks = picks
        self.has_cublas = has_cublas
        self.asked: dict[str, TuningTask] = {}
        # How often a run of the program computes what each task is about.
        self.counts: Counter[str] = Counter()
        self._trips = 1

    @staticmethod
    def of(picks: Picks | None) -> "Choices | None":
        """For a tuned program. Only a device that has cuBLAS has picks that name it."""
        return Choices(picks, has_cublas=True) if picks else None

    def settle(self, task: TuningTask) -> Settings:
        key = key_of(task)
        self.asked.setdefault(key, task)
        self.counts[key] += self._trips
        return self.picks.get(key, ())

    @contextlib.contextmanager
    def repeated(self, trips: int) -> Iterator[None]:
        """For the tasks of a loop's body."""
        outer, self._trips = self._trips, self._trips * trips
        try:
            yield
        finally:
            self._trips = outer


def in_body(choices: Choices | None, node: Node) -> contextlib.AbstractContextManager[None]:
    """Around the lowering of a node's nested graphs."""
    return contextlib.nullcontext() if choices is None else choices.repeated(trips_of(node))


def trips_of(node: Node) -> int:
    """How often a node runs its nested graphs. For a while loop it is a guess."""
    loop = unfused(node)
    if loop.primitive is SCAN:
        return estimate(SCAN.params(loop)["length"])
    return WHILE_TRIPS if loop.primitive is WHILE else 1
