"""What every kernel needs: its buffers, its snippets checked, and its template rendered into a launch."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from zyxf.graph import dims, dtypes
from zyxf.graph.dims import Dim, Shape
from zyxf.graph.nodes import Value
from zyxf.graph.types import ArrayType
from zyxf.lower.analysis.elemental import ElementalEmitter, memory_dtype
from zyxf.lower.analysis.fusions import Fusion, Kind
from zyxf.lower.choices import Knobs
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.branching import is_compute_bound, with_branches
from zyxf.lower.ir.index import Index, Variable, lifted_numerator
from zyxf.lower.ir.instructions import Buffer, Snippet, walk
from zyxf.lower.ir.vectorise import vectorise
from zyxf.lower.ir.verifier import verify
from zyxf.lower.kernels.naming import fused_ops, with_costliest_ops
from zyxf.lower.observer import UNOBSERVED, Observer
from zyxf.lower.plan.memory import SlotTable
from zyxf.lower.plan.steps import NARROW_INDEX_LIMIT, Launch, Step, TensorMap
from zyxf.lower.render.environment import template
from zyxf.lower.render.frame import Frame, Parameter
from zyxf.lower.render.layout import without_unused
from zyxf.lower.render.statements import Statements
from zyxf.lower.target import Target


class KernelWriter:
    writes_item_functions = True

    def __init__(
        self,
        fusion: Fusion,
        target: Target,
        table: SlotTable,
        slot_of: Callable[[Value], int],
        knobs: Knobs,
        observer: Observer = UNOBSERVED,
        is_nested: bool = False,
    ) -> None:
        """One that `is_nested` is in a loop or a branch that the plan runs."""
        self.is_nested = is_nested
        self.fusion = fusion
        self.target = target
        self.slot_of = slot_of
        self.table = table
        self.choose = knobs.choose
        self._written = [slot_of(value) for value in fusion.roots]
        self._buffers: dict[int, Buffer] = {}
        self._slots: dict[Buffer, int] = {}
        # For the header: each buffer's array, and what the kernel takes it for.
        self._types: dict[Buffer, ArrayType] = {}
        self._roles: dict[Buffer, dict[str, None]] = {}
        self._shared: set[Buffer] = set()
        self._variables: list[Variable] = []
        self._snippets: list[Snippet] = []
        self._observer = observer

    def buffer_of(self, value: Value, role: str | None = None) -> Buffer:
        """Values that share a slot share a buffer, so no two pointers of a kernel ever alias.

        The kernel's header tells the buffer's `role`, such as "left operand".
        """
        slot = self.slot_of(value)
        if slot not in self._buffers:
            written = slot in self._written
            inputs = sum(not buffer.writable for buffer in self._buffers.values())
            name = f"out{self._written.index(slot)}" if written else f"in{inputs}"
            self._buffers[slot] = self.parameter(name, value.type, slot, written)
        buffer = self._buffers[slot]
        if buffer.writable and value not in self.fusion.roots:
            self._roles[buffer]["overwrites an input"] = None
        elif role:
            self._roles[buffer][role] = None
        return buffer

    def parameter(
        self, name: str, type: ArrayType, slot: int, writable: bool, is_shared: bool = False
    ) -> Buffer:
        """One that `is_shared` is read by work-items after others have written it, so is not `restrict`."""
        region, dtype = self.table.region(slot), memory_dtype(type.dtype)
        buffer = Buffer(name, dtype, type.size, "global", writable, region.offset // dtype.itemsize)
        self._shared.update([buffer] * is_shared)
        self._slots[buffer], self._types[buffer], self._roles[buffer] = region.slot, type, {}
        return buffer

    def stop_flag(self) -> Buffer:
        """Passed to `launch` as `stop`, it has the snippets' loops poll it."""
        buffer = self.parameter(
            "stop", ArrayType((), dtypes.INT32), self.table.stop_flag, True, is_shared=True
        )
        self._roles[buffer]["set after Ctrl-C"] = None
        return buffer

    def scratch(self, dtype: np.dtype, size: Dim) -> int:
        return self.table.new(size * dtype.itemsize)

    def scratch_array(self, name: str, dtype: np.dtype, shape: Shape) -> Buffer:
        type = ArrayType(shape, dtype)
        return self.parameter(name, type, self.scratch(dtype, type.size), True)

    def cleared(self, name: str, dtype: np.dtype, size: Dim) -> tuple[Buffer, Step]:
        """A scratch array, and the launch that fills it with zeros."""
        buffer, group_size = self.scratch_array(name, dtype, (size,)), self.target.group_size
        return buffer, self.launch(
            "clear", dims.ceil_div(size, group_size), group_size, names_ops=False, buffer=buffer
        )

    def copy_to_result(self, x: Value, result: Value) -> list[Step]:
        """What must run before a kernel that updates `x` as `result`: nothing, if they share a slot."""
        source, destination = self.slot_of(x), self.slot_of(result)
        return [] if source == destination else [self.table.copy(source, destination)]

    def counter(self, name: str, extent: Dim) -> Variable:
        """A variable that the template defines under this name."""
        self._variables.append(ix.counter(name, extent))
        return self._variables[-1]

    def index(self, name: str, extent: Dim) -> Index:
        return ix.of(self.counter(name, extent))

    def elemental(self, role: str | None = None) -> ElementalEmitter:
        """An emitter for the fusion's nodes, whose loads have this role. Templates compute the anchors."""
        buffer_of = functools.partial(self.buffer_of, role=role)
        return ElementalEmitter(self.fusion.producers, buffer_of, rounded=self.fusion.rounded)

    def store_roots(self, elemental: ElementalEmitter, roots: Mapping[Value, Index]) -> None:
        """Every load comes before any store, so that a root may overwrite what it is computed from."""
        numbers = [elemental.at_position(value, position) for value, position in roots.items()]
        for (value, position), number in zip(roots.items(), numbers):
            elemental.write(self.buffer_of(value), position, number)

    def finish(self, snippet: Snippet, lane: Variable | None = None) -> Snippet:
        """`snippet`, vectorised over `lane` and verified. A GPU's costly one may gain branches."""
        finished = vectorise(snippet, lane or ix.counter("lane", 1), not self.target.is_gpu)
        if self.target.is_gpu and self.fusion.kind in (Kind.MAP, Kind.REDUCE) and is_compute_bound(snippet):
            finished = with_branches(finished)
        verify(finished, self._variables)
        self._snippets.append(finished)
        return finished

    def launch(
        self,
        template_name: str,
        groups: Dim,
        group_size: int,
        *,
        kind: Any = None,
        names_ops: Any = True,
        dynamic_local_bytes: Any = 0,
        mapped: Any = (),
        is_small: Any = False,
        **context: Any,
    ) -> Launch:
        """Renders a template, which must set a `summary` for the header, with `context` as its variables.

        The kernel's name starts with `kind`, or else with the template's, and if it `names_ops` goes on with
        the fusion's. `mapped` pairs buffers with their tensor maps, which the template knows as map0, map1
        and so on. On a CPU, one work-item takes in turn all the groups of a launch that `is_small`.
        """
        extents = self._extents(groups * group_size)
        is_wide = self._needs_wide_indices(extents)
        names = set() if is_wide else set().union(*map(dims.size_names, extents))
        statements = Statements(self.target, is_wide, names, context.get("stop"))
        shared = {
            **statements.template_context(),
            "group_size": group_size,
            "staging_bytes": dynamic_local_bytes,
        }
        has_item_function = not self.target.is_gpu and group_size == 1 and self.writes_item_functions
        turns = max(groups, 1) if has_item_function and is_small and isinstance(groups, int) else 1
        if has_item_function:
            shared["d"] = dataclasses.replace(shared["d"], group_id="turn" if turns > 1 else "group")
        rendered: Any = template(template_name).make_module({**shared, **context})
        used = dict.fromkeys([*statements.buffers, *(buffer for buffer, _ in mapped)])
        buffers = sorted(used, key=lambda buffer: buffer.writable)
        parameters = tuple(self._described(buffer, statements) for buffer in buffers)
        maps = tuple(_bound(tensor_map, buffers.index(buffer), statements) for buffer, tensor_map in mapped)
        if maps:
            statements.define("tensor_map")
        narrow = [*([] if is_wide else extents), *map(dims.magnitude, statements.narrow_dims)]
        narrow += [extent for tensor_map in maps for extent in tensor_map.extents]
        ops = fused_ops(self.fusion) if names_ops else {}
        frame = Frame(
            label=with_costliest_ops(kind or template_name, ops),
            summary=rendered.summary,
            body=without_unused(str(rendered)),
            buffers=parameters,
            sizes=tuple(statements.sizes),
            index=statements.index_type,
            ops=tuple(ops),
            group_size=group_size,
            has_item_function=has_item_function,
            turns=turns,
            dynamic_local_bytes=dynamic_local_bytes,
            tensor_maps=maps,
            resident_groups=context.get("resident_groups"),
            needs_registers=context.get("needs_registers", False),
            promises_alignment=context.get("promises_alignment", False),
            is_cooperative=context.get("is_cooperative", False),
        )
        kernel = frame.kernel(self.target, statements.helpers)
        self._observer.rendered(kernel.name, self._snippets, self._variables, context)
        slots = tuple(self._slots[buffer] for buffer in buffers)
        launched = 1 if turns > 1 else groups
        return Launch(kernel, slots, frame.sizes, launched, self.fusion.reason, _greatest(narrow))

    def _described(self, buffer: Buffer, statements: Statements) -> Parameter:
        type, roles = self._types[buffer], ", ".join(self._roles[buffer])
        return Parameter(
            buffer.name,
            statements.ctype(buffer.dtype),
            buffer.writable,
            type=f"{type.dtype}[{', '.join(map(str, type.shape))}]",
            role=("output" if buffer.writable else "input") + f": {roles}" * bool(roles),
            offset=statements.wide_dim(buffer.offset) if buffer.offset != 0 else None,
            may_alias=buffer in self._shared,
        )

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
