"""`save`, and `load` with `like`."""

import dataclasses
import errno
import io
import os
import signal
import stat
import subprocess
import sys
import tracemalloc
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import zyxf
import zyxf.numpy as jnp
from tests.quantised import quantised
from zyxf.core.packed import PackedArray
from zyxf.graph import dtypes
from zyxf.graph.quantised import FORMATS
from zyxf.io import atomic
from zyxf.runtime.reporting import progress

SAMPLE = Path(__file__).with_name("notes_version_1.safetensors")
posix = pytest.mark.skipif(os.name != "posix", reason="uses POSIX's signals, limits or permissions")


class Moments(NamedTuple):
    count: Any
    mean: Any


@zyxf.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Layer:
    weight: Any
    name: str = dataclasses.field(metadata={"static": True})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "checkpoint"


def bits(leaf):
    if isinstance(leaf, PackedArray):
        return leaf._format.name, leaf._type, leaf._blocks().tobytes()
    if isinstance(leaf, zyxf.Array):
        return leaf._type, leaf._read().tobytes()
    return type(leaf), np.asarray(leaf).dtype, np.shape(leaf), np.asarray(leaf).tobytes()


def assert_same(ours, theirs):
    assert zyxf.tree.structure(ours) == zyxf.tree.structure(theirs)
    assert list(map(bits, zyxf.tree.leaves(ours))) == list(map(bits, zyxf.tree.leaves(theirs)))


def sample_tree():
    """A leaf for each kind of note."""
    blocks = np.frombuffer(np.float16(0.5).tobytes() + bytes(range(32)), np.uint8)
    return {
        "key": zyxf.random.wrap_key_data(np.array([[1, 2], [2**32 - 1, 4]], np.uint32)),
        "weak": jnp.asarray(1.5),
        "complex": jnp.asarray(np.array([1 + 2j, -3j], np.complex64)),
        "float0": jnp.asarray(np.zeros(2, zyxf.float0)),
        "python": [7, 0.1, True, 1j],
        "packed": PackedArray(FORMATS["Q8_0"], (1, 32), blocks),
    }


@pytest.mark.parametrize("suffix", [".safetensors", ".npz"])
def test_a_file_of_version_1_is_read(suffix):
    assert_same(zyxf.io.load(SAMPLE.with_suffix(suffix), like=sample_tree()), sample_tree())


@pytest.mark.parametrize("name", ["w.npz", "w.pt"])
def test_safetensors_that_the_first_release_saved_under_any_name_is_read(tmp_path, name):
    (tmp_path / name).write_bytes(SAMPLE.read_bytes())
    assert_same(zyxf.io.load(tmp_path / name, like=sample_tree()), sample_tree())


@pytest.mark.parametrize(
    "make",
    [
        sample_tree,
        lambda: None,
        lambda: {"a": {}, "b": [(), None]},
        lambda: jnp.ones((0, 3)),
        lambda: [Layer(jnp.ones((2, 3)).T, "first"), Moments(0, {3: jnp.array(True), 4: zyxf.random.key(9)})],
        lambda: [2**64 - 1, -(2**63), float("nan"), -0.0, 1 / 3, False, jnp.asarray(1j), jnp.zeros(0, "c8")],
        lambda: [np.arange(6).reshape(2, 3).T / 7, np.int64(2**40), np.array(0.1), np.arange(3, dtype=">i4")],
        lambda: [np.broadcast_to(np.complex128(1j / 3), (2, 2)), zyxf.random.split(zyxf.random.key(0), 0)],
        lambda: {"a.b": 1, "a": {"b": 2}, "['a.b']": 3, "__metadata__": 4, "": 5, 'ü\n"': 6},
        lambda: [{1: 1, "1": 2}, {"x": [3], "x.0": 4}],
    ],
)
def test_a_tree_comes_back_bit_for_bit(make, path, host):
    zyxf.io.save(path, tree := make())
    assert_same(zyxf.io.load(path, like=tree), tree)
    assert len(safetensors.deserialize(path.read_bytes())) == len(zyxf.tree.leaves(tree))
    zyxf.io.save(path := path.with_suffix(".npz"), tree)
    for mmap in False, True:
        assert_same(zyxf.io.load(path, like=tree, mmap=mmap), tree)
    with np.load(path) as file:
        assert len(dict(file)) == len(zyxf.tree.leaves(tree))


@pytest.mark.parametrize("suffix", [".safetensors", ".npz"])
def test_every_dtype_keeps_every_bit_pattern(suffix, path):
    path = path.with_suffix(suffix)
    raw = np.random.default_rng(0).integers(0, 256, 4096, np.uint8)
    with zyxf.enable_x64():
        tree = {d.name: zyxf.device_put(raw < 9 if d.kind == "b" else raw.view(d)) for d in dtypes.NUMERIC}
        zyxf.io.save(str(path), tree)
        assert_same(zyxf.io.load(str(path)), tree)


