"""The primitives that say where an array lies on a mesh. Partitioning removes them, so none is lowered.

A `shard_map` has no node of its own. Its body is written out between `TO_LOCAL` and `TO_GLOBAL`, which are
each other's transposes, so transforms pass through it as through any other code.
"""

from typing import Any, TypedDict, TypeVar

import numpy as np

from zyxf.graph.collectives import MeshAxis
from zyxf.graph.nodes import Graph, Params, Primitive, all_nodes, subgraphs
from zyxf.graph.splits import (
    Factors,
    Splits,
    factors_of,
    fits_with,
    on_mesh,
    part_shape,
    splits_in,
    varying_in,
)
from zyxf.graph.types import ArrayType


class MeshParams(TypedDict):
    # A `Mesh` or an `AbstractMesh`.
    mesh: Any


class SplitParams(MeshParams):
    splits: Splits


class ConstrainParams(SplitParams):
    # The axes that may be split further.
    open: tuple[int, ...]


class VaryParams(MeshParams):
    factors: Factors


M = TypeVar("M", bound=MeshParams)


class MeshOp(Primitive[M]):
    def __init__(self, name: str) -> None:
        super().__init__(name, internal=True)

    def evaluate(self, x: np.ndarray, **params: Any) -> np.ndarray:
        return x


class Constrain(MeshOp[ConstrainParams]):
    """The identity, whose result is split in a given way."""

    def infer(self, x: ArrayType, *, mesh: Any, splits: Splits, open: tuple[int, ...]) -> ArrayType:
        taken = factors_of(splits)
        kept = {s for s in splits_in(x) if s.dim in open and s.factor not in taken and fits_with(s, splits)}
        return on_mesh(x, mesh, splits | kept, varying_in(x))


class Boundary(MeshOp[SplitParams]):
    """Goes between a whole array and each device's part of it. `splits` are those of the whole."""

    def infer(self, x: ArrayType, *, mesh: Any, splits: Splits) -> ArrayType:
        factors, cut = factors_of(splits), {split.dim for split in splits}
        kept = {split for split in splits_in(x) if split.dim not in cut and split.factor not in factors}
        if self is TO_LOCAL:
            self.require(not factors & varying_in(x), "The array is one device's part already", x)
            part = ArrayType(part_shape(x.shape, splits), x.dtype, x.weak_type)
            return on_mesh(part, mesh, kept, varying_in(x) | factors)
        shape = list(x.shape)
        for split in splits:
            shape[split.dim] *= split.factor.size
        return on_mesh(
            ArrayType(tuple(shape), x.dtype, x.weak_type), mesh, kept | splits, varying_in(x) - factors
        )

    def evaluate(self, x: np.ndarray, **params: Any) -> np.ndarray:
        raise NotImplementedError("A shard_map over several devices cannot be evaluated on one.")


class Vary(MeshOp[VaryParams]):
    """The identity, whose result counts as differing along `factors`, or for `UNVARY` as not."""

    def infer(self, x: ArrayType, *, mesh: Any, factors: Factors) -> ArrayType:
        varying = varying_in(x) | factors if self is VARY else varying_in(x) - factors
        return on_mesh(x, mesh, (split for split in splits_in(x) if split.factor not in factors), varying)


CONSTRAIN = Constrain("sharding_constraint")
TO_LOCAL = Boundary("to_local")
TO_GLOBAL = Boundary("to_global")
# Its transpose is a sum over the devices. So is that of any use of a shared value by a varying one.
VARY = Vary("pvary")
# Takes the user's word that the devices agree.
UNVARY = Vary("assume_invariant")


def _own_mesh(primitive: Primitive, params: Params) -> Any:
    if isinstance(primitive, MeshOp):
        return params["mesh"]
    axis = params.get("axis_name") if primitive.is_collective else None
    return axis.mesh if isinstance(axis, MeshAxis) else None


def meshes_of(graph: Graph) -> tuple[Any, ...]:
    """Those that its nodes name, at any depth, the last first."""
    if "meshes" not in graph.derived:
        found = [mesh for node in all_nodes(graph) if (mesh := _own_mesh(node.primitive, node.params))]
        graph.derived["meshes"] = tuple(dict.fromkeys(reversed(found)))
    return graph.derived["meshes"]


def names_a_mesh(primitive: Primitive, params: Params) -> bool:
    if primitive.has_subgraphs:
        return any(map(meshes_of, subgraphs(params)))
    return _own_mesh(primitive, params) is not None
