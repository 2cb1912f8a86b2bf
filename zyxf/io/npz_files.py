"""Reads NumPy's npz archives. Members that are not compressed are mapped, and none is ever unpickled."""

import contextlib
import io
import math
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from zyxf.graph import dtypes
from zyxf.graph.types import ArrayType
from zyxf.io.contents import Contents, MappedFile, Tensor, as_elements, prefixing_errors

# NumPy itself refuses an array's header of over 10,000 bytes.
_HEAD_BYTES = 2**14
# DEFLATE can do no better.
_GREATEST_RATIO = 1032
_LOCAL_HEADER = struct.Struct("<26xHH")


class _Stream(io.RawIOBase):
    """A map as the file that zipfile wants."""

    def __init__(self, file: MappedFile) -> None:
        self._bytes = file.bytes

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: Any = 0) -> int:
        try:
            self._bytes.seek(offset, whence)
        except (ValueError, OverflowError):
            raise OSError("an offset lies outside the file") from None
        return self._bytes.tell()

    def read(self, size: int = -1) -> bytes:
        return self._bytes.read(size)


@contextlib.contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, NotImplementedError) as error:
        raise ValueError(f"The zip archive is truncated or damaged ({error}).") from None


def read(file: MappedFile) -> Contents | None:
    """None if the archive is a pickle checkpoint."""
    with _reporting_damage():
        archive = zipfile.ZipFile(_Stream(file))
    members = [member for member in archive.infolist() if not member.is_dir()]
    if any(member.filename.endswith(".pkl") for member in members):
        return None
    file.require(sum(member.compress_size for member in members), "its members")

    def tensors() -> dict[str, Tensor]:
        found = {}
        for member in members:
            if (name := member.filename.removesuffix(".npy")) in found:
                raise ValueError(f"It has two arrays named {name!r}.")
            with prefixing_errors(f"Its member {member.filename!r}"), _reporting_damage():
                found[name] = _tensor(file, archive, member)
        return found

    return Contents({}, tensors)


def _tensor(file: MappedFile, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Tensor:
    if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("It is encrypted, or compressed in a way that numpy.savez never uses.")
    is_stored = member.compress_type == zipfile.ZIP_STORED
    with archive.open(member) as stream:
        head = io.BytesIO(stream.read(_HEAD_BYTES))
    shape, is_fortran, stored = _array_header(head)
    nbytes = math.prod(shape) * stored.itemsize
    held = min(member.file_size, member.compress_size * (1 if is_stored else _GREATEST_RATIO)) - head.tell()
    if nbytes != held or min(shape, default=0) < 0:
        raise ValueError(f"Its header claims shape {shape}, or {nbytes:,} bytes, but it holds {held:,}.")

    def inflated() -> np.ndarray:
        with _reporting_damage(), archive.open(member) as stream:
            return np.frombuffer(stream.read(member.file_size), np.uint8, nbytes, head.tell())

    raw: Any = inflated
    if is_stored:
        name_and_extra = sum(_LOCAL_HEADER.unpack_from(file.bytes, member.header_offset))
        start = member.header_offset + _LOCAL_HEADER.size + name_and_extra + head.tell()
        file.require(start + nbytes, "the array")
        raw = partial(file.view, start, nbytes)

    def fetch() -> np.ndarray:
        return as_elements(raw(), stored, shape[::-1]).T if is_fortran else as_elements(raw(), stored, shape)

    return Tensor(ArrayType(shape, dtypes.as_dtype(_native(stored))), fetch)


def _native(dtype: np.dtype) -> np.dtype:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def _array_header(head: io.BytesIO) -> tuple[tuple[int, ...], bool, np.dtype]:
    formats = np.lib.format
    try:
        is_first = formats.read_magic(head) == (1, 0)
        parse = formats.read_array_header_1_0 if is_first else formats.read_array_header_2_0
        shape, is_fortran, dtype = parse(head)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError, tokenize.TokenError) as error:
        raise ValueError(f"It is not a NumPy array ({error!s:.200}).") from None
    if dtype.hasobject:
        raise ValueError("It holds pickled Python objects, which zyxf never loads, since they can run code.")
    # The format has no name for bfloat16, and records two raw bytes.
    if dtype == "V2":
        dtype = dtypes.BFLOAT16
    if _native(dtype) not in dtypes.NUMERIC:
        raise ValueError(f"It has dtype {dtype}, which zyxf does not support. Read it with numpy.load.")
    return shape, is_fortran, dtype
