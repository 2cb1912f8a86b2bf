"""Read-only views of a graph, in the shape of JAX's jaxprs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from zyxf.core.array import python_scalar_type
from zyxf.core.avals import ShapedArray, aval_of
from zyxf.core.tracing import Closed, apply, replay, to_array
from zyxf.graph import calls, control, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph.nodes import Graph, Node, SourceLine, Value, map_subgraphs
from zyxf.graph.nodes import Primitive as GraphPrimitive
from zyxf.graph.printer import format_graph
from zyxf.graph.scalar_ops import STOP_GRADIENT, ScalarOp
from zyxf.transforms.external import rules
from zyxf.transforms.external.linear_util import wrap_init
from zyxf.transforms.external.primitive import Primitive
from zyxf.transforms.interpreters.transpose import TRANSPOSE_RULES

# JAX's names for the primitives that mean the same, and for their parameters.
_NAMES = {"erfinv": "erf_inv", "sigmoid": "logistic", "custom_jvp": "custom_jvp_call"}
_PARAMETERS: dict[GraphPrimitive, dict[str, str]] = {
    calls.JIT: {"body": "jaxpr"},
    calls.CUSTOM_JVP: {"body": "call_jaxpr"},
    control.SCAN: {"body": "jaxpr", "constants": "num_consts", "carries": "num_carry"},
    control.WHILE: {"body": "body_jaxpr", "condition": "cond_jaxpr"},
}
# Parameters of JAX's that change no result, and that zyxf's nodes do not keep.
_HINTS: dict[GraphPrimitive, dict[str, Any]] = {control.SCAN: {"unroll": 1}}


class Var:
    """A value in a jaxpr. It has a type, `aval`, and is equal only to itself."""

    def __init__(self, aval: ShapedArray) -> None:
        self.aval = aval

    def __repr__(self) -> str:
        return f"Var({self.aval})"


class DropVar(Var):
    """A result of an equation that nothing uses."""


class Literal:
    """A scalar constant in a jaxpr: its value `val`, and its type `aval`."""

    def __init__(self, val: Any, aval: ShapedArray) -> None:
        self.val = val
        self.aval = aval

    def __repr__(self) -> str:
        return f"Literal({self.val})"


class SourceInfo(NamedTuple):
    line: SourceLine | None
    name_stack: str


class JaxprEqn(NamedTuple):
    """One step of a jaxpr: `outvars = primitive.bind(*invars, **params)`.

    `source_info` has its `line`, and as `name_stack` the `named_scope`s around it, joined by slashes.
    """

    invars: list[Var | Literal]
    outvars: list[Var]
    primitive: Primitive
    params: dict[str, Any]
    source_info: SourceInfo
    effects: frozenset[str]


class Builtin(Primitive):
    """One of zyxf's own primitives, as an equation shows it."""

    def __init__(self, own: GraphPrimitive) -> None:
        super().__init__(_NAMES.get(own.name, own.name))
        self.multiple_results = own.several_results
        self._own = own

    def bind(self, *args: Any, subfuns: Any = None, **params: Any) -> Any:
        own_names = {shown: name for name, shown in _PARAMETERS.get(self._own, {}).items()}
        own = {own_names.get(name, name): _as_param(value) for name, value in params.items()}
        for name in _HINTS.get(self._own, ()):
            own.pop(name, None)
        operands = list(map(to_array, args))
        if isinstance(self._own, ScalarOp) and (strong := [x for x in operands if not x.weak_type]):
            cast = prim.CastParams(dtype=strong[-1].dtype, weak=True)
            operands = [apply(prim.CAST, [x], cast)[0] if x.weak_type else x for x in operands]
        return rules.Binding(self, params).packed(apply(self._own, operands, own))

    def get_bind_params(self, params: dict[str, Any]) -> dict[str, Any]:
        """A custom call also offers its function, as `subfuns`, to an interpreter that would enter it."""
        if self._own is not calls.CUSTOM_JVP:
            return params
        return {**params, "subfuns": (wrap_init(jaxpr_as_fun(params["call_jaxpr"])),)}

    def _take_rule(self, table: rules.UserRules, rule: rules.Rule) -> None:
        # JAX has no transpose for `stop_gradient`, so libraries bring one.
        is_open = self._own not in TRANSPOSE_RULES or self._own is STOP_GRADIENT or self in table
        if table is not rules.primitive_transposes or not is_open:
            raise NotImplementedError(
                f"`{self}` is zyxf's own. It can only be given a transpose that it lacks."
            )
        TRANSPOSE_RULES[self._own] = lambda node, operands, cotangents: rules.transpose(
            rule, rules.Binding(self, dict(node.params)), node, operands, cotangents
        )


