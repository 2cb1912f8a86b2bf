"""An array never changes, whatever becomes of the file or the memory that it came from."""

import os
import pickle
import shutil
import tracemalloc
from pathlib import Path

import gguf
import numpy as np
import pytest
import safetensors.numpy

import zyxf
import zyxf.numpy as jnp
from tests.io.test_formats import write_gguf
from tests.quantised import random_blocks
from zyxf.io.sources import Source

# Large enough for a CPU's kernels to use it where it lies.
X = np.arange(2**18, dtype=np.float32)
WRITERS = {
    "ours.safetensors": zyxf.io.save,
    "ours.npz": zyxf.io.save,
    "theirs.safetensors": lambda path, arrays: safetensors.numpy.save_file(arrays, path),
    "theirs.npz": lambda path, arrays: np.savez(path, **arrays),
    "compressed.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "theirs.gguf": write_gguf,
}


def wipe(path):
    with open(path, "r+b") as file:
        file.write(bytes(path.stat().st_size))


def test_numpy_may_save_loaded_arrays_over_their_own_file(tmp_path):
    np.savez(path := tmp_path / "c.npz", x=X)
    np.savez(path, **(loaded := zyxf.io.load(path)))
    assert np.array_equal(loaded["x"], X) and np.array_equal(zyxf.io.load(path)["x"], X)


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_may_be_copied_over(name, tmp_path):
    best, last = tmp_path / name, tmp_path / f"last-{name}"
    WRITERS[name](best, {"x": X})
    WRITERS[name](last, {"x": -X})
    plain, restored = zyxf.io.load(best), zyxf.io.load(best, like={"x": X})
    placed = zyxf.device_put(zyxf.io.load(best, like={"x": jnp.asarray(X)}))
    shutil.copy(last, best)
    assert all(np.array_equal(tree["x"], X) for tree in (plain, restored, placed))
    assert restored["x"].flags.writeable


def test_packed_arrays_own_their_blocks(tmp_path):
    blocks = random_blocks("Q4_K", (2, 256))
    write_gguf(first := tmp_path / "m.gguf", {"Q4_K": blocks})
    zyxf.io.save(second := tmp_path / "m.safetensors", zyxf.io.load(first))
    for path in first, second:
        loaded = zyxf.io.load(path)["Q4_K"]
        wipe(path)
        assert np.array_equal(loaded, gguf.dequantize(blocks, gguf.GGMLQuantizationType.Q4_K))


def test_a_loaded_program_owns_its_constants(tmp_path):
    compiled = zyxf.jit(lambda y: y + X).lower(X).compile()
    if not compiled.kernels:
        pytest.skip("The numpy device has no kernels to save.")
    compiled.save(path := tmp_path / "f.zyxf")
    loaded = zyxf.load_compiled(path)
    wipe(path)
    assert np.array_equal(loaded(X), 2 * X)
    with pytest.raises(ValueError, match=r"f\.npz.*names another format"):
        compiled.save(path.with_suffix(".npz"))


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="reads /proc")
@pytest.mark.parametrize("name", WRITERS)
def test_no_file_stays_open_or_mapped(name, tmp_path):
    """Windows would refuse to replace it, and many would reach the limit on open files."""
    WRITERS[name](path := tmp_path / name, {"x": X[:3]})
    kept = [zyxf.io.load(path), zyxf.io.metadata(path)]
    with pytest.raises(ValueError) as caught:
        zyxf.io.load(path, like=[])
    kept.append(caught)
    assert path not in [link.resolve() for link in Path("/proc/self/fd").iterdir()]
    assert str(path) not in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize("name", ["ours.safetensors", "theirs.safetensors", "theirs.npz", "theirs.gguf"])
def test_a_large_load_holds_one_copy_that_kernels_can_use(name, tmp_path):
    arrays = {f"{number:02}": X + number for number in range(17)}
    WRITERS[name](path := tmp_path / name, arrays)
    zyxf.io.metadata(path)  # It imports the format's package.
    tracemalloc.start()
    try:
        loaded = zyxf.io.load(path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 18 * X.nbytes and list(loaded) == list(arrays)
    assert all(
        np.array_equal(x, arrays[key]) and x._read().ctypes.data % 128 == 0 for key, x in loaded.items()
    )


def test_threads_narrow_as_their_caller_would(tmp_path):
    zyxf.io.save(path := tmp_path / "wide", [np.full(2**20, 0.1)] * 2)
    with zyxf.enable_x64():
        assert zyxf.io.load(path)["1"].item(-1) == 0.1
    with pytest.raises(ValueError, match=r"'0'.*would be rounded"):
        zyxf.io.load(path, like=[zyxf.ShapeDtypeStruct((2**20,), "f4")] * 2)


@pytest.mark.parametrize("change", [wipe, lambda path: os.truncate(path, 200)])
def test_a_write_during_a_load_raises(change, tmp_path, monkeypatch):
    zyxf.io.save(path := tmp_path / "w", [X, X])
    os.utime(path, (0, 0))
    array = Source.array

    def change_first(*arguments):
        change(path)
        return array(*arguments)

    monkeypatch.setattr(Source, "array", change_first)
    with pytest.raises(ValueError, match="written to while it was being read"):
        zyxf.io.load(path)


def through_pickle(memory):
    data = pickle.dumps(jnp.asarray(X), 5, buffer_callback=lambda buffer: False)
    return pickle.loads(data, buffers=[memory])


def test_arrays_do_not_follow_a_mapped_numpy_array(tmp_path):
    np.save(path := tmp_path / "x.npy", X)
    mapped = np.load(path, mmap_mode="r+")
    ways = {
        "load": lambda _: jnp.load(path, mmap_mode="r"),
        "read-only": lambda _: jnp.asarray(np.load(path, mmap_mode="r")),
        "asarray": jnp.asarray,
        "memoryview": lambda x: jnp.asarray(memoryview(x)),
        "frombuffer": lambda x: jnp.frombuffer(x, "f4"),
        "device_put": zyxf.device_put,
        "ravel": jnp.ravel,
        "astype": lambda x: jnp.astype(x, "f4"),
        "jit": zyxf.jit(lambda x: x),
        "closure": lambda x: zyxf.jit(lambda: x)(),
        "callback": lambda x: zyxf.pure_callback(lambda: x, zyxf.ShapeDtypeStruct(x.shape, x.dtype)),
        "pickle": through_pickle,
    }
    made = {name: way(mapped).block_until_ready() for name, way in ways.items()}
    mapped[:] = -1
    assert not [name for name, array in made.items() if not np.array_equal(array, X)]
