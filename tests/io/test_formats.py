"""Reading what other programs wrote, whole or damaged."""

import io
import json
import os
import pickle
import struct
import tracemalloc
import zipfile

import gguf
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import zyxf
from tests.quantised import random_blocks
from zyxf.core.packed import PackedArray
from zyxf.graph.quantised import FORMATS

Kind = gguf.GGMLQuantizationType
X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def path(tmp_path):
    """Its name says the wrong format."""
    return tmp_path / "weights.bin"


def assert_loads(path, expected):
    loaded = zyxf.io.load(path)
    assert loaded.keys() == expected.keys()
    for name, array in expected.items():
        assert (loaded[name].dtype, loaded[name].shape) == (array.dtype, array.shape)
        assert loaded[name].tobytes() == array.tobytes()
    return loaded


def assert_refused(path, message, error=ValueError):
    tracemalloc.start()
    try:
        with pytest.raises(error, match=message) as caught:
            zyxf.io.load(path)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()
    assert str(path) in str(caught.value)


def follows_its_file(path, name):
    """Whether the array sees a later write to the file if it is mapped, and only then."""
    array, own = zyxf.io.load(path, mmap=True)[name], zyxf.io.load(path)[name]
    with open(path, "r+b") as file:
        file.seek(path.read_bytes().index(X.tobytes()))
        file.write(np.float32(9).tobytes())
    return array.item(0) == 9 and own.item(0) == 0


def raw_safetensors(header, data=b"", length=None):
    text = json.dumps(header).encode().ljust(length or 0)
    return struct.pack("<Q", len(text)) + text + data


def entry(dtype, shape, start, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}


def raw_gguf(values=(), tensors=(), data=b"", version=3, counts=None):
    def string(text):
        return struct.pack("<Q", len(text)) + text.encode()

    head = b"GGUF" + struct.pack("<IQQ", version, *(counts or (len(tensors), len(values))))
    head += b"".join(string(key) + value for key, value in values)
    for name, extents, kind, offset in tensors:
        head += string(name) + struct.pack(f"<I{len(extents)}QIQ", len(extents), *extents, kind, offset)
    return head + bytes(-len(head) % 32) + data


