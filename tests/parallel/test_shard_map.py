"""`shard_map` and `pmap` over several devices. `vmap`, which is tested against JAX's, is the oracle."""

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.parallel.meshes import assert_close, census, mesh_of
from zyxf import P, lax
from zyxf.experimental.ode import odeint  # noqa: F401

RNG = np.random.default_rng(0)
X, W = RNG.standard_normal((4, 4, 8), np.float32), RNG.standard_normal(8, np.float32)
RING = [(n, (n + 1) % 4) for n in range(4)]


@zyxf.custom_vjp
def gathered(x):
    return lax.all_gather(x, "i")


gathered.defvjp(lambda x: (gathered(x), None), lambda _, g: (lax.psum_scatter(g, "i"),))


@zyxf.custom_vjp
def scaled(x, w):
    return x * w


scaled.defvjp(lambda x, w: (x * w, (x, w)), lambda kept, g: (g * kept[1], (g * kept[0]).sum(0)))

# Of each device's `x` and the shared `w`.
BODIES = [
    "lax.psum(x * w, 'i') * w",
    "lax.pmean(w, 'i') + lax.psum(1, 'i') * x * lax.axis_index('i')",
    "x * lax.pmax(lax.stop_gradient(x), 'i') + lax.pmin(lax.stop_gradient(x), 'i')",
    "lax.all_gather(x * w, 'i', axis=1, tiled=True)",
    "lax.psum_scatter(x * w, 'i', scatter_dimension=1, tiled=True)",
    "lax.ppermute(x, 'i', RING) * lax.ppermute(w, 'i', [(0, 2), (3, 1)])",
    "lax.all_to_all(x * w, 'i', 1, 0, tiled=True), lax.all_to_all(x, 'i', 0, 1)",
    "lax.scan(lambda h, row: (lax.ppermute(h * w + row, 'i', RING), lax.psum(h, 'i')), w, x)",
    "zyxf.checkpoint(lambda x: jnp.sin(lax.all_gather(x, 'i') * w))(x)",
    "zyxf.vmap(lambda row: lax.all_to_all(lax.psum(row, 'i') * w * row, 'i', 0, 0, tiled=True))(x)",
    "lax.cond(x.sum() > 0, lambda: w * 2, lambda: jnp.ones(8)) * x",
    "zyxf.jit(lambda a, b: a * b)(x, w), zyxf.jit(lambda a, b: a * b)(w, w)",
    "gathered(x * w), scaled(x, lax.pcast(w, 'i', to='varying'))",
    "odeint(lambda y, t, w: jnp.tanh(y * w), x[0], jnp.array([0, 0.1]), w)",
    "jnp.linalg.solve(jnp.eye(8) + jnp.outer(w, w), x.T), zyxf.nn.softmax(x @ (x * w).T) @ x",
]


def both(body, devices, **options):
    function = eval(f"lambda x, w: ({body})")
    stacked = zyxf.shard_map(
        lambda x, w: zyxf.tree.map(lambda y: y[None], function(x[0], w)),
        mesh=mesh_of(devices, i=4),
        in_specs=(P("i"), P()),
        out_specs=P("i"),
        **options,
    )
    return stacked, zyxf.vmap(function, (0, None), axis_name="i")


def gradients(function):
    return zyxf.grad(lambda *args: sum(jnp.sin(y).sum() for y in zyxf.tree.leaves(function(*args))), (0, 1))


@pytest.mark.parametrize("body", BODIES)
def test_values_and_gradients(body, devices):
    ours, oracle = both(body, devices)
    if "gathered" in body:
        oracle = both("lax.all_gather(x * w, 'i'), x * w", devices)[1]
    expected = oracle(X, W), gradients(oracle)(X, W)
    assert_close((ours(X, W), gradients(ours)(X, W)), expected, 1e-4)
    assert_close((zyxf.jit(ours)(X, W), zyxf.jit(gradients(ours))(X, W)), expected, 1e-4)
    assert_close(gradients(zyxf.jit(both(body, devices, check_vma=False)[0]))(X, W), expected[1], 1e-4)


def test_a_backward_rule_must_sum_for_a_shared_argument_if_that_is_tracked(devices):
    ours, oracle = both("scaled(x, w)", devices, check_vma=False)
    assert_close(gradients(ours)(X, W), gradients(oracle)(X, W))
    with pytest.raises(ValueError, match=r"its own cotangent for a float32\[8\] that they share"):
        gradients(both("scaled(x, w)", devices)[0])(X, W)


def test_under_vmap_scan_and_checkpoint(devices):
    def outer(function):
        def step(w, x):
            return zyxf.checkpoint(function)(x, w).mean((0, 1)), zyxf.vmap(function, (None, 0))(x, x[0])

        return zyxf.jit(gradients(lambda x, w: lax.scan(step, w, jnp.stack([x, -x]))))(X, W)

    assert_close(*map(outer, both("lax.psum(x * w, 'i') * lax.ppermute(x, 'i', RING) / 9", devices)), 1e-4)


def test_only_the_written_collectives_run(devices):
    ours, _ = both("lax.psum(x * w * w, 'i'), lax.ppermute(x, 'i', RING)", devices)
    assert census(ours, X, W) == {"psum": 1, "ppermute": 1}


