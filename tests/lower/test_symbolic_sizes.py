"""Kernels that take their sizes as arguments: planned for large ones, and right at all."""

import dataclasses
import functools

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import H100, kernel_devices
from tests.lower.harness import compile_cuda, graph_of
from tests.lower.kernels.nvidia.tensor_cores import close_in_16_bits, compile_only, device_with, whole_numbers
from tests.nn.attentions import ATTENTIONS, attention_arguments
from tests.quantised import quantised
from tests.support import assert_close, sample
from zyxf import lax, nn
from zyxf.graph import dims
from zyxf.graph.evaluator import evaluate
from zyxf.graph.sizing import with_typical_sizes
from zyxf.lower.pipeline import lower
from zyxf.lower.plan.serialise import plan_from_json, plan_to_json
from zyxf.lower.plan.steps import Launch
from zyxf.lower.target import WGMMA
from zyxf.runtime.execution import runner

ROWS = {0: "n"}


def symbolic_graph(function, axes, *args):
    return with_typical_sizes(zyxf.jit(function, dynamic_axes=axes).trace(*args).closed.graph)


def check_at(devices, function, axes, argument_sets, compare=assert_close):
    for device in devices:
        compiled = zyxf.jit(function, dynamic_axes=axes, device=device).lower(*argument_sets[0]).compile()
        for args in argument_sets:
            expected = zyxf.jit(function, backend="numpy")(*args)
            for ours, theirs in zip(
                zyxf.tree.leaves(compiled(*args)), zyxf.tree.leaves(expected), strict=True
            ):
                compare(np.asarray(ours, np.float32), np.asarray(theirs, np.float32))


def check_on_hopper(function, axes, argument_sets, compare):
    """Runs where there is one, and otherwise compiles. Returns the plan."""
    device = zyxf.devices()[0]
    with zyxf.default_matmul_precision("default"):
        plan = lower(symbolic_graph(function, axes, *argument_sets[0]), H100)
        if device.backend == "cuda" and device.target.matrix_unit == WGMMA:
            check_at([device, device_with("wgmma")], function, axes, argument_sets, compare)
        else:
            compile_only(plan.kernels, "wgmma")
    return plan


@pytest.mark.slow
def test_each_template_at_small_and_ragged_sizes():
    def program(x, w):
        order = jnp.argsort(x[:, 0])
        reductions = x.sum(), x.sum(0), x.T.max(1), nn.softmax(x[:, 0] / 8), x.cumsum(0)
        updates = jnp.zeros((4, 24)).at[order % 4].add(x), x[order]
        return reductions, updates, order, x.T + 1, x @ w, x.T @ x, lax.scan(lambda t, r: (t + r, t), w[0], x)

    sets = [
        (whole_numbers((n, 24), np.float32, n), whole_numbers((24, 24), np.float32, 0)) for n in (3, 1, 4999)
    ]
    check_at(kernel_devices(), program, (ROWS, None), sets)
    compile_cuda(symbolic_graph(program, (ROWS, None), *sets[0]))


def attention_and_gradients(q, k, v, cotangent):
    output, pull_back = zyxf.vjp(functools.partial(ATTENTIONS["causal"], zyxf), q, k, v)
    return output, *pull_back(cotangent)


BATCH_AND_LENGTH = ({0: "batch", 1: "length"},) * 4


@pytest.mark.slow
def test_attention_at_any_batch_and_length():
    sets = [attention_arguments(n, n, 16, np.float32) for n in (2, 1, 150)]
    compare = functools.partial(assert_close, tolerance=1e-4)
    check_at(kernel_devices(), attention_and_gradients, BATCH_AND_LENGTH, sets, compare)


@pytest.mark.slow
def test_attention_on_tensor_cores_at_any_batch_and_length():
    sets = [attention_arguments(n, n, 64, jnp.bfloat16) for n in (5, 128, 333)]
    plan = check_on_hopper(attention_and_gradients, BATCH_AND_LENGTH, sets, close_in_16_bits)
    assert sum(kernel.name.startswith("flash_attention") for kernel in plan.kernels) == 3


@pytest.mark.parametrize("name", ["grouped heads", "causal"])
def test_attention_is_recognised_through_views_of_symbolic_axes(name):
    arguments = attention_arguments(40, 40, 32, jnp.bfloat16)
    graph = symbolic_graph(functools.partial(ATTENTIONS[name], zyxf), ({0: "b", 1: "n"},) * 3, *arguments[:3])
    assert sum(kernel.name.startswith("flash_attention") for kernel in lower(graph, H100).kernels) == 1


