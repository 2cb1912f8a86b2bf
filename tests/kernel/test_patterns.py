"""Where a registered pattern matches, what is offered there, and that every way gives the same results."""

import functools
import threading

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from zyxf import lax
from zyxf.graph import scalar_ops
from zyxf.graph.attention import ATTENTION, ATTENTION_GRADIENTS
from zyxf.graph.builder import GraphBuilder
from zyxf.graph.equivalence import EITHER, by_alternative
from zyxf.graph.evaluator import evaluate
from zyxf.graph.nodes import all_nodes, map_subgraphs
from zyxf.graph.patterns import registry
from zyxf.graph.patterns.offers import with_offers
from zyxf.kernel import register


def draw(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def like(*arrays):
    return tuple(zyxf.ShapeDtypeStruct(x.shape, x.dtype) for x in arrays)


X, W = draw(3, 8), draw(8)


def rms_norm(x, w, eps=1e-5, axis=-1):
    return x * lax.rsqrt(jnp.mean(x**2, axis, keepdims=True) + eps) * w


def opaque(function, like_result, *arguments):
    """Like a kernel, this has no derivative and hides its steps."""
    return zyxf.pure_callback(function, like_result, *arguments, vmap_method="sequential")


def norm_kernel(x, w):
    scale = 1 / np.sqrt(np.mean(np.square(x), -1, keepdims=True) + np.float32(1e-5))
    return np.asarray(x) * scale * np.asarray(w), scale


def norm_gradient_kernel(x, w, scale, cotangent):
    x, w, scale, cotangent = map(np.asarray, (x, w, scale, cotangent))
    unit, weighted = x * scale, cotangent * w
    x_part = scale * (weighted - unit * np.mean(weighted * unit, -1, keepdims=True))
    return x_part, (cotangent * unit).reshape(-1, w.size).sum(0)


def norm_and_scale(x, w):
    return opaque(norm_kernel, like(x, x[..., :1]), x, w)


def forward_only(x, w):
    return norm_and_scale(x, w)[0]


@zyxf.custom_vjp
def fused_norm(x, w):
    return forward_only(x, w)


def fused_forward(x, w):
    y, scale = norm_and_scale(x, w)
    return y, (x, w, scale)


fused_norm.defvjp(fused_forward, lambda kept, dy: opaque(norm_gradient_kernel, like(*kept[:2]), *kept, dy))


def row_weights(x, w):
    return w.shape == x.shape[-1:] and x.dtype == w.dtype == np.float32


@pytest.fixture(autouse=True)
def on_numpy_and_clean():
    with zyxf.config.override("device", "numpy"):
        yield
    assert not registry.active()


@pytest.fixture
def norm():
    with register(rms_norm, fused_norm, (X, W), where=row_weights) as registration:
        yield registration


def offered(function, *args):
    graph, captures = zyxf.jit(function).trace(*args).closed
    return with_offers(graph), [np.asarray(x) for x in (*captures, *zyxf.tree.leaves(args))]


def alternatives(function, *args):
    nodes = all_nodes(offered(function, *args)[0])
    return [node.params["alternatives"][1] for node in nodes if node.primitive is EITHER]


class Choosing(GraphBuilder):
    def __init__(self, alternative):
        super().__init__()
        self.alternative = alternative

    def copy(self, node, operands):
        if node.primitive is EITHER:
            return by_alternative(operands, node.params["alternatives"])[self.alternative]
        params = map_subgraphs(node.params, lambda body: Choosing(self.alternative).rebuild(body))
        return self.add(node.primitive, operands, params)


def kernels(graph):
    functions = (node for node in all_nodes(graph) if node.primitive.name == "pure_callback")
    return sorted("backward" if len(node.operands) == 4 else "forward" for node in functions)


def check_both_alternatives(function, *args):
    """Returns the graph that takes every offer."""
    with registry.suspended():
        expected = zyxf.tree.leaves(zyxf.jit(function)(*args))
    graph, arrays = offered(function, *args)
    for alternative in (0, 1):
        chosen = Choosing(alternative).rebuild(graph)
        for actual, wanted in zip(evaluate(chosen, arrays), expected, strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5)
    return chosen


def commuted(x, w):
    return w * (lax.rsqrt(1e-5 + (x * x).sum(-1, keepdims=True) / x.shape[-1]) * x)


def scanned(x, w):
    return lax.scan(lambda h, row: (rms_norm(h, row), h.sum()), x, jnp.stack([w, w + 1]))[0]


@zyxf.custom_jvp
def with_own_rule(x, w):
    return rms_norm(x, w)


with_own_rule.defjvp(lambda primals, tangents: zyxf.jvp(rms_norm, primals, tangents))

PLACES = {
    "called": rms_norm,
    "commuted": commuted,
    "vector": lambda x, w: rms_norm(x[0], w),
    "rank 3": lambda x, w: rms_norm(jnp.stack([x, x * 2]), w),
    "other width": lambda x, w: rms_norm(x[:, :5], w[:5]),
    "of views": lambda x, w: rms_norm(x.reshape(2, 3, 4).transpose(1, 0, 2), w.reshape(2, 4).sum(0)).T,
    "of one value twice": lambda x, w: rms_norm(w, w) * x,
    "with a step used elsewhere": lambda x, w: rms_norm(x, w) + jnp.mean(x**2, -1, keepdims=True),
    "vmap": zyxf.vmap(rms_norm, (0, None)),
    "scan": scanned,
    "cond": lambda x, w: lax.cond(w[0] < 9, rms_norm, lambda x, w: x, x, w),
    "checkpoint": zyxf.checkpoint(rms_norm),
    "jit": lambda x, w: zyxf.jit(rms_norm)(x, w) + 1,
    "custom rule": with_own_rule,
}


@pytest.mark.parametrize("place", PLACES)
def test_a_pattern_is_found_and_differentiated(place, norm):
    function = PLACES[place]
    assert alternatives(function, X, W) == ["fused_norm"]
    assert kernels(check_both_alternatives(function, X, W)) == ["forward"]
    gradient = zyxf.value_and_grad(lambda x, w: jnp.sin(function(x, w)).sum(), (0, 1))
    assert kernels(check_both_alternatives(gradient, X, W)).count("backward") == 1


def test_a_pattern_is_found_in_a_while_loop(norm):
    def repeated(x, w):
        return lax.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, rms_norm(s[1], w)), (0, x))[1]

    assert kernels(check_both_alternatives(repeated, X, W)) == ["forward"]
    assert kernels(check_both_alternatives(lambda x, w: zyxf.jvp(repeated, (x, w), (x, w)), X, W)) == [
        "forward"
    ]


