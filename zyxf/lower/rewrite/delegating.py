"""Decides who does each factorisation: a template for small matrices, a library, or general kernels.

It also decides whether a group takes a long line of a Fourier transform.
"""

from collections.abc import Sequence

from zyxf.graph import dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph.attention import swap_last_axes
from zyxf.graph.control import SCAN, WHILE
from zyxf.graph.fourier import FOURIER, FOURIER_OR_STEPS
from zyxf.graph.libraries import DELEGABLE, LibraryRoutine, lapack_params
from zyxf.graph.nodes import Graph, Node, Value, all_nodes, map_subgraphs
from zyxf.lower.analysis.fourier_lines import suits_one_kernel
from zyxf.lower.analysis.instances import MOST_CARRIED
from zyxf.lower.analysis.panels import PANEL_ALGORITHMS, TALL_PANELS, strip_for
from zyxf.lower.analysis.small_matrices import SMALL_MATRICES, SmallMatricesParams, teams_for
from zyxf.lower.rewrite.inlining import Inliner
from zyxf.lower.target import Target

# The template's limits on the shorter side of a matrix. It does not work in blocks, so it loses beyond them.
_LARGEST, _LARGEST_ALONE_ON_CPU, _LARGEST_FOR_JACOBI = 96, 48, 32
# Jacobi's vectors have other signs than LAPACK's, so his method replaces that only where it gains much.
_FEWEST_FOR_JACOBI = 64
_FEWEST_FOR_VECTORS = 4
_BUNDLE = 32
# With so many tridiagonal systems for each compute unit, a work-item solves each in turn.
_BUSY_ITEMS = 256
# An option of a triangular routine whose layout is still open.
_BY_ROWS = ("a_t", False)
# Up to this size general kernels beat a call, and they leave a loop around them on the device.
_LARGEST_FOR_KERNELS = 16
# These have no general kernels: their `body` calls LAPACK too.
_SPECTRAL = ("eigh", "svd")
_WITHOUT_TEMPLATES = ("eig", "product", "tridiagonal")


def with_libraries(graph: Graph, target: Target) -> Graph:
    if not any(node.primitive in (DELEGABLE, FOURIER_OR_STEPS) for node in all_nodes(graph)):
        return graph
    return _Delegator(target, is_in_loop=False).rebuild(graph)


