"""Each template against the evaluator, at sizes that fill its tiles and at sizes that do not."""

import functools

import ml_dtypes
import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import SMALL_GPU, kernel_devices
from tests.lower.harness import check_kernels, compile_cuda, graph_of, plan_of
from tests.support import assert_close, sample
from zyxf import lax, nn
from zyxf.graph import dims

bfloat16 = ml_dtypes.bfloat16
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


def whole_numbers(shape, dtype=np.float32, seed=0):
    """Sums and products of these are exact in any order."""
    return sample(shape, np.int8, seed).astype(dtype)


@pytest.mark.parametrize(
    "shape", [(), (0,), (3, 0, 2), (1,), (7,), (64, 128), (101, 103), (2, 3, 1, 5, 2, 7)]
)
def test_maps(shape):
    def program(x, y, row):
        return nn.gelu(x * y + 1), x + row, jnp.flip(x) * 2, (x > y).astype(np.int8), x.astype(bfloat16), x.T

    check_kernels(program, sample(shape), sample(shape, seed=1), sample(shape[-1:], seed=2))


@pytest.mark.parametrize("rows, columns", [(48, 64), (37, 61)])
def test_movement(rows, columns):
    def program(x):
        return {
            "slice": x[3:-1:2, 1::3] + 1,
            "aligned pad": jnp.pad(x * 2, ((1, 2), (8, 8)), constant_values=7),
            "pad": jnp.pad(jnp.exp(x), ((1, 2), (3, 1))),
            "interior": lax.pad(x, x[0, 0], ((-1, 2, 1), (2, -3, 2))),
            "concatenate": jnp.concatenate([x, -x[:, :5], x[::-1]], 1),
            "stack": jnp.stack([x, x + 1, x * x], -1),
            "stencil": x[1:-1, 2:] + x[1:-1, :-2] + x[2:, 1:-1] + x[:-2, 1:-1],
            "roll": jnp.roll(x, (3, -5), (0, 1)),
            "reshape": x.T.reshape(rows, columns)[1:].T.reshape(-1),
            "triangle": jnp.tril(x, 2),
        }

    check_kernels(program, sample((rows, columns)))


@pytest.mark.parametrize("shape", [(256, 320), (67, 131), (3, 33, 5, 47)])
def test_transposes(shape):
    def program(x, y, small):
        return jnp.swapaxes(x, 1 if x.ndim > 2 else 0, -1) + 1, x.T + y.T * small.T, x.T.reshape(-1)

    names = check_kernels(program, sample(shape), sample(shape, seed=1), sample(shape, np.int8))
    assert any(name.startswith("transpose") for name in names) or not names


@pytest.mark.parametrize(
    "shape", [(5, 3), (64, 10), (33, 128), (7, 1031), (130, 4096), slow((3, 20011)), slow((4099, 67))]
)
def test_reductions(shape):
    def program(x, counts):
        return {
            "rows": (counts.sum(1), x.max(1), x.argmin(1)),
            "columns": (counts.sum(0), x.min(0), (x > 2).any(0)),
            "all": (counts.sum(), (x < 9).all()),
            "transposed": (counts.T * 2).sum(1),
            "softmax": nn.softmax(x),
            "columns twice": x.var(0),
        }

    check_kernels(program, sample(shape), whole_numbers(shape))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int64, np.float16, bfloat16, np.float64])
def test_reductions_of_each_width(dtype):
    def program(x):
        return (
            lax.reduce_sum(x, (0, 2)),
            x.max(1),
            lax.reduce_sum(x, (2,)),
            lax.cumsum(x, 2),
            x - x.min(2, keepdims=True),
        )

    with zyxf.enable_x64():
        check_kernels(program, whole_numbers((6, 40, 72), dtype))


def test_reductions_keep_nan_and_handle_empty_axes():
    x = sample((40, 300))
    x[3, 17], x[5, 299], x[7, 0] = np.nan, np.inf, -np.inf
    check_kernels(
        lambda x: (x.max(1), x.min(0), x.argmax(1), x[:, :0].sum(1), x[:0].prod(0), x[:0].sum(1)), x
    )


@pytest.mark.parametrize("shape, axis", [((2**22 + 3,), 0), ((2**20, 4), 0), ((16, 2**18), 1)])
def test_long_sums_are_as_accurate_as_pairwise_ones(shape, axis):
    # Adding these one by one in float32 is wrong in the third digit.
    check_kernels(lambda x: x.sum(axis), np.full(shape, 0.1, np.float32), tolerance=1e-6)


