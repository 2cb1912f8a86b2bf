"""The attention layer."""

import math

from zyxf import numpy as jnp
from zyxf import random
from zyxf.core.array import Array
from zyxf.graph.dims import Shape
from zyxf.nn.attention import dot_product_attention
from zyxf.nn.layer_arguments import float_input, matrix_input, parameter_dtype, require_sizes
from zyxf.nn.linear import Linear
from zyxf.nn.module import Module
from zyxf.typing import ArrayLike, DTypeLike

_NAME = "MultiHeadAttention"


def _batched_mask(mask: ArrayLike, batch: Shape, scores: Shape) -> Array:
    """`mask` with one batch axis. Its other axes of size 1 stay so."""
    mask, full = jnp.asarray(mask), (*batch, *scores)
    fits = mask.ndim <= len(full) and all(m == 1 or m == n for m, n in zip(mask.shape[::-1], full[::-1]))
    # A [batch, queries, keys] mask would be read as one for each head whenever those sizes are equal.
    if not fits or 2 < mask.ndim < len(full):
        raise ValueError(
            f"[{_NAME}] The mask must broadcast to (queries, keys), or have every axis of "
            f"(..., heads, queries, keys), which is {full}, with 1 where it is shared. It has {mask.shape}."
        )
    if mask.ndim <= 2:
        return mask
    return jnp.broadcast_to(mask, (*batch, *mask.shape[-3:])).reshape(math.prod(batch), *mask.shape[-3:])


class MultiHeadAttention(Module):
    """An attention layer: linear projections into heads, `dot_product_attention`, and a projection out.

    It maps `[..., queries, query_size]` to `[..., queries, output_size]`.

    Args:
        num_heads: The number of query heads.
        query_size: The size of the query's last axis.
        key_size: That of the key's. None is `query_size`.
        value_size: That of the value's. None is `key_size`.
        output_size: That of the output's. None is `query_size`.
        head_size: The number of features in each head. None is `query_size / num_heads`.
        num_key_heads: The number of key and value heads, which must divide `num_heads`. Fewer than the
            default, `num_heads`, give grouped-query attention.
        use_bias: Whether the four projections have biases.
        dtype: The parameters' dtype. None is the default float.
        key: The random key that the parameters are drawn with.

    Example:
        >>> layer = nn.MultiHeadAttention(4, 32, num_key_heads=2, key=random.key(0))
        >>> x, memory = jnp.ones((8, 10, 32)), jnp.ones((8, 6, 32))
        >>> layer(x, is_causal=True).shape, layer(x, memory).shape
        ((8, 10, 32), (8, 10, 32))
    """

    query_proj: Linear
    key_proj: Linear
    value_proj: Linear
    output_proj: Linear
    num_heads: int
    num_key_heads: int

    def __init__(
        self,
        num_heads: int,
        query_size: int,
        key_size: int | None = None,
        value_size: int | None = None,
        output_size: int | None = None,
        *,
        head_size: int | None = None,
        num_key_heads: int | None = None,
        use_bias: bool = False,
        dtype: DTypeLike | None = None,
        key: Array,
    ) -> None:
        key_size = query_size if key_size is None else key_size
        value_size = key_size if value_size is None else value_size
        output_size = query_size if output_size is None else output_size
        num_key_heads = num_heads if num_key_heads is None else num_key_heads
        require_sizes(_NAME, num_heads=num_heads, num_key_heads=num_key_heads, query_size=query_size)
        if num_heads % num_key_heads:
            raise ValueError(f"[{_NAME}] The {num_key_heads} key heads must divide the {num_heads} heads.")
        if head_size is None and query_size % num_heads:
            raise ValueError(
                f"[{_NAME}] The {num_heads} heads must divide query_size, which is {query_size}, "
                "unless head_size is given."
            )
        head_size = query_size // num_heads if head_size is None else head_size
        require_sizes(
            _NAME, key_size=key_size, value_size=value_size, output_size=output_size, head_size=head_size
        )
        dtype, keys = parameter_dtype(_NAME, dtype), random.split(key, 4)
        self.query_proj = Linear(query_size, num_heads * head_size, use_bias, dtype, key=keys[0])
        self.key_proj = Linear(key_size, num_key_heads * head_size, use_bias, dtype, key=keys[1])
        self.value_proj = Linear(value_size, num_key_heads * head_size, use_bias, dtype, key=keys[2])
        self.output_proj = Linear(num_heads * head_size, output_size, use_bias, dtype, key=keys[3])
        self.num_heads, self.num_key_heads = num_heads, num_key_heads

    def __call__(
        self,
        query: ArrayLike,
        key_: ArrayLike | None = None,
        value: ArrayLike | None = None,
        mask: ArrayLike | None = None,
        *,
        is_causal: bool = False,
    ) -> Array:
        """Attend from each query to the keys.

        Args:
            query: `[..., queries, query_size]`.
            key_: `[..., keys, key_size]`. None is `query`, for self-attention.
            value: `[..., keys, value_size]`. None is `key_`.
            mask: Bools that are true where a query may attend to a key. It broadcasts to `[queries, keys]`,
                or has every axis of `[..., heads, queries, keys]`, with size 1 where it is shared.
            is_causal: Whether query `i` is kept from the keys after key `i`.

        Returns:
            An array `[..., queries, output_size]`.
        """
        q = float_input(_NAME, query, name="query")
        k = q if key_ is None else float_input(_NAME, key_, name="key").astype(q.dtype)
        v = k if value is None else float_input(_NAME, value, name="value").astype(q.dtype)
        if min(q.ndim, k.ndim) < 2 or q.shape[:-2] != k.shape[:-2] or k.shape[:-1] != v.shape[:-1]:
            raise ValueError(
                f"[{_NAME}] The query must be (..., queries, features), and the key and value "
                f"(..., keys, features) with the same leading axes, but they are {q.shape}, {k.shape} "
                f"and {v.shape}."
            )
        batch, queries, keys = q.shape[:-2], q.shape[-2], k.shape[-2]

        def heads(name: str, projection: Linear, x: Array, count: int) -> Array:
            # A projection may have been replaced by another module, such as a low-rank adapter.
            if isinstance(projection, Linear):
                matrix_input(_NAME, x, projection.weight, projection.bias, name)
            y = projection(x)
            return y.reshape(math.prod(batch), y.shape[-2], count, y.shape[-1] // count)

        mixed = dot_product_attention(
            heads("query", self.query_proj, q, self.num_heads),
            heads("key", self.key_proj, k, self.num_key_heads),
            heads("value", self.value_proj, v, self.num_key_heads),
            mask=None if mask is None else _batched_mask(mask, batch, (self.num_heads, queries, keys)),
            is_causal=is_causal,
        )
        return self.output_proj(mixed.reshape(*batch, queries, self.num_heads * mixed.shape[-1]))
