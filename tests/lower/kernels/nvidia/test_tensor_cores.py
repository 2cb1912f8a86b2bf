"""Products on the tensor cores. With no NVIDIA GPU, those that would run them end as "only compiled"."""

import dataclasses
import functools

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import A100, H100
from tests.lower.harness import graph_of, plan_of
from tests.lower.kernels.nvidia.tensor_cores import (
    UNITS,
    close_in_16_bits,
    compile_only,
    device_with,
    whole_numbers,
)
from tests.nn.attentions import ATTENTIONS, attention_arguments
from tests.support import sample
from zyxf import lax, nn
from zyxf.graph.evaluator import evaluate
from zyxf.graph.nodes import Graph, remove_dead_nodes
from zyxf.lower.analysis.primitives import ATTENTION_PASS
from zyxf.lower.kernels.nvidia import matmul_tma
from zyxf.lower.legalise.legaliser import legalise


@pytest.fixture(autouse=True)
def allow_tf32():
    with zyxf.default_matmul_precision("default"):
        yield


def check_on_tensor_cores(unit, program, *args, compare):
    """Compares with the evaluator where the instruction can run. Returns the kernels."""
    kernels = plan_of(
        program, *args, target=dataclasses.replace(H100, matrix_unit=UNITS[unit], compute_units=2)
    ).kernels
    assert not any(kernel.name.startswith("matmul_tiled") for kernel in kernels)
    device = zyxf.devices()[0]
    if device.backend != "numpy" and device.target.matrix_unit in (UNITS[unit], UNITS["wgmma"]):
        expected = zyxf.jit(program, backend="numpy")(*args)
        for actual, wanted in zip(zyxf.jit(program, device=device_with(unit))(*args), expected, strict=True):
            compare(np.asarray(actual).astype(np.float32), np.asarray(wanted).astype(np.float32))
    else:
        compile_only(kernels, unit)
    return kernels


check_products = functools.partial(check_on_tensor_cores, compare=np.testing.assert_array_equal)


SLOW = pytest.mark.slow
SIZES = [
    *[(256, 2048, 512), (200, 2051, 301), (384, 192, 256), (520, 72, 56), (601, 99, 523), (40, 9001, 33)],
    *[(17, 19, 23), (64, 256, 32), (70, 100, 90), (8, 1030, 520), (9, 20011, 7)],
]


@pytest.mark.parametrize("unit", ["wgmma", "mma"])
@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float32])
@pytest.mark.parametrize(
    "m, k, n", [size if size == SIZES[1] else pytest.param(*size, marks=pytest.mark.slow) for size in SIZES]
)
def test_every_transposition(unit, dtype, m, k, n):
    def program(a, b, at, bt, bias):
        dot = functools.partial(jnp.matmul, preferred_element_type=np.float32)
        return nn.relu(dot(a, b) + bias), dot(at.T, b), a @ bt.T, dot(at.T, bt.T)

    shapes = (m, k), (k, n), (k, m), (n, k), (n,)
    check_products(unit, program, *(whole_numbers(s, dtype, seed) for seed, s in enumerate(shapes)))


@pytest.mark.slow
@pytest.mark.parametrize("tile", matmul_tma.TILES, ids=str)
def test_every_tile_of_the_pipeline(tile, monkeypatch):
    """Each group goes round its ring many times, over several tiles, some of them ragged."""

    def program(a, b):
        dot = functools.partial(jnp.matmul, preferred_element_type=np.float32)
        wide, across = a.astype(np.float32), b.reshape(328, 600)
        return dot(a, b.T), dot(a.reshape(328, 648).T, across), dot(wide, b.T), dot(wide, across)

    monkeypatch.setattr(matmul_tma, "TILES", (tile,))
    arguments = whole_numbers((648, 328), np.float16, 0), whole_numbers((600, 328), np.float16, 1)
    kernels = check_products("wgmma", program, *arguments)
    assert sum(len(kernel.tensor_maps) for kernel in kernels) == 8


@pytest.mark.slow
@pytest.mark.parametrize("columns, n", [(256, 600), (208, 601), (192, 601), (144, 602)])
def test_other_warps_finish_a_tile(columns, n, monkeypatch):
    """The sums are small enough to be exact in float16."""

    def program(a, b, across, addend, bias):
        return a @ b.T + bias, a @ across * addend

    monkeypatch.setattr(matmul_tma, "TILES", ())
    monkeypatch.setattr(
        matmul_tma, "HANDING_TILES", tuple(t for t in matmul_tma.HANDING_TILES if t.columns == columns)
    )
    shapes = (648, 328), (n, 328), (328, n), (648, n), (n,)
    arguments = [np.sign(whole_numbers(shape, np.float16, seed)) for seed, shape in enumerate(shapes)]
    kernels = check_products("wgmma", program, *arguments)
    # An operand that lies across the depth needs a tile of whole lines.
    assert sum("sums_full" in kernel.definition for kernel in kernels) == 1 + (columns % 64 == 0)


