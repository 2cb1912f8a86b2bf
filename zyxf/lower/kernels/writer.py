"""What every kernel needs: its buffers, its snippets checked, and its template rendered into a launch."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from zyxf.graph import dims
from zyxf.graph.array_ops import combiner_of
from zyxf.graph.dims import Dim
from zyxf.graph.nodes import Value
from zyxf.graph.scalar_ops import ScalarOp
from zyxf.lower.analysis.elemental import ElementalEmitter, memory_dtype
from zyxf.lower.analysis.fusions import Fusion
from zyxf.lower.choices import Knobs
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.index import Index, Variable, lifted_numerator
from zyxf.lower.ir.instructions import Buffer, Snippet, walk
from zyxf.lower.ir.vectorise import vectorise
from zyxf.lower.ir.verifier import verify
from zyxf.lower.observer import UNOBSERVED, Observer
from zyxf.lower.plan.memory import SlotTable
from zyxf.lower.plan.steps import NARROW_INDEX_LIMIT, Kernel, Launch, TensorMap, routine_name
from zyxf.lower.render.environment import reindent, template
from zyxf.lower.render.statements import Statements
from zyxf.lower.target import Target

_OPS_IN_A_NAME = 3


class KernelWriter:
    writes_routines = True

    def __init__(
        self,
        fusion: Fusion,
        target: Target,
        table: SlotTable,
        slot_of: Callable[[Value], int],
        knobs: Knobs,
        observer: Observer = UNOBSERVED,
    ) -> None:
        self.fusion = fusion
        self.target = target
        self.slot_of = slot_of
        self.table = table
        self.choose = knobs.choose
        self._written = [slot_of(value) for value in fusion.roots]
        self._buffers: dict[int, Buffer] = {}
        self._slots: dict[Buffer, int] = {}
        self._variables: list[Variable] = []
        self._snippets: list[Snippet] = []
        self._observer = observer

    def buffer_of(self, value: Value) -> Buffer:
        """Values that share a slot share a buffer, so no two pointers of a kernel ever alias."""
        slot = self.slot_of(value)
        if slot not in self._buffers:
            written = slot in self._written
            inputs = sum(not buffer.writable for buffer in self._buffers.values())
            name = f"out{self._written.index(slot)}" if written else f"in{inputs}"
            self._buffers[slot] = self.parameter(
                name, memory_dtype(value.type.dtype), value.type.size, slot, written
            )
        return self._buffers[slot]

    def parameter(self, name: str, dtype: np.dtype, size: Dim, slot: int, writable: bool) -> Buffer:
        region = self.table.region(slot)
        buffer = Buffer(name, dtype, size, "global", writable, region.offset // dtype.itemsize)
        self._slots[buffer] = region.slot
        return buffer

    def scratch(self, dtype: np.dtype, size: Dim) -> int:
        return self.table.new(size * dtype.itemsize)

    def counter(self, name: str, extent: Dim) -> Variable:
        """A variable that the template defines under this name."""
        self._variables.append(ix.counter(name, extent))
        return self._variables[-1]

    def index(self, name: str, extent: Dim) -> Index:
        return ix.of(self.counter(name, extent))

    def body(self) -> ElementalEmitter:
        """For what the group computes. The templates compute its anchors."""
        return ElementalEmitter(self.fusion.producers, self.buffer_of, rounded=self.fusion.rounded)

    def store_roots(self, body: ElementalEmitter, roots: Mapping[Value, Index]) -> None:
        """Every load comes before any store, so that a root may overwrite what it is computed from."""
        numbers = [body.at_position(value, position) for value, position in roots.items()]
        for (value, position), number in zip(roots.items(), numbers):
            body.write(self.buffer_of(value), position, number)

    def finish(self, snippet: Snippet, lane: Variable | None = None) -> Snippet:
        """`snippet`, vectorised over `lane` and verified."""
        finished = vectorise(snippet, lane or ix.counter("lane", 1), not self.target.is_gpu)
        verify(finished, self._variables)
        self._snippets.append(finished)
        return finished

    def launch(
        self,
        skeleton: str,
        groups: Dim,
        group_size: int,
        *,
        dynamic_local_bytes: Any = 0,
        mapped: Any = (),
        is_small: Any = False,
        **context: Any,
    ) -> Launch:
        """`mapped` pairs buffers with their tensor maps, which the template knows as map0, map1 and so on.

        On a CPU, one work-item takes in turn all the groups of a launch that `is_small`.
        """
        extents = self._extents(groups * group_size)
        is_wide = self._needs_wide_indices(extents)
        names = set() if is_wide else set().union(*map(dims.size_names, extents))
        statements = Statements(self.target, is_wide, names)
        shared = {
            **statements.template_context(),
            "group_size": group_size,
            "staging_bytes": dynamic_local_bytes,
        }
        is_routine = not self.target.is_gpu and group_size == 1 and self.writes_routines
        in_turn = is_routine and is_small and isinstance(groups, int) and groups > 1
        if is_routine:
            shared["d"] = dataclasses.replace(shared["d"], group_id="turn" if in_turn else "group")
        body = template(skeleton).render(**shared, **context)
        if in_turn:
            body, groups = template("turns").render(count=groups, body=body), 1
        used = dict.fromkeys([*statements.buffers, *(buffer for buffer, _ in mapped)])
        buffers = sorted(used, key=lambda buffer: buffer.writable)
        moves = [
            f"{buffer.name} += {statements.wide_dim(buffer.offset)};\n"
            for buffer in buffers
            if buffer.offset != 0
        ]
        maps = tuple(_bound(tensor_map, buffers.index(buffer), statements) for buffer, tensor_map in mapped)
        narrow = [*([] if is_wide else extents), *map(dims.magnitude, statements.narrow_dims)]
        narrow += [extent for tensor_map in maps for extent in tensor_map.extents]
        body = "".join([*moves, body])
        resident_groups = context.get("resident_groups")
        signature = (
            body,
            group_size,
            resident_groups,
            dynamic_local_bytes,
            [(b.name, b.dtype) for b in buffers],
            maps,
        )
        digest = hashlib.sha256(repr(signature).encode())
        name = "_".join([skeleton, *self._notable_ops(), digest.hexdigest()[:8]])
        shared |= {"name": name, "buffers": buffers, "sizes": statements.sizes, "body": body}
        preamble = (template("prelude").render(**shared) + "\n", *statements.helpers)
        if is_routine:
            routine = template("routine").make_module({**shared, "routine": routine_name(name)})
            preamble += (reindent(str(routine)),)
            shared["body"] = routine.invocation  # type: ignore[attr-defined]
        hints = {"resident_groups": resident_groups, "needs_registers": context.get("needs_registers")}
        definition = template("kernel").render(**shared, **hints, maps=maps)
        sizes = tuple(statements.sizes)
        counts = group_size, len(buffers), len(sizes), dynamic_local_bytes
        kernel = Kernel(name, preamble, reindent(definition), *counts, maps)
        self._observer.rendered(name, self._snippets, self._variables, context)
        slots = tuple(self._slots[buffer] for buffer in buffers)
        return Launch(kernel, slots, sizes, groups, self.fusion.reason, _greatest(narrow))

    def _notable_ops(self) -> list[str]:
        ops = [combiner_of(n) or n.primitive for n in reversed(self.fusion.producers.values())]
        distinct = [op for op in dict.fromkeys(ops) if isinstance(op, ScalarOp)]
        return [op.name for op in sorted(distinct, key=lambda op: -op.cost)[:_OPS_IN_A_NAME]]

    def _extents(self, work_items: Dim) -> list[Dim]:
        """Bounds on all that the kernel's index arithmetic can make."""
        indices = {index for f in self._snippets for instruction in walk(f) for index in instruction.indices}
        extents = [work_items, *(b.size for b in self._slots), *(v.high for v in self._variables)]
        return [*extents, *(bound for index in indices for bound in _magnitudes(index))]

    def _needs_wide_indices(self, extents: Sequence[Dim]) -> bool:
        """A GPU's 64-bit arithmetic is slow, so there sizes that are typically modest are taken to be."""
        if self.target.is_gpu and not self.target.serves_huge_sizes:
            return max(map(dims.estimate, extents)) >= NARROW_INDEX_LIMIT
        # A small extent may still be computed from a huge size, as a count of chunks is.
        if self.target.serves_huge_sizes and any(map(dims.size_names, extents)):
            return True
        return max(dims.bounds(extent)[1] for extent in extents) >= NARROW_INDEX_LIMIT


