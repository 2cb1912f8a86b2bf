"""Reads and writes NumPy's npz archives. Nothing is ever pickled or unpickled.

What NumPy cannot say goes in the zip's comments, which it ignores. Each is "zyxf 1 " and then JSON: the
archive's has the metadata, and a member's has its note.
"""

import contextlib
import io
import json
import math
import re
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from zyxf.graph import dtypes
from zyxf.graph.types import ArrayType
from zyxf.io import notes
from zyxf.io.atomic import replacing
from zyxf.io.contents import Contents, Entry, Tensor, as_elements, own_bytes, parse_json, prefixing_errors
from zyxf.io.sources import Source
from zyxf.runtime.reporting.progress import counting

# NumPy itself refuses an array's header of over 10,000 bytes.
_HEAD_BYTES = 2**14
# DEFLATE can do no better.
_GREATEST_RATIO = 1032
_LOCAL_HEADER = struct.Struct("<26xHH")
_PIECE_BYTES = 2**20
# Of a name or a comment.
_MOST_TEXT_BYTES = 2**16 - 1
# The format has no names for these, and records raw bytes. Two such bytes with no note are bfloat16.
_RAW = {dtype.name: dtype for dtype in (dtypes.BFLOAT16, dtypes.FLOAT8_E4M3FN, dtypes.FLOAT8_E5M2)}


class _Stream(io.RawIOBase):
    """The file that zipfile wants, with a position of its own."""

    def __init__(self, file: Source) -> None:
        self._file, self._position = file, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: Any = 0) -> int:
        position = offset + (0, self._position, len(self._file))[whence]
        if not 0 <= position <= len(self._file):
            raise OSError("an offset lies outside the file")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        piece = self._file.read(self._position, len(self._file) if size < 0 else self._position + size)
        self._position += len(piece)
        return piece


@contextlib.contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, NotImplementedError) as error:
        raise ValueError(f"The zip archive is truncated or damaged ({error}).") from None


def read(file: Source) -> Contents | None:
    """None if the archive is a pickle checkpoint."""
    with _reporting_damage():
        archive = zipfile.ZipFile(_Stream(file))
    members = [member for member in archive.infolist() if not member.is_dir()]
    if any(member.filename.endswith(".pkl") for member in members):
        return None
    file.require(sum(member.compress_size for member in members), "its members")

    def tensors() -> dict[str, Tensor]:
        found, remarks = {}, {}
        for member in members:
            if (name := member.filename.removesuffix(".npy")) in found:
                raise ValueError(f"It has two arrays named {name!r}.")
            with prefixing_errors(f"Its member {member.filename!r}"), _reporting_damage():
                note = _commented(member.comment, list)
                raw = next((_RAW[word] for word in note if word in _RAW), dtypes.BFLOAT16)
                found[name] = _tensor(file, archive, member, raw)
                remarks[name] = [word for word in note if word not in _RAW]
        return notes.restored(found, remarks)

    return Contents(_commented(archive.comment, dict), tensors)


def _comment(value: Any) -> bytes:
    return f"{notes.KEY} {notes.VERSION} {json.dumps(value)}".encode() if value else b""


def _commented(comment: bytes, kind: type[list] | type[dict]) -> Any:
    """A list or a dict of strings. It is empty if the comment is another program's."""
    if not (ours := re.fullmatch(notes.KEY.encode() + rb" (\d{1,9}) ([\[{].*)", comment, re.DOTALL)):
        return kind()
    if int(ours[1]) != notes.VERSION:
        raise notes.newer(int(ours[1]))
    with contextlib.suppress(ValueError):
        if isinstance(value := parse_json(ours[2]), kind) and all(isinstance(word, str) for word in value):
            return value
    raise ValueError("The comment that zyxf wrote in it is damaged.")