@pytest.mark.parametrize(
    "dtype, n",
    [
        (np.float16, 264),
        *(pytest.param(*case, marks=SLOW) for case in [(np.float16, 301), (np.float32, 266)]),
    ],
)
def test_an_epilogue_that_reads_several_arrays_loads_them_early(dtype, n):
    def program(x, w, first, second, narrow, places):
        product = jnp.matmul(x, w, preferred_element_type=np.float32)
        return first + product * narrow, second - product + places[0][narrow.astype(np.int32)]

    shapes = (300, 136), (136, n), (300, n), (300, n), (300, n), (1, 20)
    kinds = dtype, dtype, np.float32, np.float32, np.float16, np.float32
    arguments = (whole_numbers(*pair, seed) for seed, pair in enumerate(zip(shapes, kinds)))
    product = check_products("wgmma", program, *arguments)[-1]
    assert product.tensor_maps and "early2" in product.definition and "early3" not in product.definition


def test_the_tma_follows_heads_slices_and_the_rows_of_a_scan():
    def program(heads, stack):
        merged = heads.swapaxes(1, 2).reshape(512, 128)
        products = lax.scan(lambda x, w: (-x, x @ w[8:-8, 64:]), merged, stack)[1]
        return products, merged.T @ merged[:, :72]

    arguments = whole_numbers((2, 2, 256, 64), np.float16, 0), whole_numbers((3, 144, 200), np.float16, 1)
    kernels = check_products("wgmma", program, *arguments)
    assert sum(len(kernel.tensor_maps) for kernel in kernels) == 4


@pytest.mark.parametrize("unit", ["wgmma", "mma"])
def test_float32_is_rounded_to_the_nearest_tf32_unless_the_precision_is_highest(unit):
    def program(x, identity):
        return x @ identity, x[:20, :32] @ identity[:32, :32], x.T[:, :128] @ identity

    x, identity = np.full((640, 128), 1 + 0.75 * 2**-10, np.float32), np.eye(128, dtype=np.float32)
    check_on_tensor_cores(
        unit,
        program,
        x,
        identity,
        compare=lambda actual, _: np.testing.assert_array_equal(actual, 1 + 2**-10),
    )
    with zyxf.default_matmul_precision("highest"):
        assert not any("tf32" in kernel.source for kernel in plan_of(program, x, identity).kernels)


@pytest.mark.parametrize("unit", ["wgmma", "mma"])
@pytest.mark.parametrize(
    "layout, image, kernel, stride, dtype",
    [
        (("NHWC", "HWIO", "NHWC"), (5, 17, 19, 24), (3, 3, 24, 40), 2, jnp.bfloat16),
        pytest.param(("NHWC", "HWIO", "NHWC"), (4, 32, 32, 3), (3, 3, 3, 64), 1, np.float16, marks=SLOW),
        pytest.param(("NHWC", "HWIO", "NHWC"), (4, 33, 39, 3), (7, 7, 3, 64), 2, jnp.bfloat16, marks=SLOW),
        pytest.param(("NCHW", "OIHW", "NCHW"), (3, 37, 20, 21), (41, 37, 4, 3), 2, np.float32, marks=SLOW),
    ],
)
def test_convolutions_and_both_gradients(unit, layout, image, kernel, stride, dtype):
    def program(x, w):
        convolve = functools.partial(lax.conv_general_dilated, padding="SAME", dimension_numbers=layout)
        y, pull_back = zyxf.vjp(lambda x, w: convolve(x, w, (stride, stride)), x, w)
        return y, *pull_back(jnp.sign(y))

    check_products(unit, program, whole_numbers(image, dtype, 0), whole_numbers(kernel, dtype, 1))


