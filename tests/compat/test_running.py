"""`import jax` as zyxf. Each case runs in a process of its own, as this one has the real JAX."""

import os
import subprocess
import sys
import types
from pathlib import Path

import pytest

import zyxf

SCRIPT = """
import os, sys
os.environ["JAX_ENABLE_X64"] = "1"
import jax, neighbour, zyxf
import jax.numpy as jnp
import jax.scipy.stats.norm as norm
from jax.scipy.special import logsumexp
from jax.sharding import PartitionSpec

assert __name__ == "__main__" and sys.argv[1:] == ["-m", "--help"]
assert jax.numpy is jnp and jnp.sin is zyxf.numpy.sin and norm.pdf is zyxf.scipy.stats.norm.pdf
assert jax.core.Tracer is zyxf.core.Tracer and jax.P is PartitionSpec and "sin" in dir(jnp)
assert jax.__version_info__[:2] == (0, 10) and jax.__version__.startswith("0.10.")
assert zyxf.__version__ != jax.__version__ and zyxf.numpy.__name__ == "zyxf.numpy"
assert jnp.ones(1).dtype == "float64"
assert not any(name.startswith("jaxlib") for name in sys.modules)
zyxf.compat.install()
for lacking in ["jax.graph", "jnp.absent", "from jax import lower", "import jax.core.ops", "import jax.nn.x"]:
    try:
        exec(lacking)
    except (AttributeError, ImportError) as error:
        print(type(error).__name__, "zyxf has no jax." in str(error))
sys.exit(3)
"""


def run(*arguments):
    command, root = [sys.executable, "-m", "zyxf", "run", *map(str, arguments)], Path(__file__).parents[2]
    environment = {**os.environ, "ZYXF_DEVICE": "numpy"}
    return subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)


def test_a_script_for_jax_runs_on_zyxf(tmp_path):
    (tmp_path / "neighbour.py").write_text("from jax.numpy import *\nsin(1.0)")
    (tmp_path / "script.py").write_text(SCRIPT)
    done = run(tmp_path / "script.py", "-m", "--help")
    assert done.returncode == 3, done.stderr
    assert done.stdout.splitlines() == ["AttributeError True"] * 2 + ["ModuleNotFoundError True"] * 3


@pytest.mark.slow
def test_a_module_runs_and_a_missing_script_is_named():
    assert "December 2000" in run("-m", "calendar", 2000, 12).stdout
    assert "there is no file 'absent.py'" in run("absent.py").stderr


def test_it_refuses_once_the_real_jax_is_imported(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", types.ModuleType("jax"))
    with pytest.raises(RuntimeError, match="real JAX has been imported"):
        zyxf.compat.install()
