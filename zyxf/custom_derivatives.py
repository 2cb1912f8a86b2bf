"""Functions with derivative rules of their own, and what rules with `symbolic_zeros=True` are given."""

from zyxf.graph.calls import CUSTOM_JVP
from zyxf.lax.linear_call import linear_call
from zyxf.transforms.autodiff.closures import closure_convert
from zyxf.transforms.autodiff.custom_gradient import custom_gradient
from zyxf.transforms.autodiff.custom_jvp import custom_jvp
from zyxf.transforms.autodiff.custom_vjp import custom_vjp
from zyxf.transforms.autodiff.zeros import (
    CustomVJPPrimal,
    SymbolicZero,
    custom_vjp_primal_tree_values,
    zero_from_primal,
)
from zyxf.transforms.external.jaxprs import builtin

__all__ = [
    "CustomVJPPrimal",
    "SymbolicZero",
    "closure_convert",
    "custom_gradient",
    "custom_jvp",
    "custom_vjp",
    "custom_vjp_primal_tree_values",
    "linear_call",
    "zero_from_primal",
]

custom_jvp_call_p = builtin(CUSTOM_JVP)
