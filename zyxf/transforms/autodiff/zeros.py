"""Derivatives that are known to be zero, as users' rules see them. Inside zyxf they are None."""

import dataclasses
from typing import Any

from zyxf.core import pytree
from zyxf.core.avals import ShapedArray, aval_of
from zyxf.graph.types import ArrayType
from zyxf.transforms.autodiff.derivatives import finished
from zyxf.transforms.interpreters.jvp import Tangent, tangent_type
from zyxf.transforms.staging.stages import abstract_type


@dataclasses.dataclass(frozen=True)
class SymbolicZero:
    """Stands for a tangent or a cotangent of zeros, in a rule that was given `symbolic_zeros=True`.

    It has the `shape` and `dtype` of its `aval`, and no contents. A rule may return one too.
    """

    aval: ShapedArray

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "dtype", "ndim", "size", "weak_type"):
            return getattr(self.aval, name)
        raise AttributeError(f"A SymbolicZero has no contents, and so no {name}.")


@dataclasses.dataclass
class CustomVJPPrimal:
    """A leaf of an argument of a forward rule that was given `symbolic_zeros=True`.

    It has the leaf's `value`, and whether that is `perturbed`: whether its cotangent is needed.
    """

    value: Any
    perturbed: bool


def symbolic_zero(primal: ArrayType) -> SymbolicZero:
    return SymbolicZero(aval_of(tangent_type(primal)))


def shown(tangent: Tangent, primal: ArrayType, symbolic_zeros: bool) -> Any:
    """A tangent or a cotangent as a custom rule gets it."""
    return symbolic_zero(primal) if tangent is None and symbolic_zeros else finished(tangent, primal)


def custom_vjp_primal_tree_values(tree: Any) -> Any:
    """A tree of `CustomVJPPrimal`s with each replaced by its value."""
    leaves, structure = pytree.flatten(tree)
    return structure.unflatten([leaf.value for leaf in leaves])


def zero_from_primal(val: Any, symbolic_zeros: bool = False) -> Any:
    """A tangent of zeros for each leaf of `val`: an array, or with `symbolic_zeros` a `SymbolicZero`."""
    leaves, structure = pytree.flatten(val)
    return structure.unflatten([shown(None, abstract_type(leaf), symbolic_zeros) for leaf in leaves])
