import runpy
from pathlib import Path

import pytest

import zyxf


@pytest.mark.slow
def test_the_kernels_match_the_plain_norm_and_its_gradients(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/custom_kernel.py"), run_name="__main__")
    printed = dict(line.split(":") for line in capsys.readouterr().out.splitlines())
    for name in ("the result", "x's gradient", "the weight's gradient"):
        assert float(printed[f"largest difference in {name}"]) < 1e-5
    if zyxf.devices()[0].backend != "numpy":
        assert all(
            f"user_{name}_kernel" in printed["kernels of the plain step"] for name in ("norm", "backward")
        )
