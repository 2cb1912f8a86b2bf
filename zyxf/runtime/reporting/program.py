"""A plan, with what it takes to explain it. Nothing is worked out until a tool asks."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from zyxf.lower.plan.steps import Plan

if TYPE_CHECKING:
    from zyxf.lower.explain.report import Account
    from zyxf.runtime.interface.device import Device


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