@pytest.mark.parametrize("name", FORMATS)
def test_quantised_arrays_are_saved_as_ggufs_blocks_even_from_a_device(name, path):
    packed, decoded = quantised(name, (2, 256))
    blocks = packed._blocks()
    zyxf.io.save(path, {"w": zyxf.device_put(packed)})
    np.testing.assert_array_equal(safetensors.numpy.load_file(path)["w"], blocks)
    loaded = zyxf.io.load(path, like={"w": zyxf.ShapeDtypeStruct((2, 256), "float32")})["w"]
    assert loaded._format.name == name
    np.testing.assert_array_equal(loaded, decoded)


def test_other_readers_see_natural_names_and_the_metadata(path):
    tree = {"layers": [Layer(np.ones(2, "f4"), "x")], "opt": Moments(3, None), "key": zyxf.random.key(5)}
    zyxf.io.save(path, tree, metadata={"step": "12"})
    read = {name: array.tolist() for name, array in safetensors.numpy.load_file(path).items()}
    assert read == {"layers.0.weight": [1, 1], "opt.count": 3, "key": [0, 5]}
    assert zyxf.io.metadata(path) == {"step": "12"}
    zyxf.io.save(path, {"h.0.w": jnp.ones(1)})
    with safetensors.safe_open(path, "numpy") as file:
        assert (file.keys(), file.metadata()) == (["h.0.w"], None)
    assert zyxf.io.load(path, like={"h": [{"w": jnp.zeros(1)}]})["h"][0]["w"] == 1


@pytest.mark.parametrize("name", ["w.npz", "W.NPZ"])
def test_numpy_reads_what_is_saved_as_npz(name, tmp_path):
    tree = {"layers": [np.arange(6.0).reshape(2, 3).T], "z": jnp.array([1j]), "step": 7}
    zyxf.io.save(path := tmp_path / name, tree, metadata={"run": "é\nPK\5\6"})
    with np.load(path) as file:
        read = {name: array.tolist() for name, array in file.items()}
    assert read == {"layers.0": [[0, 3], [1, 4], [2, 5]], "z": [1j], "step": 7}
    assert zyxf.io.metadata(path) == {"run": "é\nPK\5\6"}


def test_a_safetensors_file_that_is_named_npz_is_read(tmp_path):
    (path := tmp_path / "old.npz").write_bytes(SAMPLE.read_bytes())
    assert_same(zyxf.io.load(path, like=sample_tree()), sample_tree())


@pytest.mark.parametrize("suffix", [".gguf", ".npy", ".pt", ".PKL", ".h5", ".json", ".gz"])
def test_another_formats_suffix_is_refused(suffix, path):
    with pytest.raises(ValueError, match=f"the suffix {suffix} names another format"):
        zyxf.io.save(path.with_suffix(suffix), 1)
    assert not os.listdir(path.parent)


def test_like_may_be_abstract_and_the_file_says_what_is_weak(path):
    tree = Moments(jnp.asarray(3), [zyxf.random.key(0), jnp.ones(2, jnp.bfloat16)])
    zyxf.io.save(path, tree)
    assert_same(zyxf.io.load(path, like=zyxf.eval_shape(lambda: tree)), tree)
    assert_same(zyxf.io.load(path, like=tree._replace(count=0)), tree)


def test_every_difference_from_like_is_named(path):
    zyxf.io.save(path, {"a": jnp.ones((2, 3)), "b": jnp.ones(2), "c": 1, "d": 1, "e": 2})
    with pytest.raises(ValueError) as caught:
        zyxf.io.load(path, like={"a": jnp.ones((3, 2)), "b": jnp.ones(2, int), "e": 0, "f": [1, 2]})
    assert str(caught.value).splitlines() == [
        f"Cannot load {path}: It does not match `like`.",
        "  like['a'] is float32[3,2], but the file's 'a' is float32[2,3].",
        "  like['b'] is int32[2], but the file's 'b' is float32[2].",
        "  like['f'][0] is missing: the file has no 'f.0'.",
        "  like['f'][1] is missing: the file has no 'f.1'.",
        "  The file's 'c' is extra: `like` has no such leaf.",
        "  The file's 'd' is extra: `like` has no such leaf.",
    ]
    with pytest.raises(TypeError, match=r"like\['a'\] must be an array"):
        zyxf.io.load(path, like={"a": "text"})