SQUARE = draw(8, 8)
NEAR_MISSES = {
    "eps": functools.partial(rms_norm, eps=1e-6),
    "axis": functools.partial(rms_norm, axis=0),
    "sum": lambda x, w: x * lax.rsqrt(jnp.sum(x**2, -1, keepdims=True) + 1e-5) * w,
    "scale along columns": lambda x, w: x * lax.rsqrt(jnp.mean(x**2, -1)[None] + 1e-5) * w,
    "transposed": lambda x, w: x.T * lax.rsqrt(jnp.mean(x**2, -1, keepdims=True) + 1e-5) * w,
    "another x": lambda x, w: (x + 1) * lax.rsqrt(jnp.mean(x**2, -1, keepdims=True) + 1e-5) * w,
    "rounded": lambda x, w: (
        x * lax.rsqrt(jnp.mean(x**2, -1, keepdims=True) + 1e-5).astype("float16").astype("float32") * w
    ),
    "stopped": lambda x, w: x * lax.stop_gradient(lax.rsqrt(jnp.mean(x**2, -1, keepdims=True) + 1e-5)) * w,
    "refused by where": lambda x, w: rms_norm(x, x + w),
}


@pytest.mark.parametrize("miss", NEAR_MISSES)
def test_near_misses_do_not_match(miss, norm):
    assert alternatives(rms_norm, SQUARE, W) == ["fused_norm"]
    assert alternatives(NEAR_MISSES[miss], SQUARE, W) == []


def test_other_dtypes_match_and_a_number_can_be_an_argument():
    def by_division(x, w, eps):
        return x / jnp.sqrt(jnp.mean(x**2, -1, keepdims=True) + eps) * w

    with register(rms_norm, by_division, (X, W, 1e-5)):
        assert alternatives(rms_norm, X.astype(jnp.bfloat16), W) == ["by_division"]
        assert alternatives(lambda x, w: rms_norm(x, w, 0.5), X, W) == ["by_division"]
        check_both_alternatives(lambda x, w: rms_norm(x, w, 0.5), X, W)


