"""What `apply` does once a program has used several devices.

Within a `shard_map`, a value that the devices share is marked as varying before it meets one that is, so that
reverse mode sums its cotangents over the devices. A nested graph is traced again for the types that it gets.
"""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from zyxf.core import eager
from zyxf.core.array import Array, ConcreteArray, scalar
from zyxf.core.manual import vary
from zyxf.core.mesh_programs import placement_in, program_for
from zyxf.core.meshes import Mesh
from zyxf.core.sharded import ShardedArray, parts_of, placement_of
from zyxf.core.tracing import Tracer, apply, live, owner, replay, trace_body
from zyxf.graph import calls, dtypes, mesh_ops
from zyxf.graph import scalar_ops as scalar_op
from zyxf.graph.attention import Composite
from zyxf.graph.collectives import ALL_REDUCE, AllReduceParams, MeshAxis
from zyxf.graph.control import COND, SCAN, WHILE
from zyxf.graph.nodes import Graph, Primitive, subgraphs
from zyxf.graph.opaque import BARRIER, Callback
from zyxf.graph.patterns.matching import MATCH, MATCH_TANGENT
from zyxf.graph.sizing import memoised_specialisation
from zyxf.graph.splits import (
    NONE,
    Factors,
    MeshType,
    Splits,
    factors_of,
    mesh_in,
    on_mesh,
    plain,
    splits_in,
    varying_in,
)
from zyxf.graph.types import ArrayType

# Their rules know nothing of devices, so all their operands must vary alike.
_CLOSED = (calls.ROUTINE, calls.EXTERNAL, MATCH, MATCH_TANGENT)
# How a value is split, and along what it varies.
_Spread: TypeAlias = tuple[Splits, Factors]


def sum_over(x: Array, mesh: Any, factors: Iterable[Any]) -> Array:
    axis = MeshAxis(mesh, tuple(sorted(factors, reverse=True)))
    return apply(ALL_REDUCE, [x, scalar(0, dtypes.INT32)], AllReduceParams(op=scalar_op.ADD, axis_name=axis))[
        0
    ]


def like(x: Array, type: ArrayType) -> Array:
    """`x`, which has the shape of `type`, split and varying as that says."""
    if not isinstance(type, MeshType):
        return x
    if splits_in(x._type) != type.splits:
        # Any axes of the mesh that are automatic are still free.
        free = tuple(range(x.ndim)) if type.mesh.auto_axes else ()
        params = mesh_ops.ConstrainParams(mesh=type.mesh, splits=type.splits, open=free)
        (x,) = apply(mesh_ops.CONSTRAIN, [x], params)
    return vary(x, type.mesh, type.varying)


def as_cotangent(x: Array, type: ArrayType) -> Array:
    """A rule may give each device its own cotangent for a value that they share, whose own is their sum."""
    extra = varying_in(x._type) - varying_in(type)
    return sum_over(x, mesh_in(x._type), extra) if extra else x


def dispatch(
    primitive: Primitive, operands: Sequence[Array], params: Mapping[str, Any]
) -> list[Array] | None:
    """The results, or None if the node is as it should be, and is to be recorded or run as any other."""
    mesh = mesh_in(*(x._type for x in operands))
    if primitive.has_subgraphs and mesh is None:
        mesh = mesh_in(
            *(type for graph in subgraphs(params) for type in graph.input_types + graph.output_types)
        )
    is_named = mesh_ops.names_a_mesh(primitive, params)
    if mesh is None and not is_named and ShardedArray not in map(type, operands):
        return None
    operands = list(map(live, operands))
    if primitive is mesh_ops.VARY and params["factors"] & varying_in(operands[0]._type):
        return [vary(operands[0], params["mesh"], params["factors"])]
    if primitive.has_subgraphs:
        new, changed = _with_bodies(primitive, operands, params, mesh) if mesh else (operands, params)
    else:
        new, changed = _varied(primitive, operands, params, mesh), params
    if changed is not params or any(x is not y for x, y in zip(new, operands)):
        return apply(primitive, new, changed)
    if owner(operands) is not None or not (is_named or ShardedArray in map(type, operands)):
        return None
    return _run(primitive, operands, params)  # type: ignore[arg-type]


def _varied(primitive: Primitive, operands: list[Array], params: Mapping[str, Any], mesh: Any) -> list[Array]:
    if isinstance(axis := params.get("axis_name"), MeshAxis):
        return [vary(operands[0], axis.mesh, axis.factors), *operands[1:]]
    if primitive is mesh_ops.TO_GLOBAL:
        return [vary(operands[0], params["mesh"], factors_of(params["splits"]))]
    if primitive is BARRIER or isinstance(primitive, Callback):
        return operands
    varying = varying_in(*(x._type for x in operands))
    # Nothing else can have a cotangent.
    return [
        vary(x, mesh, varying) if isinstance(x, Tracer) and dtypes.is_inexact(x.dtype) else x
        for x in operands
    ]


