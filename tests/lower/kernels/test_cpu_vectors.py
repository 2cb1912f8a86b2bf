"""How a CPU fills its vectors: over short rows, flipped or strided elements, and short loops."""

import dataclasses
import re

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
import zyxf.scipy.linalg
import zyxf.scipy.signal
from tests.devices import CPU
from tests.lower.harness import assert_same_bits, check_kernels, plan_of
from tests.support import sample
from zyxf.check.program import whole

AVX_512 = dataclasses.replace(CPU, vector_width=16)
ROWS = 40_003


def source_of(function, *shapes, target=AVX_512):
    plan = plan_of(function, *(zyxf.ShapeDtypeStruct(shape, np.float32) for shape in shapes), target=target)
    return "\n".join(re.sub("//.*", "", kernel.source) for kernel in plan.kernels)


def test_short_rows_keep_their_values():
    def program(x, row):
        return {
            "broadcast": x * row + x[:, :1],
            "pad": jnp.pad(x, 1),
            "mirror": jnp.pad(x, (2, 7), "symmetric"),
            "planes": jnp.stack([x[:, ::-1], x])[:, 1:] * row,
        }

    check_kernels(program, sample((ROWS, 5)), sample((5,), seed=1), compare=assert_same_bits)


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_flipped_and_strided_loads_reach_both_ends(dtype):
    def program(x):
        return (
            x[::-1],
            x[::2],
            x[1::3],
            x[::-5],
            jnp.repeat(x, 4),
            jnp.pad(x[:96:2], 16),
            x.reshape(-1, 7).max(1),
        )

    check_kernels(program, sample((7 * 48,), dtype), compare=assert_same_bits)


@pytest.mark.parametrize("target", [CPU, AVX_512])
def test_no_index_is_divided_by_a_short_rows_length(target):
    source = source_of(lambda x, row: x * row + x[:, :1], (ROWS, 5), (5,), target=target)
    assert not re.search(r"[/%] 5\b", source[: source.index("for (int column")])


@pytest.mark.parametrize("step", [-1, 2, 5])
def test_near_elements_are_loaded_as_vectors(step):
    assert not re.search(r"[=,] in0\[", source_of(lambda x: x[::step] + 1, (1600,)))


@pytest.mark.parametrize("shape", [(3, 21, 37), (37, 21, 3)])
def test_a_turn_with_a_short_first_or_last_axis_is_tiled(shape):
    x = sample(shape)
    check_kernels(jnp.transpose, x, compare=assert_same_bits)
    assert plan_of(jnp.transpose, x, target=CPU).kernels[0].name.startswith("transpose")


def test_constants_are_mapped_before_a_masked_load_can_miss_them():
    assert "MAP_CONSTANTS;" in source_of(jnp.isnan, (4096,))
    assert "MAP_CONSTANTS" not in source_of(jnp.isnan, (4096,), target=CPU)


def test_a_short_product_is_the_running_product_in_one_kernel():
    x = np.float32([[1e30, 1e-30, 1e30, 1e-30, 3], [2, 0, 3, 5, 7], [2, -1, 3, 5, 7]]).repeat(40, 0)
    np.testing.assert_array_equal(zyxf.jit(lambda x: x.prod(1))(x), np.cumprod(x, 1)[:, -1])
    gradient = zyxf.jit(zyxf.grad(lambda x: x.prod(1).sum()))(x)
    np.testing.assert_array_equal(gradient[40::40], [[0, 210, 0, 0, 0], [-105, 210, -70, -42, -30]])
    assert len(plan_of(lambda x: x.prod(1), x, target=CPU).kernels) == 1


def test_several_vectors_share_a_short_loop():
    def program(x):
        last, rows = zyxf.lax.scan(lambda carry, row: ((carry[1], carry[0] + row), carry[0]), (x[0], x[1]), x)
        return last, rows

    check_kernels(program, sample((9, 2051)), compare=assert_same_bits)
    source = source_of(program, (9, 2048))
    assert len(re.findall(r"float16 carry_\d+ =", source)) == 8
    assert len(re.findall(r"for \(int \w+_\d+ =", source)) == 1


