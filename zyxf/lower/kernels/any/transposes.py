"""Elementwise kernels that transpose: loads across the result go through a tile in faster memory."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from zyxf.graph import dims
from zyxf.graph.dims import Dim, estimate
from zyxf.lower.ir import index as ix
from zyxf.lower.ir import instructions as ir
from zyxf.lower.ir.emitter import Emitter
from zyxf.lower.ir.index import Div, Index, Mod, Variable
from zyxf.lower.ir.instructions import Buffer, Instruction, Register, Snippet, walk
from zyxf.lower.ir.passes import Copier, substitute
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan.steps import Step
from zyxf.lower.target import Target

_TILE = 32
_CPU_TILE = 128
# A tile's lines may also be picked from among a few others, such as an image's other channels.
_NEAR_STRIDES = 1, 2, 3, 4, -1


class _Transposition(NamedTuple):
    """Points as [outer, rows, middle, columns], where some load is contiguous along the rows."""

    rows: Dim
    middle: Dim
    columns: Dim


def find_transposition(snippet: Snippet, point: Variable) -> _Transposition | None:
    size = point.high + 1
    for load in walk(ir.usual(snippet)):
        if (
            not isinstance(load, ir.Load)
            or load.index.variables != {point}
            or 4 * estimate(load.buffer.size) < estimate(size)
        ):
            continue
        digits = {scale: digit for atom, scale in load.index.terms.items() if (digit := _digit(atom, point))}
        columns = next((extent for scale, (place, extent) in digits.items() if place == 1 != scale), None)
        strides = [stride for stride in _NEAR_STRIDES if stride in digits]
        if columns is None or not strides:
            continue
        place, rows = next(
            (digits[s] for s in strides if estimate(digits[s][1]) >= _TILE // 2), digits[strides[0]]
        )
        if estimate(columns) < _TILE // 2 and estimate(place) >= _TILE:
            # A short last axis joins those before it, as when a few planes are interleaved and turned.
            columns = place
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


def launch_tiles(
    writer: KernelWriter, snippet: Snippet, point: Variable, shape: _Transposition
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
    snippet = substitute(snippet, {point: (outer * middle + ix.of(plane) % middle) * columns + ix.of(column)})
    loads = [
        load
        for load in snippet
        if isinstance(load, ir.Load) and not load.mask and load.index.variables <= {plane, row, column}
        if load.index.stride(row) in _NEAR_STRIDES and load.index.stride(column) not in (0, 1)
    ]
    tile = 2 * _TILE if len(loads) == 1 and min(estimate(rows), estimate(columns)) >= 8 * _TILE else _TILE
    target = writer.target
    tile = writer.choose("tile", *((tile, [32, 64]) if target.is_gpu else (_CPU_TILE, [32, 64, 256])))
    tiles = _tiles(loads, tile, target) or _tiles(loads, tile := _TILE, target)
    if not tiles or (target.is_gpu and target.group_size < tile):
        return None
    tile_column, tile_row = writer.counter("tile_column", tile), writer.counter("tile_row", tile)
    # A GPU's tile is turned as it is read, and a CPU's as it is written.
    major, minor = (tile_column, tile_row) if target.is_gpu else (tile_row, tile_column)
    position = ix.of(major) * _pitch(tile, target) + ix.of(minor)
    staging, reader = Emitter(), _TileReader(tiles, position)
    for load, buffer in tiles.items():
        staging.store(buffer, position, staging.load(load.buffer, load.index))
    reader.copy(snippet)
    down, across = dims.ceil_div(rows, tile), dims.ceil_div(columns, tile)
    context: dict[str, Any] = {
        "rows": rows,
        "columns": columns,
        "down": down,
        "across": across,
        "tile": tile,
        "tiles": tiles.values(),
    }
    groups = planes * down * across
    if target.is_gpu:
        load_tile, compute = writer.finish(staging.snippet), writer.finish(reader.emitter.snippet)
        return writer.launch(
            "transpose", groups, target.group_size, load_tile=load_tile, compute=compute, **context
        )
    width = target.vector_width
    is_whole = dims.divides(width, rows) and dims.divides(width, columns)
    context |= {"width": width, "pitch": _pitch(tile, target)}
    context["squares"] = [(buffer, _square_line(writer, load, row)) for load, buffer in tiles.items()]
    copying = None if is_whole else writer.finish(staging.snippet)
    computing = _in_vectors(writer, reader.emitter.snippet, columns, column, tile_column)
    return writer.launch(
        "transpose_blocks", groups, 1, kind="transpose", load_tile=copying, compute=computing, **context
    )


def _square_line(writer: KernelWriter, load: ir.Load, row: Variable) -> Snippet:
    """Loads the vector that starts at `row` into one line of a square."""
    width, emitter = writer.target.vector_width, Emitter()
    lane, square = ix.counter("lane", width), Buffer("square", load.buffer.dtype, width * width, "register")
    number = emitter.load(load.buffer, load.index.substitute({row: ix.of(row) + ix.of(lane)}))
    emitter.store(square, writer.index("line", width) * width + ix.of(lane), number)
    return writer.finish(emitter.snippet, lane)


def _in_vectors(
    writer: KernelWriter, snippet: Snippet, extent: Dim, *along: Variable
) -> list[tuple[int, Snippet]]:
    """`snippet` for a vector that starts at the variables, then for one element if any are left over."""
    width = writer.target.vector_width
    lane = ix.counter("lane", width)
    vector = writer.finish(
        substitute(snippet, {variable: ix.of(variable) + ix.of(lane) for variable in along}), lane
    )
    return [(width, vector)] + ([] if dims.divides(width, extent) else [(1, writer.finish(snippet))])


def _pitch(tile: int, target: Target) -> int:
    """A tile's rows are padded, so that a column spans all the banks, or all the sets of a cache."""
    return tile + (1 if target.is_gpu else target.vector_width)


def _tiles(loads: Iterable[ir.Load], tile: int, target: Target) -> dict[ir.Load, Buffer]:
    """A tile for as many loads as fit."""
    tiles, local_bytes = {}, target.local_memory_bytes
    for number, load in enumerate(loads):
        local_bytes -= tile * _pitch(tile, target) * load.buffer.dtype.itemsize
        if local_bytes >= 1024:
            tiles[load] = Buffer(
                f"tile{number}",
                load.buffer.dtype,
                tile * _pitch(tile, target),
                "local" if target.is_gpu else "register",
            )
    return tiles
