"""Which way extraction takes, and that every way and placement computes the same."""

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import CPU, H100
from tests.lower.harness import check_kernels, graph_of
from tests.support import assert_close, sample
from zyxf import lax
from zyxf.core.tracing import apply
from zyxf.graph.array_ops import MATMUL
from zyxf.graph.dims import estimate
from zyxf.graph.equivalence import EITHER
from zyxf.graph.evaluator import evaluate
from zyxf.graph.nodes import all_nodes
from zyxf.lower.attempts import attempt
from zyxf.lower.choices import Choices, LoweringTask
from zyxf.lower.egraph.extraction import extract
from zyxf.lower.pipeline import lower
from zyxf.lower.plan.serialise import plan_from_json, plan_to_json


def like(*shapes, dtype=np.float32):
    return [zyxf.ShapeDtypeStruct(shape, dtype) for shape in shapes]


def either(*alternatives):
    return apply(
        EITHER, list(alternatives), {"alternatives": tuple(f"way {n}" for n in range(len(alternatives)))}
    )[0]


def extracted(function, *args, target=CPU):
    return list(all_nodes(extract(graph_of(function, *args), target)))


def names(function, *args, **options):
    return {node.primitive.name for node in extracted(function, *args, **options)}


def multiplications(function, *args):
    products = [node for node in extracted(function, *args) if node.primitive is MATMUL]
    return sum(estimate(node.result.type.size * node.operands[0].type.shape[-1]) for node in products)


def dear(x):
    return jnp.sort(x, axis=0)


def cheap(x):
    return jnp.cumsum(x, axis=0)


def test_the_cheaper_way_is_taken_at_any_depth():
    def program(x):
        return lax.scan(
            lambda y, _: (zyxf.checkpoint(lambda y: either(dear(y), cheap(y)))(y), None), x, length=3
        )[0]

    found = names(program, *like((512, 512)))
    assert "cumulative" in found and not {"argsort", "either"} & found


def test_work_that_is_needed_anyway_is_free():
    assert "cumulative" not in names(lambda x: (either(-dear(x), cheap(x)), dear(x)), *like((512, 512)))


@pytest.mark.parametrize("count", [2, 7], ids=["all combinations", "too many"])
def test_shared_work_is_counted_once(count):
    """No class pays for the shared steps alone, and none saves them by leaving alone."""

    def program(x, steps):
        shared = x
        for _ in range(steps):
            shared = cheap(shared)
        return [either(shared[n] + 1, lax.cummax(x + n, axis=0)[n]) for n in range(count)]

    for steps, op in ((count - 1, "add"), (2 * count, "max")):
        nodes = extracted(lambda x: program(x, steps), *like((512, 512)))  # noqa: B023
        assert {node.params["op"].name for node in nodes if node.primitive.name == "cumulative"} == {op}


def test_a_way_that_would_break_a_fusion_pays_for_it():
    def opaque(x):
        return lax.optimization_barrier(lax.optimization_barrier(x) * 2)

    assert "barrier" in names(lambda x: either(jnp.tanh(x), opaque(x)), *like((512, 512)))
    assert "barrier" not in names(lambda x: either(jnp.tanh(x + 1), opaque(x + 1)) + 1, *like((512, 512)))


def test_a_graph_with_no_alternatives_is_left_alone():
    graph = graph_of(lambda a, b, c: jnp.tanh(a @ b) @ c, *like((512, 512), (512, 512), (512, 1)))
    assert extract(graph, CPU) is graph


def test_a_class_may_be_used_by_an_effect_with_no_results():
    def program(x):
        zyxf.debug.print("{}", either(dear(x), cheap(x)))

    found = names(program, *like((512, 512)))
    assert "cumulative" in found and "argsort" not in found


CHAINS = {
    "vector": (lambda a, b, v: a @ b @ v, [(256, 200), (200, 256), (256,)], 2 * 200 * 256),
    "four": (lambda a, b, v: a @ b @ a @ v, [(256, 200), (200, 256), (200, 2)], 3 * 200 * 256 * 2),
    "transposed": (lambda a, b, v: (a @ b).T @ v, [(256, 200), (200, 300), (256, 1)], 200 * (256 + 300)),
    "low rank": (lambda x, a, b: x @ (a @ b), [(3, 5, 900), (900, 4), (4, 800)], 15 * 4 * (900 + 800)),
    "batch": (lambda q, k, v: q @ k.mT @ v, [(2, 500, 8)] * 3, 2 * 2 * 500 * 8 * 8),
}


