"""Converts quantised arrays between a file's blocks and the words that kernels read."""

import numpy as np

from zyxf.graph.quantised import Format, items_of

# Work goes a piece at a time, so that its temporaries stay in the cache.
_PIECE_ELEMENTS = 2**18


@np.errstate(invalid="ignore")
def blocks_to_words(format: Format, raw: np.ndarray, words: np.ndarray) -> None:
    blocks, step = raw.reshape(-1, format.block_bytes), _PIECE_ELEMENTS // format.block
    words[:] = 0
    fields = _by_block(format, words, len(blocks))
    for first in range(0, len(blocks), step):
        for field, piece in zip(fields, _read_fields(format, blocks[first : first + step]), strict=True):
            field[first : first + step] = piece.reshape(-1, field.shape[1])


@np.errstate(invalid="ignore")
def words_to_blocks(format: Format, words: np.ndarray, size: int) -> np.ndarray:
    blocks = np.empty((size // format.block, format.block_bytes), np.uint8)
    fields, step = _by_block(format, words, len(blocks)), _PIECE_ELEMENTS // format.block
    for first in range(0, len(blocks), step):
        _write_fields(format, [field[first : first + step] for field in fields], blocks[first : first + step])
    return blocks


def _by_block(format: Format, words: np.ndarray, count: int) -> list[np.ndarray]:
    """The bytes of each field, with a row for each of `count` blocks."""
    size = count * format.block
    return [
        field.bytes_in(words, size).reshape(count, format.block // field.served * field.bits // 8)
        for field in format.layout(size)[0]
    ]


def _bias(format: Format) -> int:
    """Flipping each code's top bit adds half the range, or takes it away."""
    return {1: 0xFF, 2: 0xAA, 4: 0x88}[format.parts[-1].width] if format.is_biased else 0


def _read_fields(format: Format, blocks: np.ndarray) -> list[np.ndarray]:
    def take(start: int, count: int) -> np.ndarray:
        return np.ascontiguousarray(blocks[:, start : start + count])

    def widened(start: int) -> np.ndarray:
        return take(start, 2).view(np.float16).astype(np.float32).view(np.uint8)

    pieces = []
    for part in format.parts:
        packed = take(part.start, format.block * part.width // 8)
        pieces.append(
            packed if part.run == 1 else _in_order(items_of(packed, part.width, part.run), part.width)
        )
    pieces[-1] = pieces[-1] ^ _bias(format)
    pieces.append(widened(format.scale_start))
    if format.has_floor:
        # Two sets of eight, of 6 bits. A set's last four keep their top bits in the first four's bytes.
        first, second, nibbles = np.split(take(format.factors_start, 12), 3, 1)
        sets = (first, nibbles & 15), (second, nibbles >> 4)
        factors, floor_factors = (np.hstack([own & 63, low | own >> 6 << 4]) for own, low in sets)
        pieces += factors, widened(format.scale_start + 2), floor_factors
    elif format.group:
        pieces.append(take(format.factors_start, format.block // format.group))
    return pieces


def _write_fields(format: Format, fields: list[np.ndarray], blocks: np.ndarray) -> None:
    def put(start: int, piece: np.ndarray) -> None:
        blocks[:, start : start + piece.size // len(blocks)] = piece.reshape(len(blocks), -1)

    def narrowed(scales: np.ndarray) -> np.ndarray:
        return scales.view(np.float32).astype(np.float16).view(np.uint8)

    for part, packed in zip(format.parts, fields):
        items = items_of(packed ^ _bias(format) * (part is format.parts[-1]), part.width, 1)
        shifts = np.arange(0, 8, part.width, dtype=np.uint8)[:, None]
        put(part.start, np.bitwise_or.reduce(items.reshape(-1, len(shifts), part.run) << shifts, 1))
    scale, *terms = fields[len(format.parts) :]
    put(format.scale_start, narrowed(scale))
    if format.has_floor:
        put(format.scale_start + 2, narrowed(terms[1]))
        (first, last), (floor_first, floor_last) = np.split(terms[0], 2, 1), np.split(terms[2], 2, 1)
        own = first | last >> 4 << 6, floor_first | floor_last >> 4 << 6
        put(format.factors_start, np.hstack([*own, last & 15 | floor_last << 4]))
    elif format.group:
        put(format.factors_start, terms[0])


def _in_order(items: np.ndarray, bits: int) -> np.ndarray:
    """Items of a byte each, packed from the lowest bits up."""
    while bits < 8:
        pairs = items.view("<u2")
        items, bits = (pairs | pairs >> 8 - bits).astype(np.uint8), 2 * bits
    return items