def _magnitudes(index: Index) -> Iterator[Dim]:
    """Bounds on every partial sum that computing `index` can make."""
    total = dims.magnitude(index.constant)
    for atom, scale in index.terms.items():
        reach = atom.high if dims.provably_le(0, atom.low) else dims.maximum(-atom.low, atom.high)
        total += dims.magnitude(scale) * reach
        if not isinstance(atom, Variable):
            yield from _magnitudes(lifted_numerator(atom))
    yield total


def _greatest(extents: Iterable[Dim]) -> tuple[Dim, ...]:
    """Those that could reach the limit of narrow indices, without the ones that another is sure to exceed."""
    kept: list[Dim] = []
    symbolic = {extent for extent in extents if not isinstance(extent, int)}
    for extent in sorted(symbolic, key=lambda extent: (-dims.estimate(extent), str(extent))):
        if not any(dims.provably_le(extent, other) for other in (NARROW_INDEX_LIMIT - 1, *kept)):
            kept.append(extent)
    return tuple(kept)


def _bound(tensor_map: TensorMap, buffer: int, statements: Statements) -> TensorMap:
    """`tensor_map` with the places of its buffer and its sizes among the kernel's arguments."""
    numbers = (tensor_map.offset_bytes, *tensor_map.extents, *tensor_map.stride_bytes)
    names = sorted(set().union(*map(dims.size_names, numbers)))
    statements.sizes.update(dict.fromkeys(names))
    places = list(statements.sizes)
    return tensor_map._replace(buffer=buffer, sizes=tuple((name, places.index(name)) for name in names))