def write_gguf(path, tensors, fill=lambda writer: None, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    fill(writer)
    for name, array in tensors.items():
        writer.add_tensor(name, array, raw_dtype=Kind[name] if array.dtype == np.uint8 else None)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def zipped(name, data, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
        archive.writestr(name, data)
    return file.getvalue()


def npy_header(shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
    return file.getvalue()


def npz(save=np.savez, **arrays):
    save(file := io.BytesIO(), **arrays)
    return file.getvalue()


def test_safetensors_from_the_package(path):
    kinds = "f4", "f2", "i1", "u2", "?", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
    arrays = {np.dtype(kind).name: X.astype(kind) for kind in kinds} | {
        "none": X[:0],
        "one": np.array(X[1, 1]),
    }
    safetensors.numpy.save_file(arrays, path, {"format": "pt"})
    assert_loads(path, arrays)
    assert zyxf.io.metadata(path) == {"format": "pt"}
    assert follows_its_file(path, "float32")


@pytest.mark.parametrize("length", [ord("{"), 0x0280, 0x8B1F])
def test_a_headers_length_is_not_taken_for_another_format(length, path):
    path.write_bytes(raw_safetensors({"x": entry("F32", [2, 3], 0, 24)}, X.tobytes(), length))
    assert_loads(path, {"x": X})


def test_misaligned_data_and_untidy_booleans_compute_rightly(path):
    large = np.arange(2**18, dtype=np.float32)
    header = {"b": entry("BOOL", [3], 0, 3), "h": entry("BF16", [6], 3, 15)}
    header["x"] = entry("F32", [2**18], 15, 15 + 2**20)
    data = b"\0\1\2" + X.astype(ml_dtypes.bfloat16).tobytes() + large.tobytes()
    path.write_bytes(raw_safetensors(header, data, 256))

    def function(tree):
        return tree["b"].astype(int), tree["h"] * 2, tree["x"] + 1

    for run in function, zyxf.jit(function):
        for result, expected in zip(
            run(zyxf.io.load(path, mmap=True)), ([0, 1, 1], 2 * X.ravel(), large + 1)
        ):
            np.testing.assert_array_equal(np.asarray(result, np.float32), expected)


def test_gguf_tensors_of_every_kind(path):
    plain = {"f": X, "h": X.astype("f2"), "i": X.astype("i2")}
    packed = {name: random_blocks(name, (3, 2, 256)) for name in FORMATS}
    wide = np.random.default_rng(0).standard_normal((3, 256), np.float32)
    rare = {name: gguf.quantize(wide, Kind[name]) for name in ("Q4_1", "Q5_1", "TQ2_0")}
    narrow = X.astype(ml_dtypes.bfloat16)
    write_gguf(
        path, plain | packed | rare | {"BF16": narrow.view("u1")}, lambda w: w.add_custom_alignment(256)
    )
    decoded = {name: gguf.dequantize(blocks, Kind[name]) for name, blocks in (packed | rare).items()}
    loaded = assert_loads(path, plain | decoded | {"BF16": narrow})
    assert [name for name, array in loaded.items() if isinstance(array, PackedArray)] == list(FORMATS)
    assert follows_its_file(path, "f")


@pytest.mark.parametrize("order", list(gguf.GGUFEndian))
def test_gguf_metadata_keeps_its_types_in_either_byte_order(order, path):
    numbers = {"uint8": 200, "int8": -1, "uint16": 2**15, "int16": -2, "uint32": 2**31, "int32": -3}
    scalars = numbers | {
        "uint64": 2**63,
        "int64": -4,
        "float32": 0.5,
        "float64": 0.1,
        "bool": True,
        "string": "é",
    }
    lists = {
        "tokens": ["a", "", "▁b"],
        "flags": [True, False],
        "nested": [[1, 2], [3]],
        "deep": [[["x"]], [[0.5]]],
    }

    def fill(writer):
        for name, value in scalars.items():
            getattr(writer, f"add_{name}")(name, value)
        for name, value in lists.items():
            writer.add_array(name, value)

    write_gguf(path, {"x": X.copy()}, fill, endianess=order)
    assert repr(zyxf.io.metadata(path)) == repr({"general.architecture": "llama"} | scalars | lists)
    assert_loads(path, {"x": X})


def test_big_endian_blocks_are_refused(path):
    write_gguf(path, {"Q8_0": random_blocks("Q8_0", (1, 32))}, endianess=gguf.GGUFEndian.BIG)
    assert_refused(path, "big-endian Q8_0")


def test_gguf_version_2_with_a_token_that_is_not_utf8_and_a_type_that_is_unknown(path):
    token = struct.pack("<IQ", 8, 2) + b"a\xe2"
    path.write_bytes(raw_gguf([("token", token)], [("x", [3, 2], 0, 0)], X.tobytes(), version=2))
    assert_loads(path, {"x": X})
    path.write_bytes(raw_gguf([("token", token)], [("x", [3, 2], 999, 0)]))
    assert zyxf.io.metadata(path)["token"].encode(errors="surrogateescape") == b"a\xe2"
    assert_refused(path, "'x' has type 999")


def test_split_gguf_loads_from_any_part_or_its_folder(tmp_path):
    arrays = {"a": X, "b": X + 1, "c": X + 2}
    write_gguf(tmp_path / "model.gguf", arrays, split_max_tensors=2)
    first, second = sorted(tmp_path.iterdir())
    for path in first, second, tmp_path:
        assert_loads(path, arrays)
        assert zyxf.io.metadata(path)["general.architecture"] == "llama"
    second.write_bytes(first.read_bytes())
    assert_refused(first, "not part 2")
    assert_refused(second.rename(tmp_path / "other.gguf"), "one of 2 parts")
    assert_refused(first, "part model-00002-of-00002.gguf is missing", FileNotFoundError)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(save, path):
    arrays = {"x": X, "a/fortran": (X + 1).T, "none": X[:0], "one": np.array(True), "c": X.astype("c8")}
    arrays |= {"narrow": X.astype(ml_dtypes.bfloat16), "long": np.arange(9000, dtype="i4")}
    path.write_bytes(npz(save, swapped=X.astype(">i2"), **arrays))
    assert_loads(path, arrays | {"swapped": X.astype("i2")})
    assert zyxf.io.metadata(path) == {}
    assert save is np.savez_compressed or follows_its_file(path, "x")


def list_of(kind, count):
    return struct.pack("<IQ", kind, count)


LIST = struct.pack("<I", 9)
BAD = {
    "empty": (b"", "empty"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 5\n", "Git LFS pointer"),
    "old torch": (pickle.dumps({"w": [1.0]}, 2), "pickle"),
    "pickle": (pickle.dumps({"w": [1.0]}, 5), "pickle"),
    "torch": (zipped("archive/data.pkl", b"\x80\x02."), "pickle"),
    "page": (b"<!DOCTYPE html><title>404</title>", "web page"),
    "npy": (npy_header((0,)), "zyxf.numpy.load"),
    "text": (b"Entry not found", "not safetensors, GGUF, npz or a shard index: it starts with b'Entry"),
    "config": (b'{"meta":{"layers": 12}}', 'no "weight_map"'),
    "deep json": (b'{"a":' + b"[" * 20_000, "JSON is truncated or damaged"),
    "header length": (struct.pack("<Q", 2**62) + b"{}", "its header would end at byte 4,611"),
    "tensor length": (raw_safetensors({"x": entry("F32", [2**40], 0, 2**42)}), "its tensors would end at"),
    "shape": (raw_safetensors({"x": entry("F32", [2**40], 0, 4)}, bytes(4)), "header is not valid"),
    "overlap": (raw_safetensors({n: entry("U8", [4], 0, 4) for n in "ab"}, bytes(4)), "header is not valid"),
    "empty but vast": (raw_safetensors({"x": entry("F32", [0, 2**63], 0, 0)}), "'x'"),
    "dtype": (raw_safetensors({"x": entry("F8_E8M0", [1], 0, 1)}, b"1"), "dtype F8_E8M0"),
    "gguf 1": (raw_gguf(version=1), "version 1"),
    "gguf tensors": (raw_gguf(counts=(2**60, 0)), "tensors that its header claims"),
    "gguf keys": (raw_gguf(counts=(0, 2**60)), "keys that its header claims"),
    "gguf numbers": (raw_gguf([("k", LIST + list_of(0, 2**50))]), "numbers that its header claims"),
    "gguf strings": (raw_gguf([("k", LIST + list_of(8, 2**50))]), "strings that its header claims"),
    "gguf string": (raw_gguf([("k", struct.pack("<IQ", 8, 2**63))]), "truncated"),
    "gguf nesting": (raw_gguf([("k", LIST + list_of(9, 1) * 2000)]), "nests lists"),
    "gguf value": (raw_gguf([("k", struct.pack("<I", 13))]), "unknown type 13"),
    "gguf key twice": (raw_gguf([("k", bytes(5))] * 2), "key 'k' twice"),
    "gguf alignment": (raw_gguf([("general.alignment", struct.pack("<II", 4, 0))]), "alignment"),
    "gguf extents": (raw_gguf([], [("x", [2**40, 2**40], 3, 0)]), "the tensor 'x' would end at"),
    "gguf rank": (raw_gguf([], [("x", [1] * 99, 0, 0)]), "99 axes"),
    "gguf rows": (raw_gguf([], [("x", [16, 2], 2, 0)], bytes(18)), "not whole Q4_0 blocks"),
    "gguf overlap": (raw_gguf([], [(n, [32], 3, 0) for n in "ab"], bytes(20)), "overlaps"),
    "gguf name twice": (raw_gguf([], [("x", [1], 0, at) for at in (0, 32)], bytes(36)), "two tensors named"),
    "gguf no decoder": (raw_gguf([], [("x", [256], 15, 0)], bytes(292)), "Q8_K.*cannot decode"),
    "npz objects": (npz(x=np.array([{}])), "'x.npy'.*pickled"),
    "npz text": (npz(x=np.array(["a"])), "dtype <U1"),
    "npz shape": (zipped("x.npy", npy_header((2**40,))), r"claims shape \(1099511627776,\)"),
    "npz deflated": (zipped("x.npy", npy_header((2**40,)), zipfile.ZIP_DEFLATED), "claims shape"),
    "npz negative": (zipped("x.npy", npy_header((-1, -1)) + bytes(4)), "claims shape"),
    "npz header": (zipped("x.npy", b"\x93NUMPY\2\0\xff\xff\xff\xff{"), "not a NumPy array"),
    "zip": (zipped("README", b"hello"), "'README'.*not a NumPy array"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_named_with_its_fault_and_takes_no_memory(name, path):
    path.write_bytes(BAD[name][0])
    assert_refused(path, BAD[name][1])


@pytest.mark.parametrize(
    ("head", "message"),
    [
        (raw_gguf([("k", LIST + list_of(0, 2**26))]), "at most 4,194,304 values"),
        (raw_gguf(counts=(2**20, 0)), "1,048,576 tensors"),
        (raw_gguf([("k", struct.pack("<IQ", 8, 2**27))]), "over 100,000,000 bytes"),
        (struct.pack("<Q", 2**27) + b"{", "the format allows"),
        (b'{"weight_map": ', "too many for a shard index"),
    ],
)
def test_a_large_file_does_not_excuse_a_large_header(head, message, path):
    path.write_bytes(head)
    os.truncate(path, 2**28)
    assert_refused(path, message)


def test_json_with_too_many_values_is_not_parsed(path):
    text = b'{"weight_map":[' + b"[]," * 2**21 + b"[]]}"
    for contents in text, struct.pack("<Q", len(text)) + text:
        path.write_bytes(contents)
        with pytest.raises(ValueError, match=r"weights.bin: .*over 4,194,304 values"):
            zyxf.io.load(path)


WHOLE = {
    "safetensors": safetensors.numpy.save({"x": X}),
    "gguf": raw_gguf([("k", LIST + list_of(4, 1) + bytes(4))], [("x", [3, 2], 0, 0)], X.tobytes()),
    "npz": npz(x=X),
    "compressed": npz(np.savez_compressed, x=X),
}


@pytest.mark.parametrize("name", WHOLE)
def test_a_file_that_is_cut_anywhere_is_called_truncated(name, tmp_path):
    for length in range(1, len(WHOLE[name])):
        (path := tmp_path / str(length)).write_bytes(WHOLE[name][:length])
        with pytest.raises(ValueError, match=f"{length}: .*truncated"):
            zyxf.io.load(path)


@pytest.mark.parametrize("name", WHOLE)
def test_any_changed_byte_gives_arrays_or_an_error_that_names_the_file(name, tmp_path):
    for position in range(len(whole := WHOLE[name])):
        (path := tmp_path / str(position)).write_bytes(whole[:position] + b"\xff" + whole[position + 1 :])
        try:
            assert all(array._read().shape == array.shape for array in zyxf.io.load(path).values())
        except ValueError as error:
            assert str(error).startswith(f"Cannot load {path}: ")


@pytest.mark.skipif(os.name != "posix", reason="makes a pipe")
def test_what_is_not_a_file(path):
    assert_refused(path, "No such file", FileNotFoundError)
    os.mkfifo(path)
    assert_refused(path, "not a regular file")


HOMES = {"a": "model-00001-of-00002.safetensors", "b": "model-00002-of-00002.safetensors"}
SHARDED = {"a": X, "b": X + 1}


@pytest.fixture
def index(tmp_path):
    (folder := tmp_path / "model").mkdir()
    for name, shard in HOMES.items():
        safetensors.numpy.save_file({name: SHARDED[name]}, folder / shard, {"format": "pt"})
    (index := folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": HOMES}))
    return index


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_shards_load_by_their_index_or_folder(encoding, index):
    index.write_text("\r\n" + json.dumps({"weight_map": HOMES, "loss": np.nan}, indent=2), encoding)
    for path in index, index.parent:
        assert_loads(path, SHARDED)
        assert zyxf.io.metadata(path) == {"format": "pt"}


def test_a_hub_folder_of_links_loads(index, tmp_path):
    for number, file in enumerate(list(index.parent.iterdir())):
        file.rename(tmp_path / f"blob{number}")
        file.symlink_to(f"../blob{number}")
    assert_loads(index.parent, SHARDED)


@pytest.mark.parametrize("name", ["../out", "sub/../../out", "..\\out", "{}/out", "C:out", "", "a\0"])
def test_an_index_cannot_name_a_file_outside_its_folder(name, index, tmp_path):
    safetensors.numpy.save_file({"a": X}, tmp_path / "out")
    index.write_text(json.dumps({"weight_map": {"a": name.format(tmp_path)}}))
    assert_refused(index, "only name files inside its folder")


def test_an_index_chooses_between_shards_and_hides_nothing(index):
    safetensors.numpy.save_file({"a": -X, "b": X + 1, "unlisted": X}, index.with_name(HOMES["b"]))
    assert_loads(index, SHARDED | {"unlisted": X})
    safetensors.numpy.save_file({"a": X, "unlisted": X}, index.with_name(HOMES["a"]))
    assert_refused(index, "'unlisted' too")


def test_faults_of_shards(index):
    second = index.with_name(HOMES["b"])
    for contents, message in [
        (second.read_bytes()[:-1], "00002.safetensors: .*truncated"),
        (BAD["lfs"][0], "00002.safetensors: .*Git LFS"),
        (BAD["torch"][0], "00002.safetensors: .*pickle"),
        (index.read_bytes(), "00002.safetensors: It is not safetensors"),
        (WHOLE["safetensors"], "'b' in the shard .*00002.safetensors, which has no such tensor"),
    ]:
        second.unlink()
        second.write_bytes(contents)
        assert_refused(index, message)
    second.unlink()
    assert_refused(index, f"1 of its 2 shards is missing: {second.name}", FileNotFoundError)
    index.write_text('{"weight_map": {"a": "one", "a": "two"}}')
    assert_refused(index, "'a' has two values")
    index.unlink()
    assert_refused(index.parent, "index is missing", FileNotFoundError)


def test_a_folder_must_have_one_model(tmp_path):
    assert_refused(tmp_path, "no .safetensors", FileNotFoundError)
    (tmp_path / "pytorch_model.bin").write_bytes(BAD["torch"][0])
    assert_refused(tmp_path, "pickle")
    for name in "._a.safetensors", "a.safetensors":
        (tmp_path / name).write_bytes(WHOLE["safetensors"])
    assert_loads(tmp_path, {"x": X})
    (tmp_path / "b.safetensors").write_bytes(WHOLE["safetensors"])
    assert_refused(tmp_path, "Name one of a.safetensors, b.safetensors")


def fill(folder, names):
    for name in names.split():
        (folder / name).write_bytes(WHOLE[name.rpartition(".")[2].lower()])


@pytest.mark.parametrize(
    "names",
    [
        "epoch-1-of-10.npz epoch-2-of-10.npz epoch-9-of-10.npz",
        "epoch-1-of-10.safetensors epoch-2-of-10.safetensors",
        "epoch-00001-of-00002.gguf epoch-00002-of-00002.gguf",
        "a.safetensors b.npz",
        "a.GGUF b.gguf",
        "model-00001-of-00002.safetensors model.safetensors",
    ],
)
def test_a_folder_of_several_models_is_refused(names, tmp_path):
    fill(tmp_path, names)
    assert_refused(tmp_path, f"several models. Name one of {', '.join(names.split())}.")


@pytest.mark.parametrize("name", ["Model.SAFETENSORS", "W.Npz", "m.GGUF", "epoch-3-of-9.npz"])
def test_a_folders_only_model_is_found(name, tmp_path):
    fill(tmp_path, name)
    (tmp_path / "folder.npz").mkdir()
    assert_loads(tmp_path, {"x": X})


@pytest.mark.parametrize("stem", ["model", "net (2)"])
@pytest.mark.parametrize("newer", ["model.safetensors", "{}.safetensors", "{}-00001-of-00003.safetensors"])
def test_an_index_that_may_be_stale_is_not_preferred(stem, newer, index):
    index = index.rename(index.with_name(f"{stem}.safetensors.index.json"))
    index.with_name(newer.format(stem)).write_bytes(WHOLE["safetensors"])
    assert_refused(index.parent, "several models")
    assert_loads(index, SHARDED)
    index.with_name(HOMES["a"]).unlink()
    assert_refused(index.parent, "several models")


def test_what_accompanies_a_model_with_the_standard_name_is_no_rival(index, tmp_path):
    fill(index.parent, "consolidated.safetensors model.gguf")
    assert_loads(index.parent, SHARDED)
    fill(tmp_path, "model.safetensors optimizer.safetensors")
    assert_loads(tmp_path, {"x": X})
    (tmp_path / index.name).write_text('{"weight_map": {"x": "model.safetensors"}}')
    assert_loads(tmp_path, {"x": X})


def test_a_changed_number_in_an_npz_is_noticed(path):
    whole = npz(x=np.zeros(2**14, "f4"))
    path.write_bytes(whole[:50_000] + b"\1" + whole[50_001:])
    assert_refused(path, "'x'.*checksum")
