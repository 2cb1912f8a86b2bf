"""`to_dot`: what it draws, as Graphviz reads it."""

import functools
import json
import subprocess
from xml.etree import ElementTree

import pytest

import zyxf
import zyxf.numpy as jnp
from benchmarks.inputs import Setting
from benchmarks.workloads import WORKLOADS
from tests.debug import drawn
from tests.debug.drawn import installed, ones
from tests.devices import gpu_shaped, kernel_devices
from tests.marks import needs_kernels
from tests.quantised import quantised
from zyxf import lax
from zyxf.debug import to_dot
from zyxf.text import printable


def render(text, format):
    done = subprocess.run([installed("dot"), f"-T{format}"], input=text.encode(), capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout


class Drawing:
    def __init__(self, text):
        graph = json.loads(render(text, "dot_json"))
        objects = graph.get("objects", [])
        self.nodes = {o["_gvid"]: o["label"].split("\\n") for o in objects if o["name"].startswith("n")}
        self.boxes = [(o["label"], set(o["nodes"])) for o in objects if o["name"].startswith("cluster")]
        self.edges = [(edge["tail"], edge["head"]) for edge in graph.get("edges", [])]
        self.labels = [lines[0] for lines in self.nodes.values()]

    def upstream(self, label):
        reached = {number for number, lines in self.nodes.items() if lines[0] == label}
        while more := {tail for tail, head in self.edges if head in reached} - reached:
            reached |= more
        return {self.nodes[number][0] for number in reached}


@needs_kernels
@pytest.mark.parametrize("device", kernel_devices(), ids=str)
def test_each_kernel_is_a_box_that_only_stored_values_leave(device):
    f = zyxf.jit(drawn.layer, device=device)
    drawing = Drawing(to_dot(f, *drawn.LAYER_ARGUMENTS))
    kernels = f.lower(*drawn.LAYER_ARGUMENTS).compile().kernels
    assert [label for label, _ in drawing.boxes] == [kernel.name for kernel in kernels]
    for _, inside in drawing.boxes:
        leaving = {tail for tail, head in drawing.edges if tail in inside and head not in inside}
        assert leaving == {number for number in inside if drawing.nodes[number][-1] == "stored"}
    assert ["mul(·, 0.5)", "float32[512,512]"] in drawing.nodes.values()
    assert ["params['w']", "float32[256,512]"] in drawing.nodes.values()
    assert {"params['w']", "params['b']", "x", "exp"} <= drawing.upstream("result")


def test_the_numpy_device_stores_every_value(host):
    text = zyxf.debug.to_dot(drawn.layer, *drawn.LAYER_ARGUMENTS)
    assert "no kernels" in text
    unmarked = [lines[0] for lines in Drawing(text).nodes.values() if lines[-1] != "stored"]
    assert sorted(unmarked) == ["operand 0", "params['b']", "params['w']", "result", "x"]


def test_arrows_follow_operands_that_are_alike():
    drawing = Drawing(to_dot(lambda x, y, z: (x * z, y * z, y), ones(3), ones(3), ones(3)))
    assert [drawing.upstream(f"result[{n}]") & set("xyz") for n in range(3)] == [{*"xz"}, {*"yz"}, {"y"}]


@pytest.mark.slow
@pytest.mark.skipif(zyxf.devices()[0].backend != "opencl", reason="it needs the small GPU's kernels")
def test_a_kernel_that_also_totals_columns_leads_to_the_one_that_finishes():
    program = WORKLOADS["layernorm_grad"](zyxf, Setting(gpu=False, odd=False))
    specs = [zyxf.ShapeDtypeStruct(x.shape, x.dtype) for x in program.inputs]
    drawing = Drawing(to_dot(zyxf.jit(program.function, device=gpu_shaped()), *specs))
    assert {"x", "cotangent", "partial column totals"} <= drawing.upstream("result[1]")


@pytest.mark.usefixtures("stepped_loops")
def test_bodies_are_boxes():
    drawing = Drawing(to_dot(drawn.loops, *drawn.LOOP_ARGUMENTS))
    wanted = {"scan of length 4", "while", "condition", "body", "cond", "branch 0", "branch 1"}
    assert wanted <= {label for label, _ in drawing.boxes}
    assert {"w", "xs", "carry 0", "row 0", "tanh", "end of while"} <= drawing.upstream("result[0]")


def test_inputs_are_named_as_the_function_names_them(host):
    table = jnp.arange(3.0)

    @zyxf.jit(static_argnums=0, static_argnames="mode")
    def f(power, pair, *rest, scale, mode):
        return {mode: (pair[0] + pair[1]["k"] + rest[0] + table) ** power * scale}

    spec = zyxf.ShapeDtypeStruct((3,), "float32")
    labels = Drawing(to_dot(f, 2, (spec, {"k": spec}), spec, scale=2.0, mode="m")).labels
    assert {"closed-over array 0", "pair[0]", "pair[1]['k']", "rest[0]", "scale", "result['m']"} <= {*labels}
    assert {"x", "f"} <= {*Drawing(to_dot(functools.partial(lambda a, x, f: a * x + f, 2), spec, f=1)).labels}


def test_a_jitted_method_keeps_its_options(host):
    class Scaler:
        factor = 3.0

        @zyxf.jit(static_argnums=(0, 2))
        def apply(self, x, word):
            return x * self.factor * len(word)

    assert {"x", "mul(·, 3.0)"} <= Drawing(to_dot(Scaler().apply, ones(2), "a")).upstream("result")


def recurrence(x):
    return lax.scan(lambda c, row: (jnp.sin(c) * row, c), x[0], x)[1].sum()


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (zyxf.grad(recurrence), ones(5, 4)),
        (zyxf.vmap(zyxf.grad(zyxf.checkpoint(lambda x: jnp.sin(jnp.sin(x)).sum()))), ones(5, 4)),
        (lambda x: drawn.doubled(x.reshape(-1)), ones(5, 4)),
        (lambda x: x @ jnp.ones(64), quantised("Q4_0", (8, 64))[0]),
        (lambda x: jnp.exp(x * 1j), ones(4)),
        (lambda x: x.reshape(2, 2), ones(4)),
        (lambda x: zyxf.pure_callback(abs, x, -x) + 1, ones(4)),
    ],
    ids=["grad of scan", "vmap of checkpoint", "user kernel", "quantised", "complex", "view", "callback"],
)
def test_the_result_is_reached_from_the_argument(f, x):
    assert "x" in Drawing(to_dot(f, x)).upstream("result")


