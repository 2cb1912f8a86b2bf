"""`Compiled.save` and `load_compiled`. Compiles are slow, so a few programs each show many things."""

import collections
import dataclasses
import enum
import functools
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import H100, SMALL_GPU, gpu_shaped
from tests.quantised import quantised
from zyxf.core import pytree
from zyxf.core.packed import PackedArray
from zyxf.errors import DeviceError
from zyxf.graph import dims
from zyxf.graph.quantised import FORMATS
from zyxf.lower.pipeline import lower
from zyxf.lower.target import MMA
from zyxf.transforms.saved import files, needs, structures

SAMPLE = Path(__file__).with_name("program_version_1.zyxf")
ROOT = Path(__file__).parents[3]


class State(NamedTuple):
    layer: Any
    key: Any
    count: Any


class Report(NamedTuple):
    total: Any
    noise: Any


@zyxf.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Layer:
    weight: Any
    bias: Any
    activation: Any = dataclasses.field(metadata={"static": True}, default=jnp.abs)


@functools.cache
def device():
    """The numpy device has no kernels to save."""
    default = zyxf.devices()[0]
    return zyxf.devices("opencl")[0] if default.backend == "numpy" else default


@pytest.fixture(autouse=True)
def with_kernels():
    with zyxf.default_device(device()):
        yield


def start():
    return State(Layer(jnp.arange(4.0) - 2, None), zyxf.random.key(1), 0)


def rows(count):
    return np.arange(4 * count, dtype=np.float32).reshape(count, 4)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    table, seed = jnp.array([1.0, 2.0, 3.0, 4.0]), zyxf.random.key(7)

    def step(state, x, power, *, rate):
        weight = state.layer.activation(state.layer.weight) + rate * (x**power * table).sum(0)
        report = Report(x.sum(1)[::2], zyxf.random.key_data(seed))
        layer = dataclasses.replace(state.layer, weight=weight)
        return State(layer, state.key, state.count + 1), {"report": report, 3: None}

    jitted = zyxf.jit(step, static_argnums=2, donate_argnums=0, device=device())
    batch = zyxf.ShapeDtypeStruct((dims.named("n"), 4), np.float32)
    compiled = jitted.lower(start(), batch, 2, rate=0.5).compile()
    compiled.save(path := tmp_path_factory.mktemp("saved") / "step.zyxf")
    return compiled, path


@pytest.fixture(scope="module")
def loaded(saved):
    return zyxf.load_compiled(str(saved[1]), device())


def summary(tree):
    leaves = zyxf.tree.leaves(tree)
    return [(x._type, x._read().tobytes()) for x in leaves]


def test_a_program_runs_in_a_loop_at_any_size_and_keeps_the_callers_classes(saved, loaded):
    ours, theirs = start(), start()
    for count in (3, 8, 1):
        before = ours
        ours, extras = loaded(ours, rows(count), rate=0.25)
        theirs, expected = saved[0](theirs, rows(count), rate=0.25)
        assert summary((ours, extras)) == summary((theirs, expected))
        assert before.layer.weight.is_deleted()
    assert zyxf.tree.structure(ours) == zyxf.tree.structure(theirs)
    assert ours.count.weak_type and ours.count == 3
    assert loaded.as_text() == saved[0].as_text()
    assert loaded.memory_analysis() == saved[0].memory_analysis()


