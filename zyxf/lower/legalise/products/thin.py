"""Products of a few rows with large matrices, as in decoding.

Each takes a few microseconds, so launches count. Products of the same rows therefore share a kernel, which
also computes a single row's norm.
"""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from zyxf.graph import array_ops, dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.builder import GraphBuilder
from zyxf.graph.dtypes import DType
from zyxf.graph.nodes import Graph, Node, Value, producers_of, remove_dead_nodes
from zyxf.graph.quantised import DEQUANTISE
from zyxf.graph.simplify import Simplifier, is_elementwise
from zyxf.lower.analysis.access import fastest_axis
from zyxf.lower.analysis.primitives import COPY
from zyxf.lower.analysis.remat_cost import is_inlinable
from zyxf.lower.analysis.splitting import thin_split_k
from zyxf.lower.analysis.thin_matmul import THIN_MATMUL, Reading, ThinMatmulParams
from zyxf.lower.rewrite.inlining import TargetedInliner
from zyxf.lower.rewrite.packing import VECTOR_BYTES, Producers
from zyxf.lower.target import MMA, Target

_MOST_PLAIN_ROWS = 8
_LEAST_EXTENT, _MOST_DEPTH = 64, 2**17
# The elements of a matrix from which this pays. For several rows, a GPU has other good templates.
_LEAST_ELEMENTS, _LEAST_FOR_ROWS = 2**16, 2**20
_CODES_AT_ONCE = 16
_MOST_JOINED = 4
# Every group computes the norm again, which over more elements than this takes longer than a launch.
_MOST_NORMED = 2**26
_MOST_PROLOGUE_NODES = 48


def _reading_steps(matrix: Value, producer: Producers) -> list[Node]:
    """From last to first, the views, casts and decoding that lie between a matrix and memory."""
    steps = []
    while (node := producer(matrix)) and node.primitive in (*prim.VIEWS, prim.CAST, DEQUANTISE):
        steps.append(node)
        matrix = node.operands[0]
    return steps