def loss(x, w):
    return jnp.sin(rms_norm(x, w)).sum()


def test_a_gradient_runs_the_forward_kernel_once(norm):
    for argnums in (0, 1, (0, 1)):
        chosen = check_both_alternatives(zyxf.value_and_grad(loss, argnums), X, W)
        assert kernels(chosen) == ["backward", "forward"]
        assert scalar_ops.RSQRT not in {node.primitive for node in all_nodes(chosen)}


def test_as_written_a_gradient_shares_its_forward_steps(norm):
    chosen = Choosing(0).rebuild(offered(zyxf.value_and_grad(loss), X, W)[0])
    assert [node.primitive for node in chosen.nodes].count(scalar_ops.RSQRT) == 1


TRANSFORMS = {
    "grad": zyxf.grad(loss),
    "jvp": lambda x, w: zyxf.jvp(rms_norm, (x, w), (x + 1, w * 2)),
    "jacfwd": zyxf.jacfwd(rms_norm),
    "jacrev": zyxf.jacrev(rms_norm, 1),
    "hessian": zyxf.hessian(loss),
    "linearize": lambda x, w: zyxf.linearize(rms_norm, x, w)[1](x + 1, w),
    "grad of grad": zyxf.grad(lambda x, w: (zyxf.grad(loss)(x, w) ** 2).sum(), (0, 1)),
    "grad of jvp": zyxf.grad(lambda x, w: zyxf.jvp(loss, (x, w), (x + 1, w))[1], (0, 1)),
    "jvp of grad": lambda x, w: zyxf.jvp(zyxf.grad(loss), (x, w), (x + 1, w)),
    "vmap of grad": zyxf.vmap(zyxf.grad(loss, 1), (0, None)),
    "grad of checkpoint": zyxf.grad(zyxf.checkpoint(loss), (0, 1)),
    "hessian of scan": zyxf.hessian(lambda x, w: jnp.sin(scanned(x, w)).sum(), 1),
}


@pytest.mark.parametrize("implementation", [fused_norm, forward_only])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transforms_keep_their_results(transform, implementation):
    function = TRANSFORMS[transform]
    expected = function(X, W)
    with register(rms_norm, implementation, like(X, W), where=row_weights):
        used = kernels(check_both_alternatives(function, X, W))
        assert implementation is fused_norm or "backward" not in used
        for actual, wanted in zip(*map(zyxf.tree.leaves, (function(X, W), expected)), strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5)


def test_a_forward_only_kernel_is_offered_under_grad():
    with register(rms_norm, forward_only, (X, W)):
        assert kernels(check_both_alternatives(zyxf.value_and_grad(loss), X, W)) == ["forward"]


def test_another_custom_rule_with_the_same_body_keeps_its_derivative():
    @zyxf.custom_jvp
    def leaky_backwards(x):
        return jnp.maximum(x, 0)

    leaky_backwards.defjvp(lambda primals, tangents: (leaky_backwards(*primals), tangents[0]))

    def gated(x, w):
        return jnp.where(x > 0, x * w, 0)

    with register(lambda x, w: zyxf.nn.relu(x) * w, gated, (X, W)):
        assert alternatives(lambda x, w: leaky_backwards(x) * w, X, W) == ["gated"]
        assert alternatives(zyxf.grad(lambda x, w: (zyxf.nn.relu(x) * w).sum()), X, W) == ["gated"]
        check_both_alternatives(zyxf.grad(lambda x, w: (leaky_backwards(x) * w).sum()), X, W)


def test_several_results():
    def add_and_norm(x, skip, w):
        return {"sum": x + skip, "normed": rms_norm(x + skip, w)}

    def fused(x, skip, w):
        return {"sum": x - -skip, "normed": fused_norm(x + skip, w)}

    def block(x, w):
        total = jnp.cos(x) + x
        early = jnp.tanh(total)
        return (rms_norm(total, w + 1) * total + early).sum()

    with register(add_and_norm, fused, (X, X + 1, W)):
        (either,) = (node for node in offered(block, X, W)[0].nodes if node.primitive is EITHER)
        assert len(either.results) == 2
        assert kernels(check_both_alternatives(zyxf.value_and_grad(block, (0, 1)), X, W)) == [
            "backward",
            "forward",
        ]


