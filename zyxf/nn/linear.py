"""Layers that are one matrix: multiplied by, or looked up in."""

from typing import Any

from zyxf import numpy as jnp
from zyxf import random
from zyxf.core.array import Array
from zyxf.graph import dtypes
from zyxf.nn.layer_arguments import matrix_input, parameter_dtype, require_sizes, spread, uniform_parameter
from zyxf.nn.module import Module
from zyxf.typing import ArrayLike, DTypeLike


def affine(x: Array, weight: Array, bias: Array | None) -> Array:
    """`x @ weight.T + bias`, in the dtype of `x`."""
    y = x @ jnp.asarray(weight, x.dtype).T
    return y if bias is None else y + spread(bias, y)


class Linear(Module):
    """A fully connected layer, `x @ weight.T + bias`, over the last axis of its input.

    `weight` is `[out_features, in_features]`. It and `bias` start uniform within `1 / sqrt(in_features)` of
    0.

    Args:
        in_features: The size of the input's last axis.
        out_features: The size of the output's last axis.
        use_bias: Whether to have a `bias`.
        dtype: The parameters' dtype. None is the default float.
        key: The random key that the parameters are drawn with.

    Example:
        >>> layer = nn.Linear(4, 2, key=random.key(0))
        >>> layer(jnp.ones((8, 4))).shape
        (8, 2)
    """

    weight: Array
    bias: Array | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        use_bias: bool = True,
        dtype: DTypeLike | None = None,
        *,
        key: Array,
    ) -> None:
        require_sizes("Linear", in_features=in_features, out_features=out_features)
        dtype, (weight_key, bias_key) = parameter_dtype("Linear", dtype), random.split(key)
        self.weight = uniform_parameter(weight_key, (out_features, in_features), in_features, dtype)
        self.bias = uniform_parameter(bias_key, (out_features,), in_features, dtype) if use_bias else None

    def __call__(self, x: ArrayLike) -> Array:
        """Map `[..., in_features]` to `[..., out_features]`, in the floating-point dtype of `x`."""
        return affine(matrix_input("Linear", x, self.weight, self.bias), self.weight, self.bias)


class Embedding(Module):
    """A table of vectors, such as one for each token, that is looked up by integers.

    Give the two sizes and a `key`, for rows drawn from the standard normal, or give the `weight`.

    Args:
        num_embeddings: The number of rows.
        embedding_size: The length of each row.
        weight: An existing table, `[num_embeddings, embedding_size]`.
        dtype: The table's dtype. None is that of `weight`, or else the default float.
        key: The random key that the rows are drawn with.

    Example:
        >>> layer = nn.Embedding(100, 16, key=random.key(0))
        >>> layer(jnp.array([[3, 1, 4]])).shape
        (1, 3, 16)
    """

    weight: Array

    def __init__(
        self,
        num_embeddings: int | None = None,
        embedding_size: int | None = None,
        weight: ArrayLike | None = None,
        dtype: DTypeLike | None = None,
        *,
        key: Array | None = None,
    ) -> None:
        if (weight is None) == (key is None):
            raise TypeError("[Embedding] Give either a key, to draw the weight, or the weight itself.")
        sizes: tuple[Any, Any] = (num_embeddings, embedding_size)
        if key is not None:
            require_sizes("Embedding", num_embeddings=num_embeddings, embedding_size=embedding_size)
            dtype = parameter_dtype("Embedding", dtype)
            weight = random.normal(key, sizes, dtypes.arithmetic(dtype))
        table = jnp.asarray(weight, dtype)
        parameter_dtype("Embedding", table.dtype)
        if table.ndim != 2 or any(size not in (None, found) for size, found in zip(sizes, table.shape)):
            raise ValueError(
                f"[Embedding] The weight must have shape (num_embeddings, embedding_size), given as {sizes}, "
                f"but has {table.shape}."
            )
        self.weight = table

    def __call__(self, x: ArrayLike) -> Array:
        """The row for each integer in `x`. One past the table gives NaN, and a negative one counts back."""
        indices = jnp.asarray(x)
        if not dtypes.is_integer(indices.dtype):
            raise TypeError(f"[Embedding] The input must be integers, but is {indices._type}.")
        return jnp.take(self.weight, indices, axis=0)
