"""Whether results agree between frameworks, and repeat within one."""

from typing import Any

import numpy as np

from benchmarks.inputs import Setting
from benchmarks.workloads import Program
from zyxf import tree

FLOAT32_TOLERANCE = 1e-4
FLOAT64_TOLERANCE = 1e-9
# bfloat16 keeps 8 bits. TF32 keeps 11, but that flips enough relus to move a gradient by 2%.
REDUCED_PRECISION_TOLERANCE = 5e-2


def tolerance(program: Program, setting: Setting) -> float:
    if program.x64:
        return FLOAT64_TOLERANCE
    return REDUCED_PRECISION_TOLERANCE if setting.gpu and program.reduced_precision else FLOAT32_TOLERANCE


def _relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return np.inf
    if expected.dtype.kind in "biu":
        return 0.0 if np.array_equal(actual, expected) else np.inf
    if expected.itemsize < 4:
        actual, expected = actual.astype(np.float32), expected.astype(np.float32)
    return float(np.linalg.norm(actual - expected) / max(np.linalg.norm(expected), 1e-30))


def worst_error(program: Program, arguments: tuple[Any, ...], *results: Any) -> float:
    if program.is_step:
        # The parameters would drown an error in their update.
        results = tuple((loss, tree.map(np.subtract, new, arguments[0])) for loss, new in results)
    return float(np.max(tree.leaves(tree.map(_relative_error, *map(program.compared, results)))))


def _bits(array: np.ndarray) -> np.ndarray:
    return array.view(f"u{array.itemsize}")


def same_bits(first: Any, second: Any) -> bool:
    return tree.all(tree.map(lambda a, b: np.array_equal(_bits(a), _bits(b)), first, second))