def _with_bodies(
    primitive: Primitive, operands: list[Array], params: Any, mesh: Any
) -> tuple[list[Array], Any]:
    """Operands and nested graphs that agree on what varies."""
    if primitive is calls.CUSTOM_LINEAR:
        return operands, params
    types = [x._type for x in operands]
    if primitive is COND:
        graphs = _branches(params["branches"], types, mesh)
        changes: Any = {"branches": graphs}
    elif primitive in (SCAN, WHILE):
        changes = _loop(params, types, mesh)
        graphs = tuple(changes.values())
    else:
        is_closed = primitive in _CLOSED or isinstance(primitive, Composite)
        everywhere = varying_in(*types) if is_closed else NONE
        changes = {"body": _retyped(params["body"], mesh, _inputs([params["body"]], types, everywhere))}
        graphs = (changes["body"],)
    first = int(primitive is COND)
    varied = (vary(x, mesh, varying_in(type)) for x, type in zip(operands[first:], graphs[0].input_types))
    is_same = all(params[name] == graph for name, graph in changes.items())
    return [*operands[:first], *varied], params if is_same else {**params, **changes}


def _inputs(graphs: Sequence[Graph], types: Sequence[ArrayType], everywhere: Factors) -> list[_Spread]:
    """They vary as the operands do, and at least as the graphs were traced for."""
    alike = zip(types, *(graph.input_types for graph in graphs))
    return [(splits_in(same[0]), varying_in(*same) | everywhere) for same in alike]


def _branches(branches: Sequence[Graph], types: Sequence[ArrayType], mesh: Any) -> tuple[Graph, ...]:
    # Devices that take different branches have nothing in common within them.
    inputs = _inputs(branches, types[1:], varying_in(types[0]))
    retyped = [_retyped(branch, mesh, inputs) for branch in branches]
    outputs = [varying_in(types[0], *same) for same in zip(*(branch.output_types for branch in retyped))]
    return tuple(_retyped(branch, mesh, inputs, outputs) for branch in retyped)


def _loop(params: Any, types: Sequence[ArrayType], mesh: Any) -> dict[str, Graph]:
    """A carry varies if it ever comes to, and all does if devices may take different numbers of steps."""
    graphs = {name: params[name] for name in ("body", "condition") if name in params}
    start = params["constants"]
    end = start + params.get("carries", len(types) - start)
    rows = [type.with_shape(type.shape[1:]) for type in types[end:]]
    inputs, before = _inputs(list(graphs.values()), [*types[:end], *rows], NONE), None
    while inputs != before:
        carried = [varying for _, varying in inputs[start:end]]
        retyped = {name: _retyped(g, mesh, inputs, carried * (name == "body")) for name, g in graphs.items()}
        test = varying_in(*retyped["condition"].output_types) if "condition" in retyped else NONE
        made = (
            [NONE] * start
            + list(map(varying_in, retyped["body"].output_types[: end - start]))
            + [NONE] * len(rows)
        )
        inputs, before = [(splits, own | new | test) for (splits, own), new in zip(inputs, made)], inputs
    return retyped


def _retyped(graph: Graph, mesh: Any, inputs: Sequence[_Spread], outputs: Sequence[Factors] = ()) -> Graph:
    """`graph` for inputs that are split and vary so, with outputs that vary at least so."""
    types = [on_mesh(plain(type), mesh, *own) for type, own in zip(graph.input_types, inputs)]
    is_alike = all(
        (splits_in(a), varying_in(a)) == (splits_in(b), varying_in(b))
        for a, b in zip(types, graph.input_types)
    )
    if is_alike and all(own <= varying_in(type) for own, type in zip(outputs, graph.output_types)):
        return graph
    if (key := ("retyped", mesh, tuple(inputs), tuple(outputs))) not in graph.derived:

        def again(*arguments: Array) -> list[Array]:
            results = replay(graph, arguments)
            return [vary(x, mesh, own) for x, own in zip(results, outputs)] + results[len(outputs) :]

        graph.derived[key] = dataclasses.replace(trace_body(again, types, graph.name).graph, name=graph.name)
    retyped: Graph = graph.derived[key]
    return retyped


def _run(primitive: Primitive, operands: list[ConcreteArray], params: Any) -> list[Array] | None:
    if isinstance(primitive, calls.Call) and primitive is not calls.JIT:
        return None
    if isinstance(primitive, Callback) and not varying_in(*(x._type for x in operands)):
        return apply(primitive, [ConcreteArray(plain(x._type), x._read()) for x in operands], params)
    if primitive is mesh_ops.CONSTRAIN and _arrives(x := operands[0], params["mesh"]):
        placement = placement_of(params["mesh"], params["splits"], NONE)
        return [ShardedArray(plain(x._type), placement, parts_of(x, placement))]
    if primitive is calls.JIT:
        graph = (
            memoised_specialisation(params["body"], params["sizes"])
            if params.get("sizes")
            else params["body"]
        )
    else:
        graph = _lone_graph(eager.LoneNode(primitive, tuple(x._type for x in operands), params))
    return program_for(graph, tuple(map(placement_in, operands)), primitive.has_subgraphs).run(operands)


def _arrives(x: ConcreteArray, mesh: Any) -> bool:
    """Whether it is on other devices, or on a mesh whose axes cut across those of `mesh`."""
    return isinstance(mesh, Mesh) and not (type(x) is ShardedArray and mesh._can_meet(x._placement.mesh))


@functools.lru_cache(maxsize=1024)
def _lone_graph(lone: eager.LoneNode) -> Graph:
    return eager.one_node_graph(*lone.node)