def test_a_reduction_of_ragged_rows_takes_them_one_at_a_time():
    def program(x):
        return x[1:-1, 1:-1].sum(), (x[:, 1:] * x[0, :-1]).max()

    check_kernels(program, sample((700, 203), np.int8).astype(np.float32), compare=assert_same_bits)
    assert not re.search(r"[/%] 201\b", source_of(program, (700, 203)))


def test_an_update_along_the_last_axis_is_stored_by_rows():
    def program(x, start):
        return zyxf.lax.dynamic_update_slice_in_dim(x, x[:, 3:] * 2, start.astype(int), 1)

    check_kernels(program, sample((5, 35)), np.float32(2), compare=assert_same_bits)
    assert re.search(r"float32x16\*\)&out0\[.*start.*\] =", source_of(program, (5, 35), ()))


def test_a_filter_runs_along_its_image_in_whole_vectors():
    def program(x, taps):
        return zyxf.scipy.signal.convolve2d(x, taps, "same")

    x, taps = (sample(shape, np.int8).astype(np.float32) for shape in ((120, 45), (5, 7)))
    check_kernels(program, x, taps)
    assert plan_of(program, x, taps, target=CPU).kernels[0].name.startswith("column_reduce")
    assert not re.search(r"[/%] 45\b", plan_of(program, x, taps, target=AVX_512).kernels[0].source)


def test_windows_over_ragged_rows_are_reduced_in_whole_vectors():
    def program(x):
        return zyxf.lax.reduce_window(x, -np.inf, zyxf.lax.max, (5, 5), (1, 1), "SAME")

    check_kernels(program, sample((130, 45)), compare=assert_same_bits)
    assert not re.search(r"[/%] 45\b", plan_of(program, sample((130, 45)), target=AVX_512).kernels[0].source)


def test_a_diagonals_gradient_divides_no_index():
    gradient = zyxf.grad(lambda x: (jnp.diagonal(x, 2, 1, 2) ** 2).sum())
    x = sample((3, 400, 401))
    np.testing.assert_array_equal(zyxf.jit(gradient)(x), 2 * x * np.eye(400, 401, 2))
    assert not re.search(r"[/%] 402\b", source_of(gradient, x.shape))


def test_a_depthwise_convolution_takes_its_channels_together():
    def program(x, kernel):
        layout = ("NHWC", "HWIO", "NHWC")
        y, pullback = zyxf.vjp(
            lambda x, k: zyxf.lax.conv_general_dilated(x, k, (1, 1), "SAME", None, None, layout, 32),
            x,
            kernel,
        )
        return y, pullback(x)

    x, kernel = (sample(shape, np.int8).astype(np.float32) for shape in ((2, 6, 7, 32), (3, 5, 1, 32)))
    check_kernels(program, x, kernel)
    assert not re.search(r"float in0_\d+ =", source_of(program, x.shape, kernel.shape))


@pytest.mark.parametrize("line", [11, 37])
def test_columns_of_ragged_planes_are_reduced_in_overlapping_vectors(line):
    def program(x):
        return x.sum(1), x - x.max(1, keepdims=True)

    x = sample((5, 70, line), np.int8).astype(np.float32)
    check_kernels(program, x, compare=assert_same_bits)
    assert not re.search(r"float in0_\d+ =", source_of(lambda x: x.sum(1), x.shape))
    # An overlap would add twice to a total that is updated in place.
    add = zyxf.jit(lambda total, x: total + x.sum(1), donate_argnums=0)
    np.testing.assert_array_equal(add(jnp.asarray(x[:, 0]), x), x[:, 0] + x.sum(1))