def test_a_float32_convolution_rounds_both_operands_for_wgmma():
    def program(x, w):
        return (lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")),)

    x, w = np.full((3, 15, 14, 36), 1 + 0.75 * 2**-10, np.float32), np.zeros((3, 3, 36, 36), np.float32)
    w[1, 1] = np.eye(36) * x[0, 0, 0]
    kernels = plan_of(program, x, w, target=dataclasses.replace(H100, compute_units=2)).kernels
    assert any(kernel.name.startswith("matmul_wgmma_tf32") for kernel in kernels)
    check_on_tensor_cores(
        "wgmma", program, x, w, compare=lambda y, _: np.testing.assert_array_equal(y, (1 + 2**-10) ** 2)
    )


@pytest.mark.parametrize("unit", ["wgmma", "mma"])
def test_batches_views_prologues_and_convolutions(unit):
    def program(q, k, image, kernel):
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k)
        convolved = lax.conv_general_dilated(
            image, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        return scores, (q[0, :, 0, 3:] + 1) @ k[1, ::-1, 2, :-3].T, convolved

    shapes = (2, 70, 3, 32), (2, 130, 3, 32), (3, 9, 10, 8), (3, 3, 8, 24)
    check_products(unit, program, *(whole_numbers(s, np.float16, seed) for seed, s in enumerate(shapes)))


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
def test_a_computed_operand_is_rounded_to_its_dtype_and_a_loaded_one_is_not_again(dtype):
    def program(x, identity):
        return (jnp.matmul(x / 7, identity, preferred_element_type=np.float32),)

    def padded(x, identity):
        return jnp.matmul(jnp.pad(x, ((1, 2), (0, 0))), identity, preferred_element_type=np.float32)

    x, identity = whole_numbers((20, 32), dtype, 0), np.eye(32, dtype=dtype)
    (kernel,) = check_products("mma", program, x, identity)
    assert kernel.name.startswith("matmul_mma_direct") and f"round_to_{x.dtype}" in kernel.definition
    (kernel,) = plan_of(padded, x, identity).kernels
    assert kernel.name.startswith("matmul_mma_direct") and "round_to" not in kernel.definition


def test_sizes_that_divide_no_tile_are_packed_for_asynchronous_copies():
    x, w = (zyxf.ShapeDtypeStruct(shape, jnp.bfloat16) for shape in ((1031, 769), (769, 50257)))
    *packing, product = plan_of(jnp.matmul, x, w).kernels
    assert len(packing) == 2 and len(product.tensor_maps) == 2


ATTENTION_CASES = [
    (name, *shape)
    if (name, shape[0]) == ("causal", 333)
    else pytest.param(name, *shape, marks=pytest.mark.slow)
    for name, shape in [
        ("causal", (333, 333, 64)),
        ("causal", (256, 256, 128)),
        ("plain", (40, 150, 32)),
        ("capped with a bias", (130, 70, 80)),
        ("blind rows at -1e9", (300, 300, 64)),
        ("blind rows at -inf", (300, 300, 19)),
        ("grouped heads", (100, 200, 64)),
        ("library", (260, 260, 96)),
        ("dropout", (256, 300, 64)),
        ("shared dropout", (200, 256, 128)),
        ("learned bias", (150, 140, 64)),
        ("causal", (200, 200, 256)),
    ]
]


@pytest.mark.parametrize("unit, dtype", [("wgmma", jnp.bfloat16), ("mma", jnp.bfloat16), ("mma", np.float32)])
@pytest.mark.parametrize("name, queries, keys, width", ATTENTION_CASES)
@pytest.mark.slow
def test_attention(unit, dtype, name, queries, keys, width):
    def program(q, k, v, cotangent):
        output, pull_back = zyxf.vjp(functools.partial(ATTENTIONS[name], zyxf), q, k, v)
        return output, *pull_back(cotangent)

    dtype = (
        np.float16 if (width, dtype) in ((80, jnp.bfloat16), (96, jnp.bfloat16), (256, np.float32)) else dtype
    )
    arguments = attention_arguments(queries, keys, width, dtype)
    kernels = check_on_tensor_cores(unit, program, *arguments, compare=close_in_16_bits)
    staged = [kernel.name for kernel in kernels if kernel.dynamic_local_bytes]
    # The queries of a group of heads are the rows of one matrix.
    rows = 2 * queries if name == "grouped heads" else queries
    has_tma = unit == "wgmma" and min(rows, keys) >= 128
    assert all(name.startswith("flash_attention") and ("_tma_" in name) == has_tma for name in staged)
    assert len(staged) == (4 if width > 128 else 2 if has_tma else 3)


@pytest.mark.parametrize(
    "earlier, fill, tiles",
    [
        (lambda scores, kept: jnp.tanh(scores / 8) * 8, -1e9, 2),
        (lambda scores, kept: jnp.where(kept, scores, -1e9), -np.inf, 2),
        (lambda scores, kept: jnp.where(kept, scores, -1e9), -1e9, 4),
        (lambda scores, kept: jnp.minimum(scores, jnp.where(kept, np.inf, -1e9)), -1e9, 4),
    ],
)
def test_attention_skips_no_tile_that_an_earlier_mask_can_give_weight(earlier, fill, tiles):
    """Under left padding, the first queries' scores are all -1e9, so they weigh every key equally."""

    def program(x, kept):
        return nn.softmax(jnp.where(jnp.tri(256, dtype=bool), earlier(x @ x.T, kept), fill)) @ x

    arguments = sample((256, 32)), np.arange(256) >= 10
    graph = legalise(graph_of(program, *arguments), A100)
    (ranges,) = (node.operands[0] for node in graph.nodes if node.primitive is ATTENTION_PASS)
    (table,) = evaluate(remove_dead_nodes(Graph(graph.inputs, graph.nodes, (ranges,))), arguments)
    assert table[0, :2].tolist() == [0, tiles]


def test_attention_stores_nothing_that_grows_with_the_square_of_the_length():
    x = zyxf.ShapeDtypeStruct((1, 32768, 4, 64), jnp.bfloat16)
    forward = functools.partial(ATTENTIONS["causal"], zyxf)
    for program in (forward, zyxf.grad(lambda *qkv: forward(*qkv).astype(np.float32).sum(), (0, 1, 2))):
        assert sum(plan_of(program, x, x, x).arenas) < 2**27


@SLOW
@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize(
    ("dtype", "m", "k", "n"),
    [("bfloat16", 1024, 256, 512), ("float16", 901, 75, 131), ("float32", 901, 136, 200)],
)
def test_grouped_matmuls_and_their_gradients(unit, dtype, m, k, n):
    """Groups are empty, short and long, and some rows are in none. Those rows' NaNs must reach nothing."""

    def program(x, w, sizes, cotangent):
        y, pull_back = zyxf.vjp(lambda x, w: lax.ragged_dot(x, w, sizes), x, w)
        return nn.relu(y), *pull_back(cotangent)

    sizes = np.int32([0, 1, 127, 128, 0, 0, 257, 300, 64, 3])
    x, w, cotangent = (
        jnp.sign(whole_numbers(shape, np.float32, seed)).astype(dtype)
        for seed, shape in enumerate([(m, k), (len(sizes), k, n), (m, n)])
    )
    x, cotangent = (rows.at[sizes.sum() :].set(np.nan) for rows in (x, cotangent))
    kernels = check_products(unit, program, x, w, sizes, cotangent)
    assert not any("gather" in kernel.name or "scatter" in kernel.name for kernel in kernels)


@pytest.mark.slow
def test_attention_copies_what_no_tensor_map_describes():
    """The cotangent of a sum is one number, broadcast."""

    def program(q, k, v):
        attention = functools.partial(ATTENTIONS["causal"], zyxf)
        return zyxf.grad(lambda *qkv: attention(*qkv).astype(np.float32).sum(), (0, 1, 2))(q, k[:, ::-1], v)

    arguments = attention_arguments(200, 200, 64, jnp.bfloat16)[:3]
    kernels = check_on_tensor_cores("wgmma", program, *arguments, compare=close_in_16_bits)
    assert any(kernel.name.startswith("copy") for kernel in kernels)


@pytest.mark.slow
def test_attentions_gradient_has_the_same_bits_on_every_run():
    """There are more tiles than compute units, and each query's gradient has terms from up to 16."""
    if zyxf.devices()[0].backend != "cuda":
        pytest.skip("Only CUDA adds to the queries' gradient in memory.")
    q, k, v, cotangent = attention_arguments(2048, 2048, 128, jnp.bfloat16)
    attention = functools.partial(zyxf.nn.dot_product_attention, is_causal=True)
    gradient = zyxf.jit(lambda q, k, v: zyxf.vjp(attention, q, k, v)[1](jnp.tile(cotangent, (4, 1, 1, 1))))
    arguments = [jnp.tile(x, (4, 1, 1, 1)) for x in (q, k, v)]
    runs = [np.asarray(gradient(*arguments)[0]).view(np.uint16).reshape(4, -1) for _ in range(5)]
    assert (np.stack(runs) == runs[0][0]).all()


def test_a_gated_mlps_gradient_has_only_matmuls():
    def program(cotangent, *arguments):
        return zyxf.vjp(lambda x, gate, up, down: nn.silu(x @ gate) * (x @ up) @ down, *arguments)[1](
            cotangent
        )

    arguments = [zyxf.ShapeDtypeStruct((4096, 4096), jnp.bfloat16)] * 5
    assert all(kernel.name.startswith("matmul") for kernel in plan_of(program, *arguments).kernels)