def test_64_bits_are_never_lost_silently(path):
    zyxf.io.save(path, {"ids": np.arange(3), "x": np.array([0.5, np.nan, np.inf])})
    assert [str(x._type) for x in zyxf.io.load(path).values()] == ["int32[3]", "float32[3]"]
    zyxf.io.save(path, {"x": np.array([0.1])})
    with pytest.warns(UserWarning, match=r"'x'.*rounded.*enable_x64"):
        assert zyxf.io.load(path)["x"] == np.float32(0.1)
    with pytest.raises(ValueError, match=r"'x'.*would be rounded.*enable_x64"):
        zyxf.io.load(path, like={"x": jnp.zeros(1)})
    for large in (2**31, np.uint64(2**32), 1e39, 1e39j):
        zyxf.io.save(path, {"x": np.array([large])})
        with pytest.raises(ValueError, match=r"'x'.*do not fit.*enable_x64"):
            zyxf.io.load(path)
        with zyxf.enable_x64():
            assert zyxf.io.load(path)["x"].item() == large


def deleted():
    (array := jnp.ones(2)).delete()
    return array


@pytest.mark.parametrize(
    ("save", "error", "message"),
    [
        (lambda path: zyxf.io.save(path, {"a": ["text"]}), TypeError, r"tree\['a'\]\[0\] must be an array"),
        (lambda path: zyxf.io.save(path, [np.array(["text"])]), TypeError, r"tree\[0\].*dtype <U4"),
        (lambda path: zyxf.io.save(path, [np.ma.array([1])]), TypeError, "mask"),
        (lambda path: zyxf.io.save(path, [2**64]), OverflowError, "64 bits"),
        (lambda path: zyxf.io.save(path, [deleted()]), RuntimeError, r"tree\[0\] has been deleted"),
        (lambda path: zyxf.jit(lambda x: zyxf.io.save(path, x))(1), TypeError, "being traced"),
        (lambda path: zyxf.io.save(path, {"\ud800": 1}), ValueError, "surrogates"),
        (lambda path: zyxf.io.save(path, 1, metadata={"step": 1}), TypeError, "must be strings"),
        (lambda path: zyxf.io.save(path, 1, metadata={"zyxf": ""}), ValueError, "own use"),
        (lambda path: zyxf.io.save(f"{path}.npz", {"a\0b": 1}), ValueError, "cannot be named"),
        (
            lambda path: zyxf.io.save(f"{path}.npz", 1, metadata={"a": "b" * 2**16}),
            ValueError,
            "holds 65,535",
        ),
        (lambda path: zyxf.io.save(path / "deeper", 1), FileNotFoundError, "nothing was saved"),
    ],
)
def test_what_cannot_be_saved_is_named_and_leaves_no_file(save, error, message, path):
    with pytest.raises(error, match=message) as caught:
        save(path)
    assert str(path) in str(caught.value) and not os.listdir(path.parent)


def test_a_folder_is_not_replaced(tmp_path):
    with pytest.raises(IsADirectoryError, match="It is a folder"):
        zyxf.io.save(tmp_path, 1)


@pytest.mark.parametrize(
    ("notes", "message"),
    [
        ('{"version": 2}', "version 2, but this zyxf reads 1"),
        ("[1", "metadata is damaged"),
        ('{"version": 1, "notes": {"x": ["key"]}}', r"'x' 'key', which does not fit a float32\[3\]"),
    ],
)
def test_notes_that_are_newer_or_wrong_are_refused(notes, message, path):
    safetensors.numpy.save_file({"x": np.ones(3, "f4")}, path, {"zyxf": notes})
    with pytest.raises(ValueError, match=f"checkpoint: .*{message}"):
        zyxf.io.load(path)


@posix
def test_saving_over_a_mapped_file_changes_no_array(path):
    zyxf.io.save(path, {"x": np.arange(10_000, dtype="i4")})
    first = zyxf.io.load(path, mmap=True)
    zyxf.io.save(path, {"a": 1, "y": first["x"]})
    second = zyxf.io.load(path, mmap=True)
    zyxf.io.save(path, {})
    assert first["x"].tolist() == second["y"].tolist() == list(range(10_000))


def test_a_load_that_meets_another_processes_save_reads_one_whole_file(path, monkeypatch):
    zyxf.io.save(path, {"old": np.zeros(100, "f4")})
    safe_open = safetensors.safe_open

    def save_first(*arguments):
        monkeypatch.undo()
        zyxf.io.save(path, {"new": np.ones(2, "f4")})
        return safe_open(*arguments)

    monkeypatch.setattr(safetensors, "safe_open", save_first)
    assert {name: x.tolist() for name, x in zyxf.io.load(path).items()} == {"new": [1, 1]}


def test_donating_a_mapped_array_leaves_its_file_alone(path):
    zyxf.io.save(path, {"odd": np.ones(3, "i1"), "x": np.ones(2**18, "f4")})
    x = zyxf.io.load(path, mmap=True)["x"]
    assert x._read().ctypes.data % 128 == 0
    assert (np.asarray(zyxf.jit(lambda x: x + 1, donate_argnums=0)(x)) == 2).all()
    assert (np.asarray(zyxf.io.load(path)["x"]) == 1).all()