def test_results_with_inputs_of_their_own():
    def joined(x, a, b):
        return tuple(jnp.split(x @ jnp.concatenate([a, b], 1), [a.shape[1]], 1))

    def projections(x, a, b):
        return jnp.sin(x @ a).sum() * (x @ b).sum()

    a, b = draw(8, 2), draw(8, 4)
    with register(lambda x, a, b: (x @ a, x @ b), joined, (X, a, b)):
        assert alternatives(projections, X, a, b) == ["joined"]
        assert alternatives(lambda x, a: x @ a, X, a) == []
        check_both_alternatives(zyxf.value_and_grad(projections, (0, 1, 2)), X, a, b)


def test_patterns_within_patterns_are_all_offered(norm):
    def reciprocal_root(x):
        return 1 / jnp.sqrt(x)

    with register(lax.rsqrt, reciprocal_root, (X**2,)), register(rms_norm, forward_only, (X, W)):
        assert sorted(alternatives(rms_norm, X, W)) == ["forward_only", "fused_norm", "reciprocal_root"]
        check_both_alternatives(zyxf.value_and_grad(loss), X, W)


def test_an_implementation_may_contain_its_pattern():
    def by_rows(x, w):
        return lax.map(lambda row: rms_norm(row, w), x.reshape(-1, w.size)).reshape(x.shape)

    with register(rms_norm, by_rows, (X, W)):
        assert alternatives(rms_norm, X, W) == ["by_rows"]
        assert alternatives(zyxf.grad(loss), X, W) == ["by_rows"] * 2
        check_both_alternatives(zyxf.grad(loss), X, W)


def test_attention_keeps_its_fused_gradient():
    def attention(q, k, v):
        return zyxf.nn.softmax(q @ k.T) @ v

    def unshifted(x):
        return jnp.exp(x) / jnp.exp(x).sum(-1, keepdims=True)

    def other_attention(q, k, v):
        return unshifted(q @ k.T) @ v

    gradient = zyxf.value_and_grad(lambda *qkv: attention(*qkv).sum(), (0, 1, 2))
    arrays = [draw(4, 8, seed=seed) for seed in range(3)]
    with register(zyxf.nn.softmax, unshifted, (X,)):
        assert alternatives(attention, *arrays) == ["unshifted"]
        assert alternatives(gradient, *arrays) == []
    with register(attention, other_attention, arrays):
        assert alternatives(gradient, *arrays) == ["other_attention"] * 2
        check_both_alternatives(gradient, *arrays)
        written = [node.primitive for node in Choosing(0).rebuild(offered(gradient, *arrays)[0]).nodes]
        assert ATTENTION in written and ATTENTION_GRADIENTS in written


def test_named_sizes_are_left_unmatched(norm):
    def both(x, w):
        return rms_norm(x, w) + rms_norm(w * 2, w)

    dynamic = zyxf.jit(both, dynamic_axes=({0: "batch"}, None))
    assert dynamic.lower(X, W).as_text().count("either(") == 1
    np.testing.assert_allclose(dynamic(X, W), both(X, W), rtol=1e-6)
    gradients = (zyxf.grad(lambda x, f=f: jnp.sin(f(x, W)).sum())(X) for f in (dynamic, both))
    np.testing.assert_allclose(*gradients, rtol=1e-4, atol=1e-5)


def test_registering_and_removing_reach_jitted_functions():
    forward, gradient = zyxf.jit(rms_norm), zyxf.jit(zyxf.grad(zyxf.jit(lambda x, w: scanned(x, w).sum())))

    def counts():
        return [
            f.lower(X, W).as_text().count("alternatives=('as written', 'fused_norm')")
            for f in (forward, gradient)
        ]

    assert counts() == [0, 0]
    registration = register(rms_norm, fused_norm, (X, W))
    assert counts() == [1, 2]
    registration.remove()
    assert counts() == [0, 0]
    registration.remove()


