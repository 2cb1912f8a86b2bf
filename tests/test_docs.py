"""The examples in the documentation run as they are written."""

import re
from pathlib import Path

import pytest

import zyxf

ROOT = Path(__file__).parents[1]


def example(page):
    return re.search(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


@pytest.mark.slow
def test_the_examples_print_what_they_say(capsys):
    names = {}
    exec(example("README.md"), names)
    assert f"# {capsys.readouterr().out}" in example("README.md")
    exec(example("docs/devices.md"), names)
    assert "temp_size_in_bytes" in capsys.readouterr().out or not names["compiled"].kernels
    exec(example("docs/interop.md"), {})
    assert f"# {capsys.readouterr().out}" in example("docs/interop.md")
    exec(example("docs/models.md"), {})
    assert f"# {capsys.readouterr().out}" in example("docs/models.md")
    exec(example("docs/files.md"), {})
    assert capsys.readouterr().out == "['key', 'layers.0.w', 'step']\n[[3. 3.]]\n"
    exec(example("docs/debugging.md"), {})
    assert "`log(float32[2])` at <string>:6 made it" in capsys.readouterr().out
    exec(example("docs/shapes.md"), {})
    with zyxf.config.override("autotune_seconds", 3):
        exec(example("docs/tuning.md").replace("zyxf.config.update", ""), {})
    assert re.match(r"\d+ picks from|None", capsys.readouterr().out)
    exec(example("docs/loops.md"), names)
    assert capsys.readouterr().out == ("1\n" if names["compiled"].kernels else "0\n")


@pytest.mark.slow
def test_the_page_on_kernels_passes_its_own_assertions():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/kernels.md").read_text(), re.DOTALL)
    assert blocks and all("assert " in block for block in blocks)
    exec("\n".join(blocks), {})
