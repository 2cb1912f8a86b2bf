"""What functions with their own derivative rules share: tracing the call, and the rule's closure."""

import contextlib
import functools
import inspect
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from zyxf.core import ops, pytree
from zyxf.core.array import Array
from zyxf.core.leaks import exempt
from zyxf.core.manual import each_devices_own, varying_alike
from zyxf.core.pytree import PyTreeDef
from zyxf.core.source import attributed_to
from zyxf.core.tracing import BodyTrace, Tracer, apply, is_live, live, owner, standing_in, state
from zyxf.graph.calls import CUSTOM_JVP, CustomJvpParams
from zyxf.graph.nodes import Graph, Value, used_values
from zyxf.graph.splits import MeshType
from zyxf.settings import tracing_options, tracing_with
from zyxf.transforms.arguments import (
    FlatFunction,
    as_tuple,
    checked_arrays,
    flatten_arrays,
    name_of,
    positions_of,
)
from zyxf.transforms.interpreters.jvp import Dual, JvpTrace, Tangent
from zyxf.transforms.interpreters.partial_eval import merge

T = TypeVar("T")
# From a call's operands and their tangents to its results and theirs.
FlatRule = Callable[[Sequence[Array], Sequence[Tangent]], list[Dual]]

_CLOSURE_DEPTH = 6


class CaptureError(TypeError):
    """A function with a custom rule closes over a value that is being differentiated."""


class CustomCall(NamedTuple):
    """One call of a function with a custom rule. Its operands are the captures, then the arguments."""

    name: str
    body: Graph
    # For each capture, the traced values that it stands in for when the rule runs later.
    aliases: list[list[Value]]
    argument_structure: PyTreeDef
    result_structure: PyTreeDef
    # The arguments that are not differentiated, which rules take first.
    fixed: list[Any]
    is_fixed: list[bool]
    # The tracing options of the call, which its forward rule gets too, however late it runs.
    options: tuple[object, ...]

    def partition(self, operands: Sequence[T]) -> tuple[Sequence[T], Sequence[T]]:
        """What goes with the captures, and the rest."""
        return operands[: len(self.aliases)], operands[len(self.aliases) :]

    def stand_ins(self, captures: Sequence[Array]) -> dict[Value, Array]:
        return {value: capture for values, capture in zip(self.aliases, captures) for value in values}

    @contextlib.contextmanager
    def resumed(self, captures: Sequence[Array]) -> Iterator[None]:
        """A block for the forward rule, as if it ran where the function was called."""
        with standing_in(self.stand_ins(captures)), tracing_with(self.options), attributed_to(None):
            yield

    def refuse_capture_tangents(self, tangents: Sequence[Tangent]) -> None:
        """What only the rule captures may have a tangent, as the result does not depend on it."""
        used = used_values(self.body)
        if any(t is not None and x in used for x, t in zip(self.body.inputs, self.partition(tangents)[0])):
            raise CaptureError(
                f"{self.name} closes over a value that is being differentiated, and its rule says nothing of "
                "its derivative. Pass the value as an argument, or apply zyxf.lax.stop_gradient to it."
            )

    def checked_results(self, result: Any) -> list[Array]:
        """The leaves of a rule's result, which must be like the function's own."""
        root = f"The rule of {self.name}: its result"
        return checked_arrays(result, self.result_structure, self.body.output_types, root, "the function's")