@pytest.mark.slow
def test_layer_norm_and_its_gradient():
    def layer_norm(x, gain, bias):
        centred = x - x.mean(-1, keepdims=True)
        return centred / jnp.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * gain + bias

    def program(x, gain, bias, cotangent):
        result, pull_back = zyxf.vjp(layer_norm, x, gain, bias)
        return result, pull_back(cotangent)

    for shape in [(4, 9, 256), (31, 77)]:
        check_kernels(
            program, sample(shape), sample(shape[-1:], seed=1), sample(shape[-1:]), sample(shape, seed=2)
        )


@pytest.mark.parametrize("shape", [(5, 9), (3, 700), (2, 9001), (1031, 3), (4, 70, 300)])
def test_cumulative(shape):
    def program(x):
        return (
            jnp.cumsum(x * 2, -1),
            jnp.cumsum(x, 0),
            lax.cummax(x, 1, reverse=True),
            jnp.cumprod(x % 2 * 2 - 1, 1),
        )

    check_kernels(program, whole_numbers(shape))


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(1, 2), (70, 5), (3, 33), (2, 2048), (2, 9973), (1, 40000)])
def test_sorts_are_stable(shape):
    x = whole_numbers(shape)
    x.flat[:: max(x.size // 3, 1)] = np.nan
    check_kernels(lambda x: (jnp.argsort(x), jnp.sort(x.astype(np.int8), 0), lax.top_k(x, 2)), x)


@pytest.mark.slow
def test_sort_of_wide_keys():
    with zyxf.enable_x64():
        check_kernels(lambda x: jnp.argsort(x, descending=True), sample((3, 5000), np.float64))


@pytest.mark.parametrize("index_dtype", [np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64])
@pytest.mark.slow
def test_wild_indices_stay_in_bounds(index_dtype):
    limits = np.iinfo(index_dtype)
    indices = np.array([0, 3, 127, limits.max, limits.min, limits.max - 1, 3] * 20, index_dtype)

    def program(x, i):
        return (
            x[i],
            x.T[i[:7], i[7:14]],
            x.at[i].add(1.0),
            x.at[i[:7]].set(x[:7] + 1),
            x.at[i[3], 2:9].multiply(2.0),
        )

    with zyxf.enable_x64():
        check_kernels(program, whole_numbers((200, 24)), indices)


@pytest.mark.parametrize("count, places", [(10, 4), (1000, 3), slow(5003, 700), slow(70000, 1)])
@pytest.mark.slow
def test_scatters_with_repeats(count, places):
    indices = np.random.default_rng(0).integers(-1, places + 1, (2, count)).astype(np.int32)

    def program(x, values, i, j):
        return {
            "add": x[:, 0].at[i].add(values[:, 0]),
            "rows": x.at[i].add(values),
            "last wins": x.at[i].set(values),
            "two axes": x.at[i, j].max(values[:, 1]),
            "gradient": zyxf.grad(lambda x: (x[i] * values).sum())(x),
        }

    check_kernels(program, whole_numbers((places, 9)), whole_numbers((count, 9), seed=1), *indices)


@pytest.mark.parametrize(
    "m, k, n",
    [
        (128, 64, 256),
        (131, 67, 137),
        (48, 40, 100),
        (7, 5, 9),
        (13, 300, 37),
        (20, 5003, 12),
        (1, 33, 50),
        (50, 3, 1),
    ],
)
@pytest.mark.slow
def test_matmuls(m, k, n):
    def program(a, b, at, bt, bias):
        return nn.relu(a @ b + bias), at.T @ bt.T, (a + 1) @ bt.T, at.T @ b + (a @ b) * 2

    shapes = (m, k), (k, n), (k, m), (n, k), (n,)
    check_kernels(
        program, *(whole_numbers(shape, seed=seed) for seed, shape in enumerate(shapes)), tolerance=0
    )


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.int64, np.float16, bfloat16, np.float64])
def test_batched_matmuls_of_each_width(dtype):
    with zyxf.enable_x64():
        q, k = whole_numbers((2, 35, 3, 16), dtype), whole_numbers((2, 44, 3, 16), dtype, seed=1)
        check_kernels(lambda q, k: jnp.einsum("bqhd,bkhd->bhqk", q, k), q, k, tolerance=0)


def test_a_prologue_does_not_leak_into_the_edge_of_a_tile():
    # Padding that went through 1 / x would be infinite.
    check_kernels(lambda a, b: (1 / a) @ (1 / b), sample((19, 21)) ** 2 + 1, sample((21, 23)) ** 2 + 1)


@pytest.mark.slow
def test_300_arguments():
    arrays = [whole_numbers((40,), seed=seed) for seed in range(300)]
    check_kernels(lambda *xs: (sum(xs), jnp.stack(xs), [x + xs[0] for x in xs]), *arrays)


