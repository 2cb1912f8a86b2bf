import warnings
from pathlib import Path

import pytest

import zyxf
from tests.devices import gpu_shaped
from tests.marks import needs_nvrtc
from zyxf.runtime.cache import store

KEY = ("source", "options", "device")


@pytest.fixture
def folder(tmp_path):
    with zyxf.config.override("cache_dir", tmp_path / "cache"):
        yield tmp_path / "cache"


def test_a_binary_is_compiled_once_for_each_key(folder):
    assert store.cached(KEY, lambda: b"first") == b"first"
    assert store.cached(KEY, lambda: b"second") == b"first"
    assert store.cached(("sourceoptions", "", "device"), lambda: b"other") == b"other"
    assert [path.suffix for path in folder.iterdir()] == [".bin", ".bin"]


DAMAGE = {
    "empty": lambda entry: b"",
    "cut in the digest": lambda entry: entry[:30],
    "cut in the binary": lambda entry: entry[:-1],
    "changed": lambda entry: entry[:-1] + b"?",
    "another version": lambda entry: entry.replace(b"program 1", b"program 2"),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_entry_is_replaced(folder, damage):
    store.save(KEY, b"old")
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert store.cached(KEY, lambda: b"new") == b"new"
    assert store.load(KEY) == b"new"


def test_version_1_still_decodes():
    entry = Path(__file__).with_name("cache_entry_version_1.bin").read_bytes()
    assert store.decode(entry) == b"a compiled program\x00\xff\r\n"


def test_an_unwritable_folder_warns_once_and_still_compiles(unwritable):
    with zyxf.config.override("cache_dir", unwritable), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [store.cached(KEY, lambda b=binary: b) for binary in (b"1", b"2")] == [b"1", b"2"]
    (warning,) = caught
    assert str(unwritable) in str(warning.message) and "Set ZYXF_CACHE_DIR" in str(warning.message)


@pytest.mark.slow
def test_opencl_runs_with_neither_a_cache_nor_a_home(python, unwritable):
    script = "import zyxf; print(zyxf.jit(lambda x: x + 1, backend='opencl')(1))"
    folders = {"HOME": unwritable, "XDG_CACHE_HOME": unwritable, "ZYXF_CACHE_DIR": unwritable}
    done = python("-c", script, POCL_CACHE_DIR=None, PYOPENCL_NO_CACHE=None, **folders)
    assert done.stdout == "2\n"
    assert done.stderr.count("UserWarning: zyxf cannot cache") == 1


def test_opencl_recompiles_a_binary_that_the_driver_refuses(folder, monkeypatch):
    device = gpu_shaped()
    # PoCL is otherwise left to its own cache.
    monkeypatch.setattr("zyxf.runtime.opencl.compiler.is_pocl", lambda platform: False)
    monkeypatch.setattr(store, "load", lambda key, kind=None: b"not a program")
    assert int(zyxf.jit(lambda x: x + 1, device=device)(1)) == 2
    (path,) = folder.glob("*.bin")
    assert store.decode(path.read_bytes())


COMPILE = """
import hashlib
from zyxf.runtime.cuda import nvrtc

compile = nvrtc.compile_with_log
nvrtc.compile_with_log = lambda *arguments: print("compiled") or compile(*arguments)
cubin = nvrtc.compile_cubin('extern "C" __global__ void one(int *x) { *x = 1; }', "sm_90")
print(hashlib.sha256(cubin).hexdigest())
"""


@needs_nvrtc
@pytest.mark.slow
def test_a_second_process_does_not_run_nvrtc(python, tmp_path):
    first, second = (python("-c", COMPILE, ZYXF_CACHE_DIR=tmp_path).stdout.split() for _ in range(2))
    assert len(second) == 1
    assert first == ["compiled", *second]
