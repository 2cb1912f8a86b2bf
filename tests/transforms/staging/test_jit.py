import gc
import inspect
import weakref

import jax
import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.support import assert_close, assert_trees_close, check, sample

X = sample(3)


def test_pytrees_keywords_and_nesting():
    def program(m, x):
        @m.jit
        def outer(tree, *, shift):
            inner = m.jit(lambda y: {"z": y * tree["b"][0], "a": (None, shift, 2)})
            return inner(tree["a"]), x

        return outer({"b": [x, 1], "a": 2.0}, shift=np.int8(1))

    check(program, X)


@pytest.mark.parametrize("option", [{"static_argnums": 1}, {"static_argnames": "power"}])
def test_a_static_argument_may_be_passed_either_way(option):
    @zyxf.jit(**option)
    def f(x, power, scale=1):
        return scale * x**power if power > 1 else x

    assert_close(f(X, 2, 3), 3 * X**2)
    assert_close(f(X, power=1), X)


def test_traces_happen_when_they_do_in_jax():
    def trace_counts(m):
        traces = []

        def f(x, mode="a"):
            traces.append(mode)
            return x

        calls = [
            (X,),
            (X + 1,),
            (X[:2],),
            (1.0,),
            (2.0,),
            (np.float32(1),),
            ([X],),
            (X, "b"),
            (X, "b"),
            (X, 1),
        ]
        counts = []
        for args in calls:
            m.jit(f, static_argnums=1).lower(*args)
            counts.append(len(traces))
        with m.enable_x64(True):
            m.jit(f, static_argnums=1).lower(X)
        return [*counts, len(traces)]

    assert trace_counts(zyxf) == trace_counts(jax)


def test_transforms_reuse_a_trace():
    traces = []
    f = zyxf.jit(lambda x: traces.append(x.shape) or (x * x).sum())
    for _ in range(2):
        assert_close(zyxf.grad(f)(X), 2 * X)
        assert_close(zyxf.vmap(f)(X[None]), (X * X).sum()[None])
    assert len(traces) == 1
    f.clear_cache()
    f.lower(X)
    assert len(traces) == 2


def test_a_trace_that_closed_over_a_tracer_is_not_reused():
    scale = []
    scaled = zyxf.jit(lambda x: x * scale[-1])

    def f(y):
        scale.append(y * y)
        return scaled(1.0)

    assert [zyxf.grad(f)(y) for y in (2.0, 3.0)] == [4, 6]


def test_the_cache_does_not_keep_a_function_alive():
    def f(x):
        return x

    zyxf.jit(f).lower(X)
    reference = weakref.ref(f)
    del f
    gc.collect()
    assert reference() is None


def test_methods():
    class Scaler:
        factor = 3

        @zyxf.jit(static_argnums=0)
        def scale(self, x):
            """Multiply."""
            return self.factor * x

    assert_close(Scaler().scale(X), 3 * X)
    assert (Scaler.scale.__name__, Scaler.scale.__doc__) == ("scale", "Multiply.")


@pytest.mark.parametrize("option", [{"donate_argnums": 1}, {"donate_argnames": "state"}])
def test_donation(option):
    step = zyxf.jit(lambda count, state, x: state["w"] + count * x, static_argnums=0, **option)
    w, x = jnp.asarray(X), jnp.asarray(X)
    view, on_host = w.reshape(3, 1), np.asarray(w)
    assert_close(step(2, {"w": w}, x), 3 * X)
    assert (w.is_deleted(), x.is_deleted()) == (True, False)
    assert_close(view[:, 0], X)
    assert_close(on_host, X)


def test_lower_and_compile():
    f = zyxf.jit(lambda x, n, y: {"sum": x * n + y}, static_argnums=1)
    lowered = f.lower(zyxf.ShapeDtypeStruct((3,), np.float32), 2, y=X)
    assert "mul(" in lowered.as_text()
    compiled = lowered.compile()
    assert_close(compiled(X, y=X)["sum"], 3 * X)
    for call, message in [
        (lambda: compiled(X[:2], y=X), r"shape \(3,\), but got shape \(2,\)"),
        (lambda: compiled(X.astype(np.int32), y=X), r"compiled for float32\[3\].*int32\[3\]"),
        (lambda: compiled(X, 2, y=X), "Leave static arguments out"),
        (lambda: zyxf.vmap(lambda x: compiled(x, y=X))(X[None]), "cannot be transformed"),
    ]:
        with pytest.raises(TypeError, match=message):
            call()


