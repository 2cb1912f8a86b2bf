import runpy
from pathlib import Path


def test_the_kernels_match_the_plain_norm_and_its_gradients(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/custom_kernel.py"), run_name="__main__")
    printed = dict(line.split(": ") for line in capsys.readouterr().out.splitlines())
    for name in ("the result", "x's gradient", "the weight's gradient"):
        assert float(printed[f"largest difference in {name}"]) < 1e-5
