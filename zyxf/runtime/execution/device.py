"""A device that compiles a graph into a plan, and runs that. The CUDA and OpenCL back ends derive from it."""

import dataclasses
import functools

from zyxf.graph.nodes import Graph
from zyxf.lower.plan.steps import Picks
from zyxf.runtime.driver.device import DriverDevice
from zyxf.runtime.interface.device import Executable
from zyxf.runtime.process.gc_pause import rare_collections
from zyxf.runtime.reporting.progress import CompileProgress


class PlanDevice(DriverDevice):
    def compile(
        self, graph: Graph, donated: frozenset[int], huge: bool = False, picks: Picks | None = None
    ) -> Executable:
        # These are imported late, so that `import zyxf` stays quick.
        from zyxf.runtime.cache.plans import cached_program
        from zyxf.runtime.execution.runner import PlanRunner

        progress = CompileProgress()
        target = dataclasses.replace(self.target, serves_huge_sizes=True) if huge else self.target
        with rare_collections(), progress.phase("writing kernels"):
            program = cached_program(graph, self, target, donated, picks)
        runner = PlanRunner(self, program, donated, progress)
        if program.plan.narrow_extents:
            runner.for_huge_sizes = functools.cache(lambda: self.compile(graph, donated, huge=True))
        return runner
