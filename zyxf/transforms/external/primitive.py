"""A user's primitive. In a graph it is a call whose body is its lowering, which no transform looks into."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from zyxf.core import ops
from zyxf.core.array import Array
from zyxf.core.avals import ShapedArray, aval_of, type_in
from zyxf.core.source import attributed_to
from zyxf.core.tracing import Closed, apply, live, owner, running_under, to_array, trace_body
from zyxf.graph.calls import EXTERNAL, ExternalParams
from zyxf.graph.opaque import PURE_CALLBACK, CallbackParams
from zyxf.graph.types import ArrayType
from zyxf.runtime.discovery import default_device
from zyxf.settings import tracing_options
from zyxf.transforms.external import rules
from zyxf.transforms.external.rules import Binding
from zyxf.transforms.interpreters.batching import BatchTrace
from zyxf.transforms.interpreters.jvp import JvpTrace

_MOST_BODIES = 512


@dataclass(frozen=True)
class Lowering:
    """A function of arrays that computes a primitive. `interpreters.mlir.lower_fun` makes one."""

    function: Callable[..., Any]
    multiple_results: bool

    def __call__(self, context: LoweringContext, *operands: Array, **params: Any) -> list[Any]:
        returned = self.function(*operands, **params)
        return list(returned) if self.multiple_results else [returned]


class _Module:
    def add_keepalive(self, keepalive: object) -> None:
        """A graph holds its callbacks itself."""


class LoweringContext(NamedTuple):
    """The first argument of a lowering rule. The others are arrays, where JAX has MLIR's values."""

    avals_in: list[ShapedArray]
    avals_out: list[ShapedArray]
    module_context: _Module = _Module()


class Primitive:
    """An operation of your own, which transforms handle by the rules that you give it.

    `def_impl` lets it run at once. Under `jit` it needs `def_abstract_eval` and
    `interpreters.mlir.register_lowering`. Its other rules go in the tables of `interpreters.ad` and
    `interpreters.batching`. Set `multiple_results` if it returns a sequence.

    Args:
        name: What messages and printed graphs call it.

    Example:
        >>> double_p = zyxf.extend.core.Primitive("double")
        >>> double = double_p.def_impl(lambda x: 2 * x)
        >>> same_type = double_p.def_abstract_eval(lambda x: x)
        >>> zyxf.interpreters.ad.deflinear(double_p, lambda cotangent: [double_p.bind(cotangent)])
        >>> print(zyxf.grad(double_p.bind)(1.0))
        2.0
    """

    multiple_results = False
    call_primitive = map_primitive = False

    def __init__(self, name: str) -> None:
        self.name = name
        # By platform, with None for any other.
        self._lowerings: dict[str | None, rules.Rule] = {}

    def __repr__(self) -> str:
        return self.name

    def bind(self, *args: Any, **params: Any) -> Any:
        """Apply it to arrays, with `params` passed on to every rule by keyword."""
        operands = [live(to_array(arg)) for arg in args]
        trace = owner(operands)
        if trace is None:
            return self.impl(*args, **params)
        binding = Binding(self, params)
        # A rule that runs now needs no type rule or lowering, and its errors reach the caller.
        if isinstance(trace, JvpTrace):
            return binding.packed(trace.interpret_now(functools.partial(rules.jvp, binding), operands))
        if isinstance(trace, BatchTrace):
            batch = functools.partial(rules.batch, binding, size=trace.size)
            return binding.packed(trace.interpret_now(batch, operands))
        return binding.packed(_record(binding, operands))

    def get_bind_params(self, params: dict[str, Any]) -> dict[str, Any]:
        """The keywords for `bind` that repeat an equation with these `params`."""
        return params

    def def_impl(self, impl: Callable[..., Any]) -> Callable[..., Any]:
        """Set `impl(*arrays, **params)`, which runs when no transform is at work. It may use NumPy."""
        vars(self)["impl"] = impl
        return impl

    def def_abstract_eval(self, abstract_eval: Callable[..., Any]) -> Callable[..., Any]:
        """Set the type rule: from a `ShapedArray` for each operand, and the params, to the results'."""
        vars(self)["abstract_eval"] = lambda *avals, **params: (abstract_eval(*avals, **params), frozenset())
        return abstract_eval

    def def_effectful_abstract_eval(self, abstract_eval: Callable[..., Any]) -> Callable[..., Any]:
        """Set a type rule that returns `(types, effects)`. The effects that count are its lowering's."""
        vars(self)["abstract_eval"] = abstract_eval
        return abstract_eval

    def impl(self, *args: Any, **params: Any) -> Any:
        """Run it now, as `def_impl` said."""
        raise rules.lacking(self, "implementation", "def_impl")

    def abstract_eval(self, *avals: Any, **params: Any) -> Any:
        """Its results' types, and its effects."""
        raise rules.lacking(self, "type rule", "def_abstract_eval")

    def _take_rule(self, table: rules.UserRules, rule: rules.Rule) -> None:
        """Called as `rule` is put in `table`."""


