"""Reads and writes safetensors: a header's length, that header as JSON, then the tensors with no gaps.

The safetensors package parses and checks a header. It cannot give aligned memory or bfloat16 to NumPy, and
it writes only what is all on the host at once, so the tensors' bytes are handled here.
"""

import json
import math
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np

from zyxf.graph import dtypes
from zyxf.graph.types import ArrayType
from zyxf.io.atomic import replacing
from zyxf.io.contents import MOST_HEADER_BYTES, Contents, Entry, Tensor, as_elements, require_modest_json
from zyxf.io.sources import Source, Sources
from zyxf.runtime.reporting.progress import counting

METADATA = "__metadata__"
_DTYPES = {
    "BOOL": dtypes.BOOL,
    **{f"{kind[0].upper()}{n}": np.dtype(f"{kind}{n}") for kind in ("int", "uint") for n in (8, 16, 32, 64)},
    **{f"F{n}": np.dtype(f"float{n}") for n in (16, 32, 64)},
    "BF16": dtypes.BFLOAT16,
    "F8_E4M3": dtypes.FLOAT8_E4M3FN,
    "F8_E5M2": dtypes.FLOAT8_E5M2,
    "C64": dtypes.COMPLEX64,
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
# What an OpenCL CPU needs to read an array where it lies.
_ALIGNMENT = 128
# Other programs would take a file with one of these suffixes for what it is not.
_FOREIGN = re.compile(
    r"\.(gguf|ggml|np[yz]|pt[h2]?|pkl|pickle|joblib|h5|hdf5?|keras|nc|mat|onnx|pb|tflite|msgpack|parquet"
    r"|json|ya?ml|[ct]sv|txt|zip|tar|t?gz|bz2|xz|zst)",
    re.IGNORECASE,
)


def read(sources: Sources, file: Source) -> Contents:
    import safetensors

    start = 8 + int.from_bytes(file.read(0, 8), "little")
    file.require(start, "its header")
    if start > MOST_HEADER_BYTES:
        raise ValueError(f"Its header claims {start:,} bytes, but the format allows {MOST_HEADER_BYTES:,}.")
    require_modest_json(header := file.read(8, start))
    try:
        with safetensors.safe_open(file.path, "numpy") as opened:
            metadata = opened.metadata() or {}
            parts = {name: opened.get_slice(name) for name in opened.offset_keys()}
            listed = {name: (part.get_dtype(), tuple(part.get_shape())) for name, part in parts.items()}
    except safetensors.SafetensorError as error:
        file.require(start + _claimed_bytes(header), "its tensors")
        raise ValueError(f"Its safetensors header is not valid ({error!s:.300}).") from None
    if file.was_replaced():
        # The package opened it by name, and so may have seen another process's newer save.
        return read(sources, sources.open(file.path))

    def tensors() -> dict[str, Tensor]:
        found, offset = {}, start
        for name, (code, shape) in listed.items():
            if code not in _DTYPES:
                raise ValueError(f"The tensor {name!r} has dtype {code}, which zyxf does not support.")
            dtype = _DTYPES[code]
            nbytes = math.prod(shape) * dtype.itemsize
            found[name] = Tensor(ArrayType(shape, dtype), partial(_fetch, file, offset, nbytes, dtype, shape))
            offset += nbytes
        return dict(sorted(found.items()))

    return Contents(dict(sorted(metadata.items())), tensors)


def _fetch(file: Source, start: int, nbytes: int, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    return as_elements(file.array(start, nbytes), dtype, shape)


def _claimed_bytes(header: bytes) -> int:
    """The package's message does not say that a file is too short."""
    ends = re.finditer(rb'"data_offsets"\s*:\s*\[\s*\d+\s*,\s*(\d{1,30})', header)
    return max((int(end[1]) for end in ends), default=0)


def layout(path: Path, entries: Mapping[str, Entry], metadata: Mapping[str, str]) -> tuple[bytes, list[str]]:
    """How the file begins, and the order of the tensors that follow."""
    if _FOREIGN.fullmatch(path.suffix):
        raise ValueError(
            f"It would be a safetensors file, but the suffix {path.suffix} names another format. "
            "Change the suffix, as to .safetensors."
        )
    # Gaps are not allowed, so the roundest sizes go first, and leave the next tensor aligned.
    names = sorted(entries, key=lambda name: -math.gcd(entries[name].nbytes, _ALIGNMENT))
    listing: dict[str, object] = {METADATA: dict(metadata)} if metadata else {}
    total = 0
    for name in names:
        entry = entries[name]
        offsets = total, total + entry.nbytes
        listing[name] = {"dtype": _CODES[entry.dtype], "shape": entry.shape, "data_offsets": offsets}
        total += entry.nbytes
    header = json.dumps(listing, ensure_ascii=False, separators=(",", ":")).encode()
    header += b" " * (-(8 + len(header)) % _ALIGNMENT)
    if 8 + len(header) > MOST_HEADER_BYTES:
        raise ValueError(
            f"The header needs {len(header):,} bytes, but the format allows {MOST_HEADER_BYTES:,}."
        )
    require_modest_json(header)
    return len(header).to_bytes(8, "little") + header, names


def write(path: Path, entries: Mapping[str, Entry], metadata: Mapping[str, str]) -> None:
    header, names = layout(path, entries, metadata)
    with replacing(path) as file:
        file.write(header)
        for name in counting(f"saving {path.name}", names, lambda name: entries[name].nbytes):
            file.write(entries[name].raw().data)
