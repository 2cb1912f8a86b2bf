"""Groups of one structure are written once, and the plan is as if each had been."""

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import CPU, H100
from tests.fuzz.programs import generate
from tests.lower.harness import graph_of
from zyxf import lax
from zyxf.lower import kernels
from zyxf.lower.pipeline import lower

targets = pytest.mark.parametrize("target", [H100, CPU], ids=["cuda", "cpu"])


def count_written(monkeypatch, graph, target, donated=()):
    """How many groups are written with reuse, and how many without."""
    written, write = [], kernels._write_afresh
    monkeypatch.setattr(kernels, "_write_afresh", lambda writer: written.append(1) or write(writer))
    reusing, with_reuse = lower(graph, target, donated), len(written)
    monkeypatch.setattr(kernels, "write_once", lambda writer, write: write(writer))
    assert reusing == lower(graph, target, donated)
    return with_reuse, len(written) - with_reuse


def matrices(count):
    return [zyxf.ShapeDtypeStruct((64, 64), np.float32)] * count


@targets
def test_equal_layers_are_written_once(monkeypatch, target):
    def layers(x, *weights):
        for w in weights:
            x = zyxf.nn.log_softmax(x @ w)
        return x

    with_reuse, without = count_written(monkeypatch, graph_of(layers, *matrices(7)), target)
    assert without == 6 * with_reuse


NEARLY_EQUAL = {
    "constants": lambda x, y: (x @ y + 2, y @ x + 3),
    "wiring": lambda x, y: (x @ y - x, y @ x - x),
    "axes": lambda x, y: (x.sum(0), y.sum(1)),
    "shared memory": lambda x, y: (x @ x.reshape(-1).reshape(64, 64), x @ y),
    "written in place": lambda x, y: (x.at[3].set(1.0), y.at[3].set(1.0), x @ x),
    "scratch memory": lambda x, y: (jnp.argsort(x.ravel()), jnp.argsort(y.ravel())),
    "unused scratch memory": lambda x, y: (jnp.argsort(x[:, :8]), jnp.argsort(y[:, :8]), x @ y),
    "offsets": lambda x, y: lax.scan(lambda c, w: (c @ w @ y @ y, c @ y), x, jnp.stack([x, y]))[1],
}


@targets
@pytest.mark.parametrize("donated", [(), (0, 1)], ids=["kept", "donated"])
@pytest.mark.parametrize("function", NEARLY_EQUAL.values(), ids=NEARLY_EQUAL)
def test_groups_that_differ_a_little_keep_their_own_kernels(monkeypatch, target, donated, function):
    with_reuse, without = count_written(monkeypatch, graph_of(function, *matrices(2)), target, donated)
    assert 1 < with_reuse <= without


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_lower_the_same_with_reuse(monkeypatch, seed):
    program = generate(seed, has_float64=False)
    arguments = program.arguments(5, 0)

    def twice(*inputs):
        return program(*inputs[: len(arguments)]), program(*inputs[len(arguments) :])

    graph = graph_of(twice, *arguments, *arguments)
    with_reuse, without = count_written(monkeypatch, graph, (H100, CPU)[seed % 2], (0, 1))
    assert with_reuse <= without