builtin = functools.cache(Builtin)


def _as_param(shown: Any) -> Any:
    if type(shown) is tuple:
        return tuple(map(_as_param, shown))
    if isinstance(shown, ClosedJaxpr) and shown.consts:
        raise NotImplementedError(
            "A jaxpr that is a parameter of one of zyxf's primitives can have no consts."
        )
    return shown.jaxpr._graph if isinstance(shown, ClosedJaxpr) else shown


class Jaxpr:
    """A traced function to read: `constvars` and `invars` go through `eqns` to `outvars`.

    Get one from `make_jaxpr(f)(x).jaxpr`. It cannot be changed or built. Its elementwise primitives and its
    loops have JAX's names, and the others are zyxf's own.
    """

    def __init__(self, graph: Graph, constants: int = 0, *others: Any, **named: Any) -> None:
        if not isinstance(graph, Graph) or others or named:
            raise NotImplementedError("zyxf's jaxprs are read-only views. Trace a function with make_jaxpr.")
        self._graph = graph
        self._constants = constants

    @functools.cached_property
    def _view(self) -> _View:
        return _View(self._graph)

    @property
    def constvars(self) -> list[Var]:
        return self._view.inputs[: self._constants]

    @property
    def invars(self) -> list[Var]:
        return self._view.inputs[self._constants :]

    @property
    def outvars(self) -> list[Var | Literal]:
        return list(self._view.outputs)

    @property
    def eqns(self) -> list[JaxprEqn]:
        return list(self._view.equations)

    @property
    def effects(self) -> frozenset[str]:
        return _effects(self._graph)

    def __repr__(self) -> str:
        return format_graph(self._graph)


class _View:
    def __init__(self, graph: Graph) -> None:
        self._variables: dict[Value, Var] = {}
        # The values that are one number throughout.
        self._uniform: dict[Value, np.ndarray] = {}
        for node in graph.nodes:
            self._note_if_uniform(node)
        self.inputs = list(map(self._variable, graph.inputs))
        self.outputs = [self._atom(value, False) for value in graph.outputs]
        # Backwards, so that a constant which only literals stand for has no variable, and is left out.
        used = (n for n in reversed(graph.nodes) if n.has_effect or self._variables.keys() & set(n.results))
        self.equations = list(map(self._equation, used))[::-1]

    def _note_if_uniform(self, node: Node) -> None:
        if node.primitive is prim.CONSTANT and node.result.type.dtype in dtypes.NUMERIC:
            self._uniform[node.result] = prim.CONSTANT.evaluate(**prim.CONSTANT.params(node))
        elif node.primitive in (prim.BROADCAST, prim.CAST) and node.operands[0] in self._uniform:
            number = self._uniform[node.operands[0]]
            if node.primitive is prim.CAST:
                number = prim.CAST.evaluate(number, **prim.CAST.params(node))
            self._uniform[node.result] = number

    def _variable(self, value: Value) -> Var:
        return self._variables.setdefault(value, Var(aval_of(value.type)))

    def _atom(self, value: Value, may_broadcast: bool) -> Var | Literal:
        if value in self._uniform and (may_broadcast or not value.type.shape):
            number = self._uniform[value][()]
            type = value.type.with_shape(())
            return Literal(
                number.item() if python_scalar_type(number.item()) == type else number, aval_of(type)
            )
        return self._variable(value)

    def _equation(self, node: Node) -> JaxprEqn:
        results = [self._variables.get(value) or DropVar(aval_of(value.type)) for value in node.results]
        primitive, operands = builtin(node.primitive), node.operands
        if node.primitive is calls.EXTERNAL:
            binding, hidden = rules.parts_of(node)
            primitive, params, operands = binding.primitive, dict(binding.params), operands[hidden:]
        else:
            shown = map_subgraphs(node.params, lambda body: ClosedJaxpr(Jaxpr(body), []))
            params = {_PARAMETERS.get(node.primitive, {}).get(name, name): x for name, x in shown.items()}
            params |= _HINTS.get(node.primitive, {})
        # Another operand must give the result its shape.
        may_broadcast = isinstance(node.primitive, ScalarOp) and not self._uniform.keys() >= set(operands)
        atoms = [self._atom(x, may_broadcast) for x in operands]
        source = SourceInfo(node.source, node.source.scope if node.source else "")
        return JaxprEqn(atoms, results, primitive, params, source, _effects(node))


