"""A plan, with what it takes to explain it. Nothing is worked out until a tool asks."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from zyxf.lower.plan.steps import Plan

if TYPE_CHECKING:
    from zyxf.lower.explain.report import LoweringReport
    from zyxf.runtime.interface.device import Device


class CompiledProgram:
    def __init__(
        self, name: str, device: Device, plan: Plan, lower_again: Callable[[], LoweringReport] | None = None
    ) -> None:
        self.name = name
        self.device = device
        self.plan = plan
        self._lower_again = lower_again

    @functools.cached_property
    def report(self) -> LoweringReport | None:
        """None for a program from a file, which has no graph."""
        if self._lower_again is None:
            return None
        report = self._lower_again()
        if [kernel.name for kernel in report.plan.kernels] != [kernel.name for kernel in self.plan.kernels]:
            raise RuntimeError(
                f"{self.name} now lowers to other kernels than it was compiled to. "
                "If zyxf's files have changed, restart Python."
            )
        return report
