"""Small programs that between them use every skeleton but the tensor cores', at sizes with ragged edges."""

import functools
from typing import Any

import ml_dtypes
import numpy as np

import zyxf
import zyxf.numpy as jnp
from zyxf import Array, lax, nn
from zyxf.check.program import CheckProgram, whole
from zyxf.core import ops


def maps(x: Array, y: Array, half: Array) -> Any:
    return jnp.pad(x * 2, ((1, 2), (3, 1))), y[::-1] + 1, half * 2, jnp.concatenate([y, -y[:5]])


def reductions(x: Array, long: Array, tall: Array) -> Any:
    return x.sum(1), x.max(0), x.argmin(1), long - long.sum(1, keepdims=True), long.max(1), tall.sum(0)


def products(a: Array, b: Array, at: Array, bt: Array) -> Any:
    return nn.relu(a @ b + 1), at.T @ bt.T


def attention(q: Array, k: Array, v: Array, cotangent: Array) -> Any:
    output, pull_back = zyxf.vjp(functools.partial(nn.dot_product_attention, is_causal=True), q / 8, k / 8, v)
    return output, *pull_back(cotangent / 8)


def decoding(q: Array, k: Array, v: Array) -> Array:
    return nn.dot_product_attention(q / 8, k / 8, v, key_value_seq_lengths=jnp.array([299, 70]))


def thin_products(x: Array, a: Array, b: Array, c: Array) -> Any:
    """One row's products have its sum as a prologue, and two of them share an epilogue."""
    centred = x[:1] - x[:1].sum() % 3
    return jnp.maximum(centred @ a.T, centred @ b.T), x @ c


def recurrence(a: Array, b: Array) -> Any:
    return lax.associative_scan(lambda x, y: (x[0] * y[0], x[1] * y[0] + y[1]), (jnp.sign(a), b))