def test_a_class_that_no_argument_has_becomes_a_record(loaded):
    extras = loaded(start(), rows(3), rate=0.0)[1]
    total, noise = report = extras["report"]
    assert extras[3] is None and len(report) == 2 and repr(report).startswith("Record[Report](total=")
    assert report.total is report["total"] is report[0] is total
    assert (total.tolist(), noise.tolist()) == ([6, 38], [0, 7])
    assert report._replace(noise=5)._asdict() == {"total": total, "noise": 5}
    assert not hasattr(report, "other")
    with pytest.raises(ValueError, match=r"but not.*other"):
        report._replace(other=1)
    assert loaded.out_info[1]["report"].total.shape == ((dims.named("n") + 1) // 2,)


NEW_PROCESS = """
import sys, numpy as np, zyxf
program = zyxf.load_compiled(sys.argv[1])
state = zyxf.io.load(sys.argv[2], like=program.in_info[0][0])
for count in (3, 5):
    state, _ = program(state, np.arange(4 * count, dtype=np.float32).reshape(count, 4), rate=0.25)
zyxf.io.save(sys.argv[2], state)
assert "zyxf.lower.pipeline" not in sys.modules and "jinja2" not in sys.modules
"""


@pytest.mark.slow
def test_a_new_process_needs_neither_the_classes_nor_the_lowering_nor_a_cache(saved, tmp_path):
    zyxf.io.save(checkpoint := tmp_path / "state", start())
    environment = {name: value for name, value in os.environ.items() if name != "POCL_CACHE_DIR"}
    environment |= {"ZYXF_CACHE_DIR": str(tmp_path / "cache"), "ZYXF_DEVICE": device().backend}
    command = [sys.executable, "-c", NEW_PROCESS, saved[1], checkpoint]
    subprocess.run(command, env=environment, cwd=ROOT, check=True)
    state = start()
    for count in (3, 5):
        state, _ = saved[0](state, rows(count), rate=0.25)
    assert summary(zyxf.io.load(checkpoint, like=state)) == summary(state)


def training_state():
    keys = zyxf.random.split(zyxf.random.key(0))
    layers = [zyxf.nn.Linear(4, 2, key=keys[0]), zyxf.nn.relu, zyxf.nn.Dropout(0.25)]
    return (model := Network(layers)), zyxf.optim.adam(0.1).init(model), keys[1]


class Network(zyxf.nn.Module):
    layers: list


@pytest.mark.slow
def test_modules_and_an_optimisers_state_train_with_or_without_their_classes(tmp_path):
    def loss(model, x, key):
        linear, activation, dropout = model.layers
        return dropout(activation(linear(x) + 9), key=key).mean()

    def step(state, x):
        model, moments, key = state
        key, own = zyxf.random.split(key)
        updates, moments = zyxf.optim.adam(0.1).update(zyxf.grad(loss)(model, x, own), moments)
        return zyxf.optim.apply_updates(model, updates), moments, key

    jitted = zyxf.jit(step, donate_argnums=0, dynamic_axes=(None, {0: "batch"}))
    jitted.lower(training_state(), rows(2)).compile().save(tmp_path / "step")
    zyxf.io.save(tmp_path / "state", training_state())
    program = zyxf.load_compiled(tmp_path / "step")
    expected, classed = training_state(), training_state()
    plain = zyxf.io.load(tmp_path / "state", like=program.in_info[0][0])
    for x in rows(3), rows(6):
        expected, classed, plain = jitted(expected, x), program(classed, x), program(plain, x)
    assert summary(plain) == summary(classed) == summary(expected) != summary(training_state())
    assert zyxf.tree.structure(classed) == zyxf.tree.structure(expected)
    assert plain[0].layers[0].weight.shape == (2, 4)
    with pytest.raises(TypeError, match=r"takes Dropout .* at args\[0\]\[0\].layers\[2\]"):
        program(zyxf.nn.inference_mode(classed), rows(1))


def with_layer(**changes):
    return start()._replace(layer=dataclasses.replace(start().layer, **changes))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda f: f(start(), rows(2), 2, rate=1.0),
            "a tuple of 2 at args, but got a tuple of 3. Leave static",
        ),
        (lambda f: f(start(), rows(2)), r"keys \['rate'\] at kwargs, but got dict with the keys \[\]"),
        (
            lambda f: f(tuple(start()), rows(2), rate=1.0),
            r"takes State with .* at args\[0\], but got a tuple",
        ),
        (
            lambda f: f(with_layer(bias=1.0), rows(2), rate=1.0),
            r"None at args\[0\].layer.bias, but got an array",
        ),
        (lambda f: f(with_layer(activation=jnp.sin), rows(2), rate=1.0), r"static data \(abs.*data \(sin\)"),
        (lambda f: f(with_layer(weight=jnp.ones(5)), rows(2), rate=1.0), r"weight, but got float32\[5\]"),
        (lambda f: f(start(), rows(2).T, rate=1.0), r"float32\[n,4\] at args\[1\], but got float32\[4,2\]"),
        (lambda f: f(start(), rows(2)[0], rate=1.0), r"but got float32\[4\]"),
        (lambda f: f(start(), rows(0), rate=1.0), "at least 1"),
        (lambda f: f(start(), rows(2), rate=1), r"at kwargs\['rate'\], but got ~int32"),
        (lambda f: f(start(), rows(2), rate="fast"), "but got str: 'fast'"),
        (lambda f: zyxf.grad(lambda rate: f(start(), rows(2), rate=rate))(1.0), "cannot be transformed"),
    ],
)
def test_wrong_arguments_are_named(loaded, call, message):
    with pytest.raises(TypeError, match=message) as caught:
        call(loaded)
    assert "step.zyxf" in str(caught.value)