def reading_of(graph: TargetedInliner, a: Value, b: Value, dtype: DType) -> Reading | None:
    """None unless `a @ b` is a thin product."""
    (m, k), n, target = a.type.shape[-2:], b.type.shape[-1], graph.target
    if not (isinstance(m, int) and isinstance(k, int) and isinstance(n, int)):
        return None
    is_narrow = a.type.dtype in (dtypes.BFLOAT16, dtypes.FLOAT16)
    on_tensor_cores = is_narrow and m > 1 and target.matrix_unit is not None
    steps = _reading_steps(b, graph.producers.get)
    stored = steps[-1].operands[0] if steps else b
    if (
        dims.product(a.type.shape[:-2]) != 1
        or not (is_narrow or a.type.dtype == dtypes.FLOAT32)
        or array_ops.matmul_accumulator(a.type.dtype, dtype) != dtypes.FLOAT32
        or m > (MMA.rows if on_tensor_cores or not target.is_gpu else _MOST_PLAIN_ROWS)
        or min(k, n) < _LEAST_EXTENT
        or k > _MOST_DEPTH
        or k * n < (_LEAST_FOR_ROWS if m > 1 and target.is_gpu else _LEAST_ELEMENTS)
        or (target.is_gpu and target.max_group_size < 256)
        # A reduction would compute such a matrix without storing it.
        or (stored in graph.producers and is_inlinable(graph.producers[stored].primitive))
        or any(step.primitive in (prim.BROADCAST, prim.WINDOWS) for step in steps)
    ):
        return None
    is_quantised = bool(steps) and steps[-1].primitive is DEQUANTISE
    viewed = {step.result: step for step in steps if step.primitive is not DEQUANTISE}
    along_depth = fastest_axis(b, viewed.get) == b.type.ndim - 2
    if not target.is_gpu:
        # Its reductions stream one row's matrix well, and its panels turn a matrix that lies along the depth.
        return (
            None
            if m == 1 or along_depth or is_quantised
            else Reading(False, max(target.vector_width, 4), False, False)
        )
    width = 8 if is_quantised else min(VECTOR_BYTES // stored.type.dtype.itemsize, 8)
    if is_quantised and along_depth and m == 1:
        width = graph.knobs.choose("codes", _CODES_AT_ONCE, [8, 16, 32])
    width = math.gcd(width, k if along_depth else n)
    return Reading(along_depth, width, is_quantised, on_tensor_cores)


def thin_matmul(graph: TargetedInliner, a: Value, b: Value, dtype: DType, reading: Reading) -> Value:
    """One product alone, for `with_thin_products_joined` to finish."""
    rows, matrix = (graph.reshape(x, x.type.shape[-2:]) for x in (a, b))
    given = Value(rows.type)
    params = ThinMatmulParams(prologue=Graph((given,), (), (given,)), reading=reading, splits=1, dtype=dtype)
    (product,) = graph.add(THIN_MATMUL, (rows, matrix), params)
    return graph.reshape(product, (*a.type.shape[:-1], b.type.shape[-1]))


def with_thin_products_joined(graph: Graph, target: Target) -> Graph:
    """For a legal graph. It also splits the depth of products that would leave compute units idle."""
    if not any(node.primitive is THIN_MATMUL for node in graph.nodes):
        return graph
    joiner = _Joiner(graph, target)
    replacements: dict[Node, Sequence[Node]] = {}
    for family in joiner.families():
        replacements |= dict.fromkeys(family, ()) | {family[0]: joiner.joined(family)}
    nodes = dict.fromkeys(new for node in graph.nodes for new in replacements.get(node, (node,)))
    tidier = _Tidier(graph.placements)
    tidied = tidier.rebuild(remove_dead_nodes(Graph(graph.inputs, tuple(nodes), graph.outputs)))
    return dataclasses.replace(tidied, placements=tidier.placements)


class _Tidier(Simplifier):
    def __init__(self, placements: Mapping[Value, str]) -> None:
        super().__init__()
        self._earlier, self.placements = placements, dict[Value, str]()

    def copy(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        # A body is legal already, and twins are known by their having the same one.
        results = (GraphBuilder if node.primitive.has_subgraphs else Simplifier).copy(self, node, operands)
        pairs = zip(node.results, results)
        self.placements.update({new: self._earlier[old] for old, new in pairs if old in self._earlier})
        return results


class _Joiner:
    def __init__(self, graph: Graph, target: Target) -> None:
        self.graph, self.target, self.producers = graph, target, producers_of(graph.nodes)
        self.places = {node: place for place, node in enumerate(graph.nodes)}
        self.users: dict[Value, set[Node | None]] = defaultdict(set, {x: {None} for x in graph.outputs})
        for node in graph.nodes:
            for operand in node.operands:
                self.users[operand].add(node)

    def families(self) -> list[list[Node]]:
        """Products of the same rows, whose matrices all exist when the first is computed."""
        families: list[list[Node]] = []
        latest: dict[tuple, list[Node]] = {}
        for node in (node for node in self.graph.nodes if node.primitive is THIN_MATMUL):
            params, (rows, matrix) = THIN_MATMUL.params(node), node.operands
            family = latest.get(key := (rows, params["reading"], params["dtype"]), [])
            steps = _reading_steps(matrix, self.producers.get)
            maker = self.producers.get(steps[-1].operands[0] if steps else matrix)
            if not 0 < len(family) < _MOST_JOINED or (maker and self.places[maker] >= self.places[family[0]]):
                families.append(family := [])
            family.append(node)
            latest[key] = family
        return families

    def joined(self, family: Sequence[Node]) -> list[Node]:
        """The nodes that give all of a family's results."""
        graph, params, rows = GraphBuilder(), THIN_MATMUL.params(family[0]), family[0].operands[0]
        graph.source = family[0].source
        (m, k), columns = (
            map(dims.fixed, rows.type.shape),
            [dims.fixed(x.result.type.shape[2]) for x in family],
        )
        # Fusion gives such a pair one kernel, which can then combine their results.
        is_pair = len(family) == 2 and columns[0] == columns[1]
        splits = thin_split_k(k, columns[0] if is_pair else sum(columns), params["reading"], self.target)
        is_normed = m == 1 and k * sum(columns) <= _MOST_NORMED
        prologue, sources = (is_normed and self._norm(rows, family)) or (params["prologue"], [rows])
        dtype = params["dtype"] if splits == 1 else dtypes.FLOAT32
        shared = ThinMatmulParams(prologue=prologue, reading=params["reading"], splits=splits, dtype=dtype)
        endings = []
        for members in [[node] for node in family] if is_pair and splits == 1 else [family]:
            (partials,) = graph.add(THIN_MATMUL, [*sources, *(node.operands[1] for node in members)], shared)
            start = 0
            for node in members:
                shape = node.result.type.shape
                window = {"starts": (0, 0, start), "shape": (splits, *shape[1:]), "strides": (1, 1, 1)}
                own = graph.emit(prim.SLICE, partials, **window)
                total = graph.cast(
                    graph.emit(array_ops.REDUCE, own, op=scalar.ADD, axes=(0,)), params["dtype"]
                )
                endings.append(Node(prim.RESHAPE, (total,), {"shape": shape}, node.results, node.source))
                start += dims.fixed(shape[2])
        steps = (reversed(_reading_steps(node.operands[1], self.producers.get)) for node in family)
        return [*(step for each in steps for step in each), *graph.nodes, *endings]

    def _norm(self, row: Value, family: Sequence[Node]) -> tuple[Graph, list[Value]] | None:
        """The steps that serve only this row, if they reduce a whole row, with the values that they read."""
        inside: set[Node | None] = {*family}
        nodes: list[Node] = []
        pending = [row]
        while pending and len(nodes) < _MOST_PROLOGUE_NODES:
            node = self.producers.get(pending.pop())
            if node and node not in inside and _suits_norm(node, row) and self.users[node.result] <= inside:
                inside.add(node)
                nodes.append(node)
                pending += node.operands
        if not any(node.primitive is array_ops.REDUCE for node in nodes):
            return None
        nodes.sort(key=self.places.__getitem__)
        read = (x for node in nodes for x in node.operands if self.producers.get(x) not in inside)
        sources = list(dict.fromkeys(read))
        return GraphBuilder().rebuild(Graph(tuple(sources), tuple(nodes), (row,))), sources


def _suits_norm(node: Node, row: Value) -> bool:
    if node.primitive is array_ops.REDUCE:
        is_whole = node.result.type.size == 1 and node.operands[0].type.size == row.type.size
        return (
            is_whole
            and array_ops.combiner_of(node) is scalar.ADD
            and node.result.type.dtype == dtypes.FLOAT32
        )
    is_view = node.primitive in (prim.RESHAPE, prim.BROADCAST, prim.TRANSPOSE)
    return (is_view or is_elementwise(node.primitive)) and node.primitive is not COPY
