"""Products of bytes, float64 and exact float32, on each generation of tensor cores."""

import dataclasses
import functools

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import A100, H100
from tests.lower.harness import plan_of
from tests.lower.kernels.nvidia.tensor_cores import UNITS, compile_only, device_with, whole_numbers
from zyxf import lax, nn
from zyxf.lower.kernels.nvidia import matmul_tma

E4M3, E5M2, SLOW = jnp.float8_e4m3fn, jnp.float8_e5m2, pytest.mark.slow
# A matrix unit and a compute capability. Hopper with mma alone is what NVIDIA's OpenCL makes of it.
CARDS = {
    "hopper": ("wgmma", (9, 0)),
    "hopper-mma": ("mma", (9, 0)),
    "ada": ("mma", (8, 9)),
    "ampere": ("mma", (8, 0)),
}
SUMS = {np.int8: np.int32, np.uint8: np.uint32, E4M3: np.float32, E5M2: np.float32}


@pytest.fixture(autouse=True)
def settings():
    with zyxf.default_matmul_precision("default"), zyxf.enable_x64(True):
        yield


def dot(a, b):
    """float32 is multiplied at the highest precision."""
    into = next((sums for dtype, sums in SUMS.items() if a.dtype == dtype), a.dtype)
    return jnp.matmul(
        a, b, preferred_element_type=into, precision="highest" if a.dtype == np.float32 else None
    )


def numbers(shape, dtype, seed):
    """They use more bits than any narrower format has, but their sums of products are exact."""
    generator = np.random.default_rng(seed)
    if dtype in (np.int8, np.uint8):
        return generator.integers(0, 256, shape).astype(dtype)
    if dtype in (np.float32, np.float64):
        bound = 2**13 if dtype == np.float32 else 2**26
        return (
            generator.integers(-bound, bound, shape) if seed % 2 else generator.integers(-1, 2, shape)
        ).astype(dtype)
    return whole_numbers(shape, dtype, seed)


def run_on(card, program, *args):
    """The results, or None where the kernels can only be compiled."""
    (unit, capability), device = CARDS[card], zyxf.devices()[0]
    target = dataclasses.replace(H100, matrix_unit=UNITS[unit], capability=capability, compute_units=2)
    kernels = plan_of(program, *args, target=target).kernels
    assert not any(kernel.name.startswith("matmul_tiled") for kernel in kernels)
    has_unit = device.backend != "numpy" and device.target.matrix_unit in (UNITS[unit], UNITS["wgmma"])
    if has_unit and device.target.capability >= capability:
        return zyxf.tree.map(np.asarray, zyxf.jit(program, device=device_with(unit, capability))(*args))
    compile_only(kernels, unit, capability)
    return None


def check(card, program, *args):
    if (results := run_on(card, program, *args)) is not None:
        for actual, wanted in zip(results, zyxf.jit(program, backend="numpy")(*args), strict=True):
            np.testing.assert_array_equal(actual.astype(np.float64), np.asarray(wanted).astype(np.float64))


def every_transposition(a, b, at, bt, bias):
    return nn.relu(dot(a, b) + bias), dot(at.T, b), dot(a, bt.T), dot(at.T, bt.T)


def check_transpositions(card, dtype, m, k, n):
    shapes = (m, k), (k, n), (k, m), (n, k)
    operands = [numbers(shape, dtype, seed) for seed, shape in enumerate(shapes)]
    check(card, every_transposition, *operands, whole_numbers((n,), SUMS.get(dtype, dtype), 4))


@SLOW
@pytest.mark.parametrize("m, k, n", [(250, 1100, 509), (17, 51, 23)])
@pytest.mark.parametrize(
    "card, dtype",
    [
        *[(card, dtype) for card in ("hopper", "ampere") for dtype in (np.int8, E4M3, np.float64)],
        ("hopper-mma", np.float64),
        ("ada", E4M3),
    ],
)
def test_every_transposition(card, dtype, m, k, n):
    check_transpositions(card, dtype, m, k, n)


