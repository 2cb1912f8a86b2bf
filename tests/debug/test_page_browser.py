"""The page of `visualize`, in a real browser."""

import re
import time
from pathlib import Path

import pytest

import zyxf
from benchmarks.inputs import Setting
from benchmarks.workloads import WORKLOADS
from tests.debug import drawn
from tests.debug.browser import PAINTED, chromium, opened
from tests.debug.drawn import contents
from tests.devices import kernel_devices
from tests.marks import needs_kernels
from zyxf.debug import visualize
from zyxf.text import printable

pytestmark = pytest.mark.slow

ROWS = "#list tbody tr"
# What is wrong with the picture: items that overlap or leave their box, and text that leaves its item.
FLAWS = """() => {
  const items = [...document.querySelectorAll("#graph .item")].map((item) => ({
    text: item.textContent,
    isOpen: item.querySelector(".toggle title")?.textContent === "Collapse",
    frame: item.querySelector(".frame").getBoundingClientRect(),
    all: item.getBoundingClientRect(),
  }));
  const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  const holds = (a, b) => a.left <= b.left && b.right <= a.right && a.top <= b.top && b.bottom <= a.bottom;
  const collide = (a, b) => meet(a.frame, b.frame) && !(a.isOpen && holds(a.frame, b.frame));
  return [
    ...items.filter((a, at) => items.slice(at + 1).some((b) => collide(a, b))),
    ...items.filter((item) => !(item.all.width <= item.frame.width * 1.03)),
  ].map((item) => item.text);
}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def layer(tmp_path_factory):
    return visualize(
        drawn.layer, *drawn.LAYER_ARGUMENTS, path=tmp_path_factory.mktemp("pages") / "layer.html"
    )


def title(tab):
    return tab.locator("#details h2").first.text_content()


def view(tab):
    """The scene's offset and scale."""
    return [*map(float, re.findall(r"[-\d.e]*\d", tab.get_attribute("#graph > g", "transform")))]


def tour(tab):
    """Shows each phase, open and closed."""
    for phase in tab.locator("#phases button").all():
        phase.click()
        for button in ("#collapse", "#expand"):
            tab.click(button)
            assert tab.evaluate(FLAWS) == []


@needs_kernels
def test_a_kernel_is_chosen_from_any_view(browser, layer):
    data = contents(layer)
    first, last = data["steps"][0], data["steps"][-1]
    with opened(browser, layer.path) as tab:
        tab.locator("#graph .title", has_text=first["name"]).click()
        assert title(tab) == first["name"]
        assert re.search(r"Time\s+[\d.]+ [nµm]?s, [\d.]+% of all", tab.inner_text("#details"))
        assert "hidden = nn.relu(" in tab.inner_text("[data-section=Python]")
        assert tab.text_content("[data-section=IR] pre") == data["texts"][first["ir"]]
        assert tab.text_content("[data-section=Source] pre").endswith(data["texts"][first["source"][1]])

        assert tab.locator("#roofline .dot").count() == len(data["steps"])
        assert tab.locator("#roofline .grid").count() >= 4 and "measured" in tab.inner_text("#roofline-note")
        assert re.search(r"copy [\d.]+ .B/s.*float32 matmul [\d.]+ .FLOP/s", tab.text_content("#roofline"))
        tab.locator("#roofline .dot", has_text=last["name"]).click()
        assert title(tab) == last["name"] and last["name"] in tab.text_content("#graph .item.chosen")
        tab.locator("#memory .column").first.click()
        assert title(tab) == first["name"] and first["name"] in tab.text_content("[aria-current=true]")
        tab.click("#memory .peak")
        assert title(tab) == last["name"] and "peak 3 MiB" in tab.text_content("#memory")

        tab.click("#fit")
        tab.locator("#graph .item.stored").first.click()
        assert re.search(r"Stored\s+since \w", tab.inner_text("#details"))


@needs_kernels
def test_sorting_searching_and_the_keyboard(browser, layer):
    steps = contents(layer)["steps"]
    by_time = [step["name"] for step in sorted(steps, key=lambda step: step["seconds"])]
    with opened(browser, layer.path) as tab:
        for expected in (by_time[::-1], by_time):
            tab.click("#list th.time button")
            assert tab.locator("#list td.name").all_text_contents() == expected
        tab.locator(ROWS).first.focus()
        tab.keyboard.press("ArrowDown")
        assert title(tab) == by_time[1]
        tab.locator("#memory svg").press("Escape")
        tab.keyboard.press("ArrowRight")
        assert title(tab) == steps[0]["name"]

        shown = tab.locator("#graph .item").count()
        tab.locator("#graph").press("Enter")
        assert tab.locator("#graph .item").count() < shown
        tab.locator("#graph .chosen .toggle").click()
        assert tab.locator("#graph .item").count() == shown

        tab.click("#collapse")
        tab.keyboard.type("/REDUCE MAX")
        assert tab.locator(ROWS).count() == tab.locator("#graph .found").count() == 1
        tab.keyboard.press("Enter")
        assert title(tab) == "reduce max" and tab.text_content("#graph .item.chosen").startswith("reduce max")