@pytest.mark.slow
def test_a_chain_of_10000_ops():
    def chain(x):
        for step in range(5000):
            x = x * 3 + step % 5
        return x

    check_kernels(chain, sample((11,), np.uint32))


@pytest.mark.parametrize("device", range(2))
@pytest.mark.slow
def test_one_plan_serves_every_size(device):
    def program(x, w, labels):
        logits = jnp.tanh(x @ w + 1)
        counts = jnp.zeros(5).at[labels].add(logits[:, 0] > 0)
        return (
            nn.softmax(logits),
            x.mean(0),
            x.T @ logits,
            x.sum(),
            jnp.cumsum(labels),
            jnp.argsort(labels),
            counts,
            x.T * 2,
        )

    n = zyxf.graph.dims.named("n")
    shapes = (
        zyxf.ShapeDtypeStruct((n, 24), np.float32),
        sample((24, 10)),
        zyxf.ShapeDtypeStruct((n,), np.int32),
    )
    compiled = zyxf.jit(program, device=kernel_devices()[-device]).lower(*shapes).compile()
    for size in (1, 7, 64, 1031, 9000):
        args = (
            whole_numbers((size, 24)) / 16,
            sample((24, 10)),
            sample((size,), np.uint8).astype(np.int32) % 5,
        )
        expected = zyxf.jit(program, backend="numpy")(*args)
        for actual, wanted in zip(compiled(*args), expected, strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=1e-5 * size**0.5)


@pytest.mark.parametrize("multiple", [1, pytest.param(256, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_rows_of_any_length_meet_exactly_one_kernel(multiple):
    def normalised(x):
        return x / jnp.abs(x).max(1, keepdims=True) + 1

    shape = zyxf.ShapeDtypeStruct((3, multiple * dims.named("n")), np.float32)
    lengths = [1, 255, 256, 257, 1024, 1025, 4096, 4097, 16384, 16385, 40192]
    for device in kernel_devices():
        compiled = zyxf.jit(normalised, device=device, donate_argnums=0).lower(shape).compile()
        for x in (sample((3, length)) for length in lengths if length % multiple == 0):
            assert_close(compiled(x), x / np.abs(x).max(1, keepdims=True) + 1)
    compile_cuda(graph_of(normalised, shape))


def test_a_quarter_turn_is_tiled():
    names = check_kernels(lambda x: jnp.rot90(x) + jnp.rot90(x, 3), sample((37, 50), np.float32))
    assert all(name.startswith("transpose") for name in names)


@pytest.mark.slow
@pytest.mark.parametrize("width", [19, 256])
def test_lone_updates_are_fetched_from_where_they_are(width):
    """Most places get one row or none, one gets a long run, and some rows are dropped."""
    places = np.random.default_rng(0).integers(0, 800, 301).astype(np.int32)
    places[50:120] = 7

    def program(rows, places):
        return jnp.ones((700, width)).at[places].add(2 * rows), jnp.zeros((700, width)).at[places].max(rows)

    check_kernels(program, whole_numbers((301, width)), places, tolerance=0)


@pytest.mark.slow
def test_tall_matmuls_of_widened_rows():
    def program(x, w, y):
        return jnp.matmul(x.astype(np.float32), w, precision="highest"), x.T.astype(np.float32) @ y

    arguments = whole_numbers((300, 131), bfloat16), whole_numbers((131, 13)), whole_numbers((300, 16))
    check_kernels(program, *arguments, tolerance=0)


@pytest.mark.parametrize("shape", [(2, 37, 45), (45, 37, 2)])
def test_a_transposition_with_a_short_axis_is_tiled(shape):
    x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    assert check_kernels(lambda x: x.T, x, tolerance=0)[-1].startswith("transpose")


@pytest.mark.parametrize(("function", "count"), [(jnp.clip, 3), (jnp.hypot, 2)])
def test_the_gradients_of_a_large_map_share_a_kernel(function, count):
    def gradients(cotangent, *arguments):
        return zyxf.vjp(function, *arguments)[1](cotangent)

    assert len(plan_of(gradients, *[zyxf.ShapeDtypeStruct((2**22,), np.float32)] * (count + 1)).kernels) == 1


def test_a_work_item_takes_each_of_many_short_rows():
    x = np.random.default_rng(0).normal(size=(3001, 5)).astype(np.float32)
    check_kernels(zyxf.nn.softmax, x)
    assert plan_of(zyxf.nn.softmax, x, target=SMALL_GPU).steps[0].groups == -(-len(x) // SMALL_GPU.group_size)
