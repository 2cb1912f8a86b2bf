"""The sizes of a run, and the arrays that its workloads are given."""

import math
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from zyxf import tree

INPUT_SETS = 3
# GPT-2's vocabulary is usually padded, so its awkward size is the real one.
_UNPADDED = {50304: 50257}


def _is_prime(n: int) -> bool:
    return all(n % factor for factor in range(2, math.isqrt(n) + 1))


def _awkward(size: int) -> int:
    """A prime near four fifths of `size`, such as 3319 for 4096."""
    return _UNPADDED.get(size) or next(filter(_is_prime, range(size * 3319 // 4096, 0, -1)), 1)


@dataclass(frozen=True)
class Setting:
    """What a workload's sizes and dtypes depend on."""

    gpu: bool
    odd: bool

    def sizes(self, gpu: tuple[int, ...], cpu: tuple[int, ...] | None = None) -> tuple[int, ...]:
        chosen = gpu if self.gpu or cpu is None else cpu
        return tuple(map(_awkward, chosen)) if self.odd else chosen

    @property
    def half(self) -> Any:
        """The dtype of mixed-precision work."""
        return ml_dtypes.bfloat16 if self.gpu else np.float32


class Normal:
    """Stands for an array of normal values."""

    def __init__(self, *shape: int, dtype: Any = np.float32, scale: float = 1, mean: float = 0) -> None:
        self.shape, self.dtype, self.scale, self.mean = shape, dtype, scale, mean

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        values = generator.standard_normal(self.shape, np.float32)
        values *= self.scale
        values += self.mean
        return values.astype(self.dtype, copy=False)


class Labels:
    """Stands for an array of integers below `classes`."""

    def __init__(self, *shape: int, classes: int) -> None:
        self.shape, self.classes = shape, classes

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        return generator.integers(0, self.classes, self.shape, np.int32)


def draw_sets(inputs: tuple[Any, ...]) -> list[tuple[Any, ...]]:
    """Several sets of arguments, so that no cache holds the next. Rotating is faster than drawing."""
    generator = np.random.default_rng(0)
    sets = [tree.map(lambda description: description.draw(generator), inputs)]
    while len(sets) < INPUT_SETS:
        sets.append(tree.map(lambda array: np.roll(array, 1), sets[-1]))
    return sets