def test_the_numpy_device_and_unjitted_code_never_run_the_implementation():
    def unrunnable(x, w):
        return opaque(lambda x, w: 1 / 0, like(x)[0], x, w)

    expected = rms_norm(X, W)
    with register(rms_norm, unrunnable, like(X, W)):
        lowered = zyxf.jit(rms_norm).lower(X, W)
        assert "unrunnable" in lowered.as_text()
        for function in (rms_norm, zyxf.jit(rms_norm), lowered.compile()):
            np.testing.assert_allclose(function(X, W), expected, rtol=1e-6)
        assert np.isfinite(zyxf.grad(zyxf.checkpoint(loss))(X, W)).all()


def test_threads_register_together():
    registrations = []

    def add():
        registrations.extend(register(jnp.sin, jnp.sin, like(W)) for _ in range(10))

    threads = [threading.Thread(target=add) for _ in range(4)]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    assert len(registry.active()) == 40
    for registration in registrations:
        registration.remove()


@pytest.mark.slow
def test_a_long_program_is_matched_without_recursion(norm):
    def deep(x, w):
        for _ in range(1100):
            x = rms_norm(x, w)
        return x

    assert len(alternatives(deep, X, W)) == 1100


def printing(x, w):
    zyxf.debug.print("{}", x)
    return rms_norm(x, w)


@zyxf.custom_vjp
def wrong_gradient(x, w):
    return rms_norm(x, w)


wrong_gradient.defvjp(lambda x, w: (rms_norm(x, w), w), lambda w, dy: (dy * w, None))

REFUSALS = {
    "must be computed from its arguments": (lambda x, w: (x.T, w), rms_norm),
    r"ignores example_args\[1\]": (lambda x, w: jnp.sin(x), rms_norm),
    "share no argument": (lambda x, w: (jnp.sin(x), jnp.sin(w)), rms_norm),
    "the same value twice": (lambda x, w: (x * w, x * w), rms_norm),
    r"closes over the array float32\[8\]": (rms_norm, lambda x, w: rms_norm(x, W)),
    "printing has an effect": (rms_norm, printing),
    r"returns float32\[8\], but its pattern returns float32\[3,8\]": (rms_norm, lambda x, w: w * 2),
    r"returns \(float32\[3,8\],\), but": (rms_norm, lambda x, w: (rms_norm(x, w),)),
    "differ in result 0, at 24 of 24": (rms_norm, lambda x, w: rms_norm(x, w) + 0.01),
    "differ in the gradient of argument 0": (rms_norm, wrong_gradient),
    "register takes a function": (rms_norm, None),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_bad_functions_are_refused(message):
    with pytest.raises((TypeError, ValueError), match=message):
        register(*REFUSALS[message], (X, W))


def test_bad_examples_are_refused():
    with pytest.raises(TypeError, match="example_args as a tuple"):
        register(jnp.sin, jnp.sin, X)
    with pytest.raises(TypeError, match=r"example_args\[1\] must be an array"):
        register(rms_norm, fused_norm, (X, "w"))
    with pytest.raises(ValueError, match="`where` refuses the example arguments"):
        register(rms_norm, fused_norm, (X, X), where=row_weights)
    with pytest.raises(ValueError, match="closes over a traced value"):
        zyxf.jit(lambda w: register(lambda x: rms_norm(x, w), jnp.sin, (X,)))(W)


def test_an_implementation_that_fails_at_a_match_names_its_registration():
    with register(rms_norm, lambda x, w: rms_norm(x, w).reshape(3, 8), (X, W)):
        with pytest.raises(TypeError, match=r"returns float32\[3,8\], but its pattern") as raised:
            alternatives(rms_norm, X[None], W)
        assert "test_patterns.py" in raised.value.__notes__[0] and "`where`" in raised.value.__notes__[0]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "complex64", "int32"])
def test_the_check_allows_rounding_and_no_more(dtype):
    def cubed(x):
        return x * x * x

    def in_another_order(x):
        wide = x.astype(jnp.promote_types(dtype, "float32"))
        return (wide * (wide * wide)).astype(dtype)

    example = jnp.asarray(X * 3).astype(dtype)
    register(cubed, in_another_order, (example,)).remove()
    with pytest.raises(ValueError, match="differ in result 0"):
        register(cubed, lambda x: cubed(x) + x * x, (example,))
