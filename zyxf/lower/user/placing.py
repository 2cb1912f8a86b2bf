"""Fits a builder's code to one launch: to its arrays, its mapped axes and its target."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from zyxf.graph.dims import Shape, provably_lt
from zyxf.graph.user_kernels import MappedAxis, Signature
from zyxf.lower.ir import index as ix
from zyxf.lower.ir import instructions as ir
from zyxf.lower.ir import matrices
from zyxf.lower.ir.emitter import Emitter
from zyxf.lower.ir.index import Index, Indices, Variable
from zyxf.lower.ir.instructions import Buffer, Instruction, MatrixView, Register, Snippet
from zyxf.lower.ir.passes import Copier, prune
from zyxf.lower.target import Target


class UserProgram(NamedTuple):
    # The operands, then the results.
    parameters: tuple[Buffer, ...]
    # Those in local memory and in registers.
    arrays: tuple[Buffer, ...]
    # One for each axis of the grid.
    groups: tuple[Variable, ...]
    item: Variable
    snippet: Snippet


def whole_grid(signature: Signature, mapped: Sequence[MappedAxis]) -> Shape:
    return (*(axis.size for axis in mapped), *signature.grid)


def locate(group: Index, signature: Signature, mapped: Sequence[MappedAxis]) -> tuple[Indices, list[Index]]:
    """A group's place in its author's grid, and where its slice of each operand and result starts."""
    place = ix.unflatten(group, whole_grid(signature, mapped))
    starts = []
    for position, type in enumerate((*signature.operands, *signature.results)):
        is_result = position >= len(signature.operands)
        own = [(at, axis.size) for at, axis in zip(place, mapped) if is_result or axis.batched[position]]
        starts.append(ix.flatten([at for at, _ in own], tuple(size for _, size in own)) * type.size)
    return place[len(mapped) :], starts


def place(
    program: UserProgram,
    signature: Signature,
    mapped: Sequence[MappedAxis],
    buffers: Sequence[Buffer],
    group: Index,
    item: Index,
    target: Target | None,
) -> Snippet:
    """The snippet over these `buffers`, which have the mapped axes. With no `target`, it is for NumPy."""
    coordinates, starts = locate(group, signature, mapped)
    bindings = {**dict(zip(program.groups, coordinates)), program.item: item}
    homes = dict(zip(program.parameters, zip(buffers, starts)))
    placer = _Placer(bindings, homes, item, signature.group_size, target)
    placer.copy(program.snippet)
    return prune(placer.emitter.snippet)


class _Placer(Copier):
    def __init__(
        self,
        bindings: Mapping[Variable, Index],
        homes: Mapping[Buffer, tuple[Buffer, Index]],
        item: Index,
        group_size: int,
        target: Target | None,
    ) -> None:
        super().__init__(Emitter(), bindings)
        self.homes, self.item, self.group_size, self.target = homes, item, group_size, target

    def _moved(self, buffer: Buffer, index: Index) -> tuple[Buffer, Index]:
        home, start = self.homes.get(buffer, (buffer, ix.ZERO))
        return home, start + self.index(index)

    def _tile(self, tile: MatrixView) -> MatrixView:
        return MatrixView(*self._moved(tile.buffer, tile.start), tile.shape, tile.strides)

    def _is_whole(self, buffer: Buffer, index: Index, lanes: int) -> bool:
        """Whether one access can move all the lanes. A GPU's must be aligned."""
        needs_alignment = self.target is not None and self.target.is_gpu
        return not needs_alignment or (index + buffer.offset).is_multiple_of(lanes)

    def emit(self, instruction: Instruction, operands: Sequence[Register]) -> Sequence[Register]:
        emitter = self.emitter
        match instruction:
            case ir.Load(result, buffer, index, mask):
                (buffer, index), mask, lanes = self._moved(buffer, index), self.mask(mask), result.type.lanes
                if self._is_whole(buffer, index, lanes):
                    return [emitter.load(buffer, index, mask, lanes)]
                return [emitter.pack([emitter.load(buffer, index + n, mask) for n in range(lanes)], lanes)]
            case ir.Store(buffer, index, mask, (value,)):
                (buffer, index), mask, lanes = self._moved(buffer, index), self.mask(mask), value.type.lanes
                is_whole = self._is_whole(buffer, index, lanes)
                parts = operands if is_whole else [emitter.lane(operands[0], n) for n in range(lanes)]
                for offset, part in enumerate(parts):
                    emitter.store(buffer, index + offset, part, mask)
            case ir.MultiplyAccumulate(_, left, right):
                product = dataclasses.replace(instruction, left=self._tile(left), right=self._tile(right))
                has_cores = self.target is not None and self.target.matrix_unit is not None
                matrices.expand(emitter, product, self.item, self.group_size, has_cores)
            case ir.GroupReduce(result, op, scratch):
                emitter.add(ir.GroupReduce(result, op, scratch, (operands[0],)))
                return [result]
            case ir.Barrier():
                emitter.add(instruction)
            case ir.Loop(counter=Variable(low=low, high=high)) if provably_lt(high, low):
                pass  # Its sizes were symbolic when it was built.
            case _:
                return super().emit(instruction, operands)
        return []