def test_functions_of_nothing():
    assert Drawing(to_dot(lambda: None)).labels == []
    assert "iota" in Drawing(to_dot(lambda: jnp.arange(5) * 2)).upstream("result")


@pytest.mark.parametrize("text", drawn.MARKUP, ids=ascii)
def test_names_come_out_as_they_were_written(text, host):
    f, args, kwargs = drawn.marked_up(text)
    picture = ElementTree.fromstring(render(to_dot(f, *args, **kwargs), "svg"))
    shown = [element.text for element in picture.iterfind(".//{*}text")]
    assert shown.count(printable(text)) == 2
    assert {f"table[{text!r}]", f"result[{text!r}]"} <= set(shown)


def test_a_very_long_name_is_cut(host):
    labels = Drawing(to_dot(lambda table: table, {"k" * 20_000: 1.0})).labels
    assert len(labels) == 2 and all(label.endswith("k…") for label in labels)


def test_nothing_is_run():
    calls = []
    assert "callback" in to_dot(lambda x: zyxf.debug.callback(calls.append, x), ones(2))
    assert not calls


def test_what_cannot_be_traced_is_refused(host):
    with pytest.raises(TypeError, match="to_dot takes a function, but got int"):
        to_dot(3)
    with pytest.raises(TypeError, match="pass the jitted one"):
        to_dot(zyxf.jit(abs).lower(1.0).compile(), 1.0)
    with pytest.raises(TypeError, match="static_argnums"):
        to_dot(lambda word: 1, "a")
