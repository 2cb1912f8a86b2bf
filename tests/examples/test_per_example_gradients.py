import runpy
from pathlib import Path

import pytest


def test_it_matches_the_closed_form_and_jax(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/per_example_gradients.py"), run_name="__main__")
    printed = dict(line.split(": ") for line in capsys.readouterr().out.splitlines())
    assert printed["gradients"] == "(512, 20)"
    assert float(printed["largest difference from the closed form"]) < 1e-5
    # What the same script prints under JAX.
    assert printed["clipped"] == "271 of 512"
    assert printed["largest norm after clipping"] == "2.000"
    assert float(printed["norm of their mean"]) == pytest.approx(0.1307, abs=1e-4)
