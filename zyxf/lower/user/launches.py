"""Writes the launch of a user's kernel."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jinja2

from zyxf.errors import DeviceError
from zyxf.graph import dims
from zyxf.graph.nodes import Node, Value
from zyxf.graph.user_kernels import USER_KERNEL, Signature
from zyxf.lower.analysis.fusions import Fusion, Kind
from zyxf.lower.choices import Knobs
from zyxf.lower.ir import instructions as ir
from zyxf.lower.ir.instructions import Buffer
from zyxf.lower.ir.verifier import verify
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.observer import Observer
from zyxf.lower.plan.memory import SlotTable
from zyxf.lower.plan.steps import Launch, Step
from zyxf.lower.target import Target
from zyxf.lower.user.code import BuiltCode, TemplateCode, identifier, parameter_names
from zyxf.lower.user.placing import UserProgram, locate, place, whole_grid
from zyxf.lower.user.rendering import Rendering

_MOST_GROUPS = 2**31 - 1


def launch_user_kernel(
    node: Node, target: Target, table: SlotTable, slot_of: Callable[[Value], int], observer: Observer
) -> list[Step]:
    writer, code = _UserWriter(node, target, table, slot_of, observer), USER_KERNEL.params(node)["code"]
    if writer.groups == 0 or all(result.type.size == 0 for result in node.results):
        return []
    writer.require(writer.signature.group_size, target.max_group_size, "work-items in a group")
    writer.require(len(node.operands) + len(node.results), target.max_buffers, "arguments and results")
    writer.require(dims.bounds(writer.groups)[0], _MOST_GROUPS, "groups")
    assert isinstance(code, BuiltCode | TemplateCode)
    return [writer.built(code.program) if isinstance(code, BuiltCode) else writer.templated(code)]


class _UserWriter(KernelWriter):
    # An item function could not declare local memory.
    writes_item_functions = False

    def __init__(
        self,
        node: Node,
        target: Target,
        table: SlotTable,
        slot_of: Callable[[Value], int],
        observer: Observer,
    ) -> None:
        self.node, self.mapped = node, USER_KERNEL.params(node)["mapped"]
        self.signature: Signature = USER_KERNEL.params(node)["signature"]
        self.groups = dims.product(whole_grid(self.signature, self.mapped))
        reason = f"{self.signature.name} is a user's kernel"
        super().__init__(Fusion(Kind.STEP, 1, 0, reason), target, table, slot_of, Knobs(), observer)

    def require(self, needed: int, most: int, what: str) -> None:
        if needed > most:
            raise DeviceError(
                f"The kernel {self.signature.name!r} has {needed:,} {what}, but this device allows {most:,}."
            )

    def built(self, program: UserProgram) -> Launch:
        local = [array for array in program.arrays if array.scope == "local"]
        local_bytes = sum(dims.round_up(array.size * array.dtype.itemsize, 16) for array in local)
        self.require(int(local_bytes), self.target.local_memory_bytes, "bytes of local memory")
        buffers = self._parameters([buffer.name for buffer in program.parameters])
        group, item = self.index("group", self.groups), self.index("item", self.signature.group_size)
        snippet = place(program, self.signature, self.mapped, buffers, group, item, self.target)
        verify(snippet, self._variables)
        # These decide how wide the indices are.
        self._snippets.append(snippet)
        self._variables += [x.counter for x in ir.walk(snippet) if isinstance(x, ir.Loop) and x.counter]
        return self._launch(arrays=program.arrays, snippet=snippet)

    def templated(self, code: TemplateCode) -> Launch:
        buffers = self._parameters(parameter_names(code.names, len(self.node.operands)))
        coordinates, starts = locate(self.index("zyxf_group", self.groups), self.signature, self.mapped)
        rendering = Rendering(code, self.signature, buffers, coordinates, bool(self.mapped))
        launch = self._launch(
            render_body=jinja2.pass_context(lambda context: rendering.body(context)),
            moves=lambda: [
                (b, start) for b, start in zip(buffers, starts) if b in rendering.used and start.terms
            ],
        )
        kernel = dataclasses.replace(launch.kernel, preamble=(*launch.kernel.preamble, *rendering.functions))
        return dataclasses.replace(launch, kernel=kernel)

    def _parameters(self, names: Sequence[str]) -> list[Buffer]:
        """Only operands can share a slot, and they are only read."""
        results = self.node.results
        return [
            self.parameter(name, x.type, self.slot_of(x), x in results)
            for name, x in zip(names, (*self.node.operands, *results), strict=True)
        ]

    def _launch(self, **context: Any) -> Launch:
        name, group_size = identifier(self.signature.name), self.signature.group_size
        return self.launch("user", self.groups, group_size, kind=f"user_{name}", kernel_name=name, **context)
