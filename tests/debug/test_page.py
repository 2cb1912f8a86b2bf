"""`visualize`: what it runs, and the data that it writes. `test_page_browser.py` opens the pages."""

import html
import re
import subprocess
import sys

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.debug import drawn
from tests.debug.drawn import contents, ones
from tests.devices import kernel_devices
from tests.marks import needs_kernels
from tests.quantised import quantised
from zyxf.debug import visualize
from zyxf.debug.page.roofs import Roofs
from zyxf.text import printable


def launches(data):
    return [step for step in data["steps"] if step["kind"] == "kernel" and step["within"] is None]


def totals(data):
    return [live["arguments"] + live["results"] + live["temporaries"] for live in data["memory"]["live"]]


@needs_kernels
def test_each_kernel_has_its_lines_ir_source_and_time(tmp_path):
    page = zyxf.debug.visualize(drawn.layer, *drawn.LAYER_ARGUMENTS, path=str(tmp_path / "layer.html"))
    assert isinstance(page, zyxf.debug.Page)
    assert page.path == tmp_path / "layer.html" and page.path.read_text(encoding="utf-8") == page.html
    data, kernels = contents(page), zyxf.jit(drawn.layer).lower(*drawn.LAYER_ARGUMENTS).compile().kernels
    for step, kernel in zip(launches(data), kernels, strict=True):
        comments, source = (data["texts"][part] for part in step["source"])
        assert (step["name"], source, step["launches"]) == (kernel.name, kernel.source, 1)
        assert data["lines"][step["lines"][0]]["text"] in comments
        assert kernel.name in data["texts"][step["ir"]] and step["seconds"] > 0
    assert data["lines"][launches(data)[0]["lines"][0]]["text"].startswith("hidden = nn.relu(")
    assert 1e8 < data["roofs"]["bytes_per_second"] < 1e14 and 1e8 < data["roofs"]["flops"]["float32"] < 1e16
    assert data["roofs"] == contents(visualize(jnp.negative, ones(3)))["roofs"]


@needs_kernels
def test_every_stage_is_grouped_by_kernel():
    data = contents(visualize(drawn.layer, *drawn.LAYER_ARGUMENTS))
    assert data["phases"][0]["name"] == "traced" and data["phases"][-1]["name"] == "kernels"
    for phase in data["phases"]:
        homes = {data["texts"][op[1]]: op[3] for op in phase["ops"] if data["texts"][op[0]] == "op"}
        assert None not in homes.values()
        product = next(box for label, box in homes.items() if "matmul" in label)
        assert "matmul" in phase["boxes"][product]["label"] or "tensor" in phase["boxes"][product]["label"]
        assert "exp" in phase["boxes"][homes["exp"]]["label"]


@needs_kernels
def test_a_loop_counts_its_launches_and_a_branch_not_taken_has_no_time():
    data = contents(visualize(drawn.loops, *drawn.LOOP_ARGUMENTS))
    assert {None, 1, 4} <= {step["launches"] for step in launches(data)}
    assert all((step["seconds"] is None) == (step["launches"] is None) for step in data["steps"])
    assert max(totals(data)) <= data["memory"]["reserved"]


