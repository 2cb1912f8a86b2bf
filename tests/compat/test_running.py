"""`import jax` as zyxf. Each case runs in a process of its own, as this one has the real JAX."""

import importlib.metadata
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


IS_ZYXF = "import jax, sys; print(jax.numpy.sin.__module__.startswith('zyxf'), flush=True)"
PARENT = f"""
import multiprocessing, subprocess, sys

def child():
    {IS_ZYXF}

if __name__ == "__main__":
    for method in ("spawn", "forkserver"):
        process = multiprocessing.get_context(method).Process(target=child)
        process.start()
        process.join()
    subprocess.run([sys.executable, "-c", {IS_ZYXF!r}])
    subprocess.run([sys.executable, "-c", "import sys; print('zyxf' not in sys.modules, sys.was_customised)"])
    version = "import importlib.metadata as m; print('zyxf' in m.metadata('jaxlib')['Summary'])"
    subprocess.run([sys.executable, "-c", version])
"""


def python(*arguments, **variables):
    command, root = [sys.executable, *map(str, arguments)], Path(__file__).parents[2]
    environment = {**os.environ, "ZYXF_DEVICE": "numpy", **variables}
    return subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)


def run(*arguments, **variables):
    return python("-m", "zyxf", "run", *arguments, **variables)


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


@pytest.mark.slow
def test_child_processes_inherit_the_alias_and_keep_their_sitecustomize(tmp_path):
    (tmp_path / "parent.py").write_text(PARENT)
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.was_customised = True")
    done = run(tmp_path / "parent.py", PYTHONPATH=str(tmp_path))
    assert done.stdout.split() == ["True"] * 6, done.stderr


@pytest.mark.slow
def test_the_pytest_plugin_comes_before_conftests(tmp_path):
    (tmp_path / "conftest.py").write_text("import jax")
    (tmp_path / "test_it.py").write_text("import jax, zyxf\ndef test(): assert jax.jit is zyxf.jit")
    done = python("-m", "pytest", "-p", "zyxf.compat", tmp_path)
    assert "1 passed" in done.stdout, done.stdout


@pytest.mark.slow
def test_ipython_loads_it_as_an_extension(tmp_path):
    done = python("-m", "IPython", "-c", f"%load_ext zyxf\n{IS_ZYXF}", IPYTHONDIR=str(tmp_path))
    assert done.stdout.split()[-1:] == ["True"], done.stdout + done.stderr


def test_the_metadata_of_jax_is_the_aliass(jax):
    assert importlib.metadata.version("jax") == importlib.metadata.version("jaxlib") == jax.__version__
    assert importlib.metadata.metadata("jax")["Summary"] == "zyxf, as jax"
