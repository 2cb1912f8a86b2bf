"""What a format cannot say of a leaf: how it is stored as a plain tensor, and the note that restores it.

In safetensors the notes are JSON in the metadata, under "zyxf":
`{"version": 1, "notes": {name: [word, ...]}}`.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from zyxf.core.array import ConcreteArray
from zyxf.core.packed import PackedArray
from zyxf.graph import dtypes
from zyxf.graph.quantised import FORMATS
from zyxf.graph.types import ArrayType
from zyxf.io.contents import Contents, Entry, Tensor, parse_json

KEY = "zyxf"
VERSION = 1
# Some releases of safetensors have no name for these.
_AS_BYTES = {dtype.name: dtype for dtype in (*dtypes.FNUZ, *dtypes.SUB_BYTE)}


def stored(leaf: Any, keeps_complex: bool) -> tuple[Entry, list[str]]:
    """The tensor for a concrete array, a NumPy array or a number, and its note."""
    if isinstance(leaf, PackedArray):
        row_bytes = leaf.shape[-1] // leaf._format.block * leaf._format.block_bytes
        return Entry((*leaf.shape[:-1], row_bytes), dtypes.UINT8, leaf._blocks), [leaf._format.name]
    if isinstance(leaf, ConcreteArray):
        shape, dtype, fetch, note = leaf.shape, leaf.dtype, leaf._read, ["weak"] * leaf.weak_type
    else:
        contents = np.asarray(leaf)
        dtype = dtypes.as_dtype(
            contents.dtype if contents.dtype.isnative else contents.dtype.newbyteorder("=")
        )
        shape, fetch = contents.shape, lambda: contents
        note = [] if isinstance(leaf, np.ndarray | np.generic) else ["python"]
    if dtype is dtypes.KEY:
        words = Entry((*shape, 2), dtypes.UINT32, lambda: np.stack(np.divmod(fetch(), np.uint64(2**32)), -1))
        return words, ["key"]
    if dtype is dtypes.FLOAT0:
        return Entry(shape, dtypes.BOOL, lambda: np.zeros(shape, bool)), ["float0"]
    if dtypes.is_complex(dtype) and not keeps_complex:
        part = dtypes.storage(dtypes.real_part(dtype))
        pairs = Entry((*shape, 2), part, lambda: np.ascontiguousarray(fetch(), dtype).view(part))
        return pairs, ["complex", *note]
    if dtype.name in _AS_BYTES:
        return Entry(shape, dtypes.UINT8, lambda: fetch().view(np.uint8)), [dtype.name, *note]
    return Entry(shape, dtype, fetch), note


def as_metadata(notes: Mapping[str, list[str]]) -> dict[str, str]:
    needed = {name: note for name, note in notes.items() if note}
    return {KEY: json.dumps({"version": VERSION, "notes": needed}, separators=(",", ":"))} if needed else {}


def applied(contents: Contents) -> Contents:
    """A safetensors file's contents, as the leaves that they were saved from."""
    if KEY not in contents.metadata:
        return contents
    metadata = dict(contents.metadata)
    text = metadata.pop(KEY)

    def tensors() -> dict[str, Tensor]:
        return restored(contents.tensors(), _parsed(text))

    return Contents(metadata, tensors)


def restored(found: dict[str, Tensor], notes: Mapping[str, list[str]]) -> dict[str, Tensor]:
    # A tool that drops tensors may well copy the metadata as it is.
    for name, note in notes.items():
        for word in note if name in found else ():
            found[name] = _restored(name, found[name], word)
    return found


def _parsed(text: str) -> dict[str, list[str]]:
    try:
        document = parse_json(text)
        version = document["version"]
        if version == VERSION:
            return {name: [str(word) for word in note] for name, note in document["notes"].items()}
    except (ValueError, LookupError, TypeError, AttributeError):
        raise ValueError(f'The "{KEY}" entry of its metadata is damaged.') from None
    raise newer(version)


def newer(version: Any) -> ValueError:
    return ValueError(
        f"It has zyxf's notes of version {version!r:.20}, but this zyxf reads {VERSION}. Upgrade it."
    )


def _restored(name: str, tensor: Tensor, word: str) -> Tensor:
    shape: Any = tensor.type.shape
    dtype = tensor.type.dtype
    fetch: Any = tensor.fetch
    if word == "weak":
        return tensor._replace(type=ArrayType(shape, dtype, True))
    if word == "python" and not shape and dtype in dtypes.NUMERIC:
        return Tensor(ArrayType((), dtype, dtype != dtypes.BOOL), fetch, is_python_scalar=True)
    if word == "float0" and dtype == dtypes.BOOL:
        return Tensor(ArrayType(shape, dtypes.FLOAT0), fetch)
    if word == "key" and dtype == dtypes.UINT32 and shape[-1:] == (2,):
        return Tensor(ArrayType(shape[:-1], dtypes.KEY), lambda: _joined_words(fetch()))
    if word == "complex" and dtype in (dtypes.FLOAT32, dtypes.FLOAT64) and shape[-1:] == (2,):
        whole = dtypes.complex_of(dtype)
        return Tensor(ArrayType(shape[:-1], whole), lambda: fetch().view(whole)[..., 0])
    if word in _AS_BYTES and dtype == dtypes.UINT8:
        return Tensor(ArrayType(shape, _AS_BYTES[word]), lambda: fetch().view(_AS_BYTES[word]))
    format = FORMATS.get(word)
    if format and dtype == dtypes.UINT8 and shape and shape[-1] % format.block_bytes == 0:
        shape = (*shape[:-1], shape[-1] // format.block_bytes * format.block)
        return Tensor(ArrayType(shape, dtypes.FLOAT32), lambda: PackedArray(format, shape, fetch()))
    raise ValueError(f"Its metadata calls {name!r} {word!r:.80}, which does not fit a {tensor.type}.")


def _joined_words(words: np.ndarray) -> np.ndarray:
    wide = words.astype(np.uint64)
    return np.asarray(wide[..., 0] << np.uint64(32) | wide[..., 1])
