"""`cost_analysis`, `memory_stats` and `named_scope`."""

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.marks import needs_kernels
from zyxf import lax
from zyxf.graph.digest import graph_digest

X = np.ones((8, 8), np.float32)


@pytest.mark.parametrize(
    "expression",
    [
        "x @ x + x",
        "jnp.where(x > 0, x, -x)",
        "jnp.exp(x).sum(0)",
        "lax.conv(x.reshape(1, 4, 4, 4), x.reshape(4, 4, 2, 2), (1, 1), 'VALID')",
    ],
)
def test_arithmetic_is_counted_as_jax_does(expression):
    def counts(lib):
        lowered = lib.jit(lambda x: eval(expression, {"x": x, "jnp": lib.numpy, "lax": lib.lax})).lower(X)
        return [lowered.cost_analysis().get(name, 0) for name in ("flops", "transcendentals")]

    assert counts(zyxf) == counts(pytest.importorskip("jax"))


def test_a_scan_counts_every_step_and_a_cond_its_dearest_branch():
    def step(x, _):
        return lax.cond(x[0, 0] > 0, lambda: x @ x, lambda: x + x), None

    assert zyxf.jit(lambda x: lax.scan(step, x, length=5)).lower(X).cost_analysis()["flops"] == 5 * (
        2 * 8**3 + 1
    )


@needs_kernels
def test_fusion_saves_bytes():
    lowered = zyxf.jit(lambda x: -jnp.tanh(-x)).lower(X)
    assert lowered.cost_analysis() == {"flops": 128, "transcendentals": 64, "bytes accessed": 6 * X.nbytes}
    assert lowered.compile().cost_analysis() == lowered.cost_analysis() | {"bytes accessed": 2 * X.nbytes}


@needs_kernels
def test_memory_stats_follow_an_array():
    device = zyxf.devices()[0]
    x = zyxf.jit(lambda: jnp.arange(2**20) + 1)().block_until_ready()
    during = device.memory_stats()
    x.delete()
    after = device.memory_stats()
    assert during["bytes_in_use"] - after["bytes_in_use"] >= 2**22
    assert during["bytes_in_use"] <= after["pool_bytes"] <= after["peak_bytes_in_use"] <= after["bytes_limit"]
    assert zyxf.devices("numpy")[0].memory_stats() is None


def scopes_in(function, *args):
    lines = str(zyxf.make_jaxpr(function)(*args)).splitlines()
    return [(line.split(" = ")[1].split("(")[0], line.split("# ")[1]) for line in lines if "# " in line]


def test_a_cached_trace_takes_the_scope_of_each_call():
    sine = zyxf.jit(zyxf.named_call(jnp.sin, name="inner"))

    def twice(x):
        with zyxf.named_scope("a"), zyxf.named_scope("b"):
            x = sine(x)
        return zyxf.named_scope("c")(sine)(-x)

    assert scopes_in(twice, X) == [("sin", "a/b/inner"), ("sin", "c/inner")]


def test_transforms_keep_each_name_once():
    slope = zyxf.named_call(zyxf.vmap(zyxf.grad(zyxf.named_call(jnp.sin, name="in"))), name="out")
    assert ("cos", "out/in") in scopes_in(slope, X[0])


def test_a_lowered_program_shows_its_scopes():
    assert "# sin" in zyxf.jit(zyxf.named_call(jnp.sin)).lower(X).as_text(debug_info=True)


def test_a_scope_changes_no_digest():
    plain, named = (zyxf.jit(f).trace(X).closed.graph for f in (jnp.sin, zyxf.named_call(jnp.sin)))
    assert named.nodes[0].source.scope == "sin" and graph_digest(plain) == graph_digest(named)


@needs_kernels
def test_a_profile_shows_scopes(tmp_path):
    def model(x):
        with zyxf.named_scope("encoder"):
            return lax.fori_loop(0, 3, zyxf.named_call(lambda _, x: jnp.tanh(x @ x), name="block"), x)

    with zyxf.profiler.trace(tmp_path) as profile:
        zyxf.jit(model)(np.ones((200, 200), np.float32)).block_until_ready()
    assert "encoder/block" in {kernel.scope for kernel in profile.kernels}
    assert "[encoder/block] " in str(profile)


@needs_kernels
def test_each_call_of_a_library_routine_has_its_own_scope_and_line(tmp_path):
    def twice(a):
        first = zyxf.named_call(jnp.linalg.cholesky, name="first")(a)
        return zyxf.named_call(jnp.linalg.cholesky, name="second")(first)

    with zyxf.profiler.trace(tmp_path) as profile:
        zyxf.jit(twice)(np.tile(np.eye(20, dtype=np.float32), (512, 1, 1)))
    lines = {kernel.scope: kernel.line.line - twice.__code__.co_firstlineno for kernel in profile.kernels}
    assert lines == {"first": 1, "second": 2}
