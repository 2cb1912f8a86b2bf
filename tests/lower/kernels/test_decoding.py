"""Thin products, and the attention of a few queries: the kernels of a language model's step."""

import functools

import ml_dtypes
import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import kernel_devices
from tests.lower.harness import check_kernels, plan_of
from tests.support import assert_close
from zyxf import nn
from zyxf.core.packed import PackedArray
from zyxf.graph.quantised import FORMATS

BFLOAT16 = ml_dtypes.bfloat16
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


def normal(*shapes, dtype=np.float32, scale=1):
    random = np.random.default_rng(0)
    return [(random.standard_normal(shape, np.float32) * scale).astype(dtype) for shape in shapes]


def kinds(names, word):
    return sum(word in name for name in names)


def normed(x, gain):
    centred = x - x.mean(-1, keepdims=True)
    return centred * zyxf.lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * gain


def projections(x, gain, matrices, is_transposed):
    h = normed(x.astype(np.float32), gain).astype(x.dtype)
    return [h @ (matrix.T if is_transposed else matrix) for matrix in matrices]


def gated(x, gate, up, is_transposed):
    gate, up = (x @ (matrix.T if is_transposed else matrix) for matrix in (gate, up))
    return nn.silu(gate) * up


def matrices(k, widths, is_transposed, dtype):
    return normal(*((n, k) if is_transposed else (k, n) for n in widths), dtype=dtype, scale=k**-0.5)


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(
    ("m", "k", "widths", "dtype", "stored"),
    [
        (1, 1032, (136, 72, 72), np.float32, BFLOAT16),
        slow(1, 2311, (67, 69, 71), np.float32, np.float32),
        slow(3, 1028, (1028, 1100), np.float32, np.float32),
        slow(5, 4104, (1032,), np.float16, np.float16),
        slow(16, 1024, (1024, 1088), BFLOAT16, BFLOAT16),
        slow(11, 1031, (1033,), BFLOAT16, BFLOAT16),
        slow(13, 1024, (4099, 1029), BFLOAT16, BFLOAT16),
    ],
)
def test_products_of_the_same_rows_share_a_kernel(m, k, widths, dtype, stored, is_transposed):
    program = functools.partial(projections, is_transposed=is_transposed)
    arguments = *normal((m, k), dtype=dtype), *normal((k,)), matrices(k, widths, is_transposed, stored)
    check_kernels(program, *arguments, tolerance=2e-5 if dtype is np.float32 else 0.03)
    names = [kernel.name for kernel in plan_of(program, *arguments).kernels]
    assert kinds(names, "_thin") == 1
    assert kinds(names, "row_reduce") == (m > 1)


@pytest.mark.parametrize(
    ("m", "k", "n", "dtype", "is_transposed"),
    [
        (1, 520, 130, np.float32, True),
        slow(9, 1032, 1048, BFLOAT16, False),
        slow(8, 1024, 1030, np.float16, True),
    ],
)
def test_a_gated_layer_is_one_kernel(m, k, n, dtype, is_transposed):
    program = functools.partial(gated, is_transposed=is_transposed)
    arguments = *normal((m, k), dtype=dtype), *matrices(k, (n, n), is_transposed, dtype)
    check_kernels(program, *arguments, tolerance=2e-5 if dtype is np.float32 else 0.03)
    assert len(plan_of(program, *arguments).kernels) == 1


def test_a_matrix_that_needs_an_earlier_product_waits_for_it():
    def program(x, first, second):
        y = x @ first
        return y, x @ (jnp.cumsum(y.T * second, 0))

    check_kernels(program, *normal((1, 256)), *matrices(256, (256, 256), False, np.float32), tolerance=1e-4)


