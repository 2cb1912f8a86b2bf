"""The modules and names that exist only under the alias."""

import dataclasses
import functools
import importlib
import inspect
import pickle
import sys
from collections import OrderedDict, defaultdict
from pathlib import Path

import jax as real_jax
import numpy as np
import pytest
from jax.experimental import multihost_utils as real_multihost_utils

import zyxf
from tests.support import JAX_IS_REFERENCE
from zyxf import export
from zyxf.compat import multihost_utils
from zyxf.compat.stand_ins import Lacking, LackingHook
from zyxf.compat.table import INTERNAL, TABLE


def test_every_entry_is_found(jax):
    for module, entries in TABLE.items():
        alias = importlib.import_module(module)
        for name in {*entries, *alias.__all__} - {"*"}:
            if not isinstance(entries.get(name), LackingHook):
                assert hasattr(alias, name) and name in dir(alias), f"{module}.{name}"


def test_each_part_of_zyxf_is_public_or_hidden(jax):
    parts = {path.stem for path in Path(zyxf.__file__).parent.iterdir() if not path.name.startswith("_")}
    assert parts >= INTERNAL
    assert [name for name in INTERNAL if hasattr(jax, name)] == ["core"]
    assert not hasattr(jax.core, "tracing") and jax.core.Tracer is zyxf.core.Tracer


def test_a_stand_in_serves_as_a_library_loads_and_raises_when_used(jax):
    from jax.experimental import hijax, sparse
    from jax.experimental.pallas.ops.tpu import splash_attention

    @dataclasses.dataclass
    class Derived(sparse.SparseTracer):
        size: int

    assert not isinstance(jax.numpy.ones(2), sparse.BCOO | sparse.SparseTracer[int])
    assert dataclasses.fields(Derived)[0].default is dataclasses.MISSING
    for use, feature in [
        (lambda: sparse.SparseTracer.fromdense(np.eye(2)), "sparse arrays"),
        (lambda: Derived(1), "sparse arrays"),
        (hijax.aval_method(abs), "user-defined array types"),
        (splash_attention.make, "Pallas"),
        (hijax.HiPrimitive("new").bind, "user-defined array types"),
        (lambda: hasattr(jax._src.compiler, "backend_compile_and_load"), "XLA compiler"),
    ]:
        with pytest.raises(NotImplementedError, match=f"cannot be used: .* zyxf has no {feature}"):
            use()


def test_listeners_hear_events_of_their_kind_until_removed(jax):
    heard = []
    jax.monitoring.register_scalar_listener(lambda *values, **labels: heard.append((values, labels)))
    jax.monitoring.record_scalar("/loss", 2, run="a")
    jax.monitoring.record_event("/other")
    jax.monitoring.clear_event_listeners()
    jax.monitoring.record_scalar("/loss", 3)
    assert heard == [(("/loss", 2), {"run": "a"})]


def test_a_registered_file_is_not_the_users(jax):
    frames = jax._src.traceback_util
    assert frames.include_frame(sys._getframe()) and not frames.include_filename(zyxf.__file__)
    frames.register_exclusion(__file__)
    assert not frames.include_frame(sys._getframe())
    frames._exclude_paths.remove(__file__)


def test_the_private_view_of_pytrees(jax):
    class Box:
        pass

    trees = jax._src.tree_util
    assert dict in trees._registry and Box not in trees._registry
    with pytest.raises(ValueError, match="Box is a leaf"):
        trees.flatten_one_level(Box())
    zyxf.tree_util.register_pytree_node(Box, lambda box: ([[1], None], "data"), lambda *_: Box())
    assert Box in trees._registry and trees.flatten_one_level(Box()) == ([[1], None], "data")
    for node in ((1, [2]), [1], None, {"b": 1, "a": 2}, OrderedDict(b=1, a=2), defaultdict(int, b=1, a=2)):
        rule = trees._registry[type(node)]
        children, data = rule.to_iter(node)
        assert data in {data} and rule.from_iter(data, children) == node


@pytest.mark.parametrize(
    ("name", "options"),
    [("broadcast_one_to_all", {}), ("process_allgather", {}), ("process_allgather", {"tiled": True})],
)
def test_one_process_exchanges_with_itself_as_in_jax(name, options):
    tree = {"matrix": np.ones((2, 3), np.float32), "scalar": np.int32(3)}
    ours, theirs = (getattr(each, name)(tree, **options) for each in (multihost_utils, real_multihost_utils))
    for key in tree:
        np.testing.assert_array_equal(ours[key], theirs[key], strict=True)


@pytest.mark.parametrize(
    ("text", "like"),
    [("(n)", None), ("a, 2*b, 3", None), ("b, _, ...", (None, 4, 5, 6)), (None, (2, 3)), ("", None)],
)
def test_symbolic_shapes_are_jaxs(text, like):
    ours, theirs = (each.symbolic_shape(text, like=like) for each in (export, real_jax.export))
    assert [str(size).replace(" ", "") for size in ours] == list(map(str, theirs))
    assert list(map(export.is_symbolic_dim, ours)) == list(map(real_jax.export.is_symbolic_dim, theirs))


