"""`custom_linear_solve`: differentiates the solution of a linear system by solving it again."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.tracing import replay, trace_body
from zyxf.graph.dims import Dim
from zyxf.graph.nodes import Graph
from zyxf.graph.types import ArrayType
from zyxf.transforms.arguments import checked_arrays, flatten_arrays, require_callable
from zyxf.transforms.autodiff.linear_maps import linear_transpose
from zyxf.transforms.interpreters.batching import MaybeBatched, vmap_flat
from zyxf.transforms.interpreters.jvp import Dual, Tangent, add_tangents, jvp_flat, or_zeros
from zyxf.transforms.rules.routines import Routine

# A function of everything that the user's functions close over, and then a vector's leaves.
Map = Callable[..., Sequence[Array]]


@dataclass(frozen=True)
class _Solve(Routine):
    """Its operands are those of a `Map`. Its results are the solution's leaves, and then any others."""

    # The types of the vector's leaves.
    types: tuple[ArrayType, ...]
    product: Map
    solve: Map
    # The product and the solver of the transposed system, if there is a solver.
    transposed: tuple[Map, Map] | None
    keeps_aux: bool = True

    @property
    def leaves(self) -> int:
        return len(self.types)

    def compute(self, *operands: Array) -> Sequence[Array]:
        return self.solve(*operands)[: None if self.keeps_aux else self.leaves]

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Tangent]) -> list[Dual]:
        results, count = self(*primals), len(primals) - self.leaves
        x, aux = results[: self.leaves], results[self.leaves :]
        duals = [*map(Dual, primals[:count], tangents[:count]), *map(Dual, x)]
        drifts = [dual.tangent for dual in jvp_flat(self.product, duals, "custom_linear_solve")]
        sides = [add_tangents(t, None if d is None else ops.neg(d)) for t, d in zip(tangents[count:], drifts)]
        if all(side is None for side in sides):
            return list(map(Dual, results))
        filled = [or_zeros(side, leaf._type) for side, leaf in zip(sides, x)]
        return [*map(Dual, x, replace(self, keeps_aux=False)(*primals[:count], *filled)), *map(Dual, aux)]

    def cotangents(self, operands: Sequence[Any], cotangents: Sequence[Tangent]) -> list[Tangent] | None:
        constants = operands[: -self.leaves]
        if any(x is None for x in constants) or any(x is not None for x in cotangents[self.leaves :]):
            return None
        if self.transposed is None:
            raise TypeError("[custom_linear_solve] Reverse mode needs transpose_solve, or symmetric=True.")
        filled = map(or_zeros, cotangents, self.types)
        back = _Solve(self.types, *self.transposed, (self.product, self.solve), keeps_aux=False)
        return [*[None] * len(constants), *back(*constants, *filled)]

    def with_maps(self, change: Callable[[Map], Map]) -> "_Solve":
        transposed = self.transposed and (change(self.transposed[0]), change(self.transposed[1]))
        return replace(self, product=change(self.product), solve=change(self.solve), transposed=transposed)

    def batch(self, operands: Sequence[MaybeBatched], size: Dim) -> Sequence[Array]:
        constants, vector = operands[: -self.leaves], operands[-self.leaves :]
        batched = [*(x.batched for x in constants), *[True] * self.leaves]

        def mapped(function: Map) -> Map:
            def over_batch(*arrays: Array) -> list[Array]:
                results = vmap_flat(function, list(map(MaybeBatched, arrays, batched)), size, "vmap")
                return [x.stacked(size) for x in results]

            return over_batch

        stacks = [x.stacked(size) for x in vector]
        solve = replace(self.with_maps(mapped), types=tuple(x._type for x in stacks))
        return solve(*(x.array for x in constants), *stacks)


def _replay(graph: Graph, places: Sequence[int], leaves: int, *operands: Array) -> list[Array]:
    return replay(graph, [*(operands[place] for place in places), *operands[-leaves:]])


def custom_linear_solve(
    matvec: Callable[[Any], Any],
    b: Any,
    solve: Callable[[Callable[[Any], Any], Any], Any],
    transpose_solve: Callable[[Callable[[Any], Any], Any], Any] | None = None,
    symmetric: bool = False,
    has_aux: bool = False,
) -> Any:
    """Solve a linear system with your own solver, and differentiate the solution by solving again.

    Derivatives are with respect to `b` and to what `matvec` closes over. They call the solvers, and do not go
    through their steps.

    Args:
        matvec: The linear function to invert.
        b: The right-hand side, a pytree of arrays.
        solve: `solve(matvec, b)` returns the solution.
        transpose_solve: `transpose_solve(vecmat, b)` solves the transposed system. Reverse mode needs it,
            unless the system is symmetric.
        symmetric: Promises that `matvec` is its own transpose.
        has_aux: Whether each solver returns a pair of the solution and something else, whose derivative is
            zero.

    Returns:
        The `x` for which `matvec(x)` is `b`, or `(x, aux)`.

    Example:
        >>> def quotient(a):
        ...     return lax.custom_linear_solve(lambda x: a * x, 8.0, lambda _, b: b / a, symmetric=True)
        >>> print(quotient(2.0), zyxf.grad(quotient)(2.0))
        4.0 -2.0
    """
    name = "custom_linear_solve"
    for function in (matvec, solve, transpose_solve or solve):
        require_callable(function, name)
    arrays, structure = flatten_arrays(b, f"{name}'s b")
    if not arrays:
        return solve(matvec, b)
    types = tuple(x._type._replace(weak_type=False) for x in arrays)
    constants: list[Array] = []
    places: dict[int, int] = {}
    aux_structures = []

    def traced(function: Callable[[Any], Any], role: str, has_aux: bool = False) -> Map:
        def flat(*leaves: Array) -> list[Array]:
            result, aux = function(structure.unflatten(leaves)), None
            if has_aux:
                if not (isinstance(result, tuple | list) and len(result) == 2):
                    raise TypeError(f"[{name}] With has_aux, {role} must return a pair (x, aux).")
                result, aux = result
            others, aux_structure = flatten_arrays(aux, f"[{name}] The aux of {role}")
            aux_structures.append(aux_structure)
            return checked_arrays(result, structure, types, f"[{name}] The result of {role}", "b") + others

        graph, captures = trace_body(flat, types, name)
        for x in captures:
            if places.setdefault(id(x), len(constants)) == len(constants):
                constants.append(x)
        return functools.partial(_replay, graph, [places[id(x)] for x in captures], len(types))

    product = traced(matvec, "matvec")
    solver = traced(functools.partial(solve, matvec), "solve", has_aux)
    aux_structure, transposed = aux_structures[-1], (product, solver) if symmetric else None
    if transpose_solve is not None:
        vecmat = matvec if symmetric else _transposed(matvec, b)
        back = traced(functools.partial(transpose_solve, vecmat), "transpose_solve", has_aux)
        transposed = product if symmetric else traced(vecmat, "matvec's transpose"), back
    results = _Solve(types, product, solver, transposed)(*constants, *arrays)
    x = structure.unflatten(results[: len(types)])
    return (x, aux_structure.unflatten(results[len(types) :])) if has_aux else x


def _transposed(matvec: Callable[[Any], Any], b: Any) -> Callable[[Any], Any]:
    transposed = linear_transpose(matvec, b)
    return lambda x: transposed(x)[0]