def _record(binding: Binding, operands: Sequence[Array]) -> list[Array]:
    primitive, types = binding.primitive, tuple(operand._type for operand in operands)
    with attributed_to(None):
        avals = binding.listed(primitive.abstract_eval(*map(aval_of, types), **binding.params)[0])
    if not all(isinstance(aval, ShapedArray) for aval in avals):
        raise TypeError(f"The type rule of `{primitive}` must return ShapedArrays, but returned {avals}.")
    lowerings, device = primitive._lowerings, default_device()
    lowering = next(
        (lowerings[name] for name in (device.backend, device.platform, None) if name in lowerings), None
    )
    # 1 and 1.0 are equal, but may not trace alike.
    params = tuple((name, type(value), value) for name, value in binding.params.items())
    key: Any = primitive, lowering, params, types, tuple(map(type_in, avals)), tracing_options()
    try:
        hash(key)
    except TypeError:
        body, captures = _traced.__wrapped__(*key)
    else:
        body, captures = _traced(*key)
    node = ExternalParams(body=body, binding=binding, captures=len(captures))
    return apply(EXTERNAL, [*captures, *operands], node)


@functools.lru_cache(maxsize=_MOST_BODIES)
def _traced(
    primitive: Primitive,
    lowering: rules.Rule | None,
    params: tuple[tuple[str, type, Any], ...],
    types: tuple[ArrayType, ...],
    declared: tuple[ArrayType, ...],
    options: object,
) -> Closed:
    def refused(operands: Sequence[Array], reason: str) -> list[Array]:
        def refuse(*operands: Any, shapes: Any) -> Any:
            raise NotImplementedError(
                f"The primitive `{primitive}` {reason}, so it cannot be compiled. Give it one with "
                "mlir.register_lowering(primitive, mlir.lower_fun(function))."
            )

        # Only running it is an error: a transform may yet replace the node.
        return apply(PURE_CALLBACK, operands, CallbackParams(function=refuse, types=declared))

    def body(*operands: Array) -> list[Array]:
        if lowering is None:
            return refused(operands, "has no lowering")
        context = LoweringContext(list(map(aval_of, types)), list(map(aval_of, declared)))
        try:
            returned = lowering(context, *operands, **{name: value for name, _, value in params})
        except Exception as error:
            if isinstance(lowering, Lowering):
                raise
            return refused(
                operands, f"has a lowering that needs MLIR, which zyxf lacks (it raised {error!r})"
            )
        results = list(map(to_array, returned))
        found = [result._type for result in results]
        if len(found) != len(declared) or not all(map(_fits, found, declared)):
            raise TypeError(
                f"The lowering of `{primitive}` gives {found}, but its type rule says {[*declared]}."
            )
        return [ops.cast(x, type.dtype, type.weak_type) for x, type in zip(results, declared)]

    with running_under(()), attributed_to(None):
        return trace_body(body, types, f"the lowering of `{primitive}`")


def _fits(found: ArrayType, declared: ArrayType) -> bool:
    return found.shape == declared.shape and (found.weak_type or found.dtype == declared.dtype)


def clear_lowerings() -> None:
    _traced.cache_clear()