def test_a_symbolic_shape_keeps_its_bound_and_infers_shapes():
    (n,) = export.symbolic_shape("n", constraints=["n >= 2"])
    assert n > 1
    result = zyxf.eval_shape(lambda x: x.reshape(-1), zyxf.ShapeDtypeStruct((n, 3), "float32"))
    assert result.shape == (3 * n,)
    with pytest.raises(NotImplementedError, match="constraints on sizes"):
        export.symbolic_shape("a, b", constraints=["a <= 8"])
    for text in ("a +", "a / 2", "a, _"):
        with pytest.raises(ValueError, match=r"not a s|placeholder"):
            export.symbolic_shape(text)


def test_reshape_leaves_numpy_data_untraced(jax):
    def kinds(m):
        found = []
        arrays = np.ones(4), m.numpy.ones(4)
        m.jit(lambda: found.extend(type(m.numpy.reshape(x, (2, -1))) is np.ndarray for x in arrays))()
        return found

    assert kinds(jax) == [True, False]
    assert jax.numpy.reshape(np.arange(4), (2, 2), "F").tolist() == [[0, 2], [1, 3]]


def test_a_function_that_zyxf_has_is_not_hidden_by_a_stand_in():
    for name, entries in TABLE.items():
        if name.startswith(("jax.scipy", "jax.lax")):
            own = functools.reduce(lambda at, part: getattr(at, part, None), name.split(".")[1:], zyxf)
            assert not [key for key in entries if hasattr(own, key)], name
            assert own is None or not isinstance(entries.get("*"), Lacking), name


def test_a_missing_function_imports_and_raises_when_called(jax):
    from jax.lax import rng_uniform
    from jax.scipy.special import lpmn

    for use in (lpmn, rng_uniform):
        with pytest.raises(NotImplementedError, match=r"zyxf has no function (lpmn|rng_uniform)"):
            use(1.0)


def private_answers(jax):
    core, private = jax.extend.core, jax._src
    signature = inspect.signature(lambda a, /, b, c, *, d: None)
    registry, seen = jax.tree_util.default_registry, []

    def watch(x):
        seen.append((list(core.unsafe_get_axis_names_DO_NOT_USE()), private.core.is_concrete(x)))
        seen.append(isinstance(x, jax.interpreters.partial_eval.DynamicJaxprTracer))
        return x

    for transform in (jax.grad, jax.jit, lambda f: lambda x: jax.vmap(f, axis_name="i")(x[None])):
        transform(watch)(jax.numpy.float32(1))
    with jax.sharding.Mesh(np.array(jax.devices()[:1]), "rows"):
        seen.append(private.mesh.thread_resources.env.physical_mesh.axis_names)
    double = core.Primitive("double")
    double.def_impl(functools.partial(jax.interpreters.xla.apply_primitive, double))
    double.def_abstract_eval(lambda x: jax.core.ShapedArray(x.shape, x.dtype, memory_space=x.memory_space))
    jax.interpreters.mlir.register_lowering(double, jax.interpreters.mlir.lower_fun(lambda x: 2 * x, False))
    return [
        seen,
        private.mesh.thread_resources.env.physical_mesh.empty,
        float(double.bind(np.float32(4))),
        [x.dtype for x in private.numpy.util.promote_dtypes_complex(1, np.float16(2))],
        [x.dtype for x in private.numpy.util.promote_dtypes_inexact(1, True)],
        [private.api_util.infer_argnums_and_argnames(signature, *given) for given in SELECTIONS],
        [private.dtypes.to_complex_dtype(np.dtype(name)) for name in ("int8", "float16", "float64")],
        (registry.flatten_one_level(1), list(registry.flatten_one_level({"a": [1]})[0])),
        private.interpreters.batching.is_vmappable([1]),
        private.sharding_impls.canonicalize_sharding(jax.typeof(1.0).sharding, "map"),
    ]


SELECTIONS = [(None, None), ((0, 1), None), (None, ("c", "d")), (1, "c")]


@pytest.mark.skipif(not JAX_IS_REFERENCE, reason="later versions move private names")
@pytest.mark.filterwarnings("ignore:`with mesh")
def test_private_functions_answer_as_in_jax(request):
    importlib.import_module("jax.extend")
    expected = private_answers(real_jax)
    assert private_answers(request.getfixturevalue("jax")) == expected


def test_only_a_layout_by_rows_can_be_asked_for(jax):
    from jax.experimental.layout import Layout, with_layout_constraint

    x = jax.numpy.eye(2)
    assert with_layout_constraint(x, Layout((0, 1))) is x
    with pytest.raises(NotImplementedError, match="by rows"):
        with_layout_constraint([x], Layout((1, 0)))


def test_the_class_of_jitted_functions(jax):
    from jaxlib._jax import PjitFunction

    assert isinstance(jax.jit(abs), PjitFunction)


def test_no_type_is_in_the_hosts_memory(jax):
    with pytest.raises(NotImplementedError, match=r"cannot be in Space\.Host"):
        jax.core.ShapedArray((), "int32", memory_space=jax.memory.Space.Host)


def test_a_library_that_goes_by_an_arrays_module_finds_jax(jax):
    def sine(x):
        assert pickle.loads(pickle.dumps(type(x))) is type(x)
        assert type(x).__module__.startswith("jax.")
        return jax.numpy.sin(x)

    assert sine(jax.numpy.zeros(())) == 0 and jax.grad(sine)(0.0) == 1