@pytest.mark.parametrize("is_transposed", [True, slow(False)])
@pytest.mark.parametrize("name", ["Q4_K", *(slow(name) for name in FORMATS if name != "Q4_K")])
def test_quantised_matrices_are_decoded_exactly(name, is_transposed):
    format = FORMATS[name]
    blocks = np.random.default_rng(0).integers(0, 256, (2**17 // format.block, format.block_bytes), np.uint8)
    scales = np.float16([0.0123, 0.0457][: 1 + format.has_floor]).view(np.uint8)
    blocks[:, format.scale_start : format.scale_start + scales.size] = scales
    decoded = PackedArray(format, (256, 512), blocks)._read()
    decoded = decoded.T if is_transposed else decoded
    for device in kernel_devices():
        product = zyxf.jit(lambda x, w: x @ (w.T if is_transposed else w), device=device)
        for depth in (0, 13, 255):
            x = np.eye(1, len(decoded), depth, np.float32)
            assert_close(product(x, PackedArray(format, (256, 512), blocks))[0], decoded[depth], 0)


def attend(q, k, v, lengths):
    return nn.dot_product_attention(q, k, v, key_value_seq_lengths=lengths)


@pytest.mark.parametrize(
    ("queries", "heads", "key_heads", "features", "dtype"),
    [
        (1, 8, 2, 32, np.float32),
        slow(1, 8, 2, 128, BFLOAT16),
        slow(3, 6, 2, 20, np.float32),
        slow(1, 11, 1, 256, np.float16),
        slow(1, 2, 2, 72, np.float32),
    ],
)
def test_a_few_queries_split_the_keys(queries, heads, key_heads, features, dtype):
    """A sequence with no key spreads its weight over all of them."""
    q, k, v = normal((4, queries, heads, features), *[(4, 601, key_heads, features)] * 2, dtype=dtype)
    names = check_kernels(
        attend, q, k, v, np.int32([601, 1, 0, 300]), tolerance=1e-5 if dtype is np.float32 else 0.01
    )
    assert kinds(names, "attention_chunks")


def by_hand(q, k, v, mask, bias):
    scores = jnp.tanh(jnp.einsum("hqd,hkd->hqk", q, k) / 8) * 8 + bias
    return nn.softmax(jnp.where(mask, scores, -np.inf)) @ v


@pytest.mark.slow
def test_windows_gaps_and_biases_keep_their_meaning():
    key = np.arange(1300)
    mask = np.stack([(key >= 700) & (key < 703), (key < 5) | (key > 1290), key < 0, key % 7 == 0])
    for rows in (mask, mask[:1]):
        q, k, v, bias = normal((2, len(rows), 16), (2, 1300, 16), (2, 1300, 24), (2, 1, 1300))
        assert kinds(check_kernels(by_hand, q, k, v, rows, bias, tolerance=1e-5), "attention_chunks")


@pytest.mark.slow
def test_the_gradient_uses_the_merged_statistics():
    program = zyxf.value_and_grad(lambda *qkv: (attend(*qkv, np.int32([290])) ** 2).sum(), (0, 1, 2))
    assert kinds(
        check_kernels(program, *normal((1, 2, 4, 16), *[(1, 300, 2, 16)] * 2), tolerance=1e-5), "chunks"
    )


@pytest.mark.slow
def test_one_plan_serves_caches_of_any_length():
    for device in kernel_devices():
        dynamic = zyxf.jit(
            attend, device=device, dynamic_axes=({0: "b"}, *[{0: "b", 1: "keys"}] * 2, {0: "b"})
        )
        for batch, keys in ((2, 700), (1, 1), (3, 257)):
            arguments = (
                *normal((batch, 1, 4, 16), *[(batch, keys, 2, 16)] * 2),
                np.full(batch, keys - keys // 9),
            )
            assert_close(dynamic(*arguments), attend(*arguments), 1e-5)


def test_two_updates_share_a_launch_unless_one_reads_the_other():
    def apart(keys, values, row, at):
        return keys.at[at].set(row), values.at[at].set(2 * row)

    def swapped(keys, values, row, at):
        return keys.at[at].set(values[at + 1] + row), values.at[at + 1].set(keys[at])

    arguments = *normal((9, 40), (9, 40), (40,)), np.int32(3)
    assert len(plan_of(apart, *arguments, donated=(0, 1)).steps) == 1
    for program in (apart, swapped):
        for device in kernel_devices():
            given = zyxf.device_put(arguments, device)
            actual = zyxf.jit(program, donate_argnums=(0, 1))(*given)
            assert_close(actual, program(*zyxf.device_put(arguments)), 0)


def test_dropout_keeps_a_few_queries_from_splitting_the_keys():
    def program(q, k, v, kept):
        return jnp.where(kept, nn.softmax(q @ k.mT) * 2, 0) @ v

    arguments = *normal((2, 1, 16), (2, 300, 16), (2, 300, 16)), np.ones((2, 1, 300), bool)
    assert not kinds([kernel.name for kernel in plan_of(program, *arguments).kernels], "attention_chunks")
