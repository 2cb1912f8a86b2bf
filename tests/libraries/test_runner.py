"""The runner, on a library of ours whose tests pass, fail, crash and hang."""

import json

import pytest

from tests.libraries import __main__ as runner
from tests.libraries import catalogue

FILES = {
    "test_a.py": """
import os, time, jax, pytest
ON_ZYXF = jax.jit.__module__.startswith("zyxf")
is_spoilt = []

@pytest.mark.parametrize("name", [str(ON_ZYXF), "other"])
def test_passes(name): jax.config.update("jax_enable_x64", True)
def test_crashes(): ON_ZYXF and os.abort()
def test_hangs(): time.sleep(100 * ON_ZYXF)
def test_is_skipped(): ON_ZYXF and pytest.skip("not here")
def test_spoils():
    is_spoilt.append(True)
    assert not ON_ZYXF, "spoilt"
def test_follows(): assert not is_spoilt
def test_fails_on_both(): assert False
def test_reads_hlo(): assert not ON_ZYXF
""",
    "test_b.py": "import jax\ndef test_has_its_own_process(): assert not jax.config.x64_enabled",
    "test_c.py": "import jax._src.pallas.core\ndef test_one(): pass\ndef test_two(): pass",
    "test_d.py": "import no_such_module",
}


@pytest.mark.slow
def test_only_what_passes_on_jax_counts(tmp_path, monkeypatch, capsys):
    (folder := tmp_path / "toy/tests").mkdir(parents=True)
    for name, text in FILES.items():
        (folder / name).write_text(text)
    toy = catalogue.Library("pytest", "sdist", "tests", left_out={"*_hlo": "HLO"}, fragile=("*_spoils",))
    monkeypatch.setitem(catalogue.LIBRARIES, "toy", toy)
    monkeypatch.setitem(catalogue.PINS, "pytest", pytest.__version__)
    common = ["toy", f"--sources={tmp_path}", f"--output={tmp_path}", "--timeout=3"]

    assert runner.main(common) == "Too few tests passed in: toy."
    assert "4 of 10 passed, 40.0%. 12 collected, 1 left out, 11 run" in capsys.readouterr().out
    failures = json.loads((tmp_path / "toy.json").read_text())["failures"]
    causes = {"crashes": "status -6", "hangs": "timed out", "is_skipped": "not here", "spoils": "spoilt"}
    causes |= dict.fromkeys(["one", "two"], "zyxf has no jax._src.pallas")
    assert {test.partition("::test_")[2] for test in failures} == set(causes)
    assert all(causes[test.partition("::test_")[2]] in error for test, error in failures.items()), failures

    assert runner.main([*common, "--match=passes", "--sample=1"]) == 0
    assert "1 of 1 passed" in capsys.readouterr().out


def test_another_version_is_refused(monkeypatch, capsys):
    monkeypatch.setitem(catalogue.PINS, "optax", "0.0.1")
    assert runner.main(["optax"])
    assert "optax 0.0.1 is needed" in capsys.readouterr().out
