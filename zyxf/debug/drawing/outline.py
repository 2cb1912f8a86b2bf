"""The steps of a plan as one numbered tree, with those that a CPU merged into one launch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from zyxf.lower.explain.report import LoweringReport
from zyxf.lower.explain.work import Work
from zyxf.lower.plan.steps import Nested


@dataclass(eq=False)
class Entry:
    work: Work
    number: int
    # Its place among the report's works. A step within a merged launch has none.
    position: int | None
    # The merged launch that it is within.
    launch: "Entry | None"
    # The steps of each body of a loop or a branch, or as one body those of a merged launch.
    bodies: list[list["Entry"]] = field(default_factory=list)
    # The number of the last entry within it, or else its own.
    last: int = 0


class Outline:
    def __init__(self, report: LoweringReport) -> None:
        # Each comes before those within it.
        self.entries: list[Entry] = []
        self.top = self._all(report.works, None)

    def _all(self, works: Sequence[Work], launch: Entry | None) -> list[Entry]:
        waiting = enumerate(works)
        return [self._take(waiting, launch) for work in works if work.depth == 0]

    def _take(self, waiting: Iterator[tuple[int, Work]], launch: Entry | None) -> Entry:
        position, work = next(waiting)
        entry = Entry(work, len(self.entries), None if launch else position, launch)
        self.entries.append(entry)
        if work.merged:
            entry.bodies = [self._all(work.merged, entry)]
        elif isinstance(work.step, Nested):
            entry.bodies = [[self._take(waiting, launch) for _ in body] for body in work.step.bodies]
        entry.last = len(self.entries) - 1
        return entry
