"""What lowering tells of a plan: lines, reasons, IR, bytes and arithmetic."""

import re

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from benchmarks.inputs import Setting
from benchmarks.workloads import WORKLOADS
from tests.debug.lines import source_line
from tests.devices import CPU, H100
from tests.lower.harness import graph_of
from zyxf import lax
from zyxf.lower.explain import listings
from zyxf.lower.explain.costs import Cost, summed
from zyxf.lower.explain.report import report_of
from zyxf.lower.pipeline import lower
from zyxf.lower.plan.steps import Launch, walk_steps

both_targets = pytest.mark.parametrize("target", [H100, CPU], ids=["gpu", "cpu"])


def floats(*shape, dtype=np.float32):
    return zyxf.ShapeDtypeStruct(shape, dtype)


def report(function, *args, target=H100, donated=()):
    return report_of(graph_of(function, *args), target, donated, None)


def cost(function, *args, **options):
    made = report(function, *args, **options)
    return summed(work.cost(made.plan, {}) for work in made.works if isinstance(work.step, Launch))


@both_targets
@pytest.mark.parametrize("name", ["layernorm_grad", "attention_grad", "ode_scan_grad", "lstm_step"])
def test_it_is_of_the_same_plan_and_each_kernel_has_lines_and_ir(name, target):
    program = WORKLOADS[name](zyxf, Setting(target.is_gpu, False))
    args = zyxf.tree.map(lambda x: floats(*x.shape, dtype=getattr(x, "dtype", np.int32)), program.inputs)
    made = report(program.function, *args, target=target)
    assert made.plan == lower(graph_of(program.function, *args), target)
    assert [work.step for work in made.works] == list(walk_steps(made.plan.steps))
    launches = [work for work in made.works if isinstance(work.step, Launch)]
    computing = [work for work in launches if not work.step.kernel.name.startswith("group_progress")]
    assert all(work.lines and listings.ir_text(work) for work in computing)


def test_equal_kernels_keep_their_own_lines():
    def twice(x, w):
        first = jnp.sin(x @ w)
        return jnp.sin(first @ w)

    made = report(twice, floats(512, 512), floats(512, 512))
    one, other = made.works
    assert one.step.kernel == other.step.kernel
    assert (one.lines, other.lines) == ([source_line(twice, "first =")], [source_line(twice, "return")])
    homes = {id(node.source): work for work in made.works for part in work.parts for node in part.all_nodes}
    assert [homes[id(node.source)] for node in made.phases[0].graph.nodes] == [one, one, other, other]


@both_targets
def test_bytes_and_operations_are_those_of_the_mathematics(target):
    x, picks = floats(1000, 64), floats(10, dtype=np.int32)
    assert cost(lambda x: jnp.exp(x) + 1, x, target=target) == Cost(2 * 256_000, 2 * 64_000)
    assert cost(lambda x: x[:10] * 2, x, target=target) == Cost(2 * 2560, 640)
    assert cost(lambda x, at: x[at], x, picks, target=target) == Cost(2 * 2560 + 40, 0)
    assert cost(lambda x, at: (x * 2)[at], x, picks, target=target) == Cost(2 * 2560 + 40, 640)
    assert cost(lambda x: x.at[3].set(0), x, target=target, donated=[0]) == Cost(256, 0)
    assert cost(jnp.matmul, floats(2048, 512), floats(512, 1024), target=target) == Cost(14 * 2**20, 2**31)
    steps = cost(lambda x: lax.fori_loop(0, 50, lambda _, x: jnp.sin(x) * 2, x), x, target=target)
    assert steps.flops == 50 * 2 * 64_000
    assert cost(lambda x: lax.while_loop(lambda x: x < 9, jnp.exp, x), floats(), target=target).flops is None


def test_a_sort_outweighs_the_arithmetic_that_is_fused_into_it():
    def ranks(x):
        shifted = x * 2 + 1
        return jnp.argsort(shifted)

    assert {work.lines[0] for work in report(ranks, floats(8, 4096)).works} == {source_line(ranks, "argsort")}


def test_attention_counts_its_two_products():
    q = floats(2, 256, 4, 64, dtype=jnp.bfloat16)
    made = report(zyxf.nn.dot_product_attention, q, q, q)
    (work,) = (work for work in made.works if work.step.kernel.name.startswith("flash_attention"))
    assert work.cost(made.plan, {}) == Cost(pytest.approx(4 * 2 * q.size, 0.05), 2 * 2 * 8 * 256 * 256 * 64)


def test_a_merged_launch_counts_each_step_of_its_loop():
    made = report(lambda x: lax.fori_loop(0, 7, lambda _, x: jnp.sort(x) * x.sum(), x), floats(8), target=CPU)
    (work,) = made.works
    assert len(work.parts) > 1 and work.cost(made.plan, {}).flops == 7 * 16


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x + 1, "it is a result"),
        (lambda x: jnp.tanh(x) @ x, "a matmul would compute it many times"),
        (lambda x: (x @ x).sum(1), "its user's kernel has a reduction already"),
        (lambda x: x.sum(0) + jnp.flip(x.sum(0)), "it is needed at several indices"),
        (lambda x: (x * 2).at[0].add(1), "scatter needs it in memory"),
    ],
)
def test_each_stored_value_has_its_reason(function, reason):
    assert reason in [
        each
        for work in report(function, floats(1024, 1024)).works
        for part in work.parts
        for each in part.stores.values()
    ]


def test_the_ir_is_indented_by_loop_with_types_scopes_and_ranges():
    (work,) = report(lambda x: lax.scan(lambda c, row: (c + row, None), x[0], x)[0], floats(50, 4096)).works
    lines = listings.ir_text(work).splitlines()
    assert "  global in0: float32[204800]" in lines
    outer, loop, load = (
        next(line for line in lines if re.search(pattern, line))
        for pattern in (r"for \w+ in 0\.\.4095", r"float32 = loop \w+ \(0\.\.49\)", r"0\.\.204799 of 204800")
    )
    assert re.fullmatch(r" +%\d+: float32 = load global in0\[.*\] \(.*\)", load)
    assert [len(line) - len(line.lstrip()) for line in (outer, loop, load)] == [4, 6, 8]