def sample_function():
    """What the sample was saved from, on an OpenCL CPU. It needs nothing that any OpenCL device lacks."""
    blocks = np.frombuffer(np.float16(0.5).tobytes() + bytes(range(32)), np.uint8)
    halves = PackedArray(FORMATS["Q8_0"], (32,), blocks)

    def function(state, x):
        total = zyxf.lax.fori_loop(0, state.count, lambda _, total: total + 1, state.layer)
        return State(total, state.key, state.count + 1), halves * x[:, None]

    jitted = zyxf.jit(function, donate_argnums=0, dynamic_axes=(None, {0: "n"}))
    return jitted.lower(State(jnp.zeros(2), zyxf.random.key(0), 0), jnp.zeros(5)).compile()


@pytest.mark.filterwarnings("ignore:.*a CPU's kernels")
def test_a_file_of_version_1_runs():
    program = zyxf.load_compiled(SAMPLE, zyxf.devices("opencl")[0])
    x = np.array([1, 2, 4], np.float32)
    state, product = program(State(jnp.ones(2), zyxf.random.key(3), 4), x)
    assert (state.layer.tolist(), state.count, zyxf.random.key_data(state.key).tolist()) == (
        [5, 5],
        5,
        [0, 3],
    )
    np.testing.assert_array_equal(product, np.arange(32) / 2 * x[:, None])


@pytest.mark.slow
def test_dynamic_axes_keep_their_conditions(tmp_path):
    axes = {0: "n"}, {0: "n"}, {0: "m"}
    jitted = zyxf.jit(lambda x, y, z: jnp.concatenate([(x - y)[2:], z]), dynamic_axes=axes)
    jitted.lower(*[jnp.zeros(4)] * 3).compile().save(tmp_path / "f")
    program = zyxf.load_compiled(tmp_path / "f")
    for n, m in (3, 1), (100, 7):
        assert (
            program(jnp.arange(float(n)), jnp.ones(n), jnp.zeros(m)).tolist() == [*range(1, n - 1)] + [0] * m
        )
    with pytest.raises(TypeError, match=r"sizes do not suit.*\(6,\)"):
        program(jnp.ones(5), jnp.ones(6), jnp.ones(1))
    with pytest.raises(ValueError, match="compiled for sizes with"):
        program(*[jnp.ones(1)] * 3)


@pytest.mark.slow
def test_quantised_arrays_stay_packed(tmp_path, monkeypatch):
    closed, decoded = quantised("Q4_K", (64, 256))
    given, other = quantised("Q8_0", (256,))
    zyxf.jit(lambda x: closed[5] + x).lower(given).compile().save(tmp_path / "f")
    stored = sum(x.nbytes for name, x in zyxf.io.load(tmp_path / "f").items() if name.startswith("constant"))
    assert stored == closed.nbytes < decoded.nbytes / 6
    program = zyxf.load_compiled(tmp_path / "f")
    np.testing.assert_array_equal(program(given), decoded[5] + other)
    with pytest.raises(TypeError, match=r"packed as Q8_0 at args\[0\], but got float32\[256\]\."):
        program(other)
    words = PackedArray._words
    monkeypatch.setattr(PackedArray, "_words", lambda self: words(self)[::-1].copy())
    with pytest.raises(ValueError, match="takes Q8_0 arrays as another version"):
        zyxf.load_compiled(tmp_path / "f")


