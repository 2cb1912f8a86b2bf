"""Kernels that compute each element alone: flat on a GPU, and by rows on a CPU."""

from zyxf.graph import dims
from zyxf.graph.dims import Dim, estimate
from zyxf.lower import index as ix
from zyxf.lower.index import Div, Mod, Variable
from zyxf.lower.ir import instructions as ir
from zyxf.lower.ir.instructions import Fragment, walk
from zyxf.lower.ir.passes import hoist, substitute
from zyxf.lower.kernels.tiles import find_transposition, launch_tiles
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan import Step

VECTOR_BYTES = 16
# Past this many instructions there is enough arithmetic to hide the latency of scalar loads.
_LONG_FRAGMENT = 200
_CPU_ITEM_INSTRUCTIONS = 2**17


def write_map(writer: KernelWriter) -> list[Step]:
    body = writer.body()
    writer.store_roots(body, writer.group.roots)
    return launch_map(writer, body.emitter.fragment, writer.group.point)


def launch_map(writer: KernelWriter, fragment: Fragment, point: Variable) -> list[Step]:
    """Run `fragment` for every value of `point`, in any order."""
    size, target, transposition = point.high + 1, writer.target, find_transposition(fragment, point)
    if transposition is not None and (tiled := launch_tiles(writer, fragment, point, transposition)):
        return [tiled]
    if not target.is_gpu:
        return [launch_rows(writer, fragment, point, _affine_extent(fragment, point, target.vector_width))]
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
    ordered: bool = False,
) -> Step:
    """Each work-item takes a block of rows and columns. If the rows are `ordered`, it takes them all."""
    target, rows = writer.target, (point.high + 1) // columns
    width = target.vector_width if estimate(columns) >= target.vector_width else 1
    if any(isinstance(i, ir.Loop) for i in fragment) and 1 < width < 16 and estimate(columns) >= 8 * width:
        # Each step of a loop waits for the last, so two vectors at a time keep more of a core busy.
        width *= 2
    work = sum(len(i.body.body) * 64 if isinstance(i, ir.Loop) else 1 for i in fragment)
    elements = max(_CPU_ITEM_INSTRUCTIONS // work // width, 1) * width if not target.is_gpu else 1
    block_columns = min(elements, 256) if ordered else elements
    block_rows = rows if ordered else max(elements // estimate(columns), 1)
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