@pytest.mark.slow
@pytest.mark.parametrize("columns", [17, 100])
def test_a_rows_last_vector_counts_each_element_once(columns):
    def program(x, counts):
        shares = zyxf.nn.softmax(x)
        return {
            "softmax": shares,
            "its columns": shares.sum(0),
            "in place": zyxf.lax.fori_loop(0, 9, lambda _, x: x - x.max(1, keepdims=True) / 2 + 1, x),
            "bytes": (counts.sum(1, dtype=np.int8), (counts | 1).prod(1), (counts > -99).all(1)),
        }

    check_kernels(program, sample((16_411, columns)), sample((37, columns), np.int8))


def test_short_rows_are_reduced_with_no_scalar_steps():
    source = source_of(zyxf.nn.softmax, (ROWS, 100))
    assert source.count("slot++") == 3
    assert "exp_float32x16(" in source and "exp_float32(" not in source


@pytest.mark.slow
def test_a_matmul_of_few_columns_is_dot_products_in_one_kernel():
    def convolve(images, filters):
        return zyxf.lax.conv_general_dilated(
            images, filters, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )

    def program(x, w, images, filters):
        return jnp.tanh(x @ w), convolve(images, filters)

    shapes = (2, 2003, 131), (2, 131, 3), (3, 23, 19, 48), (3, 3, 48, 2)
    check_kernels(program, *whole(*shapes))
    source = source_of(program, *shapes)
    assert len(set(re.findall(r"void (row_reduce\w+)_item", source))) == 2 and "matmul" not in source


def test_coordinates_are_reduced_along_their_points():
    def program(points):
        return points - points.max(1, keepdims=True), points.var(1), points.argmin(1)

    check_kernels(program, sample((5, 67, 3)))
    assert "float in0" not in source_of(lambda points: points.sum(1), (4096, 67, 3))


def test_a_long_step_with_many_masks_is_unrolled_over_short_rows():
    def pull_back(x):
        return zyxf.vjp(lambda x: jnp.gradient(x, axis=1) + jnp.gradient(x, axis=0), x)[1](x)

    assert "80 elements at a time" in " ".join(
        plan_of(pull_back, np.zeros((ROWS, 5), np.float32), target=AVX_512).kernels[0].source.split()
    )


def test_a_window_of_each_row_is_stored_by_rows():
    def pull_back(x, columns):
        def update(x, y):
            return zyxf.lax.dynamic_update_slice_in_dim(x, y[:, 3:], columns[0], 1)

        return zyxf.vjp(update, x, x)[1](x)

    def program(x, columns):
        return pull_back(x, columns), x.reshape(5, 7, -1)[..., columns]

    arguments = sample((35, 203)), np.arange(160, dtype=np.int32) * 7 % 250 + 2
    check_kernels(program, *arguments, compare=assert_same_bits)
    sources = "".join(kernel.source for kernel in plan_of(pull_back, *arguments, target=AVX_512).kernels)
    assert "float32[35, 200]" in sources and "float32[200, 35]" not in sources


def test_small_outer_products_take_overlapping_vectors():
    def outer(x):
        return x[:, :, None] * x[:, None, :]

    assert "% 5" not in source_of(outer, (ROWS, 5))
    check_kernels(outer, sample((ROWS, 5)), compare=assert_same_bits)


def test_the_gradient_of_long_windows_divides_no_index():
    def pulled_back(cotangent):
        return zyxf.vjp(lambda x: zyxf.scipy.linalg.hankel(x[:48], x[47:]), jnp.zeros(111))[1](cotangent)

    assert "%" not in source_of(pulled_back, (48, 64))
    check_kernels(pulled_back, sample((48, 64)))


def test_a_symmetrised_operand_is_stored_in_tiles():
    x, y = np.zeros((256, 256), np.float32), np.zeros((256, 8), np.float32)
    kernels = plan_of(lambda x, y: (x + x.T) @ y, x, y, target=CPU).kernels
    assert "transpose_" in kernels[0].source


def test_a_short_map_of_bytes_takes_several_vectors_to_its_ragged_end():
    check_kernels(lambda x: ~x, sample((2**14 + 37,), np.int8), compare=assert_same_bits)
