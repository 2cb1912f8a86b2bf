"""`jit` over sharded arrays gives one device's values, with the collectives that one would write by hand."""

import math
from random import Random

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.fuzz.shardings import with_random_splits
from tests.parallel import transformer
from tests.parallel.meshes import assert_close, census, collectives, mesh_of
from zyxf import P, lax
from zyxf.core.shardings import is_spread
from zyxf.graph.libraries import DELEGABLE
from zyxf.graph.nodes import all_nodes

RNG = np.random.default_rng(0)
X, W = RNG.standard_normal((8, 12), np.float32), RNG.standard_normal((12, 8), np.float32)
PICKS = RNG.integers(-9, 14, (8, 4)).astype(np.int32)
WAYS = {
    "data": {"data": "a"},
    "fully sharded": {"data": "a", "fsdp": "a"},
    "tensor": {"model": "a"},
    "mixed": {"data": "a", "fsdp": "a", "model": "b"},
}


def nbytes(found, name):
    return sum(each.operand.nbytes * each.times for each in found if each.name == name and each.operand.ndim)


def check_step(devices, way, kind="Auto", **sizes):
    arguments = transformer.placed(mesh_of(devices, kind, **sizes), **WAYS[way])
    *state, loss = zyxf.jit(transformer.step)(*arguments)
    assert_close((*state, loss), transformer.on_one_device())
    for new, old in zip(zyxf.tree.leaves(state), zyxf.tree.leaves(arguments[:2])):
        assert new.sharding.is_equivalent_to(old.sharding, old.ndim)
    return arguments


def test_data_parallelism_sums_each_gradient_once(devices):
    arguments = check_step(devices, "data", a=4)
    found, params = collectives(transformer.step, *arguments), zyxf.tree.leaves(arguments[0])
    assert census(transformer.step, *arguments) == {"psum": len(params) + 1}
    assert nbytes(found, "psum") == sum(p.nbytes for p in params)


def test_full_sharding_gathers_each_matrix_twice_and_scatters_its_gradient(devices):
    arguments = check_step(devices, "fully sharded", a=4)
    found, params = collectives(transformer.step, *arguments), zyxf.tree.leaves(arguments[0])
    total, vectors = sum(p.nbytes for p in params), sum(p.nbytes for p in params if p.ndim == 1)
    assert {each.name for each in found} == {"all_gather", "psum_scatter", "psum"}
    assert nbytes(found, "psum") == 0 and nbytes(found, "psum_scatter") == total
    # The backward pass has no use for the embeddings, and keeps the vectors.
    assert 4 * nbytes(found, "all_gather") == 2 * total - vectors - arguments[0]["embed"].nbytes
    assert sum(p.addressable_shards[0].data.nbytes for p in params) == total // 4


