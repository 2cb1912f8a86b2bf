"""The documentation's examples run and print what they say, and its links and paths resolve."""

import functools
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import zyxf

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
FOLDERS = ("zyxf", "templates", "tests", "benchmarks", "examples", "docs")
NOT_COMMITTED = ("build/", "script.py", "tutorial.py")
NUMBER = re.compile(r"\d+(?:\.\d+)?")


def blocks(page, language):
    found = FENCED.findall((ROOT / page).read_text(encoding="utf-8"))
    return [text for its_language, text in found if its_language == language]


def examples(page):
    return blocks(page, "python")


def example(page):
    return examples(page)[0]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a page's examples as one script, in an empty folder, and returns its globals."""
    monkeypatch.chdir(tmp_path)

    def run(page, script="example.py"):
        Path(script).write_text("\n\n".join(examples(page)), encoding="utf-8")
        return runpy.run_path(script)

    return run


def has_kernels():
    return zyxf.devices()[0].backend != "numpy"


def links(text):
    prose = re.sub(r"`[^`]*`", "", FENCED.sub("", text))
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose) if "://" not in link]


def anchors(page):
    """As a code host names headings."""
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def target(page, link):
    path, _, anchor = link.partition("#")
    return (page.parent / path).resolve() if path else page, anchor


def broken_links(page):
    def resolves(path, anchor):
        return path.exists() and (not anchor or anchor in anchors(path))

    return [link for link in links(page.read_text(encoding="utf-8")) if not resolves(*target(page, link))]


def test_every_link_resolves():
    assert {str(page): broken for page in PAGES if (broken := broken_links(page))} == {}


def test_a_missing_page_or_heading_is_a_broken_link(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `title`\n[a](#a-title) [b](page.md#other) [c](other.md) `[d](code)`\n")
    assert broken_links(page) == ["page.md#other", "other.md"]


def missing_paths(text):
    """The files and folders that a page names and the repository lacks. A name may start at any depth."""
    text = re.sub(r"\]\([^)]*\)", "", text)
    named = re.findall(r"(?<![\w./<>~*-])\w[\w./]*(?:\.py\b|\.j2\b|/(?=`))", FENCED.sub("", text))
    named += re.findall(rf"(?<![\w./])(?:{'|'.join(FOLDERS)})/[\w./]*\w(?![\w<])", text)
    return sorted({name for name in named if not name.startswith(NOT_COMMITTED) and not exists(name)})


def exists(name):
    return any(path.endswith("/" + name.rstrip("/")) for path in repository_paths())


@functools.cache
def repository_paths():
    paths = [path for top in FOLDERS for path in (ROOT / top, *(ROOT / top).rglob("*"))]
    return ["/" + path.relative_to(ROOT).as_posix() for path in paths]


def test_every_path_that_a_page_names_exists():
    missing = {str(page): missing_paths(page.read_text(encoding="utf-8")) for page in PAGES}
    assert {page: names for page, names in missing.items() if names} == {}


def test_a_moved_file_or_folder_is_a_missing_path():
    text = "`lower/pipeline.py`, `lower/lowering.py`, `ir/`, `gone/`, `map.j2`, tests/gone and tests/lower."
    assert missing_paths(text) == ["gone/", "lower/lowering.py", "map.j2", "tests/gone"]


def test_the_readme_links_every_page_for_users():
    readme = ROOT / "README.md"
    linked = {target(readme, link)[0] for link in links(readme.read_text(encoding="utf-8"))}
    assert {page.resolve() for page in PAGES if page.parent.name in ("guide", "reference")} <= linked


@pytest.mark.slow
def test_the_tutorial_learns_and_prints_what_it_says(run, capsys):
    page = "docs/guide/tutorial.md"
    names = run(page, "tutorial.py")
    out = capsys.readouterr().out
    *results, profile = blocks(page, "text")
    said = "".join(results)
    printed = out[: len(said)]
    assert NUMBER.sub("#", printed) == NUMBER.sub("#", said)
    figures = [[float(number) for number in NUMBER.findall(text)] for text in (printed, said)]
    assert figures[0] == pytest.approx(figures[1], abs=0.015)

    accuracy, model = names["accuracy"], names["model"]
    assert accuracy(names["fresh"]) < 0.6 and accuracy(model) > 0.98
    assert zyxf.tree.all(zyxf.tree.map(zyxf.numpy.array_equal, names["restored"]["model"], model))

    if has_kernels():
        assert profile.splitlines()[1].split() in [line.split() for line in out.splitlines()]
        assert any(
            "matmul" in k.name and k.line.file.endswith("tutorial.py") for k in names["profile"].kernels
        )
        assert list(Path("profiles").rglob("perfetto_trace.json.gz"))
        (kernel,) = names["compiled"].kernels
        if not zyxf.devices()[0].target.is_gpu:
            assert_is_excerpt(*blocks(page, "c"), kernel.source)


def assert_is_excerpt(excerpt, text):
    """Apart from numbers and digests, which depend on the machine."""

    def lines(text):
        return {NUMBER.sub("#", re.sub(r"_[0-9a-f]{8}", "", line)).strip() for line in text.splitlines()}

    assert lines(excerpt) - {"...", ""} <= lines(text)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/guide/devices.md",
        "docs/guide/files.md",
        "docs/guide/interop.md",
        pytest.param("docs/guide/models.md", marks=pytest.mark.slow),
        pytest.param("docs/guide/sparse.md", marks=pytest.mark.slow),
    ],
)
def test_an_example_prints_what_its_comments_say(page, run, capsys):
    run(page)
    said = re.findall(r"print\(.*\)  # (.*)", "".join(examples(page)))
    assert said and capsys.readouterr().out.splitlines() == said


