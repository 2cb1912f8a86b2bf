"""`custom_vjp`: a function with a reverse derivative of its own.

It is a `custom_jvp` call whose rule runs the user's forward pass, and makes the tangents with a linear map
that is known only by its transpose: the user's backward pass.
"""

from collections.abc import Callable, Sequence
from typing import Any

from zyxf.core import ops, pytree
from zyxf.core.array import Array, is_array_like, type_of
from zyxf.core.meshes import current, using_meshes
from zyxf.core.source import attributed_to
from zyxf.core.tracing import standing_in
from zyxf.graph import dtypes
from zyxf.graph.lists import presence, present, selected, spread
from zyxf.graph.types import ArrayType
from zyxf.transforms.arguments import flatten_arrays, replacing
from zyxf.transforms.autodiff.custom import (
    CustomCall,
    CustomFunction,
    FlatRule,
    require_pair,
)
from zyxf.transforms.autodiff.custom_linear import custom_linear
from zyxf.transforms.autodiff.zeros import CustomVJPPrimal, SymbolicZero, shown
from zyxf.transforms.interpreters.jvp import Dual, Tangent
from zyxf.transforms.interpreters.partial_eval import merge


class custom_vjp(CustomFunction):
    """Give a function a reverse derivative of your own, which `defvjp` then sets.

    Forward mode, such as `jvp` and `jacfwd`, then raises on it. `custom_jvp` serves both modes.

    Args:
        fun: The function.
        nondiff_argnums: The positions of arguments that are not differentiated, such as functions and
            settings. The backward rule gets them first.
        nondiff_argnames: The same, by name.

    Example:
        >>> @zyxf.custom_vjp
        ... def clip_gradient(limit, x):
        ...     return x
        >>> clip_gradient.defvjp(
        ...     lambda limit, x: (x, limit),
        ...     lambda limit, cotangent: (None, jnp.clip(cotangent, -limit, limit)),
        ... )
        >>> print(zyxf.grad(lambda x: 100 * clip_gradient(0.5, x))(3.0))
        0.5
    """

    fwd: Callable[..., Any] | None = None
    bwd: Callable[..., Any] | None = None

    def defvjp(
        self,
        fwd: Callable[..., Any],
        bwd: Callable[..., Any],
        symbolic_zeros: bool = False,
        optimize_remat: bool = False,
    ) -> None:
        """Set the forward and the backward rule.

        Args:
            fwd: Takes the function's arguments, and returns `(result, residuals)`. The residuals are any
                pytree.
            bwd: Called as `bwd(*nondiff_args, residuals, cotangent)`. It returns a tuple with a cotangent for
                each other argument, in which None stands for zeros.
            symbolic_zeros: Whether the rules are told what is zero. `fwd` then gets each leaf as a
                `custom_derivatives.CustomVJPPrimal`, and `bwd` a `SymbolicZero` for a cotangent of zeros.
            optimize_remat: Has no effect, since a residual that nothing uses is never computed.
        """
        self.fwd, self.bwd, self.symbolic_zeros = fwd, bwd, symbolic_zeros

    def _rules(self) -> Sequence[Callable[..., Any]]:
        if self.fwd is None or self.bwd is None:
            raise AttributeError(f"{self} has no rules. Give it some with defvjp before calling it.")
        return [self.fwd, self.bwd]

    def _flat_rule(self, call: CustomCall) -> FlatRule:
        (fwd, bwd), symbolic_zeros = self._rules(), self.symbolic_zeros

        def rule(primals: Sequence[Array], tangents: Sequence[Tangent]) -> list[Dual]:
            call.refuse_capture_tangents(tangents)
            captures, arguments = call.partition(primals)
            changes = call.partition(tangents)[1]
            leaves = map(CustomVJPPrimal, arguments, presence(changes)) if symbolic_zeros else arguments
            with call.resumed(captures):
                pair = fwd(*merge(call.is_fixed, call.argument_structure.unflatten(leaves), call.fixed))
                result, residuals = require_pair(pair, f"The forward rule of {call.name}", "residuals")
                results = call.checked_results(result)
                return _linearized(call, bwd, captures, results, residuals, changes, symbolic_zeros)

        return rule


def _linearized(
    call: CustomCall,
    bwd: Callable[..., Any],
    captures: Sequence[Array],
    results: Sequence[Array],
    residuals: Any,
    tangents: Sequence[Tangent],
    symbolic_zeros: bool,
) -> list[Dual]:
    """`results`, with tangents whose transpose is `bwd`."""
    leaves, structure = pytree.flatten(residuals)
    # Other leaves, such as the numbers in a shape, reach `bwd` as they are.
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, Array)]
    arrays = [leaves[place] for place in places]
    leaves = replacing(leaves, places, [None] * len(places))
    types = [result._type for result in results]
    is_inexact = [dtypes.is_inexact(type.dtype) for type in types]
    nonzero = presence(tangents)
    if not any(nonzero):
        return list(map(Dual, results))

    # The rule may name the axes of a `shard_map` that has returned by the time that it runs.
    meshes = current()

    def backward(saved: Sequence[Array], cotangents: Sequence[Tangent]) -> list[Tangent]:
        closure, kept = call.partition(saved)
        with standing_in(call.stand_ins(closure)), using_meshes(meshes), attributed_to(None):
            given = zip(spread(cotangents, is_inexact), types)
            incoming = call.result_structure.unflatten(shown(x, type, symbolic_zeros) for x, type in given)
            outgoing = bwd(*call.fixed, structure.unflatten(replacing(leaves, places, kept)), incoming)
            return selected(_checked_cotangents(call, outgoing), nonzero)

    changes = custom_linear(
        call.name, backward, [*captures, *arrays], present(tangents), selected(types, is_inexact)
    )
    return list(map(Dual, results, spread(changes, is_inexact)))


def _checked_cotangents(call: CustomCall, returned: Any) -> list[Tangent]:
    """One cotangent for each leaf of the arguments."""
    structure, types = call.argument_structure, call.partition(call.body.input_types)[1]
    returned = tuple(returned) if isinstance(returned, list) else returned
    try:
        parts = pytree.broadcast_prefix(returned, structure.unflatten(range(len(types))), "cotangents")
    except ValueError:
        parts = None
    given, given_structure = pytree.flatten(returned)
    # Only None may stand for several leaves, though an array may for a container of one.
    if parts is None or not isinstance(returned, tuple) or len(present(parts)) > len(given):
        found = (str(type_of(x)) if is_array_like(x) else type(x).__name__ for x in given)
        raise TypeError(
            f"The backward rule of {call.name} must return a tuple with a cotangent or None for each "
            f"differentiable argument, like {structure.format(map(str, types))}, "
            f"but returned {given_structure.format(found)}."
        )
    names = pytree.leaf_names(structure, f"The backward rule of {call.name}: its result")
    return list(map(_checked_cotangent, parts, types, names))


def _checked_cotangent(part: Any, type: ArrayType, name: str) -> Tangent:
    if part is None or isinstance(part, SymbolicZero) or not dtypes.is_inexact(type.dtype):
        return None
    (array,), _ = flatten_arrays(part, name)
    if array.weak_type:
        array = ops.cast(array, type.dtype, weak=True)
    if not array._type.matches(type):
        error = ValueError if array.shape != type.shape else TypeError
        raise error(f"{name} must be {type}, like its argument, but is {array._type}.")
    return array
