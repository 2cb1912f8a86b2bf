"""Every option of every knob gives the default's results. A tuner would only pass over one that did not."""

import dataclasses

import ml_dtypes
import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import H100, kernel_devices
from tests.lower.harness import graph_of
from zyxf import lax
from zyxf.lower.attempts import as_graph, attempt, title
from zyxf.lower.choices import Choices
from zyxf.lower.pipeline import lower
from zyxf.lower.target import MMA
from zyxf.transforms.saved.needs import needs_of, shortfalls
from zyxf.tuning.bench import Bench, Workspace
from zyxf.tuning.samples import Spread

pytestmark = pytest.mark.slow
NVIDIA_OPENCL = dataclasses.replace(
    H100, dialect="opencl", max_group_size=256, matrix_unit=MMA, dynamic_local_bytes=48 * 1024 - 256
)
BFLOAT16 = ml_dtypes.bfloat16


def like(*shapes, dtype=np.float32):
    return [zyxf.ShapeDtypeStruct(shape, dtype) for shape in shapes]


def dense(x, w, b):
    return zyxf.nn.relu(x @ w + b)


def convolution_gradient(x, kernel):
    layout = ("NHWC", "HWIO", "NHWC")
    options = (2, 2), "SAME", None, None, layout
    y, backward = zyxf.vjp(lambda x, kernel: lax.conv_general_dilated(x, kernel, *options), x, kernel)
    return backward(y)


def depthwise(x, kernel):
    return lax.conv_general_dilated(x, kernel, (1,), "SAME", None, None, ("NWC", "WIO", "NWC"), x.shape[2])


def attention_gradient(q, k, v):
    y, backward = zyxf.vjp(lambda *qkv: zyxf.nn.dot_product_attention(*qkv, is_causal=True), q, k, v)
    return backward(y)


EVERYWHERE = {
    "map": (lambda x, y: jnp.tanh(x) * y, like((301, 1021), (1021,))),
    "transpose": (lambda x, y: x.T + y, like((300, 270), (270, 300))),
    "softmax": (zyxf.nn.softmax, like((70, 1000))),
    "column_sum": (lambda x: (x * x).sum(0), like((700, 300))),
    "loop": (lambda x: lax.fori_loop(0, 40, lambda _, y: jnp.sin(y) + x, x), like((1001,))),
    "dense": (dense, like((150, 200), (200, 140), (140,))),
    "sort": (jnp.sort, like((2, 4500), dtype=np.int8)),
    "histogram": (lambda x: jnp.bincount(x, length=300), like((9001,), dtype=np.int32)),
    "depthwise": (depthwise, like((3, 47, 16), (37, 1, 16))),
    "thin": (lambda x, w: x.T @ w, like((260, 37), (260, 10))),
    "one_row": (lambda x, w, v: (x @ w, x @ v.T), like((1, 1032), (1032, 136), (200, 1032))),
    "few_rows": (lambda x, w: x @ w, like((5, 520), (520, 136))),
    "few_queries": (zyxf.nn.dot_product_attention, like((2, 1, 4, 32), *[(2, 600, 2, 32)] * 2)),
}
ON_TENSOR_CORES = {
    "few_rows": (
        lambda x, w, v: (x @ w, x @ v.T),
        like((13, 1032), (1032, 1024), (1030, 1032), dtype=BFLOAT16),
    ),
    "large": (dense, like((1100, 1032), (1032, 4040), (4040,), dtype=BFLOAT16)),
    "large_transposed": (lambda x, w: x.T @ w.T, like((1032, 1104), (1000, 1032), dtype=BFLOAT16)),
    "large_tf32": (dense, like((1100, 1032), (1032, 1000), (1000,))),
    "large_exact": (lambda x, w: jnp.matmul(x, w, precision="highest"), like((2, 1300, 300), (2, 300, 1500))),
    "batched_float16": (lambda x, w: x @ w.mT, like((3, 700, 800), (3, 704, 800), dtype=np.float16)),
    "large_int8": (lambda x, w: x @ w, like((1100, 1040), (1040, 1008), dtype=np.int8)),
    "convolution": (convolution_gradient, like((32, 30, 30, 64), (3, 3, 64, 72), dtype=BFLOAT16)),
    "attention": (attention_gradient, like(*[(2, 300, 3, 64)] * 3, dtype=BFLOAT16)),
}