def test_the_page_on_checks_finds_each_fault(run, capsys):
    run("docs/guide/checks.md")
    out = capsys.readouterr().out
    assert "`log(float32[2])` at example.py:6 made it" in out
    assert "[index] Index 7 is out of bounds for axis 0 with size 5, at example.py:13." in out


def test_the_page_on_loops_gets_one_kernel(run, capsys):
    run("docs/guide/loops.md")
    assert capsys.readouterr().out == ("1\n" if has_kernels() else "0\n")


@pytest.mark.slow
def test_the_page_on_processes_runs_as_one_rank(run, capsys):
    try:
        run("docs/guide/distributed.md")
    finally:
        zyxf.distributed.shutdown()
    assert f"# {capsys.readouterr().out}" in example("docs/guide/distributed.md")


@pytest.mark.slow
def test_the_page_on_tuning_prints_its_picks(run, capsys):
    run("docs/guide/tuning.md")
    assert re.match(r"\d+ picks from" if has_kernels() else "None", capsys.readouterr().out)


def test_the_page_on_debugging_goes_from_each_symptom_to_its_fix(run, capsys):
    page = "docs/guide/debugging.md"
    names = run(page, "cluster.py")
    out, err = capsys.readouterr()
    assert "cluster.py:34 made it.\n    lengths = jnp.sqrt((offsets**2).sum(1))\n" in out
    if has_kernels():
        assert "temp_size_in_bytes" in out
        assert re.search(r"from (\w+) at cluster.py:11; not fused further, since \1 has a kernel of its", err)
        sorts = {
            run: {k.line.line for k in names[run].kernels if "sort" in k.name} for run in ("slow", "fast")
        }
        assert sorts == {"slow": {11}, "fast": set()}
        if not zyxf.devices()[0].target.is_gpu:
            assert kernel_names(*blocks(page, "")) <= kernel_names(out, err)


def kernel_names(*texts):
    return set(re.findall(r"(\w+)_[0-9a-f]{8}\b", "\n".join(texts)))


def test_the_sample_of_ir_is_what_is_logged(capsys):
    if not has_kernels() or zyxf.devices()[0].target.is_gpu:
        pytest.skip("The sample is a CPU's kernel.")
    with zyxf.debug.flags("ir"):
        zyxf.jit(lambda x: zyxf.numpy.exp(x).sum(1))(zyxf.numpy.ones((1000, 64)))
    assert_is_excerpt(*blocks("docs/reference/diagnostics.md", "text"), capsys.readouterr().err)


@pytest.mark.slow
@pytest.mark.parametrize("page", ["docs/guide/kernels.md", "docs/guide/shapes.md"])
def test_an_example_passes_its_own_assertions(page, run):
    assert examples(page) and all("assert " in block for block in examples(page))
    run(page)


def test_the_extensions_print_what_they_say(run, capsys):
    page = "docs/guide/extending.md"
    run(page)
    assert capsys.readouterr().out.splitlines() == re.findall(r"  # (.*)", "\n".join(examples(page)))


@pytest.mark.slow
def test_the_new_primitive_of_the_walk_through_works():
    """In another process, since a primitive stays registered."""
    code = example("CONTRIBUTING.md")
    printed = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=ROOT)
    assert f"# {printed}" in code
