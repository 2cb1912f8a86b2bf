"""Describes an operand to Hopper's TMA, where its index is one that a tensor map can express."""

from typing import NamedTuple

from zyxf.graph import dims
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.index import Atom, Index, Mod, Variable
from zyxf.lower.ir.instructions import Buffer
from zyxf.lower.ir.matrices import PTX_TYPES
from zyxf.lower.kernels.nvidia.k_tiles import Source
from zyxf.lower.plan.steps import TensorMap
from zyxf.lower.rewrite.packing import LINE_BYTES, VECTOR_BYTES

_MOST_AXES = 5
_LARGEST_EXTENT = 2**31 - 1
_LINE_VECTORS = LINE_BYTES // VECTOR_BYTES


class Mapping(NamedTuple):
    buffer: Buffer
    tensor_map: TensorMap
    # Where a box starts, given its first line and vector.
    coordinates: tuple[Index, ...]


def map_source(source: Source, box_lines: int) -> Mapping | None:
    """Each term of the index becomes an axis. A box runs along two of them, and is zero past their ends."""
    load = source.plain
    if load is None or load.mask:
        return None
    terms, buffer, width = dict(load.index.terms), load.buffer, load.result.type.lanes
    along = _running_atom(terms, source.vector, _LINE_VECTORS)
    across = _running_atom(terms, source.line, box_lines)
    if along is None or across is None or terms.pop(along) != width:
        return None
    axes = [(ix.of(atom), atom.high + 1, terms[atom]) for atom in dict.fromkeys([across, *terms])]
    if buffer.offset != 0:
        # A row of a scan's sequence, which the loop's counter chooses.
        row = dims.exact_quotient(buffer.offset, buffer.size)
        if row is None:
            return None
        axes.append((ix.constant(row), _LARGEST_EXTENT, buffer.size))
    extents = [(along.high + 1) * width, *(extent for _, extent, _ in axes)]
    numbers = [load.index.constant + 1, *extents, *(stride for _, _, stride in axes)]
    # The kernel's narrow extents bound the symbolic ones at run time.
    fits = (dims.provably_lt(0, n) and dims.estimate(n) <= _LARGEST_EXTENT for n in numbers)
    if len(extents) > _MOST_AXES or not all(fits):
        return None
    itemsize = buffer.dtype.itemsize
    tensor_map = TensorMap(
        buffer=0,
        element=PTX_TYPES.get(buffer.dtype, f"b{8 * itemsize}"),
        offset_bytes=load.index.constant * itemsize,
        extents=tuple(extents),
        stride_bytes=tuple(stride * itemsize for _, _, stride in axes),
        box=(_LINE_VECTORS * width, box_lines, *[1] * (len(axes) - 1)),
    )
    return Mapping(buffer, tensor_map, (ix.of(along) * width, *(coordinate for coordinate, _, _ in axes)))


def _running_atom(terms: dict[Atom, dims.Dim], variable: Variable, run: int) -> Atom | None:
    """The one atom that moves within each `run` of `variable`, if it moves step for step with it."""
    if variable in terms:
        others = (atom for atom in terms if atom is not variable)
        return None if any(variable in ix.of(atom).variables for atom in others) else variable
    if not dims.divides(run, variable.high + 1):
        return None
    within = ix.counter("within", run)
    bindings = {variable: ix.of(ix.counter("box", (variable.high + 1) // run)) * run + ix.of(within)}
    match [atom for atom in terms if within in ix.of(atom).substitute(bindings).variables]:
        case [Mod(numerator, divisor) as atom] if numerator == ix.of(variable) and dims.divides(run, divisor):
            return atom
    return None