def test_tensor_parallelism_sums_twice_in_each_layer_each_way(devices):
    found = collectives(transformer.step, *check_step(devices, "tensor", a=4))
    activations = (transformer.BATCH, transformer.TOKENS, transformer.WIDTH)
    large = [each for each in found if each.operand.size > math.prod(activations[:2])]
    # The embeddings and the head, which are split by word, add one each.
    assert [(e.name, e.operand.shape) for e in large] == [("psum", activations)] * (
        4 * transformer.LAYERS + 2
    )


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_two_axes(kind, devices):
    check_step(devices, "mixed", kind, a=2, b=3)


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("count", [2, 6, 8])
def test_other_counts(way, count, devices):
    check_step(devices, way, "Explicit", **({"a": count // 2, "b": 2} if way == "mixed" else {"a": count}))


@pytest.mark.slow
def test_kernels_run_the_step(real_devices):
    arguments = check_step(real_devices, "mixed", a=2, b=2)
    first, second = (zyxf.device_get(zyxf.jit(transformer.step)(*arguments)) for _ in range(2))
    assert_close(first, second, 0)


@pytest.mark.slow
def test_full_sharding_holds_few_layers_at_once(real_devices):
    if real_devices[0].backend == "numpy":
        pytest.skip("NumPy plans no memory.")
    layers, width = 24, 128

    def loss(weights, x):
        for w in weights:
            x = jnp.tanh(x @ w)
        return x.sum()

    def step(weights, x):
        return [w - g for w, g in zip(weights, zyxf.grad(loss)(weights, x))]

    rows = zyxf.NamedSharding(mesh_of(real_devices, a=2), P("a"))
    weights = [zyxf.ShapeDtypeStruct((width, width), "float32", sharding=rows)] * layers
    x = zyxf.ShapeDtypeStruct((8, width), "float32", sharding=rows)
    memory = zyxf.jit(step, donate_argnums=0).lower(weights, x).compile().memory_analysis()
    layer = 4 * width * width
    assert memory.argument_size_in_bytes < 1.01 * layers * layer / 2
    assert memory.temp_size_in_bytes < 8 * layer


def scanned(x, w):
    return lax.scan(lambda h, row: (jnp.tanh(h + row), h.sum(0)), x, jnp.stack([w.T, 2 * w.T]))


def grown(row):
    return lax.while_loop(lambda c: abs(c[1]).sum() < 70, lambda c: (c[0] + 1, 1.5 * c[1]), (0, row))[1]


def looped(x, w):
    return lax.while_loop(lambda h: (h * h).sum() < 1e4, lambda h: h @ w @ w.T, x)


# An expression of `x`, `w` and the indices `i`; the specs of those; and the collectives that it should take.
CASES = [
    ("jnp.sin(x).T * w", (P("a", "b"), P("b", "a")), {}),
    ("x + w.T", (P("a"), P("a")), {"all_to_all": 1}),
    ("x @ w", (P("a"), P(None, "b")), {}),
    ("x @ w + (2 * x) @ w", (P(None, ("a", "b")), P(("a", "b"))), {"psum": 1}),
    ("lax.with_sharding_constraint(x @ w, P('a'))", (P(None, "a"), P("a")), {"psum_scatter": 1}),
    ("x.max(0), (x > 0).all(), x.prod(1)", (P("a"), P()), {"pmax": 1, "pand": 1}),
    ("x.argmax(1)", (P(None, "a"), P()), {"pmax": 1, "pmin": 1}),
    ("x.reshape(-1).reshape(2, 4, 12).sum(2)", (P(("a", "b")), P()), {}),
    ("x.reshape(96) * 2", (P(None, "a"), P()), {"all_to_all": 1}),
    ("jnp.sort(x), jnp.cumsum(x, 1), x[:, ::-2], jnp.concatenate([x, x], 1)", (P("a"), P()), {}),
    ("jnp.cumsum(x, 0)", (P("a"), P()), {"all_gather": 1}),
    ("jnp.take_along_axis(x, i, 1, mode='clip')", (P("a"), P(), P("a")), {}),
    ("zyxf.vmap(lambda r, j: r.at[j[0]].set(7))(x, i)", (P("a"), P(), P("a")), {}),
    ("w[i]", (P(), P("a"), P("b")), {"psum": 1}),
    ("w.at[i[:, 0]].add(x[:, :8])", (P("b"), P("a"), P("b")), {"psum": 1}),
    ("x + zyxf.random.normal(zyxf.random.key(0), x.shape)", (P("a", "b"), P()), {}),
    ("zyxf.nn.dot_product_attention(*[x.reshape(2, 4, 2, 6)] * 3)", (P("a"), P()), {}),
    ("lax.conv(x.reshape(2, 4, 12), w.reshape(8, 4, 3), (1,), 'SAME')", (P("a"), P()), {}),
    ("jnp.linalg.inv(x @ x.T + jnp.eye(8))", (P(None, "a"), P()), {"psum": 1}),
    ("jnp.fft.rfft(x), jnp.linalg.eigvalsh(x[:, :9].reshape(8, 3, 3))", (P(("a", "b")), P()), {}),
    ("zyxf.vmap(grown)(x)", (P(("a", "b")), P()), {}),
    ("zyxf.vmap(grown)(x)", (P("a", "b"), P()), {"all_gather": 1, "psum": 1}),
    ("zyxf.vmap(jnp.sin, spmd_axis_name='a')(w).sum(0)", (P(), P()), {"psum": 1}),
    ("(x * 1j).sum(0)", (P("a"), P()), {"psum": 1}),
    ("scanned(x, w)", (P("a"), P(None, "a")), {"psum": 2}),
    ("looped(x, w)", (P("a"), P()), {"psum": 1}),
    ("lax.cond(x.sum() > 0, lambda: x @ w, lambda: x[:, :8])", (P("a"), P()), {"psum": 1}),
    ("zyxf.grad(zyxf.checkpoint(lambda w: jnp.tanh(x @ w).sum()))(w)", (P("a"), P()), {"psum": 1}),
]


@pytest.mark.parametrize(("expression", "specs", "expected"), CASES)
@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_operation(expression, specs, expected, kind, devices):
    function = eval(f"lambda x, w, i: ({expression})")
    with zyxf.set_mesh(mesh_of(devices, kind, a=2, b=2)):
        arguments = zyxf.device_put((X, W, PICKS), (*specs, P())[:3])
        whole = zyxf.jit(function)(*zyxf.device_put((X, W, PICKS), P()))
        assert_close(zyxf.jit(function)(*arguments), whole, 1e-4)
        assert_close(function(*arguments), whole, 1e-4)
        assert census(function, *arguments) == expected
    if "P(" not in expression and "spmd" not in expression:
        assert_close(whole, function(*map(jnp.array, (X, W, PICKS))), 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("expression", dict.fromkeys(c[0] for c in CASES if "'a'" not in c[0]))
def test_operation_under_any_splits(expression, devices):
    """These sizes have many factors, which those of the fuzzer's programs seldom have."""
    function = zyxf.jit(eval(f"lambda x, w, i: zyxf.tree.leaves(({expression}))"))
    graph, captures = function.trace(X, W, PICKS).closed
    for seed in range(4):
        mesh = mesh_of(devices, **[{"a": 8}, {"a": 2, "b": 3}][seed % 2])
        assert is_spread(zyxf.NamedSharding(mesh, P()))
        values = [*map(np.asarray, captures), X, W, PICKS]
        assert_close(with_random_splits(Random(seed), mesh, None, graph, values), function(X, W, PICKS), 1e-3)


def test_a_factorisation_is_still_the_librarys(devices):
    stack = zyxf.device_put(np.ones((2, 40, 40)), zyxf.NamedSharding(mesh_of(devices, a=2), P("a")))
    local = zyxf.jit(jnp.linalg.cholesky).lower(stack).compile()._on_mesh.graph
    call = next(node for node in all_nodes(local) if node.primitive is DELEGABLE)
    assert call.results[0].type.shape == (1, 40, 40)


def test_a_narrow_sum_is_rounded_once(devices):
    ones = zyxf.device_put(jnp.ones(8 * 257, "bfloat16"), zyxf.NamedSharding(mesh_of(devices, a=8), P("a")))
    terms = ones.at[: 4 * 257].set(-1) + ones * (jnp.arange(8 * 257) == 0)
    assert terms.sum() == 1 and terms @ ones == 1


def test_a_gathered_zero_keeps_its_sign(devices):
    zeros = zyxf.device_put(-np.zeros(4, np.float32), zyxf.NamedSharding(mesh_of(devices, a=4), P("a")))
    assert np.signbit(zeros[np.array([0, 3])]).all()


def test_a_callback_runs_once_on_the_whole(devices):
    seen = []

    @zyxf.jit
    def doubled(x):
        zyxf.debug.callback(lambda x: seen.append(x.shape), x)
        return zyxf.experimental.io_callback(lambda x: seen.append(0) or 2 * x, x, x)

    assert_close(doubled(zyxf.device_put(X, zyxf.NamedSharding(mesh_of(devices, a=4), P("a")))), 2 * X)
    assert seen == [X.shape, 0]


def test_explicit_types(devices):
    seen = []

    def loss(w, x):
        hidden = jnp.einsum("bsd,dh->bsh", x.reshape(2, 4, 12), w)
        seen.extend(map(zyxf.typeof, (hidden, hidden.sum(0), jnp.zeros_like(w))))
        return hidden.sum()

    with zyxf.set_mesh(mesh_of(devices, "Explicit", a=2, b=4)):
        w, x = zyxf.device_put((W, X), (P(None, "b"), P("a")))
        for gradient in (zyxf.grad(loss), zyxf.jit(zyxf.grad(loss))):
            assert gradient(w, x).sharding.spec == P(None, "b")
        assert zyxf.eval_shape(lambda: jnp.ones((4, 4), out_sharding=P("b")).T).sharding.spec == P(None, "b")
    assert list(map(str, seen)) == ["float32[2@a,4,8@b]", "float32[4,8@b]", "float32[12,8@b]"] * 2


@pytest.mark.slow
def test_the_page_shows_one_devices_program(real_devices, tmp_path):
    x = zyxf.device_put(X, zyxf.NamedSharding(mesh_of(real_devices, a=4), P("a")))
    assert "float32[2,12]" in zyxf.debug.to_dot(lambda x: x.sum(0), x)
    page = zyxf.debug.visualize(lambda x: x.sum(0), x, path=tmp_path / "page.html").path.read_text()
    assert "start a sum across 4 ranks" in page or real_devices[0].backend == "numpy"


def test_the_log_gives_each_collectives_size_and_cause(devices, capsys):
    x = zyxf.device_put(X, zyxf.NamedSharding(mesh_of(devices, a=4), P("a")))
    with zyxf.config.override("debug", "sched"):
        zyxf.jit(lambda x: x.sum(0))(x)
    assert f"psum of float32[12] (48 B) among 4 devices: the reduce at {__file__}" in capsys.readouterr().err


def test_an_associative_scan_keeps_its_batch_split(devices):
    def program(x):
        return lax.associative_scan(jnp.add, x, axis=1)

    x = np.tile(X, 6)
    split = zyxf.device_put(x, zyxf.NamedSharding(mesh_of(devices, a=4), P("a")))
    assert not census(program, split)
    assert_close(zyxf.jit(program)(split), x.cumsum(1), 1e-4)
