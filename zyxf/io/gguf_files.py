"""Reads GGUF files, whole or split. The gguf package knows the tensors' types, and decodes the rarer ones."""

import math
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from zyxf.core.packed import PackedArray
from zyxf.graph import dtypes
from zyxf.graph.quantised import FORMATS
from zyxf.graph.types import ArrayType
from zyxf.io.contents import Contents, Tensor, as_elements, prefixing_errors
from zyxf.io.gguf_header import Header, TensorRecord, parse
from zyxf.io.sources import Source, Sources

MAGIC = b"GGUF"
PART_NAME = re.compile(r"(.*-)\d{5}(-of-(\d{5})\.gguf)", re.IGNORECASE)
_PLAIN = {
    **{f"F{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"I{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    "BF16": dtypes.BFLOAT16,
}


def part_paths(file: Source) -> list[Path]:
    """Those of all the parts, if it is one part of a split file."""
    return _part_paths(file.path, parse(file)) if file.read(0, 4) == MAGIC else []


def _part_paths(path: Path, header: Header) -> list[Path]:
    if (count := header.metadata.get("split.count", 0)) in (0, 1):
        return []
    named = PART_NAME.fullmatch(path.name)
    if not named or int(named[3]) != count:
        raise ValueError(
            f"It is one of {count!r:.20} parts, which are found by names like model-00001-of-00003.gguf. "
            "Give it its name back."
        )
    return [path.with_name(f"{named[1]}{number + 1:05}{named[2]}") for number in range(int(named[3]))]


def read(sources: Sources, file: Source) -> Contents:
    header = parse(file)
    if not (paths := _part_paths(file.path, header)):
        return Contents(header.metadata, partial(_tensors, file, header))
    parts = []
    for number, path in enumerate(paths):
        if not path.exists():
            raise FileNotFoundError(f"Cannot load {file.path}: Its part {path.name} is missing.")
        with prefixing_errors(f"Its part {path.name}"):
            part = sources.open(path)
            if part.read(0, 4) != MAGIC or (header := parse(part)).metadata.get("split.no") != number:
                raise ValueError(f"It is not part {number + 1} of a GGUF file.")
        parts.append((part, header))
    return Contents(parts[0][1].metadata, partial(_joined, parts))


def _joined(parts: list[tuple[Source, Header]]) -> dict[str, Tensor]:
    found: dict[str, Tensor] = {}
    for file, header in parts:
        with prefixing_errors(f"Its part {file.path.name}"):
            own = _tensors(file, header)
            if repeated := own.keys() & found.keys():
                raise ValueError(f"The tensor {min(repeated)!r} is in an earlier part too.")
        found |= own
    if (claimed := parts[0][1].metadata.get("split.tensors.count", len(found))) != len(found):
        raise ValueError(f"It claims {claimed!r:.20} tensors, but its parts hold {len(found)}.")
    return found


def _tensors(file: Source, header: Header) -> dict[str, Tensor]:
    found, end = {}, 0
    for record in sorted(header.tensors, key=lambda record: record.start):
        if record.name in found:
            raise ValueError(f"It has two tensors named {record.name!r:.200}.")
        kind, nbytes = _layout(record)
        if nbytes:
            file.require(record.start + nbytes, f"the tensor {record.name!r:.200}")
            # Otherwise a small file could be decoded over and over, into any amount of memory.
            if record.start < end:
                raise ValueError(
                    f"The tensor {record.name!r:.200} overlaps another, so the header is damaged."
                )
            end = record.start + nbytes
        raw = partial(file.array, record.start if nbytes else 0, nbytes)
        found[record.name] = _tensor(record, kind, raw, header.byte_order)
    return {record.name: found[record.name] for record in header.tensors}


def _layout(record: TensorRecord) -> tuple[Any, int]:
    import gguf

    try:
        kind = gguf.GGMLQuantizationType(record.type_number)
    except ValueError:
        raise ValueError(
            f"The tensor {record.name!r:.200} has type {record.type_number}, which the gguf package does "
            "not know. A later release of that package may."
        ) from None
    block, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    if (record.shape or (1,))[-1] % block:
        raise ValueError(
            f"The rows of {record.name!r:.200}, of shape {record.shape}, are not whole {kind.name} blocks."
        )
    return kind, math.prod(record.shape) // block * block_bytes


def _tensor(record: TensorRecord, kind: Any, raw: Callable[[], np.ndarray], byte_order: str) -> Tensor:
    shape, dtype = record.shape, _PLAIN.get(kind.name)
    # Writers disagree on whether to swap what they hold as bytes, and a file does not say.
    if byte_order == ">" and (dtype is None or dtype is dtypes.BFLOAT16):
        raise ValueError(
            f"The tensor {record.name!r:.200} is big-endian {kind.name}. "
            "Convert the file with the gguf package's gguf-convert-endian."
        )
    if dtype is not None:
        stored = dtype.newbyteorder(">") if byte_order == ">" else dtype
        return Tensor(ArrayType(shape, dtype), lambda: as_elements(raw(), stored, shape))
    type = ArrayType(shape, dtypes.FLOAT32)
    if not type.size:
        return Tensor(type, partial(np.empty, shape, np.float32))
    if kind.name in FORMATS:
        return Tensor(type, lambda: PackedArray(FORMATS[kind.name], shape, raw()))
    return Tensor(type, lambda: _decoded(record, kind, raw()))


def _decoded(record: TensorRecord, kind: Any, raw: np.ndarray) -> np.ndarray:
    import gguf

    try:
        return gguf.dequantize(raw.reshape(*record.shape[:-1], -1), kind)
    except NotImplementedError:
        raise ValueError(f"It is of type {kind.name}, which the gguf package cannot decode.") from None
