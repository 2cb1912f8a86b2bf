"""`load` and `metadata`."""

import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from zyxf.core import pytree
from zyxf.core.array import ConcreteArray, is_array_like, type_of
from zyxf.core.meshes import Mesh
from zyxf.core.sharded import divided
from zyxf.core.shardings import is_spread
from zyxf.graph import dtypes
from zyxf.graph.dtypes import DType
from zyxf.graph.types import ArrayType
from zyxf.io import folders, formats
from zyxf.io.contents import Tensor, prefixing_errors
from zyxf.io.names import tensor_names
from zyxf.io.sources import reading
from zyxf.runtime.process.aligned import private_copy
from zyxf.runtime.process.compile_units import usable_cores
from zyxf.runtime.reporting.progress import counting

# One thread cannot copy as fast as the page cache or a good disk gives.
_MOST_READERS, _FEWEST_THREADED_BYTES = 8, 2**24
_REMEDY = "Load it within `with zyxf.enable_x64():`."


def _file(path: str | os.PathLike[str]) -> Path:
    return folders.weights_in(Path(path)) if Path(path).is_dir() else Path(path)


def metadata(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read the metadata of a file that `load` can read, without reading its arrays.

    Args:
        path: A safetensors, GGUF or npz file, a shard index, or a model's folder.

    Returns:
        A dict. A GGUF file's values are numbers, bools, strings and lists, and the other formats' are
        strings.

    Example:
        >>> zyxf.io.save("state.safetensors", {"w": jnp.ones(2)}, metadata={"epoch": "3"})
        >>> zyxf.io.metadata("state.safetensors")
        {'epoch': '3'}
    """
    file = _file(path)
    with prefixing_errors(f"Cannot load {file}"), reading() as sources:
        return formats.read(sources, file).metadata


def load(path: str | os.PathLike[str], *, like: Any = ..., mmap: bool = False) -> Any:
    """Read the arrays of a checkpoint or of a model's weights. Nothing is ever unpickled.

    Unless `enable_x64` is on, 64-bit arrays are narrowed to 32 bits. If that rounds a value, it warns, or
    with `like` raises.

    Args:
        path: A safetensors, GGUF or npz file, a shard index, or a model's folder. A file's format is told by
            its contents.
        like: A pytree of arrays, numbers or `ShapeDtypeStruct` objects, whose structure the result is to
            have. Its names, shapes and dtypes must match the file's. One on a mesh is loaded onto it.
        mmap: Whether the arrays are views of the file, which are read only as they are used. Nothing may then
            write to that file. Otherwise they own their bytes.

    Returns:
        A dict of the arrays by name, or a pytree like `like`.

    Example:
        >>> model = nn.Linear(4, 2, key=random.key(0))
        >>> zyxf.io.save("model.safetensors", model)
        >>> sorted(zyxf.io.load("model.safetensors"))
        ['bias', 'weight']
        >>> zyxf.io.load("model.safetensors", like=model)
        Linear(weight=float32[2,4], bias=float32[2])
    """
    file = _file(path)
    with prefixing_errors(f"Cannot load {file}"), reading(mmap) as sources:
        tensors = formats.read(sources, file).tensors()
        if like is not ...:
            return _load_like(file, tensors, like)
        rounded: list[str] = []
        arrays = _fetch_all(file, tensors, {}, rounded)
    if rounded:
        warnings.warn(
            f"{file} has {len(rounded)} 64-bit arrays, such as {rounded[0]!r}, that were rounded to 32 bits. "
            f"To keep every bit: {_REMEDY}",
            stacklevel=2,
        )
    return arrays


def _load_like(file: Path, tensors: dict[str, Tensor], like: Any) -> Any:
    leaves, structure = pytree.flatten(like)
    models = dict(zip(tensor_names(structure), leaves))
    faults = []
    for (name, model), place in zip(models.items(), pytree.leaf_names(structure, "like")):
        expected = _expected_type(model, f"Cannot load {file}: {place}")
        if name not in tensors:
            faults.append(f"{place} is missing: the file has no {name!r}.")
        elif not _type_as_loaded(tensors[name]).matches(expected):
            faults.append(f"{place} is {expected}, but the file's {name!r} is {tensors[name].type}.")
    faults += [
        f"The file's {name!r} is extra: `like` has no such leaf." for name in tensors if name not in models
    ]
    if faults:
        raise ValueError("\n  ".join(["It does not match `like`.", *faults]))
    restored = _fetch_all(file, tensors, models, None)
    return structure.unflatten(restored[name] for name in models)


def _expected_type(model: Any, subject: str) -> ArrayType:
    if not (hasattr(model, "shape") and hasattr(model, "dtype")):
        if is_array_like(model):
            return type_of(model)
        raise TypeError(f"{subject} must be an array, a number or a ShapeDtypeStruct, but is {model!r:.80}.")
    is_swapped = not getattr(model.dtype, "isnative", True)
    return ArrayType(
        tuple(model.shape), dtypes.canonical(model.dtype.newbyteorder() if is_swapped else model.dtype)
    )


def _type_as_loaded(tensor: Tensor) -> ArrayType:
    # Python's integers are one type, though the largest are stored as unsigned.
    is_large_int = tensor.is_python_scalar and tensor.type.dtype == dtypes.UINT64
    return tensor.type._replace(dtype=dtypes.canonical(dtypes.INT64 if is_large_int else tensor.type.dtype))


def _fetch_all(
    file: Path, tensors: dict[str, Tensor], models: dict[str, Any], rounded: list[str] | None
) -> dict[str, Any]:
    """`rounded` gets the names of the arrays that lose precision. If it is None, none may."""
    # `enable_x64` holds for this thread alone.
    loaded_as = {name: dtypes.canonical(tensor.type.dtype) for name, tensor in tensors.items()}

    def fetch(name: str) -> tuple[Any, bool]:
        with prefixing_errors(f"The tensor {name!r:.200}"):
            leaf, is_exact = _leaf(tensors[name], models.get(name), loaded_as[name])
            if not is_exact and rounded is None:
                raise ValueError(f"It is {tensors[name].type}, and would be rounded to 32 bits. {_REMEDY}")
            return _on_mesh_of(models.get(name), leaf), is_exact

    sizes: dict[str, Any] = {name: tensor.type.nbytes for name, tensor in tensors.items()}
    # With the largest first, the threads end together.
    order = sorted(tensors, key=lambda name: -sizes[name])
    readers = ThreadPoolExecutor(min(usable_cores(), _MOST_READERS), "zyxf-load")
    try:
        results = (
            readers.map(fetch, order) if sum(sizes.values()) >= _FEWEST_THREADED_BYTES else map(fetch, order)
        )
        fetched = dict(zip(counting(f"loading {file.name}", order, sizes.get), results))
    finally:
        readers.shutdown(cancel_futures=True)
    if rounded is not None:
        rounded += [name for name in tensors if not fetched[name][1]]
    return {name: fetched[name][0] for name in tensors}


def _on_mesh_of(model: Any, leaf: Any) -> Any:
    """At once, so that the host never holds the whole of a model that its devices share."""
    is_plain = type(model) is ConcreteArray or not isinstance(leaf, ConcreteArray)
    sharding = None if is_plain else getattr(model, "sharding", None)
    return divided(leaf, sharding) if is_spread(sharding) and isinstance(sharding.mesh, Mesh) else leaf


def _leaf(tensor: Tensor, model: Any, dtype: DType) -> tuple[Any, bool]:
    """The leaf, and whether it is exact. If it is an `Array`, it has `dtype`."""
    contents, type = tensor.fetch(), tensor.type
    if not isinstance(contents, np.ndarray):
        return contents, True
    if tensor.is_python_scalar and model is not None:
        return contents.item(), True
    if isinstance(model, np.ndarray | np.generic) and model.dtype.name == type.dtype.name:
        own = (
            np.zeros(model.shape, model.dtype)
            if type.dtype is dtypes.FLOAT0
            else contents.astype(model.dtype, copy=not contents.flags.writeable)
        )
        return own if isinstance(model, np.ndarray) else own[()], True
    if dtype == type.dtype:
        return ConcreteArray(type._replace(dtype=dtype), contents), True
    with np.errstate(all="ignore"):
        narrow = private_copy(contents, dtypes.storage(dtype))
    is_exact = np.array_equal(narrow, contents, equal_nan=True)
    if not is_exact and (dtypes.is_integer(dtype) or (np.isinf(narrow) != np.isinf(contents)).any()):
        raise ValueError(f"It is {type}, with values that do not fit in {dtype}. {_REMEDY}")
    return ConcreteArray(type._replace(dtype=dtype), narrow), is_exact