def test_two_axes_and_groups(devices):
    def body(x):
        pairs = lax.psum(x, "j", axis_index_groups=[[0, 2], [3, 1]])
        return (
            lax.all_gather(x, ("j", "i"), tiled=True, to="invarying"),
            lax.axis_index(("j", "i")) + 0 * x,
            pairs,
        )

    every = P(("i", "j"))
    mapped = zyxf.shard_map(
        body, mesh=mesh_of(devices, i=2, j=4), in_specs=every, out_specs=(P(), every, every)
    )
    assert [y.tolist() for y in mapped(jnp.arange(8))] == [
        [0, 4, 1, 5, 2, 6, 3, 7],
        [0, 2, 4, 6, 1, 3, 5, 7],
        [2, 4, 2, 4, 10, 12, 10, 12],
    ]


def test_the_other_axes_stay_automatic_and_can_be_mapped_within(devices):
    @zyxf.shard_map(axis_names={"i"}, in_specs=P("i"), out_specs=P())
    def outer(x):
        inner = zyxf.shard_map(lambda x: lax.psum(x.sum(), "j"), in_specs=P(None, None, "j"), out_specs=P())
        return lax.psum(inner(x * x) + x.sum(), "i")

    with zyxf.set_mesh(mesh_of(devices, i=2, j=4)):
        value, gradient = zyxf.jit(zyxf.value_and_grad(outer))(zyxf.device_put(X, P("i", None, "j")))
    assert_close((value, gradient), ((X * X + X).sum(), 2 * X + 1), 1e-4)


def test_grad_within_sums_for_a_shared_value_only_if_that_is_tracked(devices):
    def body(x):
        rows = zyxf.vmap(zyxf.grad(lambda row: (row * x[0, 0]).sum()))(x[0])
        return zyxf.grad(lambda w: (x * w).sum())(jnp.ones(8))[None], rows[None]

    for checks, shared in ((True, X.sum((0, 1))), (False, X.sum(1))):
        options = {
            "mesh": mesh_of(devices, i=4),
            "in_specs": P("i"),
            "out_specs": P("i"),
            "check_vma": checks,
        }
        expected = np.broadcast_to(shared, (4, 8)), np.broadcast_to(X[:, :1], X.shape)
        assert_close(zyxf.jit(zyxf.shard_map(body, **options))(X), expected)


def test_each_device_takes_its_own_steps_and_calls_back(devices):
    seen = []

    @zyxf.jit
    @zyxf.shard_map(mesh=mesh_of(devices, i=4), in_specs=P("i"), out_specs=P("i"))
    def steps(limit):
        zyxf.debug.callback(lambda n: seen.append(int(n)), limit[0])
        return lax.while_loop(lambda n: n[0] < limit[0], lambda n: n + 2, jnp.zeros(1, int))

    assert steps(jnp.array([1, 4, 0, 5])).tolist() == [2, 4, 0, 6] and seen == [1, 4, 0, 5]


def test_outside_jit_a_value_shows_each_device(devices):
    @zyxf.shard_map(mesh=mesh_of(devices, i=2), in_specs=P("i"), out_specs=None)
    def look(x):
        assert str(x) == "On numpy:0, at {'i': 0}:\n[1]\nOn numpy:101, at {'i': 1}:\n[2]"
        assert str(zyxf.typeof(x)) == "int32[1]{V:i}" and int(lax.psum(x[0], "i")) == 3
        float(x[0])

    with pytest.raises(TypeError, match="differs between the devices"):
        look(jnp.array([1, 2]))


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("x", ValueError, r"devices along \['i'\] agree"),
        ("lax.psum(x, 'j')", NameError, "unbound axis name: j"),
        ("lax.psum(x, 'i', axis_index_groups=[[0], [1, 2, 3]])", ValueError, "into equal groups"),
        ("lax.with_sharding_constraint(x, P(None, 'i'))", ValueError, "which is manual"),
        (
            "zyxf.shard_map(abs, axis_names={'i'}, in_specs=P(), out_specs=P())(x)",
            ValueError,
            "mapped already",
        ),
        (
            "lax.psum(lax.cond(lax.axis_index('i') == 1, lambda: lax.pmax(x, 'i'), lambda: x), 'i')",
            zyxf.errors.CollectiveError,
            r"devices 0, 2, 3: at psum.*\n  device 1: at pmax",
        ),
        (
            "lax.psum(zyxf.pure_callback(lambda n: np.int32(1 // int(n)), np.int32(0), "
            "lax.axis_index('i')), 'i')",
            ZeroDivisionError,
            "by zero",
        ),
    ],
)
def test_mistake(body, error, message, devices):
    mapped = zyxf.shard_map(
        eval(f"lambda x: {body}"), mesh=mesh_of(devices, i=4), in_specs=P("i"), out_specs=P()
    )
    with pytest.raises(error, match=message):
        zyxf.jit(mapped)(X)


def test_pmap_trains(devices):
    def step(w, x, rate):
        return w - rate * lax.pmean(zyxf.grad(lambda w: ((x @ w) ** 2).mean())(w), "i")

    mapped = zyxf.pmap(step, "i", in_axes=(0, 1, None), devices=devices[:4], donate_argnums=0)
    first = zyxf.device_put_replicated(W, devices[:4])
    second = mapped(mapped(first, X, 0.1), X, 0.1)
    oracle = zyxf.vmap(step, (0, 1, None), axis_name="i")
    assert_close(second, oracle(oracle(np.stack([W] * 4), X, 0.1), X, 0.1))
    assert first.is_deleted() and [shard.device for shard in second.addressable_shards] == devices[:4]
    assert_close(zyxf.pmap(jnp.sum, out_axes=-1, devices=devices[:4])(second), np.asarray(second).sum(1))
