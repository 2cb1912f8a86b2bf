"""The sizes of a run, and the arrays that its workloads are given."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from zyxf import tree

INPUT_SETS = 3
# Larger arrays are drawn in pieces of this size, each from its own stream, so any number of threads agree.
PIECE_SIZE = 2**20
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
    scale: float = 1

    def sizes(self, gpu: tuple[int, ...], cpu: tuple[int, ...] | None = None) -> tuple[int, ...]:
        chosen = gpu if self.gpu or cpu is None else cpu
        scaled = tuple(max(1, round(size * self.scale)) for size in chosen)
        return tuple(map(_awkward, scaled)) if self.odd else scaled

    @property
    def half(self) -> Any:
        """The dtype of mixed-precision work."""
        return ml_dtypes.bfloat16 if self.gpu else np.float32


class Normal:
    """Stands for an array of normal values."""

    def __init__(self, *shape: int, dtype: Any = np.float32, scale: float = 1, mean: float = 0) -> None:
        self.shape, self.dtype, self.scale, self.mean = shape, dtype, scale, mean

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        values = np.empty(math.prod(self.shape), self.dtype)
        if values.size <= PIECE_SIZE:
            self._fill(values, generator)
        else:
            pieces = np.split(values, range(PIECE_SIZE, values.size, PIECE_SIZE))
            with ThreadPoolExecutor() as threads:
                list(threads.map(self._fill, pieces, generator.spawn(len(pieces))))
        return values.reshape(self.shape)

    def _fill(self, piece: np.ndarray, generator: np.random.Generator) -> None:
        piece[:] = generator.standard_normal(piece.size, np.float32) * self.scale + self.mean


class Labels:
    """Stands for an array of integers below `classes`."""

    def __init__(self, *shape: int, classes: int) -> None:
        self.shape, self.classes = shape, classes

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        return generator.integers(0, self.classes, self.shape, np.int32)


class SkewedLabels(Labels):
    """Stands for integers that follow Zipf's law, as words and items do."""

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        return (self.classes ** generator.random(self.shape)).astype(np.int32) - 1


class Filled:
    """Stands for an array of one value."""

    def __init__(self, *shape: int, value: float, dtype: Any = np.float32) -> None:
        self.shape, self.value, self.dtype = shape, value, dtype

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        return np.full(self.shape, self.value, self.dtype)


class Definite:
    """Stands for symmetric matrices with eigenvalues between 1 and about 5."""

    dtype = np.float32

    def __init__(self, *batch: int, size: int) -> None:
        self.shape = (*batch, size, size)

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        size = self.shape[-1]
        root = Normal(*self.shape, scale=size**-0.5).draw(generator)
        return root @ root.swapaxes(-1, -2) + np.eye(size, dtype=self.dtype)


class Regular:
    """Stands for well-conditioned matrices whose rows are out of order, so that elimination must pivot."""

    dtype = np.float32

    def __init__(self, *batch: int, size: int) -> None:
        self.shape = (*batch, size, size)

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        size = self.shape[-1]
        matrix = Normal(*self.shape, scale=size**-0.5).draw(generator)
        matrix[..., np.arange(size), generator.permutation(size)] += 2
        return matrix


def _rotated(description: Any, array: np.ndarray, shift: int) -> np.ndarray:
    # Moving rows and columns alike keeps a matrix's eigenvalues.
    return np.roll(array, shift, (-2, -1) if isinstance(description, Definite | Regular) else None)


def draw_sets(inputs: tuple[Any, ...], count: int = INPUT_SETS) -> list[tuple[Any, ...]]:
    """Several sets of arguments, so that no cache holds the next. Rotating is faster than drawing."""
    generator = np.random.default_rng(0)
    descriptions, structure = tree.flatten(inputs)
    arrays = [description.draw(generator) for description in descriptions]
    with ThreadPoolExecutor() as threads:
        rotations = [
            threads.map(_rotated, descriptions, arrays, [shift] * len(arrays)) for shift in range(1, count)
        ]
    return [tree.unflatten(structure, list(leaves)) for leaves in (arrays, *rotations)]
