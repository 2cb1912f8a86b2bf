"""The profiler's table and trace."""

import gzip
import json
import threading

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.debug.lines import source_line
from tests.marks import needs_kernels
from tests.support import assert_close, sample
from zyxf import lax
from zyxf.profiler.summary import KernelTotal


def events_in(folder):
    (path,) = folder.glob("plugins/profile/*/perfetto_trace.json.gz")
    document = json.loads(gzip.decompress(path.read_bytes()), parse_constant=pytest.fail)
    return [event for event in document["traceEvents"] if "dur" in event]


def layer(x, w):
    squashed = jnp.tanh(x)
    return squashed @ w


def test_the_profiler_writes_each_launch_within_its_annotation(tmp_path):
    total, x = zyxf.jit(lambda x: jnp.tanh(x).sum()), np.ones(1000, np.float32)
    with zyxf.profiler.trace(tmp_path):
        with pytest.raises(RuntimeError, match="already recording"):
            zyxf.profiler.start_trace(tmp_path)
        with zyxf.profiler.StepTraceAnnotation("train", step_num=7):
            results = [zyxf.profiler.annotate_function(total, "call")(x) for _ in range(3)]
    np.testing.assert_allclose([*results, total(x)], 1000 * np.tanh(1), rtol=1e-5)
    events = events_in(tmp_path)
    kernels = [kernel.name for kernel in total.lower(x).compile().kernels] or ["the evaluator"]
    assert [event["name"] for event in events if event["cat"] in ("kernel", "program")] == kernels * 3
    assert sum(event["cat"] == "compile" for event in events) >= 2
    step = events[-1]
    assert (step["name"], step["args"]) == ("train", {"step_num": 7})
    assert all(step["ts"] <= e["ts"] < e["ts"] + e["dur"] <= step["ts"] + step["dur"] for e in events)
    with pytest.raises(RuntimeError, match="not recording"):
        zyxf.profiler.stop_trace()


@needs_kernels
def test_the_table_gives_each_kernel_its_calls_rates_and_line(tmp_path, capsys):
    x, w = sample((512, 256)), sample((256, 256))
    # It is compiled before the profiler starts.
    expected = (jitted := zyxf.jit(layer))(x, w)
    with zyxf.profiler.trace(tmp_path) as profile:
        results = [jitted(x, w) for _ in range(3)]
    assert_close(results[-1], expected, 0)
    totals = {total.line: total for total in profile.kernels}
    squash, product = totals[source_line(layer, "tanh")], totals[source_line(layer, "@")]
    assert (squash.calls, squash.nbytes, squash.flops) == (3, 3 * 2 * x.nbytes, 3 * x.size)
    assert (product.nbytes, product.flops) == (3 * (2 * x.nbytes + w.nbytes), 3 * 2 * 512 * 256 * 256)
    assert profile.compile_seconds == {} and profile.path.exists()
    table = capsys.readouterr().out
    assert table == f"{profile}\n" and "return squashed @ w" in table
    traced = [event for event in events_in(tmp_path) if event["name"] == product.name]
    assert sum(event["dur"] for event in traced) == pytest.approx(product.seconds * 1e6)
    assert traced[0]["args"]["lines"] == str(product.line)


def test_rates_are_the_totals_over_the_time(tmp_path):
    kernels = [
        KernelTotal("copy", 4, 0.002, 10**8, None, (), shapes=[(3, 4), (5,)], roof_seconds=0.0005),
        *[KernelTotal("k", 1, 1e-4, 0, 5 * 10**7, ())] * 30,
    ]
    heading, names, first, second, *_, rest, _ = map(
        str.split, str(zyxf.profiler.Profile(tmp_path, kernels)).splitlines()
    )
    assert heading == ["Kernels:", "5.00", "ms", "in", "34", "calls"]
    assert names == [
        "time",
        "share",
        "calls",
        "GB/s",
        "GFLOP/s",
        "roof",
        "kernel",
        "shapes",
        "Python",
        "line",
    ]
    assert first == ["2.00", "ms", "40%", "4", "50.0", "-", "25%", "copy", "3x4,5"]
    assert second == ["100.0", "us", "2%", "1", "0.00", "500", "-", "k"]
    assert rest == ["600.0", "us", "12%", "6", "-", "-", "-", "6", "more"]