class CustomFunction:
    """A function that calls straight through, unless a trace is live and may differentiate it."""

    symbolic_zeros = False

    def __init__(
        self,
        fun: Callable[..., Any],
        nondiff_argnums: Sequence[int] = (),
        nondiff_argnames: Sequence[str] = (),
    ) -> None:
        functools.update_wrapper(self, fun, updated=())
        self.fun = fun
        self.nondiff_argnums = as_tuple(nondiff_argnums)
        if names := as_tuple(nondiff_argnames):
            parameters = list(inspect.signature(fun).parameters)
            if unknown := [name for name in names if name not in parameters]:
                raise ValueError(f"nondiff_argnames names {unknown}, but {name_of(fun)} takes {parameters}.")
            self.nondiff_argnums += tuple(map(parameters.index, names))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({name_of(self.fun)})"

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        rules = self._rules()
        if not state.stack:
            return self.fun(*args, **kwargs)
        call, operands = self._trace(by_position(self.fun, repr(self), args, kwargs), rules)
        params: CustomJvpParams = {"body": call.body, "rule": self._flat_rule(call)}
        if not call.fixed:
            # Each call has its own flat rule. This tells a pattern that two have the same derivative.
            params["function"] = self
        results = apply(CUSTOM_JVP, operands, params)
        if isinstance(trace := owner(results), JvpTrace) and not all(map(_is_ours, [self.fun, *rules])):
            # A user's rule runs now, so that it sees their state, and its errors reach their `try`.
            trace.meanings(results)
        return call.result_structure.unflatten(results)

    def _rules(self) -> Sequence[Callable[..., Any]]:
        """The user's rules. Raises if they have not been given."""
        raise NotImplementedError

    def _flat_rule(self, call: CustomCall) -> FlatRule:
        raise NotImplementedError

    def _trace(
        self, args: tuple[Any, ...], rules: Sequence[Callable[..., Any]]
    ) -> tuple[CustomCall, list[Array]]:
        positions = positions_of(self.nondiff_argnums, len(args), "nondiff_argnums")
        is_fixed = [position in positions for position in range(len(args))]
        fixed = [args[position] for position in sorted(positions)]
        varying = tuple(arg for arg, flag in zip(args, is_fixed) if not flag)
        arguments, structure = flatten_arrays(varying, f"{self}'s argument ")
        if MeshType.is_in_use:
            # A user's rule says where it sums over devices. Ours know nothing of them.
            arguments = each_devices_own(varying_alike(arguments) if all(map(_is_ours, rules)) else arguments)
        flat = FlatFunction(
            lambda *rest: self.fun(*merge(is_fixed, rest, fixed)), structure, name_of(self.fun)
        )
        with BodyTrace(repr(self)) as trace:
            tracers = [trace.new_input(argument._type) for argument in arguments]
            for tracer, argument in zip(tracers, arguments):
                trace.input_sources[tracer._value] = functools.partial(ops.stop_gradient, argument)
            outputs = [trace.value_of(result) for result in flat(*tracers)]
            # The rule runs later, perhaps when the traces that it closed over have finished.
            aliases: dict[Value, list[Value]] = {}
            exempt(reachable := _reachable_tracers([self.fun, *rules, *fixed]))
            for tracer in reachable:
                if is_live(tracer) or tracer._value in state.stand_ins:
                    aliases.setdefault(trace.value_of(live(tracer)), []).append(tracer._value)
        body = trace.builder.finish([*trace.captures, *trace.inputs], outputs)
        captured = [
            aliases.get(value, []) + ([array._value] if isinstance(array, Tracer) else [])
            for value, array in trace.captures.items()
        ]
        call = CustomCall(
            repr(self), body, captured, structure, flat.result_structure, fixed, is_fixed, tracing_options()
        )
        return call, [*trace.captures.values(), *arguments]


def by_position(
    fun: Callable[..., Any], label: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, ...]:
    try:
        signature = inspect.signature(fun)
    except ValueError:
        signature = inspect.signature(lambda *args: None)
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    if given := [name for name in bound.kwargs if name in kwargs]:
        raise TypeError(f"{label} passes arguments to its rule by position, so it cannot take {given}.")
    return bound.args


def _is_ours(function: Any) -> bool:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__module__", "")).startswith("zyxf.")


def _reachable_tracers(roots: Iterable[Any]) -> list[Tracer]:
    """The tracers in pytrees, closures, partial applications and attributes, without calling any function."""
    found: list[Tracer] = []
    seen: dict[int, Any] = {}
    level = list(roots)
    for _ in range(_CLOSURE_DEPTH):
        leaves = [leaf for leaf in pytree.flatten(level)[0] if id(leaf) not in seen]
        seen.update({id(leaf): leaf for leaf in leaves})
        found += [leaf for leaf in leaves if isinstance(leaf, Tracer)]
        level = [_held_by(leaf) for leaf in leaves]
    return found


def _held_by(item: Any) -> Any:
    if isinstance(item, functools.partial):
        return item.func, item.args, item.keywords
    if isinstance(item, types.MethodType):
        return item.__func__, item.__self__
    if isinstance(item, types.FunctionType):
        cells = [cell for cell in item.__closure__ or () if _is_filled(cell)]
        return [cell.cell_contents for cell in cells], item.__defaults__, item.__kwdefaults__
    if isinstance(item, CustomFunction):
        return list(vars(item).values())
    if isinstance(item, types.ModuleType | type):
        return None
    attributes = getattr(item, "__dict__", {})
    return attributes.get("__wrapped__"), [x for x in attributes.values() if isinstance(x, Tracer)]


def _is_filled(cell: types.CellType) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


def require_pair(returned: Any, rule: str, second: str) -> Sequence[Any]:
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        got = pytree.flatten(returned)[1]
        raise TypeError(f"{rule} must return a pair (result, {second}), but returned {got}.")
    return returned