@needs_kernels
@pytest.mark.parametrize("device", kernel_devices(), ids=str)
def test_a_temporary_is_live_only_until_its_last_use(device, monkeypatch):
    monkeypatch.setattr("zyxf.debug.page.contents.roofs_of", lambda device: Roofs(1, {}))

    def chain(x):
        for _ in range(5):
            x = zyxf.lax.optimization_barrier(x + x[::-1])
        return x

    size = 4 * 2**20
    data = contents(visualize(zyxf.jit(chain, device=device), zyxf.ShapeDtypeStruct((size // 4,), "float32")))
    live = [(each["arguments"], each["results"], each["temporaries"]) for each in data["memory"]["live"]]
    assert live == [(size, 0, size), *[(size, 0, 2 * size)] * 3, (size, size, size)]


def test_donated_arguments_are_neither_consumed_nor_changed():
    x = jnp.arange(8.0) + 0
    f = zyxf.jit(lambda x: x + 1, donate_argnums=0)
    data = contents(visualize(f, x))
    np.testing.assert_array_equal(x, np.arange(8.0))
    assert data["memory"] is None or totals(data) == [32]


@needs_kernels
def test_effects_happen_once():
    calls = []
    data = contents(visualize(lambda x: zyxf.debug.callback(calls.append, -x), np.float32(2)))
    assert calls == [-2] and "one cold run" in data["notes"][0]
    assert [step["kind"] for step in data["steps"]] == ["kernel", "callback"]


@needs_kernels
def test_shapes_alone_are_not_run():
    calls, spec = [], zyxf.ShapeDtypeStruct((), "float32")
    data = contents(visualize(lambda x, y: zyxf.debug.callback(calls.append, x + y), spec, 1.0))
    assert not calls and not data["isTimed"] and "No times were measured" in data["notes"][0]
    assert [(step["seconds"], step["bytes"]) for step in launches(data)] == [(None, 12)]


@needs_kernels
def test_dynamic_axes_are_measured_at_the_arguments_sizes():
    f = zyxf.jit(lambda x: -x, dynamic_axes=[{0: "batch"}])
    data = contents(visualize(f, ones(7, 4)))
    assert "float32[batch,4]" in data["texts"] and "At batch = 7." in data["notes"]
    assert [step["bytes"] for step in launches(data)] == totals(data) == [2 * 7 * 4 * 4]
    assert "float32[0,4]" in contents(visualize(f, ones(0, 4)))["texts"]


@needs_kernels
def test_quantised_weights_count_as_they_are_stored():
    weights, _ = quantised("Q4_0", (8, 64))
    data = contents(visualize(lambda x: drawn.doubled(weights @ x), ones(64)))
    assert data["memory"]["live"][0]["arguments"] == weights.nbytes + 64 * 4
    assert all(step["seconds"] for step in launches(data)) and launches(data)[-1]["flops"] is None


def test_the_numpy_device_has_graphs_and_no_kernels(host, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = visualize(drawn.layer, *drawn.LAYER_ARGUMENTS)
    data = contents(page)
    assert [phase["name"] for phase in data["phases"]] == ["traced", "simplified"]
    assert not data["steps"] and data["notes"][0].startswith("There are no kernels")
    assert page.path is None and not list(tmp_path.iterdir())


@pytest.mark.parametrize("text", drawn.MARKUP, ids=ascii)
def test_names_and_source_are_only_data(text, host):
    f, args, kwargs = drawn.marked_up(text)
    page, plain = visualize(f, *args, **kwargs), visualize(lambda: None)
    assert contents(page)["name"] == printable(text)
    assert contents(page)["lines"][0]["text"] == printable(f"source({text})")
    without_data = [re.sub(r'json">[^<>&]*<', "", each.html) for each in (page, plain)]
    assert without_data[0] == without_data[1]


def test_a_notebook_gets_the_page_in_a_sandbox(host):
    page = visualize(jnp.negative, 1.0)
    frame = re.fullmatch(
        r'<iframe sandbox="allow-scripts" [^<>]* srcdoc="([^"<>]*)"></iframe>', page._repr_html_()
    )
    assert html.unescape(frame[1]) == page.html and len(repr(page)) < 100


@pytest.mark.parametrize(
    ("path", "error", "message"),
    [
        ("missing/page.html", FileNotFoundError, "there is no folder 'missing'"),
        (".", IsADirectoryError, "it names a folder"),
        ("", IsADirectoryError, "it names a folder"),
        ("new/", IsADirectoryError, "it names a folder"),
        ("a\0b", ValueError, "null character"),
        (3, TypeError, "must be a string, a Path or None"),
    ],
)
def test_a_bad_path_is_refused_before_tracing(path, error, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(error, match=message):
        visualize(lambda: pytest.fail("It was traced."), path=path)


@pytest.mark.slow
def test_importing_zyxf_loads_none_of_the_drawing():
    code = "import sys, zyxf; zyxf.debug.visualize; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "zyxf.debug.pictures" in loaded and not re.search(r"debug\.(page|drawing)|lower\.account", loaded)
