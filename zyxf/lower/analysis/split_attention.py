"""The primitive for a few queries over many keys, of which each group takes one chunk."""

from collections.abc import Sequence
from typing import Any, TypedDict

from zyxf.graph import dims, dtypes
from zyxf.graph.nodes import Graph, Primitive
from zyxf.graph.types import ArrayType

# On a GPU, so many work-items share a key's inner products.
THREADS_PER_KEY = 4


class SplitAttentionParams(TypedDict):
    score: Graph
    # How many neighbours in the batch have the same keys and values, as a group of query heads does.
    sharing: int
    # The queries and the keys that a group takes.
    rows: int
    chunk: int
    group_size: int


class SplitAttention(Primitive[SplitAttentionParams]):
    """For each chunk of keys: each query's weighted sum of values, its peak score, and its total weight.

    The weights are relative to that peak. The operands are q, k and v; the start and the end of the keys that
    matter to each query; and the score's extras.
    """

    several_results = has_subgraphs = True

    def infer(self, *operands: ArrayType, chunk: int, **others: Any) -> Sequence[ArrayType]:
        q, k, v = operands[:3]
        shape = (dims.ceil_div(k.shape[-2], chunk), *q.shape[:-1])
        return [ArrayType(each, dtypes.FLOAT32) for each in ((*shape, v.shape[-1]), shape, shape)]


SPLIT_ATTENTION = SplitAttention("split_attention", internal=True)