def variants(task, target, has_cublas):
    """The default's plan, then that of each single change, by its settings."""
    default = attempt(task, (), target, has_cublas)
    changes = [((knob, label),) for knob, labels in default.offered.items() for label in labels[1:]]
    plans = {change: attempt(task, change, target, has_cublas).plan for change in changes}
    for change in [change for change in changes if change == (("tma", "False"),)]:
        offered = attempt(task, change, target, has_cublas).offered
        further = [(*change, (knob, label)) for knob in ("tile", "stages") for label in offered[knob][1:]]
        plans |= {settings: attempt(task, settings, target, has_cublas).plan for settings in further}
    return default.plan, plans


def tasks(function, arguments, target, has_cublas):
    choices = Choices({}, has_cublas)
    lower(graph_of(function, *arguments), target, (), choices)
    return choices.asked.values()


def check_options(device, function, arguments):
    bench, has_cublas, wrong, count = Bench(device, {}), device.cublas_version is not None, [], 0
    for task in tasks(function, arguments, device.target, has_cublas):
        default, plans = variants(task, device.target, has_cublas)
        bench.require(kernel for plan in (default, *plans.values()) for kernel in plan.kernels)
        space = Workspace(bench, as_graph(task), Spread(is_signed=function is not attention_gradient))
        expected = space.outputs_of(default)
        for settings, plan in plans.items():
            agreement, count = space.agreement(space.outputs_of(plan), expected), count + 1
            wrong += (
                [] if agreement.agrees and agreement.finite == 1 else [(title(task), settings, agreement)]
            )
    assert count and not wrong


@pytest.mark.parametrize(("function", "arguments"), EVERYWHERE.values(), ids=EVERYWHERE)
def test_options(function, arguments):
    if zyxf.devices()[0].backend == "numpy":
        pytest.skip("the numpy device has no kernels")
    for device in kernel_devices():
        check_options(device, function, arguments)


@pytest.mark.parametrize(("function", "arguments"), ON_TENSOR_CORES.values(), ids=ON_TENSOR_CORES)
def test_options_on_tensor_cores(function, arguments):
    device = zyxf.devices()[0]
    if device.backend == "numpy" or device.target.matrix_unit is None:
        pytest.skip("It needs tensor cores.")
    with zyxf.default_matmul_precision("default"):
        check_options(device, function, arguments)


@pytest.mark.parametrize(("function", "arguments"), ON_TENSOR_CORES.values(), ids=ON_TENSOR_CORES)
def test_options_for_tensor_cores_stay_within_the_targets_limits(function, arguments):
    with zyxf.default_matmul_precision("default"):
        for target in (H100, NVIDIA_OPENCL):
            for task in tasks(function, arguments, target, target is H100):
                for plan in variants(task, target, target is H100)[1].values():
                    assert not shortfalls(needs_of(plan, target), target)


def test_a_long_body_is_not_offered_an_unrolling_that_is_slow_to_compile():
    def unrollings(steps, columns=100_000):
        def total(x):
            for _ in range(steps):
                x = x * x + 1
            return x.sum(1)

        asked = tasks(total, like((300, columns)), H100, False)
        return {int(n) for q in asked for n in attempt(q, (), H100, False).offered.get("unroll", ())}

    assert [max(unrollings(steps)) for steps in (1, 25, 100)] == [16, 4, 2]
    # With no vectors the default is 8, and the tuner can still go below it.
    assert unrollings(300, 100_001) == {2, 4, 8}