def _tensor(file: Source, archive: zipfile.ZipFile, member: zipfile.ZipInfo, raw_dtype: np.dtype) -> Tensor:
    if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("It is encrypted, or compressed in a way that numpy.savez never uses.")
    is_stored = member.compress_type == zipfile.ZIP_STORED
    with archive.open(member) as stream:
        head = io.BytesIO(stream.read(_HEAD_BYTES))
    shape, is_fortran, stored = _array_header(head, raw_dtype)
    nbytes = math.prod(shape) * stored.itemsize
    held = min(member.file_size, member.compress_size * (1 if is_stored else _GREATEST_RATIO)) - head.tell()
    if nbytes != held or min(shape, default=0) < 0:
        raise ValueError(f"Its header claims shape {shape}, or {nbytes:,} bytes, but it holds {held:,}.")

    def inflated() -> np.ndarray:
        own = own_bytes(nbytes)
        with _reporting_damage(), archive.open(member) as stream:
            stream.read(head.tell())
            for at in range(0, nbytes, _PIECE_BYTES):
                if len(piece := stream.read(_PIECE_BYTES)) != min(nbytes - at, _PIECE_BYTES):
                    raise EOFError("a member ends early")
                own[at : at + _PIECE_BYTES] = np.frombuffer(piece, np.uint8)
        return own

    def as_stored() -> np.ndarray:
        data = member.header_offset + _LOCAL_HEADER.size
        start = data + sum(_LOCAL_HEADER.unpack(file.read(member.header_offset, data))) + head.tell()
        file.require(start + nbytes, "the array")
        contents = file.array(start, nbytes)
        if not file.is_mapped and zlib.crc32(contents.data, head_sum) != member.CRC:
            raise ValueError("It is damaged: its contents do not match its checksum.")
        return contents

    raw, head_sum = as_stored if is_stored else inflated, zlib.crc32(head.getvalue()[: head.tell()])

    def fetch() -> np.ndarray:
        return as_elements(raw(), stored, shape[::-1]).T if is_fortran else as_elements(raw(), stored, shape)

    return Tensor(ArrayType(shape, dtypes.as_dtype(_native(stored))), fetch)


def _native(dtype: np.dtype) -> np.dtype:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def _array_header(head: io.BytesIO, raw_dtype: np.dtype) -> tuple[tuple[int, ...], bool, np.dtype]:
    formats = np.lib.format
    try:
        is_first = formats.read_magic(head) == (1, 0)
        parse = formats.read_array_header_1_0 if is_first else formats.read_array_header_2_0
        shape, is_fortran, dtype = parse(head)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError, tokenize.TokenError) as error:
        raise ValueError(f"It is not a NumPy array ({error!s:.200}).") from None
    if dtype.hasobject:
        raise ValueError("It holds pickled Python objects, which zyxf never loads, since they can run code.")
    if dtype == f"V{raw_dtype.itemsize}":
        dtype = raw_dtype
    if _native(dtype) not in dtypes.NUMERIC:
        raise ValueError(f"It has dtype {dtype}, which zyxf does not support. Read it with numpy.load.")
    return shape, is_fortran, dtype


def write(
    path: Path, entries: Mapping[str, Entry], remarks: Mapping[str, list[str]], metadata: Mapping[str, str]
) -> None:
    if len(comment := _comment(dict(metadata))) > _MOST_TEXT_BYTES:
        raise ValueError(
            f"Its metadata needs {len(comment):,} bytes, but .npz holds {_MOST_TEXT_BYTES:,}. "
            "Save it as .safetensors."
        )
    members = {name: zipfile.ZipInfo(f"{name}.npy") for name in entries}
    for name, member in members.items():
        if member.filename != f"{name}.npy" or len(member.filename.encode()) > _MOST_TEXT_BYTES:
            raise ValueError(f"An array in .npz cannot be named {name!r:.200}. Save it as .safetensors.")
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.comment = comment
        for name in counting(f"saving {path.name}", entries, lambda name: entries[name].nbytes):
            entry, dtype = entries[name], entries[name].dtype
            is_raw = dtype.name in _RAW
            members[name].comment = _comment([dtype.name] * is_raw + remarks[name])
            descr = f"|V{dtype.itemsize}" if is_raw else dtype.str
            with archive.open(members[name], "w", force_zip64=True) as stream:
                header = {"descr": descr, "fortran_order": False, "shape": entry.shape}
                np.lib.format.write_array_header_1_0(stream, header)
                stream.write(entry.raw().data)
