"""Policies for `checkpoint`: which intermediate values it may keep instead of recomputing them.

A policy is a function `(primitive, *avals, **params)` of one of the checkpoint's own operations. It is not
asked about those inside a loop or a branch. A product is the primitive "dot_general", with its
`dimension_numbers`, and `checkpoint_name` is "name", with its `name`. The others are as in `make_jaxpr`.
"""

from collections.abc import Callable
from typing import Any

from zyxf.transforms.arguments import name_of

Policy = Callable[..., bool]

__all__ = [
    "checkpoint_dots",
    "checkpoint_dots_with_no_batch_dims",
    "dots_saveable",
    "dots_with_no_batch_dims_saveable",
    "everything_saveable",
    "nothing_saveable",
    "save_any_names_but_these",
    "save_anything_except_these_names",
    "save_from_both_policies",
    "save_only_these_names",
]


def nothing_saveable(*_: Any, **__: Any) -> bool:
    """A `checkpoint` policy that keeps nothing but the inputs, as by default."""
    return False


def everything_saveable(*_: Any, **__: Any) -> bool:
    """A `checkpoint` policy that recomputes nothing."""
    return True


def dots_saveable(prim: Any, *_: Any, **__: Any) -> bool:
    """A `checkpoint` policy that keeps the results of matrix products."""
    return prim.name == "dot_general"


def dots_with_no_batch_dims_saveable(prim: Any, *args: Any, **params: Any) -> bool:
    """A `checkpoint` policy that keeps the results of matrix products that have no batch axes."""
    return dots_saveable(prim) and not any(params["dimension_numbers"][1])


checkpoint_dots, checkpoint_dots_with_no_batch_dims = dots_saveable, dots_with_no_batch_dims_saveable


def _called(name: str, policy: Policy) -> Policy:
    """Printed graphs show the name."""
    policy.__name__ = name
    return policy


def save_only_these_names(*names: str) -> Policy:
    """A `checkpoint` policy that keeps only the values that `checkpoint_name` gave one of these names."""
    return _called(
        f"save_only_these_names{names}",
        lambda prim, *_, **params: prim.name == "name" and params["name"] in names,
    )


def save_any_names_but_these(*names: str) -> Policy:
    """A `checkpoint` policy that keeps only the values that `checkpoint_name` gave some other name."""
    return _called(
        f"save_any_names_but_these{names}",
        lambda prim, *_, **params: prim.name == "name" and params["name"] not in names,
    )


def save_anything_except_these_names(*names: str) -> Policy:
    """A `checkpoint` policy that keeps every value but those that `checkpoint_name` gave these names."""
    only = save_only_these_names(*names)
    return _called(
        f"save_anything_except_these_names{names}", lambda *args, **params: not only(*args, **params)
    )


def save_from_both_policies(policy_1: Policy, policy_2: Policy) -> Policy:
    """A `checkpoint` policy that keeps a value if either of two policies does."""
    if not callable(policy_1) or not callable(policy_2):
        raise TypeError(f"Expected two of zyxf.checkpoint_policies, but got {policy_1!r} and {policy_2!r}.")
    return _called(
        f"{name_of(policy_1)} or {name_of(policy_2)}",
        lambda *args, **params: policy_1(*args, **params) or policy_2(*args, **params),
    )
