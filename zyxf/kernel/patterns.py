"""`register`: offer an implementation wherever a program computes a pattern."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

from zyxf.core import pytree
from zyxf.core.array import Array, is_array_like
from zyxf.core.bounds import unchecked
from zyxf.core.pytree import PyTreeDef
from zyxf.core.source import attributed_to, user_line
from zyxf.core.tracing import Tracer, running_under, to_array, trace_body
from zyxf.errors import UnexpectedTracerError
from zyxf.graph.dims import strict_comparisons
from zyxf.graph.nodes import Graph, used_values
from zyxf.graph.patterns import registry
from zyxf.graph.patterns.registry import Types
from zyxf.graph.patterns.skeleton import Skeleton
from zyxf.kernel.agreement import check_agreement
from zyxf.settings import tracing_options
from zyxf.transforms.arguments import FlatFunction, name_of, require_callable
from zyxf.transforms.staging.stages import ShapeDtypeStruct, abstract_type

Function = Callable[..., Any]
_ONLY_ARGUMENTS = (
    "A pattern and its implementation may use only their arguments and numbers: "
    "pass it as an argument, or compute it within."
)


class Registration:
    """What `register` returns. `remove()`, or the end of a `with` block, withdraws the implementation."""

    def __init__(self, pattern: registry.Pattern) -> None:
        self._pattern = pattern

    def remove(self) -> None:
        registry.discard(self._pattern)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    def __repr__(self) -> str:
        return f"Registration({self._pattern})"


def register(
    pattern: Function, implementation: Function, example_args: Sequence[Any], where: Function | None = None
) -> Registration:
    """Offer your own implementation of a function, wherever a compiled program takes that function's steps.

    Args:
        pattern: A pure function of arrays, whose steps are to be looked for.
        implementation: A pure function of the same arrays that gives the same result, such as a kernel.
        example_args: Arguments that show the steps. A match may have other shapes, ranks and dtypes. If these
            are arrays, and not `ShapeDtypeStruct` objects, both functions are run on them and must agree
            within rounding. So must their gradients, if both have one.
        where: Takes a `ShapeDtypeStruct` for each array of a match, and says whether `implementation` accepts
            them.

    Returns:
        An object whose `remove()` withdraws the implementation. As a context manager, it does so at the end
        of the block.

    Example:
        >>> def gate(x):
        ...     return x * jnp.tanh(x)
        >>> @zyxf.kernel.define(results=lambda x: x, groups=1)
        ... def gate_kernel(k, x, y):
        ...     for i in k.spread(x.size):
        ...         y[i] = x[i] * k.tanh(x[i])
        >>> with zyxf.kernel.register(gate, gate_kernel, (jnp.arange(4.0),), where=lambda x: x.ndim == 1):
        ...     print(f"{zyxf.jit(lambda x: (x * jnp.tanh(x)).sum())(jnp.ones(2)):.3f}")
        1.523
    """
    for function in (pattern, implementation, *([] if where is None else [where])):
        require_callable(function, "register")
    if not isinstance(example_args, tuple | list):
        raise TypeError(
            "register takes example_args as a tuple, with one item for each argument of the pattern, "
            f"but got {type(example_args).__name__}."
        )
    leaves, structure = pytree.flatten(tuple(example_args))
    for leaf, name in zip(leaves, pytree.leaf_names(structure, "example_args")):
        if not (is_array_like(leaf) or isinstance(leaf, ShapeDtypeStruct)):
            raise TypeError(
                f"{name} must be an array, a number or a ShapeDtypeStruct, but is {type(leaf).__name__}. "
                "Fix other arguments with functools.partial."
            )
    types = tuple(map(abstract_type, leaves))
    traced = _Pattern(pattern, implementation, where, structure, types)
    alternative = traced.alternative(types)
    if alternative is None:
        raise ValueError(f"`where` refuses the example arguments of {traced}, which are {list(types)}.")
    is_concrete = not any(isinstance(leaf, ShapeDtypeStruct | Tracer) for leaf in leaves)
    with _apart():
        examples: list[Array] | None = list(map(to_array, leaves)) if is_concrete else None
        check_agreement(traced.skeleton.graph, alternative, examples, str(traced))
    registry.add(traced)
    return Registration(traced)


@contextlib.contextmanager
def _apart() -> Iterator[None]:
    """Away from whatever is being traced or compiled."""
    with running_under(()), registry.suspended(), attributed_to(None), strict_comparisons(False):
        yield


class _Pattern:
    """The user's functions, as graphs for each signature that matching asks about."""

    def __init__(
        self,
        pattern: Function,
        implementation: Function,
        where: Function | None,
        structure: PyTreeDef,
        types: Types,
    ) -> None:
        self.name = name_of(implementation)
        self._pattern, self._implementation, self._where = pattern, implementation, where
        self._structure = structure
        self._line = user_line()
        self._meanings: dict[Any, Graph | None] = {}
        self._alternatives: dict[Any, Graph | None] = {}
        graph, self._result_structure = self._trace(pattern, types)
        self._meanings[types, tracing_options()] = graph
        try:
            used = used_values(graph)
            for input, name in zip(graph.inputs, pytree.leaf_names(structure, "example_args")):
                if input not in used:
                    raise ValueError(f"it ignores {name}, so a match could not tell what to pass for that")
            self.skeleton = Skeleton(graph)
        except ValueError as reason:
            raise ValueError(f"{name_of(pattern)} cannot be a pattern: {reason}.") from None

    def __repr__(self) -> str:
        return f"{self.name} for {name_of(self._pattern)}"

    def meaning(self, types: Types) -> Graph | None:
        key = types, tracing_options()
        if key not in self._meanings:
            try:
                graph, structure = self._trace(self._pattern, types)
                self._meanings[key] = graph if structure == self._result_structure else None
            except Exception:
                # The types are only a guess, and a function may refuse them in any way that it likes.
                self._meanings[key] = None
        return self._meanings[key]

    def alternative(self, types: Types) -> Graph | None:
        key = types, tracing_options()
        if key not in self._alternatives:
            try:
                self._alternatives[key] = self._implemented(types) if self._accepts(types) else None
            except Exception as error:
                error.add_note(
                    f"This came from trying {self} on {list(types)}. It was registered at {self._line}, "
                    "and register's `where` can limit the types that it gets."
                )
                raise
        return self._alternatives[key]

    def _accepts(self, types: Types) -> bool:
        structs = [ShapeDtypeStruct(type.shape, type.dtype, weak_type=type.weak_type) for type in types]
        with _apart():
            return self._where is None or bool(self._where(*self._structure.unflatten(structs)))

    def _implemented(self, types: Types) -> Graph:
        graph, structure = self._trace(self._implementation, types)
        meaning = self.meaning(types)
        assert meaning is not None
        pairs = zip(graph.output_types, meaning.output_types)
        if structure != self._result_structure or not all(given.matches(wanted) for given, wanted in pairs):
            raise TypeError(
                f"{self.name} returns {structure.format(map(str, graph.output_types))}, but its pattern "
                f"returns {self._result_structure.format(map(str, meaning.output_types))}."
            )
        return graph

    def _trace(self, function: Function, types: Types) -> tuple[Graph, PyTreeDef]:
        name = name_of(function)
        flat = FlatFunction(function, self._structure, name)
        try:
            with _apart():
                graph, captures = trace_body(unchecked(flat), types, name)
        except UnexpectedTracerError as error:
            raise ValueError(f"{name} closes over a traced value. {_ONLY_ARGUMENTS}") from error
        if captures:
            raise ValueError(f"{name} closes over the array {captures[0]._type}. {_ONLY_ARGUMENTS}")
        if graph.has_effect:
            raise ValueError(
                f"{name} has an effect, such as a print or a callback. A pattern and its implementation "
                "must have none, since only one of them runs."
            )
        return graph, flat.result_structure