def test_layers_are_a_tree_with_the_slowest_first(tmp_path):
    parts = [
        ("net/a", False, 1),
        ("net/b/x", True, 4),
        ("net/b", False, 2),
        ("net/c", False, 0.1),
        ("", True, 2.9),
    ]
    kernels = [
        KernelTotal("k", 1, seconds, 0, 0, (), scope, is_backward) for scope, is_backward, seconds in parts
    ]
    table = str(zyxf.profiler.Profile(tmp_path, kernels)).partition("Layers:\n")[2]
    assert table.splitlines()[:-1] == [
        "    time  share  forward  backward  scope",
        "  7.10 s    71%   3.10 s    4.00 s  net",
        "  6.00 s    60%   2.00 s    4.00 s    b",
        "  4.00 s    40%        -    4.00 s      x",
        "  1.00 s    10%   1.00 s         -    a",
    ]


@needs_kernels
def test_a_modules_kernels_have_its_path_their_pass_and_their_shapes(tmp_path):
    class Net(zyxf.nn.Module):
        layers: list

        def __call__(self, x):
            return self.layers[1](jnp.tanh(self.layers[0](x))).var()

    net = Net([zyxf.nn.Linear(n, n + 64, key=zyxf.random.key(0)) for n in (256, 320)])
    with zyxf.profiler.trace(tmp_path) as profile:
        zyxf.jit(zyxf.grad(Net.__call__))(net, sample((512, 256)))
    products = [total for total in profile.kernels if total.name.startswith("matmul")]
    found = {(total.scope, total.is_backward): total for total in products}
    assert set(found) == {(f"Net/layers[{n}]", is_backward) for n in (0, 1) for is_backward in (False, True)}
    assert (512, 256) in found["Net/layers[0]", False].shapes
    assert all(total.roof_seconds > 0 for total in products)


@needs_kernels
def test_compile_time_is_split_into_stages_that_add_up(tmp_path, monkeypatch):
    # With `monkeypatch`, no plan comes from the cache.
    with zyxf.profiler.trace(tmp_path) as profile:
        zyxf.jit(lambda x: lax.scan(lambda c, _: (jnp.sort(c), None), x, length=2)[0]).lower(
            sample(8)
        ).compile()
    phases = profile.compile_seconds
    assert {"tracing", "fusing", "writing kernels", "planning memory", "the driver's compiler"} <= set(phases)
    outermost = [
        e for e in events_in(tmp_path) if e["name"].startswith(("tracing jit(<l", "compiling jit(<l"))
    ]
    assert min(phases.values()) >= 0
    assert sum(phases.values()) * 1e6 == pytest.approx(sum(event["dur"] for event in outermost))


@needs_kernels
def test_costs_follow_the_sizes_of_each_call(tmp_path):
    double = zyxf.jit(lambda x: x * 2, dynamic_axes=[{0: "n"}])
    with zyxf.profiler.trace(tmp_path) as profile:
        double(sample(100)), double(sample(700))
    assert [(total.calls, total.nbytes, total.flops) for total in profile.kernels] == [(2, 8 * 800, 800)]


@needs_kernels
def test_a_loaded_program_is_known_by_its_caller(tmp_path):
    x = sample(16)
    zyxf.jit(jnp.exp).lower(x).compile().save(tmp_path / "exp.zyxf")
    loaded = zyxf.load_compiled(tmp_path / "exp.zyxf")

    def caller():
        return loaded(x)

    with zyxf.profiler.trace(tmp_path) as profile:
        caller()
    assert [(total.line, total.flops) for total in profile.kernels] == [(source_line(caller, "return"), None)]


def test_a_block_that_raises_still_gets_its_trace_with_a_track_for_each_thread(tmp_path):
    def annotate():
        with zyxf.profiler.TraceAnnotation("load", loss=float("nan"), shape=(2, 3)):
            pass

    with pytest.raises(KeyError), zyxf.profiler.trace(tmp_path):
        (thread := threading.Thread(target=annotate)).start()
        thread.join()
        annotate()
        raise KeyError
    first, second = events_in(tmp_path)
    assert first["tid"] != second["tid"] and first["args"] == {"loss": "nan", "shape": "(2, 3)"}