@SLOW
@pytest.mark.parametrize(
    "card, dtype, m, k, n",
    [
        ("hopper", np.float32, 250, 1100, 509),
        ("hopper-mma", np.float32, 200, 300, 301),
        ("hopper", np.uint8, 40, 9001, 33),
        ("ampere", np.uint8, 9, 5003, 7),
        ("hopper", E5M2, 40, 9001, 33),
        ("hopper", np.float64, 120, 2001, 100),
    ],
)
def test_other_formats_and_long_contractions(card, dtype, m, k, n):
    check_transpositions(card, dtype, m, k, n)


@SLOW
@pytest.mark.parametrize("tile", [tile for tile in matmul_tma.TILES if tile.rows == 128], ids=str)
def test_every_tile_of_the_pipeline(tile, monkeypatch):
    def program(a, b, c, d):
        return dot(a, b), dot(c, d), dot(c, c.T)

    monkeypatch.setattr(matmul_tma, "TILES", (tile,))
    shapes = (400, 656), (656, 304)
    check(
        "hopper", program, *(numbers(s, dtype, i) for dtype in (np.int8, E4M3) for i, s in enumerate(shapes))
    )


@pytest.mark.parametrize("card", ["hopper", pytest.param("ampere", marks=SLOW)])
def test_integer_sums_wrap_around(card):
    def program(a, b):
        return a @ b, dot(a, b), dot(a[:8], b[:, :8])

    a, b = np.full((24, 140_000), -128, np.int8), np.full((140_000, 32), -127, np.int8)
    a[:, :5] = numbers((24, 5), np.int8, 0)
    check(card, program, a, b)


@SLOW
@pytest.mark.parametrize("dtype", [np.int8, E4M3, np.float64])
@pytest.mark.parametrize("card", ["hopper", "ampere"])
def test_batches_and_convolutions(card, dtype):
    def program(q, k, image, kernel):
        layout, into = ("NHWC", "HWIO", "NHWC"), SUMS.get(dtype, dtype)
        return dot(q.swapaxes(1, 2), k.transpose(0, 2, 3, 1)), lax.conv_general_dilated(
            image, kernel, (1, 1), "SAME", dimension_numbers=layout, preferred_element_type=into
        )

    shapes = (2, 170, 3, 48), (2, 130, 3, 48), (5, 17, 19, 24), (3, 3, 24, 40)
    check(card, program, *(numbers(shape, dtype, seed) for seed, shape in enumerate(shapes)))


@SLOW
@pytest.mark.parametrize("precision, error", [("default", 2**-10), ("highest", 2**-16)])
@pytest.mark.parametrize("card", ["hopper", "ada"])
def test_a_long_sum_of_float8_products_keeps_its_small_terms(card, precision, error):
    """Left to itself, the instruction drops what is under 2**-13 of the sum so far, and loses 3% of these."""
    generator = np.random.default_rng(0)
    a, b = (generator.random(shape).astype(E4M3) for shape in ((256, 4096), (4096, 256)))
    program = functools.partial(jnp.matmul, preferred_element_type=np.float32, precision=precision)
    if (result := run_on(card, program, a, b)) is not None:
        np.testing.assert_allclose(result, a.astype(np.float64) @ b.astype(np.float64), rtol=error)


@pytest.mark.parametrize(
    "capability, dtype, instruction",
    [
        ((8, 0), np.float64, "m8n8k4.row.col.f64"),
        ((8, 6), np.float64, None),
        ((12, 0), np.float64, None),
        ((10, 0), np.float64, "m16n8k8.row.col.f64"),
        ((8, 0), np.float32, None),
        ((8, 6), E4M3, "f32.bf16.bf16"),
        ((8, 9), E4M3, "f32.e4m3.e4m3"),
        ((9, 0), E4M3, "f32.bf16.bf16"),
        ((12, 0), np.int8, "s32.s8.s8"),
    ],
)
def test_a_card_gets_only_the_instructions_that_are_fast_on_it(capability, dtype, instruction):
    x = zyxf.ShapeDtypeStruct((4096, 4096), dtype)
    product = plan_of(dot, x, x, target=dataclasses.replace(A100, capability=capability)).kernels[-1]
    assert instruction in product.definition if instruction else product.name.startswith("matmul_tiled")