@pytest.mark.parametrize("dtype", [jnp.bfloat16, pytest.param(np.float32, marks=pytest.mark.slow)])
def test_the_tma_takes_symbolic_rows_and_depths(dtype):
    def program(x, w):
        dot = functools.partial(jnp.matmul, preferred_element_type=np.float32)
        return dot(x, w), dot(x.T, x)

    sets = [
        (whole_numbers((n, 512), dtype, n), whole_numbers((512, 192), dtype, 0)) for n in (3, 1, 200, 9001)
    ]
    plan = check_on_hopper(program, (ROWS, None), sets, np.testing.assert_array_equal)
    maps = [tensor_map for kernel in plan.kernels for tensor_map in kernel.tensor_maps]
    assert sorted(len(tensor_map.sizes) for tensor_map in maps) == [0, 1, 1, 1]
    assert all(type(n) is int for m in maps for n in m.at([200] * len(m.sizes)).extents)
    assert plan_from_json(plan_to_json(plan)) == plan


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float32])
def test_the_tma_takes_three_symbolic_sizes(dtype):
    def program(a, b):
        return jnp.matmul(a, b, preferred_element_type=np.float32)

    shapes = (5, 8, 16), (1, 1, 1), (333, 1001, 77), (512, 256, 640)
    sets = [(whole_numbers((m, k), dtype, 0), whole_numbers((k, n), dtype, 1)) for m, k, n in shapes]
    plan = check_on_hopper(program, ({0: "m", 1: "k"}, {0: "k", 1: "n"}), sets, np.testing.assert_array_equal)
    assert sum(len(kernel.tensor_maps) for kernel in plan.kernels) == 2


def test_a_small_first_call_is_planned_like_a_large_one():
    plan = lower(symbolic_graph(jnp.sum, (ROWS,), sample(2)), H100)
    first = next(step for step in plan.steps if isinstance(step, Launch))
    assert dims.resolve(first.groups, {"n": 2**26}) >= H100.compute_units


def test_a_gpu_indexes_in_32_bits_below_a_limit():
    graph = symbolic_graph(lambda x, y: x + y[:, None], (ROWS, ROWS), sample((2, 24)), sample(2))
    narrow, wide = (lower(graph, dataclasses.replace(H100, serves_huge_sizes=huge)) for huge in (False, True))
    assert "const int vector" in narrow.kernels[0].definition
    assert 24_000 <= max(dims.resolve(extent, {"n": 1000}) for extent in narrow.narrow_extents) < 48_000
    assert "const long long vector" in wide.kernels[0].definition and not wide.narrow_extents


def test_sizes_past_the_limit_compile_once_more(monkeypatch):
    device = kernel_devices()[-1]
    if device.backend == "numpy":
        pytest.skip("The numpy device has no kernels.")
    monkeypatch.setattr(runner, "NARROW_INDEX_LIMIT", 1000)
    compiles, compile = [], device.compile
    monkeypatch.setattr(device, "compile", lambda *a, **k: compiles.append(k) or compile(*a, **k))
    double = zyxf.jit(lambda x: 2 * x, dynamic_axes=(ROWS,), device=device)
    for size, count in ((3, 1), (900, 1), (2000, 2), (3000, 2), (5, 2)):
        assert_close(double(sample(size)), 2 * sample(size))
        assert len(compiles) == count


def test_a_one_op_kernel_can_be_compiled_during_a_trace():
    table = zyxf.device_put(np.arange(21, dtype=np.int16), kernel_devices()[-1])
    assert zyxf.jit(lambda: 1 if table.max() == 20 else 0)() == 1


def test_quantised_weights_beside_a_symbolic_batch():
    w, decoded = quantised("Q8_0", (8, 64))
    product = zyxf.jit(lambda w, x: x @ w.T, dynamic_axes=(None, ROWS))
    for size in (3, 1):
        assert_close(product(w, sample((size, 64))), sample((size, 64)) @ decoded.T, 1e-4)
    with pytest.raises(ValueError, match="quantised array cannot have a dynamic axis"):
        zyxf.jit(lambda w: w.sum(), dynamic_axes=(ROWS,))(w)


def _pad_of_a_transposed_reshape(x):
    rows = x[::3]
    rows = rows[rows.shape[0] // 3 : -1]
    return jnp.pad(rows.T.reshape(rows.shape), ((1, 0), (1, 8)), constant_values=-2)


def _roll_of_a_reshaped_slice(x):
    part = x[:, x.shape[1] // 3 :: 3].reshape(-1, 2, 21)
    rolled = jnp.concatenate([part[..., 16:], part[..., :16]], 2)
    return jnp.concatenate([rolled, jnp.ones_like(part[:, :1])], 1)


@pytest.mark.parametrize(
    ("function", "axis"), [(_pad_of_a_transposed_reshape, 0), (_roll_of_a_reshaped_slice, 1)]
)
def test_a_shifted_index_is_divided_by_a_size_that_is_itself_a_quotient(function, axis):
    for device in kernel_devices():
        jitted = zyxf.jit(function, dynamic_axes=({axis: "n"},), device=device)
        for n in (8, 13, 40):
            shape = (42, n) if axis else (n, 42)
            x = np.arange(42 * n, dtype=np.float32).reshape(shape)
            np.testing.assert_array_equal(jitted(x), evaluate(graph_of(function, x), [x])[0])