class _Delegator(Inliner):
    def __init__(self, target: Target, is_in_loop: bool) -> None:
        super().__init__()
        self._target, self._is_in_loop = target, is_in_loop

    def copy(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        if node.primitive is DELEGABLE:
            return self._delegate(node, operands)
        if node.primitive is FOURIER_OR_STEPS and (parts := self._in_groups(node, operands)):
            return parts
        if isinstance(node.primitive, LibraryRoutine) and _BY_ROWS in LibraryRoutine.params(node)["options"]:
            return [self._either_way_round(node, *operands)]
        return super().copy(node, operands)

    def rewrite(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        if not node.primitive.has_subgraphs:
            return super().rewrite(node, operands)
        is_in_loop = self._is_in_loop or node.primitive in (SCAN, WHILE)
        params = map_subgraphs(node.params, lambda body: _Delegator(self._target, is_in_loop).rebuild(body))
        return self.add(node.primitive, operands, params)

    def _delegate(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        params, types = DELEGABLE.params(node), tuple(result.type for result in node.results)
        small = SmallMatricesParams(algorithm=params["algorithm"], options=params["options"], types=types)
        if not all(isinstance(size, int) for size in operands[0].type.shape[-2:]):
            return self.inline(params["cusolver" if self._target.has_cusolver else "library"], operands)
        if params["algorithm"] in PANEL_ALGORITHMS:
            return self._by_strips(small, *operands) or self.inline(params["body"], operands)
        if params["algorithm"] == "chains":
            *batch, _, sides = types[0].shape
            is_idle = dims.estimate(dims.product(batch) * sides) < _BUSY_ITEMS * self._target.compute_units
            return self.inline(params["body" if self._target.is_gpu and is_idle else "library"], operands)
        if params["algorithm"] == "solve" and (x := self._in_bundles(small, *operands)):
            return [x]
        if self._suits_template(operands, small):
            if self._is_in_loop and self._target.is_gpu and params["algorithm"] not in ("eigh", "svd"):
                small["body"] = params["body"]
            return self.add(SMALL_MATRICES, operands, small)
        m, n = map(dims.fixed, operands[0].type.shape[-2:])
        is_large = m * n * min(m, n) > _LARGEST_FOR_KERNELS**3
        if self._target.has_cusolver and params["algorithm"] in _SPECTRAL:
            # A few small matrices keep LAPACK's signs, and the host is as fast for them.
            count = dims.estimate(dims.product(operands[0].type.shape[:-2]))
            is_large = max(m, n) > _LARGEST_FOR_JACOBI or count >= _FEWEST_FOR_JACOBI
        if self._target.has_cusolver and is_large:
            return self.inline(params["cusolver"], operands)
        return self.inline(params["library" if is_large and not self._target.is_gpu else "body"], operands)

    def _in_groups(self, node: Node, operands: Sequence[Value]) -> list[Value] | None:
        params = FOURIER_OR_STEPS.params(node)
        operands, type = operands[params["captures"] :], node.results[0].type
        if not suits_one_kernel(type, params, len(operands) > 3, self._target):
            return None
        pairs = self.emit(FOURIER, *operands, axis=params["axis"], radices=params["radices"])
        return [self.reshape(self.sliced(pairs, type.ndim, part, 1), type.shape) for part in (0, 1)]

    def _by_strips(self, params: SmallMatricesParams, panel: Value, start: Value) -> list[Value] | None:
        m, n = map(dims.fixed, panel.type.shape[-2:])
        # A small one keeps the general kernels, which may join a loop's.
        if m * n <= MOST_CARRIED or strip_for(m, n, panel.type.dtype, self._target) is None:
            return None
        columns = swap_last_axes(self, panel)
        params = {**params, "types": (columns.type, *params["types"][1:])}
        columns, *others = self.add(TALL_PANELS, [columns, start], params)
        factors = swap_last_axes(self, columns)
        if params["algorithm"] == "panel_lu":
            factors = self.take_along(factors, self.reshape(others[1], factors.type.shape[:-1]))
        return [factors, *others]

    def _in_bundles(self, params: SmallMatricesParams, a: Value, b: Value) -> Value | None:
        """A GPU solves a small system with many right sides as a batch, of systems with a few each."""
        *batch, n, sides = b.type.shape
        is_wide = isinstance(sides, int) and sides > 2 * _BUNDLE and dims.fixed(n) <= _BUNDLE
        if not (self._target.is_gpu and is_wide) or dims.fixed(n * n) <= MOST_CARRIED:
            return None
        rank = len(batch)
        swapped = (*range(rank), rank + 1, rank, rank + 2)
        bundles = self.transpose(self.chunked(b, rank + 1, _BUNDLE, 0), swapped)
        operands = self.spread(a, (*bundles.type.shape[:-1], n), rank), bundles
        params = {**params, "types": (bundles.type,)}
        if not self._suits_template(operands, params):
            return None
        (x,) = self.add(SMALL_MATRICES, operands, params)
        x = self.reshape(self.transpose(x, swapped), (*batch, n, bundles.type.shape[rank] * _BUNDLE))
        return self.sliced(x, rank + 1, 0, sides)

    def _suits_template(self, operands: Sequence[Value], params: SmallMatricesParams) -> bool:
        first, is_gpu = operands[0].type, self._target.is_gpu
        if dtypes.is_complex(first.dtype) or params["algorithm"] in _WITHOUT_TEMPLATES:
            return False
        if not all(isinstance(size, int) for x in operands for size in x.type.shape[-2:]):
            return False
        size, count = min(map(dims.fixed, first.shape[-2:])), dims.estimate(dims.product(first.shape[:-2]))
        if params["algorithm"] in _SPECTRAL:
            pays = size <= _LARGEST_FOR_JACOBI and (
                count >= _FEWEST_FOR_JACOBI or (is_gpu and self._is_in_loop)
            )
        else:
            # General kernels on a matrix that fits in registers let the whole loop be one kernel.
            may_fuse = self._is_in_loop and dims.fixed(dims.product(first.shape[-2:])) <= MOST_CARRIED
            largest = _LARGEST if is_gpu or count >= _FEWEST_FOR_VECTORS else _LARGEST_ALONE_ON_CPU
            pays = 1 < size <= largest and not may_fuse
        return pays and teams_for([x.type for x in operands], params, self._target) is not None

    def _lies_transposed(self, x: Value) -> bool:
        """Whether reading it by columns would save a transposed copy."""
        transpose = self.made_by(x, prim.TRANSPOSE)
        return (
            transpose is not None and prim.TRANSPOSE.params(transpose)["permutation"][-2] == x.type.ndim - 1
        )

    def _either_way_round(self, node: Node, a: Value, b: Value) -> Value:
        """BLAS takes each matrix of a triangular system or product by rows or by columns."""
        params = LibraryRoutine.params(node)
        a_t, b_t = self._lies_transposed(a), self._lies_transposed(b)
        a, b = (swap_last_axes(self, x) if turned else x for x, turned in ((a, a_t), (b, b_t)))
        options = {**dict(params["options"]), "a_t": a_t, "b_t": b_t}
        (x,) = self.add(
            node.primitive, [a, b], lapack_params(params["routine"], options, [a.type, b.type], [b.type])
        )
        return swap_last_axes(self, x) if b_t else x