def test_a_save_holds_one_tensor_at_a_time_and_a_mapped_load_none(path):
    tree = [np.broadcast_to(np.float32(number), 2**18) for number in range(16)]
    zyxf.io.metadata(SAMPLE)  # It imports the package.
    tracemalloc.start()
    try:
        zyxf.io.save(path, tree)
        saving = tracemalloc.get_traced_memory()[1]
        tracemalloc.reset_peak()
        loaded = zyxf.io.load(path, mmap=True)
        loading = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert saving < 2**21 and loading < 2**18 and loaded["15"].item(-1) == 15


@posix
def test_permissions_follow_the_umask_and_then_the_earlier_file(path):
    before = os.umask(0o027)
    try:
        zyxf.io.save(path, 1)
    finally:
        os.umask(before)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    path.chmod(0o600)
    zyxf.io.save(path, 2)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@posix
def test_a_link_is_replaced_and_its_target_kept(path):
    zyxf.io.save(path, 1)
    (link := path.with_name("é" * 120)).symlink_to(path)
    zyxf.io.save(link, 2)
    assert (zyxf.io.load(path, like=0), zyxf.io.load(link, like=0)) == (1, 2)


@posix
def test_a_full_disk_leaves_the_earlier_file_and_nothing_else(path):
    import resource

    zyxf.io.save(path, 1)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(OSError, match=r"nothing was saved.*checkpoint'") as caught:
            zyxf.io.save(path, np.ones(2**18))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    assert zyxf.io.load(path, like=0) == 1 and os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space"), KeyboardInterrupt()])
def test_so_does_a_failure_at_the_very_end(error, path, monkeypatch):
    def fail(descriptor):
        raise error

    zyxf.io.save(path, 1)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(error)):
        zyxf.io.save(path, 2)
    assert zyxf.io.load(path, like=0) == 1 and os.listdir(path.parent) == [path.name]


KILLED = """
import os, signal, sys, numpy as np, zyxf
from zyxf.core.array import ConcreteArray, type_of
class Fatal(ConcreteArray):
    def _read(self):
        os.kill(os.getpid(), signal.SIGKILL)
x = np.ones(2**18, "f4")
zyxf.io.save(sys.argv[1], [x, Fatal(type_of(x), x)])
"""


@posix
@pytest.mark.slow
def test_a_save_that_is_killed_midway_leaves_the_earlier_file(path):
    zyxf.io.save(path, 1)
    ended = subprocess.run([sys.executable, "-c", KILLED, path], cwd=Path(__file__).parents[2])
    assert ended.returncode == -signal.SIGKILL
    (draft,) = path.parent.glob(".checkpoint.*.part")
    assert 2**20 <= draft.stat().st_size < 2**21
    assert zyxf.io.load(path, like=0) == 1
    zyxf.io.save(path, 2)
    assert os.listdir(path.parent) == [path.name]


def test_a_save_removes_abandoned_drafts_but_not_a_live_one(path):
    others = [".other.0123456789ab.part", ".checkpoint.mine.part"]
    for name in ".checkpoint.0123456789ab.part", *others:
        path.with_name(name).write_bytes(b"half")
    with atomic.replacing(path) as live:
        live.write(SAMPLE.read_bytes())
        zyxf.io.save(path, 1)
        assert zyxf.io.load(path, like=0) == 1
    assert path.read_bytes() == SAMPLE.read_bytes()
    assert set(os.listdir(path.parent)) == {path.name, *others}


@posix
def test_a_draft_that_is_removed_before_it_is_locked_is_made_again(path, monkeypatch):
    flock = atomic.fcntl.flock

    def save_first(*arguments):
        monkeypatch.undo()
        zyxf.io.save(path, 1)
        flock(*arguments)

    monkeypatch.setattr(atomic.fcntl, "flock", save_first)
    zyxf.io.save(path, 2)
    assert zyxf.io.load(path, like=0) == 2 and os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_terminal_sees_a_save_a_load_and_the_first_use(is_terminal, path, monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "FEWEST_COUNTED_BYTES", 2**21)
    zyxf.io.save(path, [np.ones(2**18, "f4")] * 2)
    zyxf.jit(lambda tree: None, backend="numpy")(zyxf.io.load(path))
    zyxf.device_put(zyxf.io.load(path))
    for stage in ("saving checkpoint", "loading checkpoint", "moving arrays to numpy:0", "moving arrays:"):
        assert (f"zyxf: {stage}" in screen.getvalue()) == is_terminal
    assert ("/2.10M" in screen.getvalue()) == is_terminal and "\n" not in screen.getvalue()
