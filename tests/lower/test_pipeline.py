"""What lowering decides: how many kernels, and how much memory. Nothing here runs."""

import dataclasses

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import CPU, H100, SMALL_GPU
from tests.lower.harness import plan_of
from zyxf import nn
from zyxf.graph import complex_ops
from zyxf.graph.nodes import PRIMITIVES
from zyxf.lower.analysis.remat_cost import is_inlinable
from zyxf.lower.kernels import WRITERS
from zyxf.lower.legalise.legaliser import REWRITES
from zyxf.lower.plan.steps import Copy
from zyxf.lower.schedule.control import STEP_WRITERS

TARGETS = pytest.mark.parametrize("target", [H100, SMALL_GPU, CPU], ids=["cuda", "opencl-gpu", "cpu"])


def f32(*shape):
    return zyxf.ShapeDtypeStruct(shape, np.float32)


def layer_norm(x, gain, bias):
    centred = x - x.mean(-1, keepdims=True)
    return centred / jnp.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * gain + bias


def adam(p, m, v, g):
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    return p - 0.01 * m / (jnp.sqrt(v) + 1e-8), m, v


@TARGETS
@pytest.mark.parametrize(
    "shape", [(3, 2), (7, 5), (1, 1000), (128, 10), (1031, 67), (4, 33, 768), (4096, 4096), (4, 50257)]
)
def test_one_kernel(target, shape):
    x, row = f32(*shape), f32(shape[-1])
    programs = {
        "chain": (lambda x, y: nn.gelu(x * y + 1) - jnp.sin(x), x, row),
        "softmax": (nn.softmax, x),
        "log_softmax": (nn.log_softmax, x),
        "layer norm": (layer_norm, x, row, row),
        "layer norm by var": (
            lambda x: (x - x.mean(-1, keepdims=True)) * zyxf.lax.rsqrt(x.var(-1, keepdims=True)),
            x,
        ),
        "argmax": (lambda x: x.argmax(-1), x),
        "two outputs": (lambda x: (jnp.sin(x), jnp.cos(x)), x),
        "adam": (adam, x, x, x, x),
        "random": (lambda key: zyxf.random.normal(key, shape), zyxf.random.key(0)),
    }
    counts = {name: len(plan_of(*program, target=target).kernels) for name, program in programs.items()}
    assert counts == dict.fromkeys(programs, 1)


@pytest.mark.parametrize("target", [H100, SMALL_GPU])
@pytest.mark.parametrize(
    "x, n", [((128, 784), 128), ((3, 4), 5), ((1, 300), 70), ((8, 100, 512), 2048), ((4096, 4096), 4096)]
)
def test_a_dense_layer_is_one_kernel_on_a_gpu(target, x, n):
    plan = plan_of(lambda x, w, b: nn.relu(x @ w + b), f32(*x), f32(x[-1], n), f32(n), target=target)
    assert len(plan.kernels) == 1


def test_a_long_contraction_with_few_tiles_is_split_to_fill_a_gpu():
    product, total = plan_of(lambda x, w: nn.relu(x @ w), f32(16, 8192), f32(8192, 64)).steps
    assert product.groups >= 64 and "max" in total.kernel.name


@TARGETS
def test_what_a_matmul_would_recompute_is_stored_with_the_reason(target):
    first, second = plan_of(lambda x, w: jnp.tanh(x) @ w, f32(512, 512), f32(512, 512), target=target).steps
    assert first.reason == "a matmul would compute it many times" and "tanh" not in second.kernel.name


@TARGETS
def test_temporaries_are_reused(target):
    def deep(x, w):
        for _ in range(20):
            x = jnp.tanh(x @ w)
        return x

    plan = plan_of(deep, f32(256, 256), f32(256, 256), target=target)
    assert sum(plan.arenas) == 2 * 256 * 256 * 4
    assert len(set(plan.kernels)) == 1


@pytest.mark.parametrize("target", [SMALL_GPU, CPU])
def test_a_temporary_uses_a_result_that_is_not_yet_written(target):
    plan = plan_of(lambda x: x @ (x @ (x @ x)), f32(256, 256), target=target)
    assert plan.arenas == (256 * 256 * 4,)


def test_only_cuda_packs_temporaries_by_offset():
    cuda, opencl = (
        plan_of(lambda x: ((x @ x) @ (x.T @ x))[:64] @ (x @ x.T), f32(256, 256), target=t)
        for t in (H100, CPU)
    )
    assert len(cuda.arenas) == 1 and sum(cuda.arenas) == sum(opencl.arenas)
    assert all(slot.offset == 0 for slot in opencl.slots)


@TARGETS
def test_donated_inputs_are_updated_in_place(target):
    x = f32(300, 200)
    plan = plan_of(adam, x, x, x, x, target=target, donated=(0, 1, 2))
    assert plan.results == plan.arenas == ()
    plan = plan_of(lambda x, i: x.at[i].set(x[i - 1] + 1), x, 3, target=target, donated=(0,))
    assert plan.results == () and not any(isinstance(step, Copy) for step in plan.steps)


@TARGETS
def test_a_donated_input_that_others_still_read_is_not_overwritten(target):
    assert len(plan_of(lambda x: x.T + x, f32(64, 64), target=target, donated=(0,)).results) == 1


@TARGETS
def test_no_kernel_takes_more_arguments_than_the_device_allows(target):
    kernels = plan_of(lambda *xs: sum(xs), *[f32(50)] * 700, target=target).kernels
    assert len(kernels) < 10
    assert all(8 * (kernel.buffer_count + kernel.size_count) <= target.argument_bytes for kernel in kernels)


def test_indices_are_64_bit_only_where_they_must_be():
    small, huge = (plan_of(lambda x: x + 1, f32(size)).kernels[0].source for size in (2**20, 2**32))
    assert "long long" not in small and "long long vector" in huge


def test_float64_is_refused_where_the_device_lacks_it():
    with zyxf.enable_x64(), pytest.raises(zyxf.errors.DeviceError, match="no float64"):
        plan_of(jnp.exp, np.ones(3), target=dataclasses.replace(SMALL_GPU, has_float64=False))


def test_every_primitive_has_a_lowering():
    lowered = [
        p
        for p in PRIMITIVES.values()
        if is_inlinable(p)
        or p in WRITERS
        or p in STEP_WRITERS
        or p in REWRITES
        or isinstance(p, zyxf.graph.calls.Call | complex_ops.Part | complex_ops.Complex)
        # The vmap that names its axis replaces it, or it becomes a collective among processes.
        or p.is_collective
    ]
    assert lowered == list(PRIMITIVES.values())
