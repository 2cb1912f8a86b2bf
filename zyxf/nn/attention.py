"""Scaled dot-product attention."""

import functools
import math
from typing import Any

from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.core.leniency import mixes_ranks
from zyxf.graph.types import broadcast_shapes
from zyxf.lax import stop_gradient
from zyxf.nn.normalization import softmax
from zyxf.scipy.special import logsumexp
from zyxf.typing import ArrayLike

# What a masked score becomes, as a share of the largest float. It leaves room to subtract without overflow.
_MASKED = -0.7


def _fail(complaint: str, error: type[Exception] = ValueError) -> Exception:
    return error(f"[dot_product_attention] {complaint}")


def _default_scale(features: Any) -> Any:
    return 1 / math.sqrt(features or 1) if isinstance(features, int) else features**-0.5


def _by_head(x: Array, heads: int) -> Array:
    """[batch, heads, tokens, features], with each head repeated for its group of query heads."""
    batch, tokens, own_heads, features = x.shape
    grouped = jnp.broadcast_to(
        x.swapaxes(1, 2)[:, :, None], (batch, own_heads, heads // own_heads, tokens, features)
    )
    return grouped.reshape(batch, heads, tokens, features)


def _lengths(lengths: ArrayLike, batch: int, name: str) -> Array:
    array = jnp.asarray(lengths)
    if array.shape != (batch,) or not jnp.issubdtype(array.dtype, jnp.integer):
        raise _fail(f"{name} must be {batch} integers, one for each sequence, but is {array._type}.")
    return array[:, None, None, None]


@mixes_ranks
def dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    bias: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    *,
    scale: float | None = None,
    is_causal: bool = False,
    query_seq_lengths: ArrayLike | None = None,
    key_value_seq_lengths: ArrayLike | None = None,
    local_window_size: int | tuple[int, int] | None = None,
    implementation: str | None = None,
    return_residual: bool = False,
) -> Any:
    """Scaled dot-product attention: `softmax(query @ key.T * scale + bias) @ value` for each head.

    A query attends to the keys that all of `mask`, `is_causal`, the lengths and the window allow.

    Args:
        query: `[batch, queries, heads, features]`. All three operands may lack the batch axis.
        key: `[batch, keys, key_heads, features]`, in the query's dtype. If there are fewer key heads, each
            serves an equal run of query heads, as in grouped-query attention.
        value: An array with the shape and dtype of `key`.
        bias: Added to the scores. It broadcasts to `[batch, heads, queries, keys]`.
        mask: Bools that broadcast in the same way, and are true where a query may attend to a key.
        scale: The factor of the scores. None is `1 / sqrt(features)`.
        is_causal: Whether query `i` is kept from the keys after key `i`.
        query_seq_lengths: For each sequence of the batch, how many queries are not padding. The others give
            zeros.
        key_value_seq_lengths: For each sequence, how many keys are not padding.
        local_window_size: How many keys `(before, after)` its own position a query may attend to, or one
            number for both.
        implementation: None or "xla", which mean the same.
        return_residual: Whether also to return the `logsumexp` of each query's scores, which has no gradient.

    Returns:
        An array in the shape of `query`. With `return_residual`, a pair of that and a
        `[batch, queries, heads]` array.

    Example:
        >>> query, key = jnp.ones((2, 10, 4, 16)), jnp.ones((2, 10, 2, 16))
        >>> nn.dot_product_attention(query, key, key, is_causal=True).shape
        (2, 10, 4, 16)
    """
    if implementation not in (None, "xla"):
        raise _fail(f"There is no implementation {implementation!r}. Leave it out.")
    arrays = [jnp.asarray(x) for x in (query, key, value)]
    q, k, v = (x[None] if x.ndim == 3 else x for x in arrays)
    if not (
        q.ndim == k.ndim == 4
        and k.shape == v.shape
        and q.shape[::3] == k.shape[::3]
        and q.shape[2] % k.shape[2] == 0
    ):
        shapes = ", ".join(str(x.shape) for x in arrays)
        raise _fail(
            f"Shapes must be [B, T, N, H], then [B, S, K, H] twice, with K dividing N, but are {shapes}."
        )
    if not q.dtype == k.dtype == v.dtype:
        raise _fail(f"The operands need one dtype, but have {q.dtype}, {k.dtype} and {v.dtype}.", TypeError)
    batch, queries, heads, features = q.shape
    shape, wide = (batch, heads, queries, k.shape[1]), jnp.promote_types(q.dtype, jnp.float32)
    for name, extra in (("bias", bias), ("mask", mask)):
        if extra is not None and broadcast_shapes(jnp.shape(extra), shape) != shape:
            raise _fail(f"The {name}, of shape {jnp.shape(extra)}, does not broadcast to {shape}.")
    if mask is not None and jnp.asarray(mask).dtype != bool:
        raise _fail(f"The mask must be bool, but is {jnp.asarray(mask)._type}.", TypeError)

    row, column = jnp.arange(queries)[:, None], jnp.arange(k.shape[1])
    conditions = [jnp.asarray(mask)] if mask is not None else []
    if is_causal:
        conditions.append(column <= row)
    if local_window_size is not None:
        before, after = (local_window_size,) * 2 if isinstance(local_window_size, int) else local_window_size
        conditions += [row - before <= column, column <= row + after]
    if key_value_seq_lengths is not None:
        conditions.append(column < _lengths(key_value_seq_lengths, batch, "key_value_seq_lengths"))
    if query_seq_lengths is not None:
        conditions.append(is_query := row < _lengths(query_seq_lengths, batch, "query_seq_lengths"))

    scores = jnp.matmul(_by_head(q, heads), _by_head(k, heads).mT, preferred_element_type=wide)
    scores = scores * jnp.asarray(_default_scale(features) if scale is None else scale, wide)
    if bias is not None:
        scores = (scores + jnp.asarray(bias)).astype(wide)
    if conditions:
        scores = jnp.where(
            functools.reduce(jnp.logical_and, conditions), scores, _MASKED * float(jnp.finfo(wide).max)
        )
    output = softmax(scores.astype(jnp.float32)).astype(v.dtype) @ _by_head(v, heads)
    if query_seq_lengths is not None:
        output = output * is_query
    output = output.swapaxes(1, 2).reshape(arrays[0].shape)
    if not return_residual:
        return output
    residual = logsumexp(stop_gradient(scores), -1).astype(v.dtype)
    return output, residual.swapaxes(1, 2).reshape(arrays[0].shape[:-1])
