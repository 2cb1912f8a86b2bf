"""The disk cache stays private and within its size, and no state of it costs more than a compile."""

import errno
import os
import shutil
import time
import zipfile
from io import BytesIO

import pytest

import zyxf
from zyxf.runtime.cache import store
from zyxf.runtime.opencl.pocl import cache as pocl_cache

KEY = ("source", "options", "device")


@pytest.fixture
def folder(tmp_path):
    with zyxf.config.override("cache_dir", tmp_path / "cache"):
        yield tmp_path / "cache"


def age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


def test_the_entries_used_longest_ago_go_first(folder):
    with zyxf.config.override("cache_max_bytes", 10_000):
        for number in range(30):
            store.save((str(number),), bytes(1000))
            assert sum(path.stat().st_size for path in folder.iterdir()) <= 10_000
            for path in folder.iterdir():
                age(path, time.time() - path.stat().st_atime + 10)
            assert store.load(("0",)) is not None
        store.save(("too large",), bytes(10_000))
    kept = [number for number in range(30) if store.load((str(number),))]
    assert kept == [0, *range(23, 30)] and store.load(("too large",)) is None


def test_only_entries_and_abandoned_drafts_are_deleted(folder):
    folder.mkdir(mode=0o700)
    for name, seconds in {"tmpabcd1234.part": 7200, "tmpefgh5678.part": 0, "weights.bin": 7200}.items():
        (folder / name).write_bytes(bytes(5000))
        age(folder / name, seconds)
    with zyxf.config.override("cache_max_bytes", 1000):
        store.save(KEY, b"code")
    assert {path.name for path in folder.iterdir() if len(path.stem) < 64} == {
        "tmpefgh5678.part",
        "weights.bin",
    }


@pytest.mark.parametrize("value", [-1, "a lot", "inf", None])
def test_a_bad_limit_is_refused(value):
    with pytest.raises(ValueError, match="expected a number of bytes"):
        zyxf.config.update("cache_max_bytes", value)


def test_the_modes_are_private_whatever_the_umask(folder):
    before = os.umask(0)
    try:
        store.save(KEY, b"code")
    finally:
        os.umask(before)
    assert [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())] == [0o700, 0o600]


@pytest.mark.parametrize("fault", ["group", "world", "owner"])
def test_a_folder_that_is_not_private_is_neither_read_nor_written(folder, fault, monkeypatch):
    store.save(KEY, b"planted")
    (path,) = folder.iterdir()
    if fault == "owner":
        monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    else:
        folder.chmod(0o770 if fault == "group" else 0o1707)
    with pytest.warns(UserWarning, match="another user owns it or can write to it"):
        assert store.cached(KEY, lambda: b"own") == b"own"
    assert store.decode(path.read_bytes()) == b"planted"


def test_an_entry_that_others_can_write_to_is_replaced(folder):
    store.save(KEY, b"planted")
    next(folder.iterdir()).chmod(0o666)
    assert store.cached(KEY, lambda: b"own") == store.load(KEY) == b"own"


@pytest.mark.parametrize("call, code", [("os.replace", errno.ENOSPC), ("tempfile.mkstemp", errno.EROFS)])
def test_a_full_or_read_only_folder_still_serves_what_it_has(folder, call, code, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(code, os.strerror(code))

    store.save(KEY, b"old")
    monkeypatch.setattr(call, refuse)
    monkeypatch.setattr(os, "utime", refuse)
    with pytest.warns(UserWarning, match=os.strerror(code)):
        assert [store.cached(key, lambda: b"new") for key in (KEY, ("other",))] == [b"old", b"new"]
    assert len(list(folder.iterdir())) == 1


def test_only_the_workspaces_of_dead_processes_are_swept(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    live = pocl_cache._locked_folder(tmp_path)
    (dead := tmp_path / "zyxf-pocl-dead").mkdir()
    age(live, 3600)
    age(dead, 3600)
    new = pocl_cache._locked_folder(tmp_path)
    assert set(tmp_path.iterdir()) == {live, new}


FILL = """
import multiprocessing, random
from zyxf.runtime.cache import store

def fill(seed):
    for number in random.Random(seed).choices(range(100), k=300):
        assert store.cached((str(number),), lambda: bytes([number]) * 1000) == bytes([number]) * 1000

with multiprocessing.get_context("fork").Pool(8) as processes:
    processes.map(fill, range(8), chunksize=1)
"""


@pytest.mark.slow
def test_eight_processes_fill_and_trim_one_folder(python, tmp_path):
    python("-W", "error::UserWarning", "-c", FILL, ZYXF_CACHE_DIR=tmp_path, ZYXF_CACHE_MAX_BYTES=50_000)
    entries = [path.read_bytes() for path in tmp_path.iterdir()]
    assert all(map(store.decode, entries)) and 0 < sum(map(len, entries)) <= 50_000 * (1 + 7 / 16)


RUN = """
import shutil, sys, zyxf

compiled = zyxf.jit(lambda x: x + 1).lower(1).compile()
if sys.argv[1:]:
    shutil.rmtree(sys.argv[1])
print(compiled(1))
"""


@pytest.mark.slow
def test_a_folder_that_is_damaged_or_deleted_costs_only_a_compile(python, tmp_path):
    if zyxf.devices()[0].backend == "numpy":
        pytest.skip("NumPy compiles nothing")
    folder, scratch = tmp_path / "cache", tmp_path / "scratch"
    scratch.mkdir(mode=0o700)
    folder.mkdir(mode=0o700)
    # Only since probing drivers is slow.
    for verdict in store.folder().glob("*.verdict"):
        shutil.copy(verdict, folder)

    def run(*arguments):
        variables = {"ZYXF_CACHE_DIR": folder, "TMPDIR": scratch, "ZYXF_DEVICE": zyxf.devices()[0].backend}
        done = python("-c", RUN, *arguments, POCL_CACHE_DIR=None, **variables)
        assert (done.stdout, done.stderr, list(scratch.iterdir())) == ("2\n", "", [])

    run()
    for path in folder.glob("*.pocl"):
        assert (
            "program.bc" in zipfile.ZipFile(BytesIO(store.decode(path.read_bytes(), store.POCL))).namelist()
        )
    for path in folder.rglob("*"):
        if path.suffix != ".verdict":
            os.truncate(path, path.stat().st_size // 2)
    run(folder)