@needs_kernels
def test_panning_zooming_and_the_colour_scheme(browser, layer):
    with opened(browser, layer.path, color_scheme="dark") as tab:
        x, y, scale = view(tab)
        tab.mouse.move(450, 300)
        tab.mouse.down()
        tab.mouse.move(500, 330, steps=3)
        tab.mouse.up()
        tab.keyboard.press("ArrowDown")
        assert view(tab) == pytest.approx([x + 50, y + 30 - 80, scale])
        tab.keyboard.press("+")
        assert view(tab)[2] == pytest.approx(1.25 * scale)
        tab.keyboard.down("Control")
        tab.mouse.wheel(0, 100)
        tab.keyboard.up("Control")
        tab.evaluate(PAINTED)
        assert view(tab)[2] < 1.1 * scale

        red = "Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/))"
        assert tab.evaluate(red) < 50
        tab.click("#scheme")
        assert tab.evaluate(red) > 200


@needs_kernels
def test_loops_are_laid_out_and_each_step_described(browser, tmp_path):
    page = visualize(drawn.loops, *drawn.LOOP_ARGUMENTS, path=tmp_path / "loops.html")
    with opened(browser, page.path) as tab:
        tour(tab)
        tab.click("#collapse")
        described = ""
        for row, step in zip(tab.locator(ROWS).all(), contents(page)["steps"], strict=True):
            row.dispatch_event("click")
            assert title(tab) == step["name"]
            assert step["kind"] == "copy" or tab.locator("#graph .item.chosen").count() == 1
            described += tab.inner_text("#details dl")
        assert "4 launches of" in described and "it did not run" in described
        assert not re.search("NaN|undefined|null|object", described + tab.inner_text("header"))


def test_pages_with_no_kernels(browser, tmp_path):
    on_numpy = zyxf.jit(drawn.loops, backend="numpy")
    for f, args in ((on_numpy, drawn.LOOP_ARGUMENTS), (lambda x: x, (1.0,)), (lambda: None, ())):
        with opened(browser, visualize(f, *args, path=tmp_path / "page.html").path) as tab:
            assert "There are no kernels" in tab.inner_text("#notes")
            assert "No kernels" in tab.inner_text("#roofline")
            tour(tab)


@needs_kernels
def test_names_and_source_stay_text_in_a_notebook(browser, tmp_path):
    cells = []
    for text in drawn.MARKUP:
        f, args, kwargs = drawn.marked_up(text)
        cells.append(visualize(f, *args, **kwargs)._repr_html_())
    notebook = tmp_path / "notebook.html"
    notebook.write_text("<!doctype html><meta charset=utf-8>" + "".join(cells), encoding="utf-8")
    with opened(browser, notebook) as tab:
        for element, text in zip(tab.query_selector_all("iframe"), drawn.MARKUP, strict=True):
            frame, shown = element.content_frame(), printable(text)
            assert frame.text_content("#name") == shown
            frame.locator("#graph .item.end").first.dispatch_event("click")
            assert title(frame) == f"table[{text!r}]"
            frame.locator(ROWS).dispatch_event("click")
            assert frame.text_content("[data-section=Python] code") == f"source({shown})"
            comment, following = frame.text_content("[data-section=Source] pre").split("\n")[:2]
            assert comment.startswith("// <") and comment.endswith(f"source({shown})") and following
            assert frame.evaluate("[window.ran, document.images.length, document.scripts.length]") == [
                None,
                0,
                2,
            ]


@needs_kernels
def test_a_gpt_step_at_a_gpus_size_stays_usable(browser, tmp_path):
    program = WORKLOADS["gpt_step"](zyxf, Setting(gpu=True, odd=False))
    args = zyxf.tree.map(
        lambda x: zyxf.ShapeDtypeStruct(x.shape, getattr(x, "dtype", "int32")), program.inputs
    )
    page = visualize(
        zyxf.jit(program.function, device=kernel_devices()[-1]), *args, path=tmp_path / "gpt.html"
    )
    steps, start = contents(page)["steps"], time.perf_counter()
    assert len(steps) > 300 and len(page.html) < 5e6
    with opened(browser, page.path) as tab:
        assert time.perf_counter() - start < 10
        assert "No times were measured" in tab.inner_text("#notes")
        assert tab.locator(".dot").count() == sum(step["kind"] == "kernel" for step in steps)
        assert tab.locator("#graph .item.kernel").count() > 300
        assert tab.evaluate(FLAWS) == [] and view(tab)[2] > 0.8
        tab.locator(ROWS).nth(250).click()
        box, canvas = (tab.locator(name).bounding_box() for name in ("#graph .item.chosen", "#canvas"))
        assert title(tab) == steps[250]["name"] and 0 < box["y"] - canvas["y"] < canvas["height"]
        tab.locator("#phases button").first.click()
        assert tab.evaluate(FLAWS) == []


def test_the_documented_example(browser, tmp_path, monkeypatch):
    text = (Path(__file__).parents[2] / "docs/guide/visualize.md").read_text()
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], {})
    assert (tmp_path / "layer.dot").read_text(encoding="utf-8").startswith("digraph")
    with opened(browser, tmp_path / "layer.html") as tab:
        assert tab.inner_text("#name") == "layer"
