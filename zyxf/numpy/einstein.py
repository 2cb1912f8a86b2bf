"""`einsum`: reads subscripts, and chooses the order of the products."""

import functools
import operator
import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from zyxf.core.array import Array
from zyxf.core.placement import with_out_sharding
from zyxf.graph import dims
from zyxf.graph.dims import Dim
from zyxf.lax import dot_general
from zyxf.numpy.arguments import refuse_out
from zyxf.numpy.contraction import Contraction, Labels, Path, Term
from zyxf.numpy.promotion import promote

# Labels as they were written: letters or integers, and at most one Ellipsis.
Subscript = tuple[Any, ...]


@functools.lru_cache(maxsize=1024)
def _parse(text: str) -> tuple[list[Subscript], Subscript | None]:
    def parse_term(term: str) -> Subscript:
        symbols = re.findall(r"\.\.\.|\S", term)
        if stray := set(symbols) & set(".,->"):
            raise ValueError(
                f"[einsum] {text!r} has a stray {min(stray)!r}. Write it like '...ij,jk->...ik'."
            )
        return tuple(... if symbol == "..." else symbol for symbol in symbols)

    inputs, arrow, output = text.partition("->")
    return [parse_term(term) for term in inputs.split(",")], parse_term(output) if arrow else None


def _parse_list(labels: Any) -> Subscript:
    if not isinstance(labels, list | tuple):
        raise TypeError(
            "[einsum] Give a string of subscripts first, or follow each operand with a list of labels."
        )
    return tuple(label if label is ... else operator.index(label) for label in labels)


def _expanded(subscript: Subscript, extra_axes: int) -> Labels:
    """The axes under an ellipsis are labelled from the last, so that they line up as in broadcasting."""
    if ... not in subscript:
        return subscript
    at = subscript.index(...)
    return (*subscript[:at], *(f"...{axis}" for axis in range(-extra_axes, 0)), *subscript[at + 1 :])


def _term(x: Array, subscript: Subscript, position: int) -> Term:
    labels = _expanded(subscript, x.ndim - len(subscript) + 1)
    if len(labels) != x.ndim or ... in labels:
        written = "".join("..." if label is ... else str(label) for label in subscript)
        raise ValueError(
            f"[einsum] {written!r} must label each axis of operand {position}, of shape {x.shape}."
        )
    if len(set(zip(labels, x.shape))) != len(set(labels)):
        raise ValueError(
            f"[einsum] A label repeats on axes of different sizes in operand {position}, of shape {x.shape}."
        )
    return Term(x, labels)


def _output(written: Subscript | None, inputs: Sequence[Subscript], terms: Sequence[Term]) -> Labels:
    counts = Counter(label for subscript in inputs for label in subscript if label is not ...)
    if written is None:
        written = (..., *sorted(label for label, count in counts.items() if count == 1))
    for label in written:
        if written.count(label) > 1 or (label is not ... and label not in counts):
            raise ValueError(
                f"[einsum] The output label {label!r} must appear in an input, and once in the output."
            )
    return _expanded(written, len({label for term in terms for label in term.labels if label not in counts}))


def _label_sizes(terms: Sequence[Term]) -> dict[Hashable, Dim]:
    sizes: dict[Hashable, Dim] = {}
    for x, labels in terms:
        for label, size in zip(labels, x.shape):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                shapes = " and ".join(str(term.array.shape) for term in terms)
                raise ValueError(
                    f"[einsum] Label {label!r} has sizes {sizes[label]} and {size} in shapes {shapes}. "
                    "They must be equal, or 1."
                )
    return sizes


@functools.lru_cache(maxsize=1024)
def _cheapest_path(
    inputs: tuple[Labels, ...], output: Labels, sizes: tuple[tuple[Hashable, int], ...], optimize: Any
) -> Path:
    import opt_einsum  # Slow to import, and only needed for three or more operands.

    symbols = {label: opt_einsum.get_symbol(number) for number, (label, _) in enumerate(sizes)}
    *terms, result = ("".join(symbols[label] for label in labels) for labels in (*inputs, output))
    shapes = [tuple(dict(sizes)[label] for label in labels) for labels in inputs]
    return opt_einsum.contract_path(f"{','.join(terms)}->{result}", *shapes, shapes=True, optimize=optimize)[
        0
    ]


@with_out_sharding
def einsum(
    subscripts: Any,
    /,
    *operands: Any,
    out: None = None,
    optimize: Any = "auto",
    precision: Any = None,
    preferred_element_type: Any = None,
    _dot_general: Callable[..., Array] = dot_general,
    out_sharding: Any = None,
) -> Array:
    """Multiply arrays whose axes are labelled, and sum over the labels that the output lacks.

    Args:
        subscripts: A letter for each axis of each operand and of the output, as in "ij,jk->ik". "..." stands
            for axes that broadcast. Without "->", the output has the labels that appear once, in alphabetical
            order.
        *operands: The arrays. Instead of a string, each may be followed by a list of integer labels, as in
            `einsum(a, [0, 1], b, [1, 2], [0, 2])`.
        out: Must be None, since arrays are immutable.
        optimize: How to order the contractions: a strategy of opt_einsum, or a path from `einsum_path`.
        precision: On recent NVIDIA GPUs float32 is multiplied as TF32 by default. "highest" keeps all its
            bits.
        preferred_element_type: The dtype of the result, such as float32 for bfloat16 operands.
        _dot_general: What multiplies each pair of operands, in place of `lax.dot_general`.
        out_sharding: A sharding or a `PartitionSpec` for the result.

    Returns:
        An array with an axis for each label of the output.

    Example:
        >>> a = jnp.array([[1, 2], [3, 4]])
        >>> jnp.einsum("ij,jk->ik", a, a)
        Array([[ 7, 10],
               [15, 22]], dtype=int32)
        >>> jnp.einsum("...ii", a)
        Array(5, dtype=int32)
    """
    refuse_out("einsum", out)
    if isinstance(subscripts, str):
        inputs, written = _parse(subscripts)
    else:
        inputs = [_parse_list(labels) for labels in operands[::2]]
        operands = (subscripts, *operands[1::2])
        if len(operands) > len(inputs):
            operands, written = operands[:-1], _parse_list(operands[-1])
        else:
            written = None
    if len(inputs) != len(operands):
        raise ValueError(
            f"[einsum] There are subscripts for {len(inputs)} operands, but got {len(operands)}."
        )
    arrays = promote("einsum", *operands)
    terms = [_term(x, subscript, position) for position, (x, subscript) in enumerate(zip(arrays, inputs))]
    output, sizes = _output(written, inputs, terms), _label_sizes(terms)
    path: Path = [range(len(terms))]
    if len(terms) > 2 or optimize != "auto":
        typical = tuple((label, dims.estimate(size)) for label, size in sizes.items())
        strategy = tuple(map(tuple, optimize)) if isinstance(optimize, list) else optimize
        path = _cheapest_path(tuple(term.labels for term in terms), output, typical, strategy)
    contraction = Contraction.of(arrays[0], precision, preferred_element_type)
    return contraction._replace(dot_general=_dot_general).run(terms, output, path)


def einsum_path(subscripts: Any, /, *operands: Any, optimize: Any = "auto") -> tuple[list[Any], Any]:
    """The order of contractions to pass as `einsum`'s `optimize`, and a printable report of its cost."""
    import opt_einsum

    strategy = "optimal" if optimize is True else optimize
    return opt_einsum.contract_path(subscripts, *operands, optimize=strategy)