def test_a_program_keeps_its_64_bits_and_can_be_saved_again(tmp_path):
    if not device().target.has_float64:
        pytest.skip("the device has no float64")
    with zyxf.enable_x64():
        third = jnp.array([1 / 3, 1j / 3])
        zyxf.jit(lambda x, n: (x + third, n + 1)).lower(np.zeros(2), 0).compile().save(tmp_path / "f")
    zyxf.load_compiled(tmp_path / "f").save(tmp_path / "f")
    total, number = zyxf.load_compiled(tmp_path / "f")(np.array([0.1, 0.2]), 2**40)
    assert (total.tolist(), number.item()) == ([0.1 + 1 / 3, 0.2 + 1j / 3], 2**40 + 1)
    assert set(files.read(tmp_path / "f").needs.features) - {"not rusticl"} == {"float64"}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*a CPU's kernels")
def test_kernels_are_rebuilt_for_another_device(tmp_path):
    x = np.random.default_rng(0).integers(-4, 4, (40, 40)).astype(np.float32)
    pair = zyxf.devices("opencl")[0], gpu_shaped()
    # A real GPU's own kernels may use features that the other device is said to lack.
    for source, destination in [pair[::-1], *[pair] * (pair[0].platform == "cpu")]:
        zyxf.jit(lambda x: x @ x, device=source).lower(x).compile().save(tmp_path / "f")
        result = zyxf.load_compiled(tmp_path / "f", device=destination)(x)
        assert result.committed is destination
        np.testing.assert_array_equal(result, x @ x)


def test_a_cpus_kernels_on_a_gpu_warn():
    with pytest.warns(UserWarning, match="a CPU's kernels, which are slow") as caught:
        zyxf.load_compiled(SAMPLE, gpu_shaped())
    assert caught[0].filename == __file__


def test_a_device_that_falls_short_is_told_what_it_lacks(tmp_path):
    from zyxf.runtime.opencl.device import OpenCLDevice

    program = files.read(SAMPLE)
    plan = lower(zyxf.jit(lambda x: x @ x).trace(np.ones((256, 256), "f4")).closed.graph, SMALL_GPU)
    wanted = needs.needs_of(plan, SMALL_GPU)._replace(features=["float64"])
    files.write(tmp_path / "f", program._replace(needs=wanted))
    limits = {"max_group_size": 2, "local_memory_bytes": 64, "argument_bytes": 8, "largest_allocation": 1000}
    small = OpenCLDevice(gpu_shaped().handle, 9, dataclasses.replace(SMALL_GPU, has_float64=False, **limits))
    with pytest.raises(DeviceError) as caught:
        zyxf.load_compiled(tmp_path / "f", small)
    for part in (
        f"{tmp_path / 'f'} on Device(opencl:9",
        f"{plan.kernels[0].group_size} work-items in a group, where the device allows 2",
        "bytes of local memory, where the device allows 64",
        "bytes of kernel arguments, where the device allows 8",
        "bytes in one allocation, where the device allows 1,000",
        "float64 arithmetic, which the device lacks",
    ):
        assert part in str(caught.value)


@pytest.mark.slow
def test_local_memory_is_counted_as_the_driver_counts_it():
    import pyopencl as cl

    function = zyxf.jit(lambda x: (x @ x, x.T + 1, x.sum(), jnp.sort(x), x.cumsum(1)), device=gpu_shaped())
    kernels = function.lower(np.ones((256, 256), "f4")).compile().kernels
    program = gpu_shaped().build_program(zyxf.lower.plan.steps.program_source(kernels))
    assert sum(needs.local_bytes(kernel) > 0 for kernel in kernels) >= 4
    for kernel in kernels:
        query = cl.kernel_work_group_info.LOCAL_MEM_SIZE, gpu_shaped().handle
        # A driver may keep a few bytes of its own.
        assert (
            0
            <= cl.Kernel(program, kernel.name).get_work_group_info(*query) - needs.local_bytes(kernel)
            <= 256
        )


def test_a_cuda_program_needs_only_the_instructions_that_it_uses():
    x = zyxf.ShapeDtypeStruct((4096, 4096), jnp.bfloat16)
    older = dataclasses.replace(H100, matrix_unit=MMA, dynamic_local_bytes=99 * 1024)
    square, double = (
        lower(zyxf.jit(f).trace(x).closed.graph, H100) for f in (lambda x: x @ x, lambda x: x + x)
    )
    assert not needs.shortfalls(needs.needs_of(double, H100), older)
    assert not needs.shortfalls(needs.needs_of(square, H100), H100)
    memory, instructions = needs.shortfalls(needs.needs_of(square, H100), older)
    assert "dynamic local memory" in memory and "wgmma" in instructions


