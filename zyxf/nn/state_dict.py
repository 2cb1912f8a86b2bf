"""Fills a model from arrays that have PyTorch's names."""

import fnmatch
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from zyxf import numpy as jnp
from zyxf import tree
from zyxf.core import pytree
from zyxf.core.array import Array
from zyxf.graph import dtypes
from zyxf.io.names import key_word
from zyxf.nn.batch_norm import RunningStatistics
from zyxf.nn.multi_head import MultiHeadAttention
from zyxf.nn.recurrent import GRUCell, LSTMCell
from zyxf.nn.sequential import Sequential

_LAYERS = (GRUCell, LSTMCell, MultiHeadAttention, RunningStatistics, Sequential)
_PROJECTIONS = ("query_proj", "key_proj", "value_proj")


class _Source(NamedTuple):
    """Arrays of a state dict, each of `shape`, and how they make one leaf."""

    names: list[str]
    shape: tuple[int, ...]
    combine: Callable[..., Array] = lambda x: x


def _renamed_source(layer: Any, words: list[str], shape: tuple[int, ...]) -> _Source | None:
    """Where PyTorch's own layer keeps a leaf, if that is not under the same name."""
    biases = ["bias_ih", "bias_hh"]
    match layer, words:
        case RunningStatistics(), [field]:
            return _Source(["running_mean" if field == "mean" else "running_var"], shape)
        case LSTMCell(), ["bias"]:
            return _Source(biases, shape, operator.add)
        # The reset gate scales the state's share of the candidate's bias, so that stays apart.
        case GRUCell(), ["bias"]:
            return _Source(biases, shape, lambda x, h: x.at[: len(h) // 3 * 2].add(h[: len(h) // 3 * 2]))
        case GRUCell(), ["bias_n"]:
            return _Source(["bias_hh"], (3 * shape[0],), lambda h: h[2 * shape[0] :])
        case MultiHeadAttention(), ["output_proj", field]:
            return _Source([f"out_proj.{field}"], shape)
        case MultiHeadAttention(), [projection, ("weight" | "bias") as field]:
            weights = [getattr(getattr(layer, name), "weight", None) for name in _PROJECTIONS]
            if field == "weight" and len({getattr(weight, "shape", None) for weight in weights}) > 1:
                return _Source([f"{projection[0]}_proj_weight"], shape)
            part = _PROJECTIONS.index(projection)
            return _Source([f"in_proj_{field}"], (3 * shape[0], *shape[1:]), lambda x: jnp.split(x, 3)[part])
    return None


def _places(
    node: Any, start: list[str], layer: Any = None, depth: int = 0
) -> Iterator[tuple[str, list[_Source]]]:
    """For each leaf in order, its name and where it may come from. `layer` is at `start[:depth]`."""
    if isinstance(node, _LAYERS):
        layer, depth = node, len(start)
    leaves, structure = pytree.flatten(node, lambda item: item is not node and isinstance(item, _LAYERS))
    for path, leaf in zip(pytree.leaf_paths(structure), leaves):
        steps = list(map(key_word, path))
        # PyTorch numbers a Sequential's layers directly.
        words = [*start, *steps[isinstance(node, Sequential) and steps[0] == "layers" :]]
        if isinstance(leaf, _LAYERS):
            yield from _places(leaf, words)
            continue
        name, shape = ".".join(words), tuple(getattr(leaf, "shape", ()))
        sources = [_Source([name], shape)]
        if other := _renamed_source(layer, words[depth:], shape):
            sources.append(other._replace(names=[".".join([*words[:depth], end]) for end in other.names]))
        yield name, sources


def _matching(
    option: str, patterns: str | Sequence[str], names: Sequence[str], faults: list[str]
) -> set[str]:
    found: set[str] = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        matches = [name for name in names if fnmatch.fnmatchcase(name, pattern)]
        if not matches:
            faults.append(f"The pattern {pattern!r} of `{option}` matches no name.")
        found.update(matches)
    return found


def _arrays(
    state: Mapping[str, Any], rename: Callable[[str], str | None] | None, faults: list[str]
) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    origins: dict[str, str] = {}
    for original, value in state.items():
        name = rename(original) if rename else original
        # This count matters only to a BatchNorm with no momentum, which zyxf lacks.
        if name is None or name.rpartition(".")[2] == "num_batches_tracked":
            continue
        if origins.setdefault(name, original) != original:
            faults.append(f"{origins[name]!r} and {original!r} are both renamed to {name!r}.")
        arrays[name] = jnp.asarray(value)
    return arrays


def _misfits(name: str, dtype: Any, source: _Source, arrays: dict[str, Array]) -> Iterator[str]:
    for part in source.names:
        if part not in arrays:
            yield f"{name} is missing: the state dict has no {part!r}."
        elif (shape := arrays[part].shape) != source.shape:
            advice = " If it is stored the other way round, list it in `transposed`."
            is_flipped = len(shape) == 2 and shape[::-1] == source.shape
            yield f"{name} needs {part!r} of shape {source.shape}, but it has {shape}.{advice * is_flipped}"
        elif (found := arrays[part].dtype) != dtype and not (
            dtypes.is_float(found) and dtypes.is_float(dtype)
        ):
            yield f"{name} is {dtype}, but {part!r} is {found}."


def load_state_dict(
    model: Any,
    state_dict: Mapping[str, Any],
    *,
    statistics: Any = None,
    rename: Callable[[str], str | None] | None = None,
    transposed: str | Sequence[str] = (),
    keep: str | Sequence[str] = (),
) -> Any:
    """Copy a model with the weights of a PyTorch state dict. One error lists all that does not match.

    A leaf's name is its path, such as `blocks.0.norm.weight`. PyTorch's `Sequential`, `MultiheadAttention`,
    `GRUCell`, `LSTMCell` and batch normalisation are converted. Floats take the dtype of the leaf.

    Args:
        model: A module, or any pytree. Its leaves may come from `eval_shape`.
        state_dict: Arrays by name, such as `io.load` gives.
        statistics: The model's running statistics, in a pytree whose paths are the names of their layers:
            `{"bn1": model.bn1.init_statistics()}`, or what a `Sequential`'s `init_statistics` gives.
        rename: Gives the new name for each one in the state dict, or None to leave that array out.
        transposed: Patterns, such as `"*.c_attn.weight"`, of the new names of matrices that are stored as
            the transpose of their leaf. This is never guessed, since a square matrix fits either way.
        keep: Patterns of the leaves that keep their values, such as those of a new head.

    Returns:
        The new model. With `statistics`, a pair of that and the new statistics.

    Example:
        >>> model = nn.Sequential([nn.Linear(2, 1, key=random.key(0)), nn.relu])
        >>> model = nn.load_state_dict(model, {"0.weight": np.array([[1.0, 10.0]]), "0.bias": np.zeros(1)})
        >>> print(model(jnp.array([3.0, 4.0])))
        [43.]
    """
    if not isinstance(state_dict, Mapping):
        raise TypeError(
            f"[load_state_dict] The state dict must map names to arrays, but got {state_dict!r:.60}. "
            "Read a file with zyxf.io.load."
        )
    faults: list[str] = []
    arrays = _arrays(state_dict, rename, faults)
    for name in sorted(_matching("transposed", transposed, list(arrays), faults)):
        if arrays[name].ndim == 2:
            arrays[name] = arrays[name].T
        else:
            faults.append(f"{name!r} is listed in `transposed`, but has shape {arrays[name].shape}.")
    leaves, structure = tree.flatten((model, statistics))
    places = [*_places(model, []), *_places(statistics, [])]
    kept, used = _matching("keep", keep, [name for name, _ in places], faults), set()
    for position, (name, sources) in enumerate(places):
        source = next((s for s in sources if all(part in arrays for part in s.names)), sources[-1])
        used.update(source.names)
        if name not in kept:
            dtype = jnp.result_type(getattr(leaves[position], "dtype", leaves[position]))
            faults += _misfits(name, dtype, source, arrays)
            if not faults:
                value = source.combine(*(arrays[part] for part in source.names))
                leaves[position] = value if value.dtype == dtype else value.astype(dtype)
    for name in arrays:
        if name not in used:
            advice = " Pass `statistics` to load it." * name.endswith(("running_mean", "running_var"))
            faults.append(f"{name!r} is extra: the model has no such leaf.{advice}")
    if faults:
        raise ValueError("\n  ".join(["[load_state_dict] The state dict does not match the model.", *faults]))
    loaded = structure.unflatten(leaves)
    return loaded[0] if statistics is None else loaded
