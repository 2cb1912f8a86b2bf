"""Policies for `checkpoint`: which intermediate values it may keep instead of recomputing them.

A policy chooses among the checkpoint's own operations. It does not look inside a loop or a branch.
"""

from zyxf.graph.array_ops import MATMUL
from zyxf.graph.calls import NAMED, Policy
from zyxf.transforms.autodiff.checkpoint import NOTHING_SAVEABLE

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

nothing_saveable = NOTHING_SAVEABLE
everything_saveable = Policy("everything_saveable", lambda node: True)
dots_saveable = checkpoint_dots = Policy("dots_saveable", lambda node: node.primitive is MATMUL)
dots_with_no_batch_dims_saveable = checkpoint_dots_with_no_batch_dims = Policy(
    "dots_with_no_batch_dims_saveable", lambda node: node.primitive is MATMUL and node.result.type.ndim == 2
)


def save_only_these_names(*names: str) -> Policy:
    """A `checkpoint` policy that keeps only the values that `checkpoint_name` gave one of these names."""
    return Policy(
        f"save_only_these_names{names}",
        lambda node: node.primitive is NAMED and NAMED.params(node)["name"] in names,
    )


def save_any_names_but_these(*names: str) -> Policy:
    """A `checkpoint` policy that keeps only the values that `checkpoint_name` gave some other name."""
    return Policy(
        f"save_any_names_but_these{names}",
        lambda node: node.primitive is NAMED and NAMED.params(node)["name"] not in names,
    )


def save_anything_except_these_names(*names: str) -> Policy:
    """A `checkpoint` policy that keeps every value but those that `checkpoint_name` gave these names."""
    only = save_only_these_names(*names)
    return Policy(f"save_anything_except_these_names{names}", lambda node: not only.saves(node))


def save_from_both_policies(policy_1: Policy, policy_2: Policy) -> Policy:
    """A `checkpoint` policy that keeps a value if either of two policies does."""
    if not isinstance(policy_1, Policy) or not isinstance(policy_2, Policy):
        raise TypeError(f"Expected two of zyxf.checkpoint_policies, but got {policy_1!r} and {policy_2!r}.")
    return Policy(f"{policy_1} or {policy_2}", lambda node: policy_1.saves(node) or policy_2.saves(node))
