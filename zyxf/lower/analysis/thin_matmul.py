"""The primitive for a few rows times large matrices, whose time is that of reading the matrices once."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

from zyxf.graph.dtypes import DType
from zyxf.graph.nodes import Graph, Node, Primitive, Value
from zyxf.graph.types import ArrayType


class Reading(NamedTuple):
    """How the matrices lie in memory, and what multiplies them."""

    along_depth: bool
    # The neighbouring elements that a work-item takes at once.
    width: int
    is_quantised: bool
    on_tensor_cores: bool


class ThinMatmulParams(TypedDict):
    # From the leading operands to the rows. It may reduce a whole row, as a norm does.
    prologue: Graph
    reading: Reading
    splits: int
    dtype: DType


class ThinMatmul(Primitive[ThinMatmulParams]):
    """Rows [m, k] times each matrix [k, n], side by side: [splits, m, all their columns].

    The matrices are the last operands. Each split sums its own part of the depth.
    """

    has_subgraphs = True

    def infer(self, *operands: ArrayType, prologue: Graph, splits: int, dtype: DType, **_: Any) -> ArrayType:
        columns = sum(matrix.shape[1] for matrix in operands[len(prologue.inputs) :])
        return ArrayType((splits, prologue.output_types[0].shape[0], columns), dtype)


THIN_MATMUL = ThinMatmul("thin_matmul", internal=True)


def matrices_of(node: Node) -> Sequence[Value]:
    return node.operands[len(THIN_MATMUL.params(node)["prologue"].inputs) :]


def are_twins(one: Node, other: Node) -> bool:
    """Whether one kernel can take both a step at a time, as it does a gated layer's two products."""
    return (
        one.primitive is other.primitive is THIN_MATMUL
        and one.params == other.params
        and one.operands[:-1] == other.operands[:-1]
        and one.result.type == other.result.type
        and len(matrices_of(one)) == 1
    )
