"""The examples in the documentation run as they are written."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import zyxf

ROOT = Path(__file__).parents[1]


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def example(page):
    return examples(page)[0]


@pytest.mark.slow
def test_the_examples_print_what_they_say(capsys):
    names = {}
    exec(example("README.md"), names)
    assert f"# {capsys.readouterr().out}" in example("README.md")
    exec(example("docs/guide/devices.md"), names)
    assert "temp_size_in_bytes" in capsys.readouterr().out or not names["compiled"].kernels
    exec(example("docs/guide/interop.md"), {})
    assert f"# {capsys.readouterr().out}" in example("docs/guide/interop.md")
    exec(example("docs/guide/models.md"), {})
    assert f"# {capsys.readouterr().out}" in example("docs/guide/models.md")
    exec(example("docs/guide/files.md"), {})
    assert capsys.readouterr().out == "['key', 'layers.0.w', 'step']\n[[3. 3.]]\n"
    exec(example("docs/guide/checks.md"), {})
    assert "`log(float32[2])` at <string>:6 made it" in capsys.readouterr().out
    exec(example("docs/guide/shapes.md"), {})
    exec(example("docs/guide/distributed.md") + "distributed.shutdown()", {})
    assert f"# {capsys.readouterr().out}" in example("docs/guide/distributed.md")
    with zyxf.config.override("autotune_seconds", 3):
        exec(example("docs/guide/tuning.md").replace("zyxf.config.update", ""), {})
    assert re.match(r"\d+ picks from|None", capsys.readouterr().out)
    exec(example("docs/guide/loops.md"), names)
    assert capsys.readouterr().out == ("1\n" if names["compiled"].kernels else "0\n")


def test_the_page_on_debugging_goes_from_each_symptom_to_its_fix(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("cluster.py").write_text("\n\n".join(examples("docs/guide/debugging.md")))
    names = runpy.run_path("cluster.py")
    out, err = capsys.readouterr()
    assert "cluster.py:34 made it.\n    lengths = jnp.sqrt((offsets**2).sum(1))\n" in out
    if zyxf.devices()[0].backend != "numpy":
        assert (
            "from argsort at cluster.py:11; not fused further, since argsort has a kernel of its own" in err
        )
        sorts = {
            run: {k.line.line for k in names[run].kernels if "sort" in k.name} for run in ("slow", "fast")
        }
        assert sorts == {"slow": {11}, "fast": set()}


@pytest.mark.slow
def test_the_page_on_kernels_passes_its_own_assertions():
    blocks = examples("docs/guide/kernels.md")
    assert blocks and all("assert " in block for block in blocks)
    exec("\n".join(blocks), {})


@pytest.mark.slow
def test_the_new_primitive_of_the_walk_through_works():
    """In another process, since a primitive stays registered."""
    code = example("CONTRIBUTING.md")
    printed = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=ROOT)
    assert f"# {printed}" in code
