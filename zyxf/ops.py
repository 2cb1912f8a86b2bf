"""Reductions over segments: groups of rows that share an integer label."""

from collections.abc import Callable
from typing import Any

from zyxf.core import ops
from zyxf.core.array import Array, scalar
from zyxf.core.bounds import check_index, unchecked
from zyxf.core.placement import with_out_sharding
from zyxf.graph import dtypes, scalar_ops
from zyxf.graph.scalar_ops import ScalarOp, identity_of
from zyxf.numpy.arguments import known_size
from zyxf.numpy.creation import arange, full
from zyxf.numpy.promotion import as_array

__all__ = ["segment_max", "segment_min", "segment_prod", "segment_sum"]


def _segment_reduction(kind: str, op: ScalarOp, update: str, noun: str, example: str) -> Callable[..., Array]:
    name = f"segment_{kind}"

    @with_out_sharding
    def function(
        data: Any,
        segment_ids: Any,
        num_segments: int | None = None,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        bucket_size: int | None = None,
        mode: str | None = None,
        out_sharding: Any = None,
    ) -> Array:
        x, labels = as_array(name, data), as_array(name, segment_ids)
        if not dtypes.is_integer(labels.dtype):
            raise TypeError(f"[{name}] segment_ids must be integers, but got {labels._type}.")
        if labels.shape != x.shape[: labels.ndim]:
            raise ValueError(
                f"[{name}] segment_ids of shape {labels.shape} do not label the rows of shape {x.shape}."
            )
        count = known_size(name, labels.astype(int).max(initial=-1) + 1, num_segments, "num_segments")
        if mode == "promise_in_bounds":
            check_index(name, labels, count, "segments", wraps=False)
        buckets, bucket = 1, as_array(name, 0)
        if bucket_size is not None:
            if bucket_size < 1:
                raise ValueError(f"[{name}] bucket_size must be positive, but got {bucket_size}.")
            buckets, bucket = (
                -(-labels.size // bucket_size),
                arange(labels.size).reshape(labels.shape) // bucket_size,
            )
        # As in JAX, an empty segment of complex numbers has no imaginary part.
        identity = identity_of(op, dtypes.real_part(x.dtype))
        start = full((buckets, count, *x.shape[labels.ndim :]), scalar(identity, x.dtype))
        totals = unchecked(getattr(start.at[bucket, labels], update))(
            x,
            indices_are_sorted=indices_are_sorted,
            unique_indices=unique_indices,
            mode=mode,
            wrap_negative_indices=False,
        )
        return totals[0] if buckets == 1 else ops.reduce(op, totals, [0])

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"""The {noun} of each segment: of all the rows of `data` that have the same label.

    Args:
        data: An array.
        segment_ids: An integer label for each row, in the shape of the leading axes of `data`.
        num_segments: The number of labels. None is one more than the greatest, which `jit` cannot know.
        indices_are_sorted: Promises that the labels ascend.
        unique_indices: Promises that no label occurs twice.
        bucket_size: If it is given, runs of this many rows are reduced separately first.
        mode: What a label out of range does, as for `x.at[i]`. By default its row is dropped.
        out_sharding: A sharding or a `PartitionSpec` for the result.

    Returns:
        An array with a row for each segment. An empty segment gets the reduction's identity.

    Example:
        >>> print(zyxf.ops.{name}(jnp.array([2, 3, 4]), jnp.array([0, 1, 0]), num_segments=2))
        {example}
    """
    return function


segment_sum = _segment_reduction("sum", scalar_ops.ADD, "add", "sum", "[6 3]")
segment_prod = _segment_reduction("prod", scalar_ops.MUL, "multiply", "product", "[8 3]")
segment_max = _segment_reduction("max", scalar_ops.MAX, "max", "maximum", "[4 3]")
segment_min = _segment_reduction("min", scalar_ops.MIN, "min", "minimum", "[2 3]")