def test_a_back_end_loads_the_programs_of_its_dialect(tmp_path, monkeypatch):
    device, x = gpu_shaped(), np.float32([1, 2])
    monkeypatch.setattr(device, "backend", "another")
    zyxf.jit(lambda x: x + 1, device=device).lower(x).compile().save(tmp_path / "f")
    assert zyxf.load_compiled(tmp_path / "f", device)(x).tolist() == [2, 3]


def test_other_back_ends_are_refused(tmp_path):
    with pytest.raises(DeviceError, match=r"version_1.zyxf.*for the opencl back end.*numpy:0"):
        zyxf.load_compiled(SAMPLE, zyxf.devices("numpy")[0])
    with pytest.raises(TypeError, match=r"must be one of zyxf.devices"):
        zyxf.load_compiled(SAMPLE, "opencl")
    with pytest.raises(ValueError, match=r"Cannot save .*f: .*numpy device"):
        zyxf.jit(lambda x: x, backend="numpy").lower(1.0).compile().save(tmp_path / "f")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: zyxf.debug.print("{}", x),
        lambda x: zyxf.pure_callback(np.sin, x, x),
    ],
)
def test_steps_on_the_host_are_refused_and_the_earlier_file_stays(function, tmp_path):
    (path := tmp_path / "f").write_text("earlier")
    with pytest.raises(ValueError, match=r"Cannot save .*f: The function calls Python"):
        zyxf.jit(function).lower(np.eye(2, dtype="f4")).compile().save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "truncated"),
        (lambda data: data[:100], "truncated"),
        (lambda data: b"", "empty"),
        (lambda data: data.replace(b"__kernel", b"__colonl"), "checksum"),
        (
            lambda data: data.replace(b'"zyxf.program":"1"', b'"zyxf.program":"2"'),
            "version 2, but .* reads 1",
        ),
        (lambda data: data.replace(b"zyxf.program", b"some.weights"), "holds arrays.*zyxf.io.load"),
        (lambda data: data.replace(b'"program"', b'"prograM"'), "damaged"),
        (lambda data: b"\x80\x04\x95" + bytes(20), "pickle"),
        (lambda data: b"def function(): pass", "not a program that Compiled.save wrote"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(damage, message, tmp_path):
    (tmp_path / "bad.zyxf").write_bytes(damage(SAMPLE.read_bytes()))
    with pytest.raises(ValueError, match=f"bad.zyxf: .*{message}"):
        zyxf.load_compiled(tmp_path / "bad.zyxf")


def test_structures_survive_as_json():
    Colour = enum.Enum("Colour", "RED")
    plain = [(), {}, None, {1: 0, "a": (0,)}, collections.OrderedDict(z=0, a=[0])]
    others = [{Colour.RED: 0}, collections.deque([0]), zyxf.tree_util.Partial(max, 0), Layer(0, 0, object())]
    for tree in (0, plain, others):
        structure = pytree.flatten(tree)[1]
        levels = [structures.level_of(node) for _, node in structures.nodes(structure)]
        text = json.dumps(levels)
        rebuilt = structures.assembled(list(map(structures.stand_in, files._levels(json.loads(text)))))
        assert "0x" not in text and (rebuilt == structure) == (tree is not others)
        assert [structures.level_of(node) for _, node in structures.nodes(rebuilt)] == levels


def test_static_objects_are_told_apart_by_their_attributes():
    class Options:
        def __init__(self, size):
            self.size, self.itself, self.names = size, self, frozenset("abc")

    first, again, other = (structures.level_of(pytree.flatten(Layer(0, 0, Options(n)))[1]) for n in (1, 1, 2))
    assert first == again != other and "{'a', 'b', 'c'}" in first.static


def test_static_functions_of_one_name_stay_in_their_places(tmp_path):
    layers = Layer(None, None, lambda x: 1), Layer(None, None, lambda x: 2)
    zyxf.jit(lambda a, b: (b, a)).lower(*layers).compile().save(tmp_path / "f")
    assert zyxf.load_compiled(tmp_path / "f")(*layers) == layers[::-1]