def _effects(of: Graph | Node) -> frozenset[str]:
    return frozenset(["callback"] if of.has_effect else [])


class ClosedJaxpr:
    """A `jaxpr`, with `consts` for its `constvars`: the arrays that its function closed over."""

    def __init__(self, jaxpr: Jaxpr, consts: Sequence[Any]) -> None:
        if len(consts) != jaxpr._constants:
            raise ValueError(f"This jaxpr has {jaxpr._constants} constvars, but got {len(consts)} consts.")
        self.jaxpr = jaxpr
        self.consts = self.literals = list(consts)

    @property
    def constvars(self) -> list[Var]:
        return self.jaxpr.constvars

    @property
    def invars(self) -> list[Var]:
        return self.jaxpr.invars

    @property
    def outvars(self) -> list[Var | Literal]:
        return self.jaxpr.outvars

    @property
    def eqns(self) -> list[JaxprEqn]:
        return self.jaxpr.eqns

    @property
    def effects(self) -> frozenset[str]:
        return self.jaxpr.effects

    @property
    def in_avals(self) -> list[ShapedArray]:
        return list(map(aval_of, self.jaxpr._graph.input_types[len(self.consts) :]))

    @property
    def out_avals(self) -> list[ShapedArray]:
        return list(map(aval_of, self.jaxpr._graph.output_types))

    def __repr__(self) -> str:
        return repr(self.jaxpr)


def view_of(closed: Closed) -> ClosedJaxpr:
    return ClosedJaxpr(Jaxpr(closed.graph, len(closed.captures)), closed.captures)


def eval_jaxpr(jaxpr: Jaxpr, consts: Sequence[Any], *args: Any) -> list[Any]:
    """Apply a jaxpr as if its function were called here, so that transforms see every step.

    Args:
        jaxpr: The `jaxpr` of what `make_jaxpr` gave.
        consts: Its `consts`.
        *args: An array for each of its `invars`.

    Returns:
        A list, with an array for each of its `outvars`.

    Example:
        >>> closed = zyxf.make_jaxpr(lambda x: 2 * x)(1.0)
        >>> print(*zyxf.extend.core.eval_jaxpr(closed.jaxpr, closed.consts, 4.0))
        8.0
    """
    operands, expected = list(map(to_array, (*consts, *args))), jaxpr._graph.input_types
    found = [operand._type for operand in operands]
    if len(found) != len(expected) or not all(x.matches(y) for x, y in zip(found, expected)):
        raise TypeError(f"This jaxpr takes consts and arguments of the types {expected}, but got {found}.")
    return replay(jaxpr._graph, operands)


def jaxpr_as_fun(closed_jaxpr: ClosedJaxpr) -> Callable[..., list[Any]]:
    """A function of flat arrays that calls `eval_jaxpr`."""
    return functools.partial(eval_jaxpr, closed_jaxpr.jaxpr, closed_jaxpr.consts)
