import copy
import pickle

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import H100, kernel_devices
from tests.lower.harness import assert_same_bits, compile_cuda, graph_of
from tests.quantised import quantised
from tests.support import assert_close, sample
from zyxf import lax
from zyxf.graph.quantised import FORMATS, with_packed_inputs
from zyxf.lower.pipeline import lower


def test_every_format_decodes_exactly_as_gguf_does():
    arrays, expected = zip(*(quantised(name, (3, 3, 3 * FORMATS[name].block)) for name in FORMATS))
    for array, contents in zip(arrays, expected):
        assert (array.shape, array.dtype) == (contents.shape, np.float32)
        assert array.nbytes <= (array.size // array._format.block) * (array._format.block_bytes + 8)
        assert_same_bits(np.asarray(array), contents)

    def views(*arrays):
        return [(x, x[1:, :, 3::5].T) for x in arrays]

    for device in kernel_devices():
        for actual, wanted in zip(zyxf.jit(views, device=device)(*arrays), views(*expected)):
            assert_same_bits(np.asarray(actual[0]), wanted[0])
            assert_same_bits(np.asarray(actual[1]), wanted[1])
    compile_cuda(with_packed_inputs(graph_of(views, *arrays), list(FORMATS)))


def test_repacking_goes_on_across_pieces_and_loses_nothing():
    for name in FORMATS:
        array, contents = quantised(name, (1031, 256))
        assert_same_bits(np.asarray(array), contents)
        assert zyxf.device_put(array)._blocks().tobytes() == array._blocks().tobytes()


def model(w, x, rows):
    """Reads `w` by rows, along both axes, in loops and in a branch, and differentiates past it."""

    def loss(x):
        looped = lax.scan(lambda h, _: (jnp.tanh(h @ w.T) @ w / 64, None), x, length=2)[0]
        return (looped**2).sum() + jnp.tanh(w @ x[0]).sum()

    shrunk = lax.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, w.T @ (w @ s[1]) / 64), (0, x[1]))[1]
    picked = lax.cond(x[0, 0] > 0, lambda: w[rows] @ x[0], lambda: zyxf.vmap(lambda row: w[row].sum())(rows))
    return zyxf.value_and_grad(loss)(x), shrunk, picked


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Q4_0", "Q5_K"])
def test_a_model_gives_the_decoded_result_and_never_stores_the_weights(name):
    (w, contents), x, rows = quantised(name, (520, 256)), sample((5, 256)), np.array([7, 519, 0])
    expected = zyxf.tree.leaves(zyxf.jit(model, backend="numpy")(contents, x, rows))
    for device in kernel_devices():
        compiled = zyxf.jit(model, device=device).lower(w, x, rows).compile()
        for actual, wanted in zip(zyxf.tree.leaves(compiled(w, x, rows)), expected):
            assert_close(actual, wanted, 1e-4)
        if memory := compiled.memory_analysis():
            assert memory.argument_size_in_bytes + memory.temp_size_in_bytes < contents.nbytes * 0.75


@pytest.mark.slow
@pytest.mark.parametrize("rows", [8, 512])
def test_the_tensor_cores_decode_as_they_load(rows):
    (w, contents), x = quantised("Q4_K", (1024, 1024)), sample((rows, 1024))

    def forward_and_back(w, x):
        return jnp.matmul(x, w.T, precision="high"), jnp.matmul(x, w, precision="high")

    graph = with_packed_inputs(graph_of(forward_and_back, w, x), [w._packing, None])
    compile_cuda(graph)
    assert sum(lower(graph, H100).arenas) < contents.nbytes or rows > 8
    for actual, wanted in zip(zyxf.jit(forward_and_back)(w, x), (x @ contents.T, x @ contents)):
        assert np.abs(np.asarray(actual) - wanted).max() < 2e-3 * np.abs(wanted).max()


def test_it_acts_as_an_array_outside_jit():
    (w, contents), x = quantised("Q8_0", (4, 64)), sample(64)
    assert isinstance(w, zyxf.Array) and zyxf.tree.leaves({"w": w})[0] is w
    assert_close(w @ x, contents @ x)
    assert_close(w[2, :3] + 1, contents[2, :3] + 1)
    assert_close(w.reshape(-1), contents.ravel())
    assert_close(zyxf.grad(lambda w: (w**2).sum())(w), 2 * contents)
    assert_close(lax.fori_loop(0, 2, lambda _, total: total + w @ x, jnp.zeros(4)), 2 * contents @ x)
    closed_over = zyxf.jit(lambda x: w @ x)
    for _ in range(2):
        assert_close(closed_over(jnp.asarray(x)), contents @ x)
    host = zyxf.devices("numpy")[0]
    for twin in (copy.deepcopy(w), pickle.loads(pickle.dumps(w)), jnp.array(w), zyxf.device_put(w, host)):
        assert twin.nbytes == w.nbytes == 8 * 36
        assert_same_bits(np.asarray(twin), contents)
    assert twin.device is host
    w.delete()
    with pytest.raises(RuntimeError, match="has been deleted"):
        w + 1


def test_donation_leaves_a_packed_argument_alone():
    (w, contents), total = quantised("Q5_K", (2, 256)), jnp.zeros(2) + 0
    step = zyxf.jit(lambda w, total: total + w.sum(1), donate_argnums=(0, 1))
    assert_close(step(w, step(w, total)), 2 * contents.sum(1), 1e-4)
    assert total.is_deleted() and not w.is_deleted()
    with pytest.raises(TypeError, match=r"compiled for quantised arrays of formats \['Q5_K'\], but got \[\]"):
        step.lower(w, jnp.zeros(2)).compile()(contents, jnp.zeros(2))
