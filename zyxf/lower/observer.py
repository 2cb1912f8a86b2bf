"""What lowering tells whoever watches it."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from zyxf.graph.nodes import Graph, Value
    from zyxf.lower.analysis.fusions import Fusion
    from zyxf.lower.ir.index import Variable
    from zyxf.lower.ir.instructions import Snippet
    from zyxf.lower.plan.steps import Launch, Step


class Observer:
    """This one takes no notice. No observer changes a plan."""

    def phase(self, name: str) -> contextlib.AbstractContextManager[None]:
        """Around each pass. Those of a loop's body are within "writing kernels"."""
        return contextlib.nullcontext()

    def rewrote(self, phase: str, graph: Graph) -> None:
        """The whole program, after a pass."""

    def chose(self, region: Graph, alternatives: Sequence[int], estimated: Sequence[int]) -> None:
        """The alternative taken for each e-class of a region, and the one that the estimates prefer."""

    def fused(self, reasons: Mapping[Value, str]) -> None:
        """Why each of these values is stored."""

    def rendered(
        self,
        kernel: str,
        snippets: Sequence[Snippet],
        counters: Sequence[Variable],
        context: Mapping[str, Any],
    ) -> None:
        """The snippets that went into a kernel, and its template's variables and arguments."""

    def wrote(self, fusion: Fusion, steps: Sequence[Step]) -> None:
        """The steps that compute a fusion."""

    def merged(self, steps: Sequence[Step], launch: Launch) -> None:
        """One launch that takes the place of several steps."""


UNOBSERVED = Observer()
