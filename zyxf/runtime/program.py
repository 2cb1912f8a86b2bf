"""A plan, with what it takes to explain it. Nothing is worked out until a tool asks."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from zyxf.debug_flags import PROGRAM_TOPICS
from zyxf.lower.plan import Plan
from zyxf.runtime import log

if TYPE_CHECKING:
    from zyxf.lower.account.record import Account
    from zyxf.runtime.device import Device


class Program:
    def __init__(
        self, name: str, device: Device, plan: Plan, lower_again: Callable[[], Account] | None = None
    ) -> None:
        self.name = name
        self.device = device
        self.plan = plan
        self._lower_again = lower_again

    @functools.cached_property
    def account(self) -> Account | None:
        """None for a program from a file, which has no graph."""
        if self._lower_again is None:
            return None
        account = self._lower_again()
        if [kernel.name for kernel in account.plan.kernels] != [kernel.name for kernel in self.plan.kernels]:
            raise RuntimeError(
                f"{self.name} now lowers to other kernels than it was compiled to. "
                "If zyxf's files have changed, restart Python."
            )
        return account

    def show(self) -> None:
        """Under each topic that is on and has not shown it yet."""
        for topic in PROGRAM_TOPICS:
            if log.is_due(topic, self):
                # Imported late, since a cached plan needs no lowering.
                from zyxf.runtime.describing import describe

                describe(self, topic)
