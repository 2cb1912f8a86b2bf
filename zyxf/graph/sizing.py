"""The conditions that a graph puts on its named sizes, and the typical sizes to plan it for."""

import bisect
from collections.abc import Iterable, Iterator, Mapping

from zyxf.graph import dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph.array_ops import SORTS
from zyxf.graph.builder import specialise
from zyxf.graph.control import SCAN
from zyxf.graph.dims import Dim, Quotient, Shape, SymbolicDim
from zyxf.graph.nodes import Graph, Node, all_nodes

# Enough to fill a large GPU.
_TYPICAL_ELEMENTS = 2**24
_TYPICAL_SIZES = [2**power for power in range(3, 25)]


def conditions(graph: Graph) -> tuple[Dim, ...]:
    """The dimensions that must not be negative for kernels compiled from `graph` to be right.

    Type rules refuse only what is wrong at every size. These say the rest: that every slice fits, and that no
    axis with a symbolic extent is empty.
    """
    if "conditions" not in graph.derived:
        found = dict.fromkeys(graph.assumptions)
        for shape in _symbolic_shapes(graph):
            found.update(dict.fromkeys(dim - 1 for dim in shape))
        for node in all_nodes(graph) if graph_sizes(graph) else ():
            found.update(dict.fromkeys(_node_conditions(node)))
        quotients = [factor for dim in found for factor in dims.factors(dim) if isinstance(factor, Quotient)]
        operands = [dim for quotient in quotients for dim in (quotient.left, quotient.right - 1)]
        graph.derived["conditions"] = tuple(
            dim
            for dim in dict.fromkeys([*operands, *found])
            if isinstance(dim, SymbolicDim) and not dims.provably_le(0, dim)
        )
    return graph.derived["conditions"]


def _node_conditions(node: Node) -> Iterator[Dim]:
    primitive = node.primitive
    if primitive is prim.DIMENSION:
        least, greatest = dtypes.extremes(prim.DIMENSION.params(node)["dtype"])
        dim = prim.DIMENSION.params(node)["dim"]
        yield from (dim - least, greatest - dim)
    elif primitive is prim.IOTA or primitive in SORTS:
        counted = node.operands[0].type if node.operands else node.result.type
        if most := prim.most_positions(dtypes.INT32 if node.operands else counted.dtype):
            yield most - counted.shape[-1]
    elif primitive is SCAN:
        yield SCAN.params(node)["length"] - 1
    elif primitive in (prim.SLICE, prim.PAD, prim.WINDOWS):
        whole, part = node.operands[0].type.shape, node.result.type.shape
        if primitive is prim.PAD:
            whole, part = part, whole
        if primitive is prim.WINDOWS:
            windows = prim.WINDOWS.params(node)
            taps = zip(windows["axes"], part[len(whole) :], windows["dilations"])
            reach = {axis: (size - 1) * step for axis, size, step in taps}
            starts, strides = tuple(reach.get(axis, 0) for axis in range(len(whole))), windows["strides"]
        else:
            params = (prim.PAD if primitive is prim.PAD else prim.SLICE).params(node)
            starts, strides = params["starts"], params["strides"]
        for dim, start, size, stride in zip(whole, starts, part, strides):
            if size != 0:
                yield from (start, dim - 1 - start - (size - 1) * stride)


def first_unmet(needed: Iterable[Dim], sizes: Mapping[str, int]) -> Dim | None:
    """The first of these conditions that is negative at `sizes`."""
    for name, size in sizes.items():
        if size < 1:
            return dims.named(name) - 1
    return next((dim for dim in needed if dims.resolve(dim, sizes) < 0), None)


def require_met(needed: Iterable[Dim], sizes: Mapping[str, int]) -> None:
    if (unmet := first_unmet(needed, sizes)) is not None:
        raise ValueError(
            f"This program was compiled for sizes with {unmet} >= 0, so that its slices fit and none of its "
            f"arrays is empty, but got {dict(sizes)}. Compile it for this shape."
        )


def memoised_specialisation(graph: Graph, sizes: tuple[tuple[str, int], ...]) -> Graph:
    if ("at", sizes) not in graph.derived:
        graph.derived["at", sizes] = specialise(graph, dict(sizes))
    return graph.derived["at", sizes]


def _symbolic_shapes(graph: Graph) -> list[Shape]:
    if "symbolic shapes" not in graph.derived:
        values = [*graph.inputs, *(result for node in all_nodes(graph) for result in node.results)]
        shapes = dict.fromkeys(value.type.shape for value in values)
        graph.derived["symbolic shapes"] = [shape for shape in shapes if SymbolicDim in map(type, shape)]
    return graph.derived["symbolic shapes"]


def graph_sizes(graph: Graph) -> list[dims.Size]:
    """The named sizes that `graph` uses. One that is used with several typical values is there as often."""
    used = [dim for shape in _symbolic_shapes(graph) for dim in shape]
    used += [dim for node in all_nodes(graph) for dim in node.params.values() if type(dim) is SymbolicDim]
    used += graph.assumptions
    sizes = (factor for dim in used for factor in dims.factors(dim) if isinstance(factor, dims.Size))
    return list({(size.name, size.typical): size for size in sizes}.values())


def with_typical_sizes(graph: Graph) -> Graph:
    """`graph`, with a typical value for the sizes that have none: one at which its largest array is large.

    The sizes of the first call are not used, since a plan for a small array is slow on a large one.
    """
    sizes = graph_sizes(graph)
    open_names = {size.name for size in sizes if size.typical is None}
    if not open_names:
        return graph
    counts = {dims.product(shape) for shape in _symbolic_shapes(graph)}

    def at(typical: int) -> dict[str, Dim]:
        return {s.name: dims.named(s.name, typical if s.name in open_names else s.typical) for s in sizes}

    def largest(typical: int) -> int:
        named = at(typical)
        return max((dims.estimate(dims.substitute(count, named)) for count in counts), default=0)

    position = bisect.bisect_left(_TYPICAL_SIZES, _TYPICAL_ELEMENTS, hi=len(_TYPICAL_SIZES) - 1, key=largest)
    return specialise(graph, at(_TYPICAL_SIZES[position]))
