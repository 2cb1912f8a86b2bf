"""How a user's kernel is batched, and why it is not differentiated."""

from typing import Any, NoReturn

from zyxf.core.tracing import apply
from zyxf.graph.dims import Dim
from zyxf.graph.nodes import Node
from zyxf.graph.user_kernels import USER_KERNEL, MappedAxis
from zyxf.transforms.interpreters.batching import MaybeBatched
from zyxf.transforms.interpreters.define import define_rules


def _batch(node: Node, operands: list[MaybeBatched], size: Dim) -> list[MaybeBatched]:
    """The launch gets more groups, and an operand that the batch shares is not copied."""
    params = USER_KERNEL.params(node).copy()
    params["mapped"] = (MappedAxis(size, tuple(x.batched for x in operands)), *params["mapped"])
    results = apply(USER_KERNEL, [x.array for x in operands], params)
    return [MaybeBatched(result, True) for result in results]


def _name(node: Node) -> str:
    return USER_KERNEL.params(node)["signature"].name


def _jvp(node: Node, *unused: Any) -> NoReturn:
    raise ValueError(
        f"The kernel {_name(node)!r} at {node.source} has no derivative. Give it one with "
        "zyxf.custom_vjp or zyxf.custom_jvp, or apply zyxf.lax.stop_gradient to its arguments."
    )


def _transpose(node: Node, *unused: Any) -> NoReturn:
    raise ValueError(
        f"The kernel {_name(node)!r} at {node.source} is applied to a tangent, and reverse "
        "mode cannot transpose it. Use zyxf.custom_vjp, whose backward function may call any kernel."
    )


define_rules(USER_KERNEL, jvp=_jvp, transpose=_transpose, batch=_batch)
