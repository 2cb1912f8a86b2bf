"""The arguments of the layers that slide a window over spatial axes."""

from collections.abc import Sequence
from typing import Any

from zyxf.graph.dims import Shape, provably_lt
from zyxf.lax.window_geometry import Padding, as_padding
from zyxf.nn.layer_arguments import require_sizes

LayerPadding = str | tuple[tuple[Any, Any], ...]


def require_rank(layer: str, rank: int) -> None:
    if rank not in (1, 2, 3):
        raise ValueError(
            f"[{layer}] num_spatial_dims, the first argument, must be 1, 2 or 3, but is {rank!r}."
        )


def _per_axis(layer: str, name: str, value: Any, rank: int) -> tuple[Any, ...]:
    values = tuple(value) if isinstance(value, Sequence) else (value,) * rank
    if len(values) != rank:
        raise ValueError(
            f"[{layer}] {name} must be one value, or {rank}, one for each axis, but is {value!r}."
        )
    return values


def steps(layer: str, name: str, value: Any, rank: int) -> tuple[int, ...]:
    """A positive integer for each spatial axis."""
    values = _per_axis(layer, name, value, rank)
    for step in values:
        require_sizes(layer, **{name: step})
    return tuple(map(int, values))


def layer_padding(layer: str, padding: Any, taps: tuple[int, ...], strides: tuple[int, ...]) -> LayerPadding:
    """The name of a scheme, or a pair for each spatial axis."""
    if isinstance(padding, str):
        # A scheme's pairs depend on the input's size. This only checks its name.
        as_padding(layer, padding, taps, taps, strides)
        return padding
    pairs = [
        p if isinstance(p, Sequence) else (p, p) for p in _per_axis(layer, "padding", padding, len(taps))
    ]
    return tuple(as_padding(layer, pairs, taps, taps, strides))


def fitted_padding(
    layer: str, padding: LayerPadding, space: Shape, widths: Shape, strides: Sequence[int]
) -> Padding:
    """The pairs for an input, which must have room for one window."""
    pairs = as_padding(layer, padding, space, widths, strides)
    if any(provably_lt(size + sum(pair), width) for size, pair, width in zip(space, pairs, widths)):
        raise ValueError(
            f"[{layer}] The kernel spans {widths}, which does not fit in the spatial shape {space} "
            f"with padding {pairs}."
        )
    return pairs
