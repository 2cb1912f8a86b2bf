"""Write an RMS norm as a kernel of your own, give it a derivative, and let the compiler pick it.

The kernel is written once, and runs on CUDA, OpenCL and NumPy. A second kernel is its backward pass.
The same norm in `zyxf.numpy` checks both, and is then replaced by them in a program that names no kernel.

    python examples/custom_kernel.py
"""

import zyxf
import zyxf.numpy as jnp
from zyxf import Array, kernel, random

EPSILON = 1e-6


@kernel.define(results=lambda x, weight: x, groups=lambda x, weight: x.shape[0])
def norm_kernel(k, x, weight, y):
    """One group of work-items takes each row."""
    row, n = k.group, x.shape[1]
    squares = k.variable(0.0)
    for i in k.spread(n):
        squares += x[row, i] ** 2
    scale = k.rsqrt(k.group_sum(squares) / n + EPSILON)
    for i in k.spread(n):
        y[row, i] = x[row, i] * scale * weight[i]


@kernel.define(results=lambda x, weight, dy: (x, x), groups=lambda x, weight, dy: x.shape[0])
def backward_kernel(k, x, weight, dy, dx, dweight_rows):
    """Groups cannot add into one array, so each row gives its own share of the weight's gradient."""
    row, n = k.group, x.shape[1]
    squares, overlap = k.variable(0.0), k.variable(0.0)
    for i in k.spread(n):
        squares += x[row, i] ** 2
        overlap += x[row, i] * weight[i] * dy[row, i]
    scale = k.rsqrt(k.group_sum(squares) / n + EPSILON)
    pull = k.group_sum(overlap) / n * scale**2
    for i in k.spread(n):
        dx[row, i] = (dy[row, i] * weight[i] - x[row, i] * pull) * scale
        dweight_rows[row, i] = dy[row, i] * x[row, i] * scale


@zyxf.custom_vjp
def rms_norm(x: Array, weight: Array) -> Array:
    return norm_kernel(x, weight)


def forward(x: Array, weight: Array) -> tuple[Array, tuple[Array, Array]]:
    return norm_kernel(x, weight), (x, weight)


def backward(saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    dx, dweight_rows = backward_kernel(*saved, dy)
    return dx, dweight_rows.sum(axis=0)


rms_norm.defvjp(forward, backward)


def plain_rms_norm(x: Array, weight: Array) -> Array:
    return x / jnp.sqrt((x**2).mean(axis=-1, keepdims=True) + EPSILON) * weight


@zyxf.jit
def differences(x: Array, weight: Array, dy: Array) -> list[Array]:
    """Between the two norms: in the result, and in the gradient of each argument."""
    found = []
    for norm in (rms_norm, plain_rms_norm):
        y, pull_back = zyxf.vjp(norm, x, weight)
        found.append((y, *pull_back(dy)))
    return [jnp.abs(ours - plain).max() for ours, plain in zip(*found)]


def takes(x: Array, weight: Array) -> bool:
    return x.ndim == 2 and weight.shape == x.shape[1:] and x.dtype == weight.dtype == jnp.float32


@zyxf.jit
def step(x: Array, weight: Array, dy: Array) -> tuple[Array, ...]:
    y, pull_back = zyxf.vjp(plain_rms_norm, x, weight)
    return y, *pull_back(dy)


def main() -> None:
    x_key, weight_key, dy_key = random.split(random.key(0), 3)
    x, dy = random.normal(x_key, (16, 1000)), random.normal(dy_key, (16, 1000))
    weight = 1 + 0.1 * random.normal(weight_key, (1000,))
    names = ("the result", "x's gradient", "the weight's gradient")
    for name, difference in zip(names, differences(x, weight, dy)):
        print(f"largest difference in {name}: {difference:.1e}")
    with kernel.register(plain_rms_norm, rms_norm, (x, weight), where=takes):
        print("kernels of the plain step:", *(k.name for k in step.lower(x, weight, dy).compile().kernels))


if __name__ == "__main__":
    main()
