"""Made-up inputs on the device. A tuner never sees the user's arrays."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from zyxf.graph import dtypes
from zyxf.graph.dims import resolve
from zyxf.graph.nodes import Graph, all_nodes
from zyxf.graph.quantised import DEQUANTISE
from zyxf.graph.types import ArrayType
from zyxf.runtime.driver.device import DriverDevice, PooledBuffer

# A prime, so that no stride of an array repeats the numbers.
_PERIOD = 16_381


class Spread(NamedTuple):
    """How the numbers are drawn."""

    is_signed: bool = True
    scale: float = 1.0
    # Odd sixteenths have sums of products that are exact in any order, so that no relu or argmax flips.
    is_coarse: bool = True
    # Whether 32-bit integers are a quantised array's words, which hold its scales as floats.
    has_words: bool = False


def reads_words(graph: Graph) -> bool:
    return any(node.primitive is DEQUANTISE for node in all_nodes(graph))


def element_dtype(type: ArrayType) -> np.dtype:
    """A complex array is pairs of these."""
    return dtypes.storage(dtypes.real_part(type.dtype) if dtypes.is_complex(type.dtype) else type.dtype)


def byte_count(type: ArrayType, sizes: Mapping[str, int]) -> int:
    return resolve(type.size, sizes) * dtypes.storage(type.dtype).itemsize


@functools.lru_cache(maxsize=256)
def _period(dtype: np.dtype, spread: Spread, seed: int) -> np.ndarray:
    generator = np.random.default_rng(seed)
    uniform = generator.random(_PERIOD)
    if dtype == dtypes.BOOL:
        return (uniform < 0.5).view(np.uint8)
    is_word = spread.has_words and not dtypes.is_float(dtype) and dtype.itemsize == 4
    if not (dtypes.is_float(dtype) or is_word):
        # Most are small, as labels and indices are.
        return (2 ** (12 * uniform) - 1).astype(np.int64).astype(dtype).view(np.uint8)
    magnitudes = (
        (np.floor(8 * uniform) * 2 + 1) / 16 if spread.is_coarse and not is_word else (1 + 15 * uniform) / 16
    )
    signs = generator.choice([-1, 1], _PERIOD) if spread.is_signed else 1
    return (signs * magnitudes * spread.scale).astype(np.float32 if is_word else dtype).view(np.uint8)


def fill(buffer: PooledBuffer, dtype: np.dtype, nbytes: int, spread: Spread, seed: int) -> None:
    """One period comes from the host, and the device doubles it."""
    device, handle = buffer.device, buffer.block.handle
    period = _period(dtype, spread, seed)[:nbytes]
    filled = period.size
    with device.active:
        if filled:
            device.send(period, (handle, 0))
        while filled < nbytes:
            device.copy((handle, 0), (handle, filled), min(filled, nbytes - filled))
            filled *= 2


def sample(
    device: DriverDevice, type: ArrayType, sizes: Mapping[str, int], spread: Spread, seed: int
) -> PooledBuffer:
    with device.active:
        buffer = device.new_buffer(byte_count(type, sizes))
    fill(buffer, element_dtype(type), byte_count(type, sizes), spread, seed)
    return buffer
