"""A program as a safetensors file.

Its metadata has the version and a CRC-32. Its tensors are bytes: "program" is JSON, "plan" is the plan's own
JSON, and "constant.0" and so on are the arrays that the function closed over.
"""

import json
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from zyxf.core.array import ConcreteArray
from zyxf.core.packed import PackedArray
from zyxf.graph import dims, dtypes
from zyxf.graph.dims import Dim
from zyxf.graph.quantised import FORMATS
from zyxf.graph.types import ArrayType
from zyxf.io import formats, safetensors_files
from zyxf.io.contents import Entry, prefixing_errors
from zyxf.io.sources import Sources, reading
from zyxf.lower.plan.serialise import plan_from_json, plan_to_json
from zyxf.runtime.reporting.progress import counting
from zyxf.transforms.saved.needs import Needs
from zyxf.transforms.saved.program import SavedProgram
from zyxf.transforms.saved.structures import Level

VERSION = 1
_VERSION_KEY, _CHECKSUM_KEY = "zyxf.program", "zyxf.crc32"
_DTYPES = {dtype.name: dtype for dtype in (*dtypes.NUMERIC, dtypes.KEY)} | {"float0": dtypes.FLOAT0}
_DTYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


def write(path: Path, program: SavedProgram) -> None:
    document = {
        "needs": program.needs._asdict(),
        "constants": [_type_json(_stored_type(constant)) for constant in program.constants],
        "argument_types": list(map(_type_json, program.argument_types)),
        "argument_formats": program.argument_formats,
        "packed_layouts": {name: _packed_layout(name) for name in program.argument_formats if name},
        "result_types": list(map(_type_json, program.result_types)),
        "donated": sorted(program.donated),
        "argument_levels": program.argument_levels,
        "result_levels": program.result_levels,
        "twins": program.twins,
    }
    entries = {
        "program": _text_entry(json.dumps(document, separators=(",", ":"))),
        "plan": _text_entry(plan_to_json(program.plan)),
        **{f"constant.{number}": _array_entry(array) for number, array in enumerate(program.constants)},
    }
    names = counting(f"summing {path.name}", sorted(entries), lambda name: entries[name].nbytes)
    checksum = _checksum(entries[name].raw() for name in names)
    with prefixing_errors(f"Cannot save {path}"):
        safetensors_files.write(path, entries, {_VERSION_KEY: str(VERSION), _CHECKSUM_KEY: checksum})


def _text_entry(text: str) -> Entry:
    raw = np.frombuffer(text.encode(), np.uint8)
    return Entry(raw.shape, dtypes.UINT8, lambda: raw)


def _stored_type(array: ConcreteArray) -> ArrayType:
    """A packed constant is kept as the words that these kernels read, whatever a later zyxf would make."""
    return array._format.stored_type(array.shape) if isinstance(array, PackedArray) else array._type


def _array_entry(array: ConcreteArray) -> Entry:
    type, fetch = _stored_type(array), array._words if isinstance(array, PackedArray) else array._read
    nbytes: Any = type.size * dtypes.storage(type.dtype).itemsize
    return Entry((nbytes,), dtypes.UINT8, lambda: np.ascontiguousarray(fetch()).reshape(-1).view(np.uint8))


def read(path: Path) -> SavedProgram:
    with reading() as sources:
        return _read(sources, path)


def _read(sources: Sources, path: Path) -> SavedProgram:
    file = sources.open(path)
    if not formats.is_safetensors(head := file.read(0, 256)):
        raise formats.unrecognised(head, "a program that Compiled.save wrote")
    contents = safetensors_files.read(sources, file)
    if (version := contents.metadata.get(_VERSION_KEY)) is None:
        raise ValueError("It holds arrays, not a compiled program. Use zyxf.io.load.")
    if version != str(VERSION):
        raise ValueError(
            f"It is a program of version {version:.20}, but this zyxf reads {VERSION}. Upgrade it."
        )
    tensors = contents.tensors()
    names = counting(f"loading {path.name}", sorted(tensors), lambda name: tensors[name].type.nbytes)
    parts: dict[str, Any] = {name: tensors[name].fetch() for name in names}
    checksum = _checksum(raw.reshape(-1).view(np.uint8) for raw in parts.values())
    if checksum != contents.metadata.get(_CHECKSUM_KEY):
        raise ValueError("It is damaged: its contents do not match its checksum.")
    try:
        return _program(json.loads(parts["program"].tobytes()), parts)
    except (LookupError, TypeError, RecursionError) as error:
        raise ValueError(f"It is damaged: it is not laid out as a program ({error!r:.200}).") from None


def _program(document: dict[str, Any], parts: dict[str, np.ndarray]) -> SavedProgram:
    for name, layout in document["packed_layouts"].items():
        if name not in FORMATS or layout != _packed_layout(name):
            raise ValueError(f"It takes {name} arrays as another version of zyxf stored them. Save it again.")
    constants = []
    for number, type in enumerate(map(_type, document["constants"])):
        shape: Any = type.shape
        contents = parts[f"constant.{number}"].view(dtypes.storage(type.dtype)).reshape(shape)
        constants.append(ConcreteArray(type, contents))
    return SavedProgram(
        plan_from_json(parts["plan"].tobytes()),
        Needs(**document["needs"]),
        constants,
        list(map(_type, document["argument_types"])),
        tuple(document["argument_formats"]),
        list(map(_type, document["result_types"])),
        frozenset(document["donated"]),
        _levels(document["argument_levels"]),
        _levels(document["result_levels"]),
        document["twins"],
    )


def _checksum(parts: Iterable[np.ndarray]) -> str:
    total = 0
    for part in parts:
        total = zlib.crc32(part.data, total)
    return f"{total:08x}"


def _packed_layout(name: str) -> str:
    """Changes if the words that kernels expect of a packed argument ever do."""
    format = FORMATS[name]
    probe = (np.arange(8 * format.block_bytes) % 251).astype(np.uint8)
    return _checksum([PackedArray(format, (8 * format.block,), probe)._words()])


def _levels(listed: list[Any]) -> list[Level]:
    return [Level(kind, tuple(keys), name, static) for kind, keys, name, static in listed]


def _type_json(type: ArrayType) -> list[Any]:
    return [list(map(_dim_json, type.shape)), _DTYPE_NAMES[type.dtype], type.weak_type]


def _type(listed: list[Any]) -> ArrayType:
    shape, dtype, weak = listed
    return ArrayType(tuple(map(_dim, shape)), _DTYPES[dtype], weak)


def _dim_json(dim: Dim | dims.Factor) -> Any:
    """A number, a size's name, or a list of an operator and its operands."""
    if isinstance(dim, dims.SymbolicDim):
        return ["+", *(["*", scale, *map(_dim_json, monomial)] for monomial, scale in dim.terms)]
    if isinstance(dim, dims.Quotient | dims.Maximum):
        return ["//" if isinstance(dim, dims.Quotient) else "max", _dim_json(dim.left), _dim_json(dim.right)]
    return dim.name if isinstance(dim, dims.Size) else int(dim)


def _dim(item: Any) -> Dim:
    if not isinstance(item, list):
        return dims.named(item) if isinstance(item, str) else item
    operator, operands = item[0], list(map(_dim, item[1:]))
    if operator in ("+", "*"):
        return sum(operands) if operator == "+" else dims.product(operands)
    return operands[0] // operands[1] if operator == "//" else dims.maximum(*operands)
