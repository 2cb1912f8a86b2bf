"""What functions with their own derivative rules share: tracing the call, and the rule's closure."""

import functools
import inspect
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from zyxf.core import ops, pytree
from zyxf.core.array import Array
from zyxf.core.pytree import PyTreeDef
from zyxf.core.tracing import BodyTrace, Tracer, is_live, live, state
from zyxf.graph.nodes import Graph, Value
from zyxf.transforms.arguments import FlatFunction, as_tuple, flatten_arrays, name_of, positions_of
from zyxf.transforms.linear import merge

_CLOSURE_DEPTH = 4


class CustomCall(NamedTuple):
    """One call of a function with a custom rule. Its operands are the captures, then the arguments."""

    body: Graph
    captures: list[Array]
    # For each capture, the traced values that it stands in for when the rule runs later.
    aliases: list[list[Value]]
    arguments: list[Array]
    argument_structure: PyTreeDef
    result_structure: PyTreeDef
    # The arguments that are not differentiated, which rules take first.
    fixed: list[Any]
    is_fixed: list[bool]

    def checked_results(self, result: Any, giver: str) -> list[Array]:
        """The leaves of a rule's result, which must be like the function's own."""
        arrays, structure = flatten_arrays(result, f"{giver}'s result")
        if structure != self.result_structure:
            raise TypeError(
                f"{giver} gave a result like {structure}, but the function gives {self.result_structure}."
            )
        for name, array, type in zip(pytree.leaf_names(structure, "result"), arrays, self.body.output_types):
            if not array.type.matches(type):
                raise TypeError(f"{giver} gave {array.type} for {name}, but the function gives {type}.")
        return arrays


class CustomFunction:
    """A function that calls straight through, unless a trace is live and may differentiate it."""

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
        rules = self.rules()
        if not state.stack:
            return self.fun(*args, **kwargs)
        call = self._trace(self._positional(args, kwargs), rules)
        return call.result_structure.unflatten(self.apply(call))

    def rules(self) -> Sequence[Callable[..., Any]]:
        """The user's rules. Raises if they have not been given."""
        raise NotImplementedError

    def apply(self, call: CustomCall) -> list[Array]:
        raise NotImplementedError

    def _positional(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        try:
            signature = inspect.signature(self.fun)
        except ValueError:
            signature = inspect.signature(lambda *args: None)
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        if given := [name for name in bound.kwargs if name in kwargs]:
            raise TypeError(f"{self} passes arguments to its rule by position, so it cannot take {given}.")
        return bound.args

    def _trace(self, args: tuple[Any, ...], rules: Sequence[Callable[..., Any]]) -> CustomCall:
        positions = positions_of(self.nondiff_argnums, len(args), "nondiff_argnums")
        is_fixed = [position in positions for position in range(len(args))]
        fixed = [args[position] for position in sorted(positions)]
        varying = tuple(arg for arg, flag in zip(args, is_fixed) if not flag)
        arguments, structure = flatten_arrays(varying, f"{self}'s argument ")
        flat = FlatFunction(
            lambda *rest: self.fun(*merge(is_fixed, rest, fixed)), structure, name_of(self.fun)
        )
        with BodyTrace(repr(self)) as trace:
            tracers = [trace.new_input(argument.type) for argument in arguments]
            for tracer, argument in zip(tracers, arguments):
                trace.input_sources[tracer.value] = functools.partial(ops.stop_gradient, argument)
            outputs = [trace.value_of(result) for result in flat(*tracers)]
            # The rule runs later, perhaps when the traces that it closed over have finished.
            aliases: dict[Value, list[Value]] = {}
            for tracer in _reachable_tracers([self.fun, *rules, *fixed]):
                if is_live(tracer) or tracer.value in state.stand_ins:
                    aliases.setdefault(trace.value_of(live(tracer)), []).append(tracer.value)
        body = trace.builder.finish([*trace.captures, *trace.inputs], outputs)
        captured = [
            aliases.get(value, []) + ([array.value] if isinstance(array, Tracer) else [])
            for value, array in trace.captures.items()
        ]
        captures = list(trace.captures.values())
        return CustomCall(
            body, captures, captured, arguments, structure, flat.result_structure, fixed, is_fixed
        )


def _reachable_tracers(roots: Iterable[Any]) -> list[Tracer]:
    """The tracers in pytrees, closures and partial applications, without calling any function."""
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
    return getattr(item, "__wrapped__", None) if callable(item) else None


def stand_ins(aliases: Sequence[Sequence[Value]], captures: Sequence[Array]) -> dict[Value, Array]:
    return {value: capture for values, capture in zip(aliases, captures) for value in values}


def refuse_capture_tangents(name: str, tangents: Sequence[Array | None]) -> None:
    if any(tangent is not None for tangent in tangents):
        raise TypeError(
            f"{name} closes over a value that is being differentiated, and its rule says nothing of that "
            "value's derivative. Pass the value as an argument, or apply zyxf.lax.stop_gradient to it."
        )


def _is_filled(cell: types.CellType) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True
