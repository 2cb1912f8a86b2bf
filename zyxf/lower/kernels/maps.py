"""Kernels that compute each element alone: flat or in transposing tiles on a GPU, by rows on a CPU."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from zyxf.graph import dims
from zyxf.graph.dims import Dim, estimate
from zyxf.lower import index as ix
from zyxf.lower.index import Div, Index, Mod, Variable
from zyxf.lower.ir import instructions as ir
from zyxf.lower.ir.emitter import Emitter
from zyxf.lower.ir.instructions import Buffer, Fragment, Instruction, Register, walk
from zyxf.lower.ir.passes import Copier, hoist, substitute
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan import Step

VECTOR_BYTES = 16
# Past this many instructions there is enough arithmetic to hide the latency of scalar loads.
_LONG_FRAGMENT = 200
_TILE = 32
_CPU_ITEM_INSTRUCTIONS = 2**17


def write_map(writer: KernelWriter) -> list[Step]:
    body = writer.body()
    writer.store_roots(body, writer.group.roots)
    return launch_map(writer, body.emitter.fragment, writer.group.point)


def launch_map(writer: KernelWriter, fragment: Fragment, point: Variable) -> list[Step]:
    """Run `fragment` for every value of `point`, in any order."""
    size, transposition = point.high + 1, _find_transposition(fragment, point)
    if not writer.target.is_gpu:
        columns = _affine_extent(fragment, point, writer.target.vector_width)
        return [launch_rows(writer, fragment, point, columns, blocked=transposition is not None)]
    if transposition is not None and (tiled := _launch_tiles(writer, fragment, point, transposition)):
        return [tiled]
    target = writer.target
    fills_device = estimate(size) >= 4 * target.group_size * target.compute_units
    has_loop = any(instruction.blocks for instruction in fragment)
    width = (
        gpu_vector_width(fragment) if fills_device and len(fragment) < _LONG_FRAGMENT and not has_loop else 1
    )
    vectors, leftover = size // width, size % width
    lane = ix.counter("lane", width)
    main = substitute(fragment, {point: writer.index("vector", vectors) * width + ix.of(lane)})
    tail = substitute(fragment, {point: writer.index("element", size)}) if leftover != 0 else ()
    # A loop takes long, so its few work-items are spread over as many compute units as they can fill.
    group_size = min(target.group_size, 64) if has_loop and not fills_device else target.group_size
    context = {
        "main": writer.finish(main, lane),
        "tail": writer.finish(tail),
        "vectors": vectors,
        "width": width,
    }
    groups = dims.ceil_div(vectors + (0 if leftover == 0 else width), group_size)
    return [writer.launch("map", groups, group_size, size=size, **context)]


def _accesses(fragment: Fragment) -> list[ir.Load | ir.Store]:
    return [i for i in walk(fragment) if isinstance(i, ir.Load | ir.Store) and i.buffer.scope == "global"]


def gpu_vector_width(fragment: Fragment) -> int:
    widest = max((access.buffer.dtype.itemsize for access in _accesses(fragment)), default=4)
    return min(VECTOR_BYTES // widest, 8)


def _affine_extent(fragment: Fragment, point: Variable, least: int) -> Dim:
    """The longest run of points along which every index is affine, unless that is shorter than `least`."""
    columns = size = point.high + 1
    atoms = {atom: None for i in walk(fragment) for index in i.indices for atom in index.atoms()}
    for atom in atoms:
        divides_point = isinstance(atom, Div | Mod) and atom.numerator.terms.get(point) == 1
        if divides_point and dims.divides(atom.divisor, columns):  # type: ignore[union-attr]
            columns = atom.divisor  # type: ignore[union-attr]
    return columns if estimate(columns) >= least else size


def launch_rows(
    writer: KernelWriter,
    fragment: Fragment,
    point: Variable,
    columns: Dim,
    blocked: bool = False,
    ordered: bool = False,
) -> Step:
    """Each work-item takes a block of rows and columns. If the rows are `ordered`, it takes them all."""
    target, rows = writer.target, (point.high + 1) // columns
    width = target.vector_width if estimate(columns) >= target.vector_width else 1
    if any(isinstance(i, ir.Loop) for i in fragment) and 1 < width < 16 and estimate(columns) >= 8 * width:
        # Each step of a loop waits for the last, so two vectors at a time keep more of a core busy.
        width *= 2
    work = sum(len(i.body.body) * 64 if isinstance(i, ir.Loop) else 1 for i in fragment)
    elements = max(_CPU_ITEM_INSTRUCTIONS // work // width, 1) * width if target.is_gpu is False else 1
    block_columns = 64 if blocked else min(elements, 256) if ordered else elements
    block_rows = rows if ordered else 64 if blocked else max(elements // estimate(columns), 1)
    row, lane = writer.index("row", rows), ix.counter("lane", width)
    vector = writer.counter("vector", columns // width)
    main = substitute(fragment, {point: row * columns + ix.of(vector) * width + ix.of(lane)})
    before, main = hoist(writer.finish(main, lane), vector)
    tail: Fragment = ()
    if columns % width != 0:
        tail = writer.finish(substitute(fragment, {point: row * columns + writer.index("column", columns)}))
    blocks_across = dims.ceil_div(columns, block_columns)
    items = dims.ceil_div(rows, block_rows) * blocks_across
    shape = {"rows": rows, "columns": columns, "block_rows": block_rows, "block_columns": block_columns}
    context = {"items": items, "blocks_across": blocks_across, "width": width, **shape}
    groups = dims.ceil_div(items, target.group_size)
    return writer.launch(
        "map_rows", groups, target.group_size, before=before, main=main, tail=tail, **context
    )


class _Transposition(NamedTuple):
    """Points as [outer, rows, middle, columns], where some load is contiguous along the rows."""

    rows: Dim
    middle: Dim
    columns: Dim


def _find_transposition(fragment: Fragment, point: Variable) -> _Transposition | None:
    size = point.high + 1
    for load in _accesses(fragment):
        is_large = 4 * estimate(load.buffer.size) >= estimate(size)
        if not (isinstance(load, ir.Load) and is_large and load.index.variables == {point}):
            continue
        digits = {scale: digit for atom, scale in load.index.terms.items() if (digit := _digit(atom, point))}
        columns = next((extent for scale, (place, extent) in digits.items() if place == 1 != scale), None)
        if columns is None or 1 not in digits:
            continue
        place, rows = digits[1]
        fills_tiles = min(estimate(rows), estimate(columns)) >= _TILE // 2
        if fills_tiles and dims.divides(columns, place) and dims.divides(place * rows, size):
            return _Transposition(rows, place // columns, columns)
    return None


def _digit(atom: ix.Atom, point: Variable) -> tuple[Dim, Dim] | None:
    """If `atom` is point // place % extent, that place and that extent."""
    if isinstance(atom, Variable):
        return None
    if atom.numerator == ix.of(point):
        return (
            (1, atom.divisor) if isinstance(atom, Mod) else (atom.divisor, (point.high + 1) // atom.divisor)
        )
    match list(atom.numerator.terms.items()):
        case [(Div(numerator, place), 1)] if numerator == ix.of(point) and isinstance(atom, Mod):
            return place, atom.divisor
    return None


class _TileReader(Copier):
    def __init__(self, tiles: dict[ir.Load, Buffer], position: Index) -> None:
        super().__init__(Emitter(), {})
        self.tiles = tiles
        self.position = position

    def emit(self, instruction: Instruction, operands: Sequence[Register]) -> Sequence[Register]:
        if isinstance(instruction, ir.Load) and instruction in self.tiles:
            return [self.emitter.load(self.tiles[instruction], self.position)]
        return super().emit(instruction, operands)


def _launch_tiles(
    writer: KernelWriter, fragment: Fragment, point: Variable, shape: _Transposition
) -> Step | None:
    """Loads that run down the columns go through local memory, so that both sides of it are coalesced."""
    rows, middle, columns = shape
    planes = (point.high + 1) // (rows * columns)
    plane, row, column = (
        writer.counter("plane", planes),
        writer.counter("row", rows),
        writer.counter("column", columns),
    )
    outer = ix.of(plane) // middle * rows + ix.of(row)
    fragment = substitute(
        fragment, {point: (outer * middle + ix.of(plane) % middle) * columns + ix.of(column)}
    )
    loads = [
        load
        for load in fragment
        if isinstance(load, ir.Load) and not load.mask and load.index.variables <= {plane, row, column}
        if load.index.stride(row) == 1 and load.index.stride(column) not in (0, 1)
    ]
    tile = 2 * _TILE if len(loads) == 1 and min(estimate(rows), estimate(columns)) >= 8 * _TILE else _TILE
    tiles = _tiles(loads, tile, writer.target.local_memory_bytes) or _tiles(
        loads, tile := _TILE, writer.target.local_memory_bytes
    )
    if not tiles or writer.target.group_size < tile:
        return None
    position = writer.index("tile_column", tile) * (tile + 1) + writer.index("tile_row", tile)
    staging, reader = Emitter(), _TileReader(tiles, position)
    for load, buffer in tiles.items():
        staging.store(buffer, position, staging.load(load.buffer, load.index))
    reader.copy(fragment)
    down, across = dims.ceil_div(rows, tile), dims.ceil_div(columns, tile)
    context = {
        "rows": rows,
        "columns": columns,
        "down": down,
        "across": across,
        "tile": tile,
        "tiles": tiles.values(),
    }
    stage, compute = writer.finish(staging.fragment), writer.finish(reader.emitter.fragment)
    return writer.launch(
        "transpose", planes * down * across, writer.target.group_size, stage=stage, compute=compute, **context
    )


def _tiles(loads: Iterable[ir.Load], tile: int, local_bytes: int) -> dict[ir.Load, Buffer]:
    """A tile for as many loads as fit. Its rows are padded by one, so that a column spans all the banks."""
    tiles = {}
    for number, load in enumerate(loads):
        local_bytes -= tile * (tile + 1) * load.buffer.dtype.itemsize
        if local_bytes >= 1024:
            tiles[load] = Buffer(f"tile{number}", load.buffer.dtype, tile * (tile + 1), "local")
    return tiles
