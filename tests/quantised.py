"""Random quantised arrays, and what the gguf package decodes them to."""

import gguf
import numpy as np

from zyxf.core.packed import PackedArray
from zyxf.graph.quantised import FORMATS


def random_blocks(name, shape, seed=0):
    """Every bit is random, apart from scales that keep the elements near 1."""
    format, random = FORMATS[name], np.random.default_rng(seed)
    blocks = random.integers(0, 256, (np.prod(shape) // format.block, format.block_bytes), np.uint8)
    count = 1 + format.has_floor
    scales = random.standard_normal((len(blocks), count)) / (2000 if format.group else 64)
    blocks[:, format.scale_start : format.scale_start + 2 * count] = scales.astype(np.float16).view(np.uint8)
    return blocks.reshape(*shape[:-1], -1)


def quantised(name, shape, seed=0):
    blocks = random_blocks(name, shape, seed)
    return PackedArray(FORMATS[name], shape, blocks), gguf.dequantize(blocks, gguf.GGMLQuantizationType[name])