@pytest.mark.parametrize(("function", "shapes", "expected"), CHAINS.values(), ids=CHAINS)
def test_a_chain_of_integer_products_is_regrouped(function, shapes, expected):
    arrays = [sample(shape, np.int32, seed) for seed, shape in enumerate(shapes)]
    assert multiplications(function, *arrays) == expected
    graph = graph_of(function, *arrays)
    assert_close(evaluate(extract(graph, CPU), arrays)[0], evaluate(graph, arrays)[0])


def test_a_regrouped_chain_runs():
    check_kernels(CHAINS["transposed"][0], *(sample(shape, np.int32) for shape in CHAINS["transposed"][1]))


def test_a_chain_stays_as_written_where_regrouping_is_risky_or_idle():
    shapes, written = [(256, 256), (256, 256), (256,)], 256**3 + 256**2
    for dtype in (np.float16, jnp.bfloat16, np.float32):
        assert multiplications(lambda a, b, v: a @ b @ v, *like(*shapes, dtype=dtype)) == written
    large, small = like(*shapes, dtype=np.int32), like((32, 32), (32, 32), (32,), dtype=np.int32)
    assert multiplications(lambda a, b, v: lax.optimization_barrier(a @ b) @ v, *large) == written
    assert multiplications(lambda a, b, v: (a @ b @ v, a @ b), *large) == written
    assert multiplications(lambda a, b, v: a @ b @ v, *small) == 32**3 + 32**2


def test_a_class_does_not_break_up_attention():
    def attention(q, k, v):
        scores = q @ k.mT
        return either(zyxf.nn.softmax(scores), scores * 2) @ v

    kernels = lower(graph_of(attention, *like(*[(4, 256, 64)] * 3)), H100).kernels
    assert any(kernel.name.startswith("flash_attention") for kernel in kernels)


def lowered_with(function, arguments, target, setting):
    """The plan with `setting` for each value that offers it."""
    graph, asking = graph_of(function, *arguments), Choices({}, has_cublas=True)
    default = lower(graph, target, (), asking)
    picks = {
        key: (setting,)
        for key, task in asking.asked.items()
        if isinstance(task, LoweringTask)
        and setting[1] in attempt(task, (), target, True).offered.get(setting[0], ())
    }
    return default, lower(graph, target, (), Choices(picks, has_cublas=True))


def test_a_tuner_can_move_a_fusion_boundary():
    square = like((512, 512), (512, 512))
    default, stored = lowered_with(lambda x, w: jnp.tanh(x @ w), square, CPU, ("placement", "stored"))
    assert (len(default.kernels), len(stored.kernels)) == (1, 2)
    default, fused = lowered_with(
        lambda x, w: (jnp.tanh(x) + 1) @ w, square, CPU, ("placement", "recomputed")
    )
    assert (len(default.kernels), len(fused.kernels)) == (2, 1)


def test_a_placement_reaches_the_body_of_a_loop():
    def program(x, w):
        return lax.fori_loop(0, 3, lambda _, x: jnp.tanh(x @ w), x)

    default, stored = lowered_with(program, like((256, 256), (256, 256)), H100, ("placement", "stored"))
    assert len(stored.kernels) == len(default.kernels) + 1


def test_cublas_reads_operands_where_they_lie():
    def program(w, xs):
        return lax.map(lambda x: jnp.tanh(lax.optimization_barrier(x) @ w.T), xs)

    arguments = like((1024, 2048), (3, 512, 2048), dtype=np.float16)
    default, plan = lowered_with(program, arguments, H100, ("template", "cublas"))
    assert not any(kernel.library for kernel in default.kernels)
    (gemm,) = [kernel.library for kernel in plan.kernels if kernel.library]
    assert gemm[:7] == (1, 512, 1024, 2048, (False, True), "float16", "float16") and gemm.sizes == ("step0",)
    assert len(plan.kernels) == 2 and plan_from_json(plan_to_json(plan)) == plan


def test_asking_changes_no_plan_and_equal_layers_ask_once():
    def program(x, weights):
        for w in weights:
            x = zyxf.nn.softmax(x @ w)
        return x

    counts = []
    for layers in (5, 9):
        graph, choices = graph_of(program, *like((256, 256)), like(*[(256, 256)] * layers)), Choices({})
        assert lower(graph, H100, (), choices) == lower(graph, H100)
        counts.append((len(choices.asked), max(choices.counts.values())))
    assert counts[0][0] == counts[1][0] and counts[1][1] == 9
