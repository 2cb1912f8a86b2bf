"""Parses a GGUF header.

The gguf package's reader believes any count, flattens nested lists, and makes NumPy arrays for each token of
a vocabulary. Here every count is checked against the file before anything is made.
"""

import struct
from typing import Any, NamedTuple

from zyxf.io.contents import MOST_HEADER_BYTES, MOST_VALUES
from zyxf.io.sources import Source

# The types of values, by their number in the specification.
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _LIST = 8, 9
# Keys, tensors and nested lists take longer to parse than a list's items.
_MOST_RECORDS = 2**17
_MOST_NESTING = 32
_MOST_AXES = 8


class TensorRecord(NamedTuple):
    name: str
    # In NumPy's order, which is the reverse of the file's.
    shape: tuple[int, ...]
    type_number: int
    # From the start of the file.
    start: int


class Header(NamedTuple):
    metadata: dict[str, Any]
    tensors: list[TensorRecord]
    # "<" or ">".
    byte_order: str


class _Cursor:
    def __init__(self, file: Source, byte_order: str) -> None:
        self.file = file
        self.byte_order = byte_order
        self.position = 4
        self._end = min(len(file), MOST_HEADER_BYTES)
        self._length = struct.Struct(f"{byte_order}Q")
        self._values = self._records = 0
        # The start of the file. A header does not give its length, so this doubles when it runs out.
        self._head = bytearray()

    def _require(self, nbytes: int, what: str = "its header") -> None:
        if self.position + nbytes > self._end:
            self.file.require(self.position + nbytes, what)
            raise ValueError(f"Its header claims over {MOST_HEADER_BYTES:,} bytes, so it must be damaged.")

    def _take(self, nbytes: int) -> int:
        self._require(nbytes)
        self.position += nbytes
        if self.position > len(self._head):
            self._head += self.file.read(len(self._head), 2 * self.position)
        return self.position - nbytes

    def expect(self, count: int, least_bytes: int, what: str, are_records: bool) -> None:
        self._require(count * least_bytes, f"the {count:,} {what} that its header claims")
        self._values += count
        self._records += count * are_records
        if self._values > MOST_VALUES or self._records > _MOST_RECORDS:
            raise ValueError(
                f"Its header claims {count:,} {what}, but zyxf reads at most {MOST_VALUES:,} values, "
                f"and {_MOST_RECORDS:,} keys, tensors and nested lists."
            )

    def numbers(self, code: str, count: int = 1) -> tuple[Any, ...]:
        layout = f"{self.byte_order}{count}{code}"
        return struct.unpack_from(layout, self._head, self._take(struct.calcsize(layout)))

    def string(self) -> str:
        (length,) = self._length.unpack_from(self._head, self._take(8))
        start = self._take(length)
        # Some vocabularies have tokens that are only part of a character.
        return self._head[start : start + length].decode(errors="surrogateescape")

    def values(self, kind: int, count: int, depth: int = 0) -> list[Any]:
        if kind in _NUMBERS:
            self.expect(count, struct.calcsize(_NUMBERS[kind]), "numbers", False)
            return list(self.numbers(_NUMBERS[kind], count))
        if kind == _STRING:
            self.expect(count, 8, "strings", False)
            return [self.string() for _ in range(count)]
        if kind != _LIST:
            raise ValueError(f"Its header has a value of the unknown type {kind}, so it must be damaged.")
        if depth == _MOST_NESTING:
            raise ValueError(f"Its header nests lists over {_MOST_NESTING} deep.")
        self.expect(count, 12, "lists", True)
        return [self.values(self.numbers("I")[0], self.numbers("Q")[0], depth + 1) for _ in range(count)]


def parse(file: Source) -> Header:
    # Only the version tells the byte order.
    cursor = _Cursor(file, ">" if file.read(4, 6) == b"\0\0" else "<")
    (version,) = cursor.numbers("I")
    if version not in (2, 3):
        raise ValueError(f"It is GGUF of version {version}, but zyxf reads versions 2 and 3.")
    tensor_count, key_count = cursor.numbers("Q", 2)
    cursor.expect(tensor_count, 24, "tensors", True)
    cursor.expect(key_count, 13, "keys", True)
    metadata: dict[str, Any] = {}
    for _ in range(key_count):
        if (key := cursor.string()) in metadata:
            raise ValueError(f"Its header has the key {key!r:.200} twice.")
        (metadata[key],) = cursor.values(cursor.numbers("I")[0], 1)
    records = [_tensor_record(cursor) for _ in range(tensor_count)]
    alignment = metadata.get("general.alignment", 32)
    if type(alignment) is not int or alignment <= 0:
        raise ValueError(f"Its general.alignment must be a positive integer, but is {alignment!r:.80}.")
    base = cursor.position + -cursor.position % alignment
    return Header(metadata, [r._replace(start=base + r.start) for r in records], cursor.byte_order)


def _tensor_record(cursor: _Cursor) -> TensorRecord:
    name, (rank,) = cursor.string(), cursor.numbers("I")
    if rank > _MOST_AXES:
        raise ValueError(f"The tensor {name!r:.200} claims {rank:,} axes, so the header must be damaged.")
    return TensorRecord(name, cursor.numbers("Q", rank)[::-1], cursor.numbers("I")[0], cursor.numbers("Q")[0])
