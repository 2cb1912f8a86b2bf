"""Programs that are large enough for a big device's widest tiles, and those for tensor cores."""

import functools
from typing import Any

import ml_dtypes
import numpy as np

import zyxf
import zyxf.numpy as jnp
from zyxf import Array, lax, nn
from zyxf.check import skeletons
from zyxf.check.program import CheckProgram, whole
from zyxf.graph import dtypes


def products(a: Array, b: Array, at: Array) -> Any:
    into = np.int32 if a.dtype == np.int8 else dtypes.arithmetic(a.dtype)
    dot = functools.partial(jnp.matmul, preferred_element_type=into)
    return nn.relu(dot(a, b) + 1), dot(at.T, b)


def update(a: Array, b: Array, x: Array, y: Array) -> Array:
    return x + y * jnp.matmul(a, b, preferred_element_type=np.float32)


def grouped(x: Array, matrices: Array, cotangent: Array) -> Any:
    sizes = jnp.array([1, 0, 300, 128, 71])
    product, pull_back = zyxf.vjp(lambda a, b: lax.ragged_dot(a, b, sizes), jnp.sign(x), jnp.sign(matrices))
    return product, *pull_back(jnp.sign(cotangent))


def convolution(x: Array, kernel: Array) -> Array:
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))


def exchanges(x: Array, matrix: Array) -> Array:
    """Too much for one group, and every row needs the others, so on CUDA groups wait for each other."""
    return lax.fori_loop(0, 30, lambda _, x: (x @ matrix + x.max(0) + x.sum(0) + x[::-1]) % 7, x)


def recurrence(x: Array, matrix: Array) -> Array:
    """On CUDA, groups multiply their rows on the tensor cores, and several divide a large matrix."""
    return lax.fori_loop(0, 100, lambda _, x: (x @ matrix) % 7, x)


def _products(m: int, k: int, n: int, dtype: Any, precision: str = "default") -> CheckProgram:
    return CheckProgram(products, whole((m, k), (k, n), (k, m), dtype=dtype), precision=precision)


def _attention(width: int, dtype: Any, tolerance: float) -> CheckProgram:
    q, k, v, cotangent = whole(*[(1, 333, 2, width)] * 4, dtype=dtype)
    return CheckProgram(skeletons.attention, [q, k, (v / 8).astype(dtype), cotangent], tolerance, "default")


def for_any_device() -> dict[str, CheckProgram]:
    return {
        "large map and sums": CheckProgram(lambda x: (x * 2 + 1, x.sum(1), x.sum(0)), whole((2052, 2052))),
        "large sort": CheckProgram(jnp.argsort, whole((1_100_003,))),
        "large depthwise convolution": CheckProgram(
            skeletons.convolution, whole((8, 41, 43, 40), (5, 5, 1, 40))
        ),
        "large matmul": _products(2056, 264, 2072, np.float32, "highest"),
    }


def for_tensor_cores() -> dict[str, CheckProgram]:
    bfloat16 = ml_dtypes.bfloat16
    factors = whole((1000, 264), (264, 520), dtype=bfloat16)
    image_and_kernel = whole((8, 31, 33, 64), (3, 3, 64, 136), dtype=bfloat16)
    return {
        "small TF32 matmul": _products(70, 100, 90, np.float32),
        "small float16 matmul": _products(70, 100, 90, np.float16),
        "large TF32 matmul": _products(2056, 520, 2072, np.float32),
        "large bfloat16 matmul": _products(2056, 520, 2072, bfloat16),
        "small int8 matmul": _products(70, 100, 90, np.int8),
        "small float64 matmul": _products(70, 100, 90, np.float64),
        "large int8 matmul": _products(520, 536, 528, np.int8),
        "large float8 matmul": _products(2056, 520, 2072, ml_dtypes.float8_e4m3fn),
        "large float64 matmul": _products(2040, 264, 2024, np.float64),
        "thin bfloat16 matmul": _products(11, 4104, 1032, bfloat16),
        "grouped matmul": CheckProgram(grouped, whole((515, 72), (5, 72, 136), (515, 136), dtype=bfloat16)),
        "matmul with an update": CheckProgram(update, [*factors, *whole((1000, 520), (1000, 520))]),
        "bfloat16 convolution": CheckProgram(convolution, image_and_kernel, precision="default"),
        "TF32 convolution": CheckProgram(
            skeletons.convolution, whole((8, 31, 33, 64), (3, 3, 64, 72)), precision="default"
        ),
        "exchanges": CheckProgram(exchanges, whole((96, 120), (120, 120))),
        "recurrence": CheckProgram(recurrence, whole((660, 75), (75, 75)), precision="default"),
        "wide recurrence": CheckProgram(recurrence, whole((64, 256), (256, 256)), precision="default"),
        "TF32 attention": _attention(64, np.float32, 0.004),
        "bfloat16 attention": _attention(64, bfloat16, 0.02),
        "widest bfloat16 attention": _attention(256, bfloat16, 0.02),
        "wide float16 attention": _attention(128, np.float16, 0.004),
    }