def test_eval_shape():
    def shapes(m):
        huge = m.ShapeDtypeStruct((10**6, 10**6), np.float16)
        structs = m.eval_shape(lambda x, y: {"a": x @ x, "b": [y + 1, x.argmax(0)]}, huge, y=2.0)
        return [(leaf.shape, leaf.dtype, leaf.weak_type) for leaf in m.tree.leaves(structs)]

    assert shapes(zyxf) == shapes(jax)


def test_make_jaxpr_takes_only_an_empty_axis_env():
    assert zyxf.make_jaxpr(jnp.sin, (), None, True)(X)[1].shape == X.shape
    with pytest.raises(NotImplementedError, match="axis_env"):
        zyxf.make_jaxpr(jnp.sin, axis_env=[("i", 2)])


def test_make_jaxpr():
    graph, shape = zyxf.make_jaxpr(lambda x, axis: jnp.sin(x).max(axis), 1, return_shape=True)(X, 0)
    assert shape == zyxf.ShapeDtypeStruct((), np.float32)
    assert str(graph).splitlines() == [
        "graph(v0: float32[3]):",
        "  v1: float32[3] = sin(v0)",
        "  v2: float32[] = reduce(v1, op=max, axes=(0,))",
        "  return v2",
    ]


def test_results_that_are_not_computed():
    def run(m):
        return m.jit(lambda x, y: (x, x, y, 1, X, None, ()))(X, True)

    assert_trees_close(run(zyxf), run(jax))


def test_repeated_calls_with_containers_follow_structure_statics_options_and_deletion():
    def scaled(tree, scale, shift=0):
        return zyxf.tree.map(lambda x: x * scale + shift, tree), jnp.asarray(1.0)

    function, x = zyxf.jit(scaled, static_argnums=1), jnp.arange(3)
    for _ in range(3):
        assert function({"a": x}, 2)[0]["a"].tolist() == [0, 2, 4]
        assert function({"b": x}, 2)[0]["b"].tolist() == [0, 2, 4]
        assert function([x], 3, shift=x)[0][0].tolist() == [0, 4, 8]
        assert [function([x], scale)[0][0].dtype for scale in (2, 2.0)] == [np.int32, np.float32]
        assert function([x[:2]], 2)[0][0].shape == (2,)
        assert function([zyxf.device_put(x, zyxf.devices()[0])], 2)[0][0].committed
        assert not function([x], 2)[0][0].committed
        with zyxf.enable_x64(True):
            assert function([x], 2)[1].dtype == np.float64

    step, state = zyxf.jit(lambda state: {"w": state["w"] + 1}, donate_argnums=0), {"w": jnp.zeros(3)}
    for _ in range(3):
        before, state = state, step(state)
    assert state["w"].tolist() == [3, 3, 3]
    with pytest.raises(RuntimeError, match="deleted"):
        step(before)


def test_a_jitted_function_has_its_own_signature():
    def f(x, *, scale=2):
        return x * scale

    assert inspect.signature(zyxf.jit(f), follow_wrapped=False) == inspect.signature(f)


def test_numbers_and_names_together_are_not_completed_from_the_signature():
    def wrapper(tag, x, *, scale):
        return x * len(tag) * len(scale)

    wrapper.__wrapped__ = lambda x, scale: None
    assert zyxf.jit(wrapper, static_argnums=0, static_argnames="scale")("ab", np.ones(1), scale="abc") == 6


def test_each_stage_leads_to_the_next_and_describes_the_function():
    function = zyxf.jit(lambda n, x, y: [n * x + y["a"]], static_argnums=0, donate_argnums=2)
    traced = function.trace(3, 1.0, {"a": zyxf.ShapeDtypeStruct((2,), np.float32)})
    compiled = traced.lower().compile()
    assert compiled(2.0, {"a": jnp.ones(2)})[0].tolist() == [7, 7]
    for stage in (traced, traced.lower(), compiled):
        (x, y), _ = stage.args_info
        assert isinstance(x, zyxf.stages.ArgInfo) and (x.donated, y["a"].donated) == (False, True)
        assert y["a"].shape == stage.in_avals[0][1]["a"].shape == stage.out_info[0].shape == (2,)
        assert (stage.donate_argnums, stage.in_tree.num_leaves, str(stage.out_tree)) == (
            (1,),
            2,
            "PyTreeDef([*])",
        )
