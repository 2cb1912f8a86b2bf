"""The examples that train, run as their users run them."""

import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    def run_example(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run_example


def test_fit_ode_recovers_the_rates(run):
    rates = re.findall(r"true (\S+)  fitted (\S+)", run("fit_ode.py"))
    assert len(rates) == 4
    for true, fitted in rates:
        assert float(fitted) == pytest.approx(float(true), rel=0.01)


@pytest.mark.slow
def test_char_transformer_learns_to_recite(run, tmp_path):
    verse = "the naïve fox jumps over the lazy dog; "
    (tmp_path / "verse.txt").write_text(verse * 40, encoding="utf-8")
    printed = run("char_transformer.py", tmp_path / "verse.txt", "--steps", 100)
    loss, baseline = map(float, re.findall(r"(?:held-out loss|unigram baseline): (\S+)", printed))
    assert loss < baseline / 10
    assert verse * 2 in printed.split("sample:")[1]


@pytest.mark.parametrize(
    ("contents", "message"),
    [(None, "Cannot read"), (b"", "is empty"), (b"abc", "too short"), (b"caf\xe9 " * 100, "not UTF-8")],
    ids=["missing", "empty", "short", "latin-1"],
)
def test_char_transformer_explains_an_unusable_file(run, tmp_path, contents, message):
    path = tmp_path / "text.txt"
    if contents is not None:
        path.write_bytes(contents)
    with pytest.raises(SystemExit, match=message):
        run("char_transformer.py", path)