def scatters(x: Array, values: Array, indices: Array) -> Any:
    few = x.at[indices[:5]].add(values[:5])
    sparse = jnp.tile(x, (600, 1)).at[indices // 4].add(values)[:9]
    return x.at[indices].add(values), x.at[indices].set(values), x[indices * 1000], few, sparse


def segments(terms: Array, lengths: Array) -> Any:
    bounds = jnp.cumsum(lengths.astype(np.int32) ** 4 // 16)
    return ops.segment_sum(bounds, terms), ops.segment_sum(bounds, terms[:, 0])


def selections(x: Array) -> Any:
    return lax.top_k(x, 5), jnp.median(x, 1)


def counts(x: Array) -> Any:
    """Tables in local memory, one for each row, and one that is too large for that."""
    rows = zyxf.vmap(functools.partial(jnp.bincount, length=7))(x)
    return rows, jnp.bincount(x.ravel(), length=7), jnp.zeros(20_000, x.dtype).at[x * 1001].min(-x)


def convolution(x: Array, kernel: Array) -> Any:
    def convolve(x: Array, kernel: Array) -> Array:
        layout, groups = ("NHWC", "HWIO", "NHWC"), x.shape[3] // kernel.shape[2]
        return lax.conv_general_dilated(x, kernel, (2, 1), "SAME", None, None, layout, groups)

    output, pull_back = zyxf.vjp(convolve, x, kernel)
    return output, *pull_back(output % 3)


def fourier(x: Array) -> Any:
    spectrum = jnp.fft.rfft2(x, norm="ortho")
    return spectrum.real, spectrum.imag


def factorisations(a: Array) -> Any:
    a = a / 64 + 2 * jnp.eye(a.shape[-1])
    factor = jnp.linalg.cholesky(a)
    return factor, lax.linalg.lu(a[:, ::-1]), jnp.linalg.qr(a), lax.linalg.triangular_solve(factor.mT, a)


def panels(a: Array) -> Any:
    a = a / 64 + 2 * jnp.eye(*a.shape[1:])
    return lax.linalg.lu(a[:, ::-1]), jnp.linalg.qr(a, "raw")


def spectra(a: Array) -> Any:
    """Products that do not depend on the vectors' signs."""
    (w, v), (u, s, vh) = jnp.linalg.eigh(a), jnp.linalg.svd(a)
    return w, v * w[:, None] @ v.mT, s, u * s[:, None] @ vh


def loops(xs: Array, square: Array) -> Any:
    lanes = lax.scan(lambda carry, x: (jnp.maximum(carry, x) - 1, carry), xs[0], xs)
    return lanes, lax.scan(lambda carry, _: (carry.T % 7 + carry.sum(0), carry[0]), square, length=3)


def choices(square: Array) -> Any:
    """The data decide how many steps there are, and what each does."""

    def step(x: Array) -> Array:
        branches = [lambda x: x.T + 2, lambda x: x + x.max(0) % 2 + 1, lambda x: x[::-1] + 3]
        return lax.switch(x.sum().astype(np.int32) % 3, branches, x)

    def stepped(x: Array) -> Array:
        """No group can run a cumulative product, so the plan makes this loop's choices."""
        return step(x) + jnp.cumprod(jnp.where(x < 0, -1.0, 1.0), 1) * (x < 0)

    return [lax.while_loop(lambda x: x.min() < 0, body, square) for body in (step, stepped)]


def lanes(states: Array, matrix: Array, limits: Array) -> Any:
    """Lanes that stop at different steps, and lanes that add to one table."""

    def repeat(x: Array, limit: Array) -> Any:
        return lax.while_loop(lambda c: c[0] < limit, lambda c: (c[0] + 1, (c[1] @ matrix) % 7), (0, x))

    def count(carry: Any, _: None) -> Any:
        x, table = carry
        return (x[:, ::-1] + 1, table.at[x.sum(1).astype(np.int32) % 5].add(x.astype(np.int32))), None

    return zyxf.vmap(repeat)(states, limits % 4), lax.scan(
        count, (states, matrix[:5].astype(np.int32)), length=3
    )


def halvings(x: Array) -> Any:
    """Each element has a while loop of its own, which a work-item runs."""
    return zyxf.vmap(
        lambda x: lax.while_loop(lambda c: c[1] > 1, lambda c: (c[0] + 1, c[1] / 2), (0, x * 99))
    )(x)


PROGRAMS = {
    "map": CheckProgram(lambda x, row: x[:, ::-1] * row + 1, whole((37, 61), (61,))),
    "horizontal fusion": CheckProgram(maps, [*whole((9, 31), (1031,)), *whole((77,), dtype=np.float16)]),
    "while loops": CheckProgram(halvings, whole((67,))),
    "transpose": CheckProgram(lambda x, y: x.T + y, whole((67, 131), (131, 67))),
    "reduce": CheckProgram(reductions, whole((33, 77), (3, 4099), (1031, 12))),
    "split reduce": CheckProgram(lambda x: x.sum(), whole((300007,))),
    "softmax": CheckProgram(lambda x: (nn.softmax(x), x.var(0)), whole((21, 300)), 1e-5),
    # With few compute units, one kernel does both.
    "rows and columns": CheckProgram(lambda x: (x.sum(1), x.max(0)), whole((421, 641))),
    "matmul": CheckProgram(products, whole((67, 35), (35, 69), (35, 67), (69, 35))),
    "wide matmul": CheckProgram(lambda a, b: a @ b, whole((260, 20), (20, 516))),
    "int8 matmul": CheckProgram(lambda a, b: a @ b, whole((20, 70), (70, 36), dtype=np.int8)),
    "float8 matmul": CheckProgram(
        lambda a, b: jnp.matmul(a, b, preferred_element_type=np.float32),
        whole((20, 70), (70, 36), dtype=ml_dtypes.float8_e4m3fn),
    ),
    "deep matmul": CheckProgram(lambda a, b: a @ b, whole((20, 1031), (1031, 12))),
    "attention": CheckProgram(attention, whole(*[(1, 70, 1, 20)] * 4), 1e-5),
    "wide attention": CheckProgram(attention, whole(*[(1, 64, 1, 128)] * 4), 1e-5),
    "decoding": CheckProgram(decoding, whole((2, 1, 3, 20), *[(2, 301, 1, 20)] * 2), 1e-5),
    "thin matmuls": CheckProgram(thin_products, whole((3, 516), (131, 516), (131, 516), (516, 131))),
    "associative scan": CheckProgram(recurrence, whole((99, 21), (99, 21))),
    "long cumulative": CheckProgram(lambda x: jnp.cumsum(x, 1), whole((2, 20_004))),
    "cumulative": CheckProgram(
        lambda x, y: (jnp.cumsum(x, 1), lax.cummax(y, 0)), whole((2, 2500), (19, 300))
    ),
    "compaction": CheckProgram(lambda x: jnp.nonzero(x > 5, size=15_000), whole((65_599,))),
    "sort": CheckProgram(lambda x, y: (jnp.argsort(x), jnp.sort(y)), whole((1, 4500), (5, 33))),
    # With few compute units, a GPU sorts these by radix.
    "long sort": CheckProgram(jnp.sort, whole((2, 8300), dtype=np.float16)),
    "selection": CheckProgram(selections, whole((2, 4500))),
    "histogram": CheckProgram(counts, whole((3, 1667), dtype=np.int32)),
    "scatter": CheckProgram(scatters, [*whole((7, 9), (300, 9)), *whole((300,), dtype=np.int32)]),
    "segment sum": CheckProgram(segments, whole((2100, 20), (19,))),
    "convolution": CheckProgram(convolution, whole((2, 9, 11, 8), (3, 3, 8, 20))),
    "depthwise convolution": CheckProgram(convolution, whole((4, 17, 19, 16), (3, 3, 1, 16))),
    "fft": CheckProgram(fourier, whole((21, 160)), 2e-5),
    "fft of prime lengths": CheckProgram(fourier, whole((37, 41)), 2e-5),
    "small matrices": CheckProgram(factorisations, whole((19, 7, 7)), 1e-5),
    "panels": CheckProgram(panels, whole((2, 421, 40)), 1e-5),
    "Jacobi's rotations": CheckProgram(spectra, whole((67, 5, 5)), 1e-4),
    "loops": CheckProgram(loops, whole((12, 301), (40, 40))),
    "lanes": CheckProgram(lanes, whole((6, 70), (70, 70), (6,))),
    "choices": CheckProgram(choices, whole((24, 24))),
}
