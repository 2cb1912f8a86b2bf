"""Tells formats apart by their first bytes, and explains the files that are often mistaken for weights."""

import json
from functools import partial
from pathlib import Path

from zyxf.io import gguf_files, notes, npz_files, safetensors_files, shards
from zyxf.io.contents import Contents
from zyxf.io.sources import Sources

_PICKLE = (
    "It is a pickle, such as torch.save writes. zyxf never loads one, since it can run any code. "
    "Use the model's safetensors file, or convert this one with safetensors.torch.save_file."
)
_MISTAKES = {
    (b"version https://git-lfs",): "It is a Git LFS pointer, not the file itself. Run `git lfs pull`.",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): _PICKLE,
    (b"\x93NUMPY",): "It is a single NumPy array, with no name. Use zyxf.numpy.load.",
    (b"\x89HDF",): "It is an HDF5 file, which zyxf does not read. Use the model's safetensors file.",
    (b"\x1f\x8b",): "It is compressed with gzip. Unpack it first.",
    (
        b"lmgg",
        b"fmgg",
        b"tjgg",
    ): "It is in one of the GGML formats that came before GGUF. Convert it to GGUF.",
    (b"<!DOCTYPE", b"<!doctype", b"<html"): "It is a web page, perhaps from a download that failed.",
}


def read(sources: Sources, path: Path) -> Contents:
    file = sources.open(path)
    head = file.read(0, 256)
    if head.startswith(gguf_files.MAGIC):
        return gguf_files.read(sources, file)
    # A safetensors file starts with a length, which can look like any of the shorter marks below.
    if is_safetensors(head):
        return notes.applied(safetensors_files.read(sources, file))
    if head.startswith((b"PK\3\4", b"PK\5\6")):
        if (contents := npz_files.read(file)) is None:
            raise ValueError(_PICKLE)
        return contents
    if head.decode(json.detect_encoding(head), "replace").lstrip().startswith("{") and len(head) > 8:
        return shards.read_index(file, partial(_read_shard, sources))
    raise unrecognised(head, "safetensors, GGUF, npz or a shard index")


def is_safetensors(head: bytes) -> bool:
    is_text = all(byte in b"\t\r\n" or 32 <= byte < 127 for byte in head[:8])
    return head[8:9] == b"{" and not is_text and not head.startswith(gguf_files.MAGIC)


def unrecognised(head: bytes, expected: str) -> ValueError:
    if len(head) <= 8:
        return ValueError(f"It has only {len(head)} bytes, so it must be truncated.")
    for marks, explanation in _MISTAKES.items():
        if head.startswith(marks):
            return ValueError(explanation)
    if head.startswith(b"PK\3\4") and b".pkl" in head:
        return ValueError(_PICKLE)
    return ValueError(f"It is not {expected}: it starts with {head[:16]!r}.")


def _read_shard(sources: Sources, path: Path) -> Contents:
    file = sources.open(path)
    if not is_safetensors(head := file.read(0, 256)):
        raise unrecognised(head, "safetensors")
    return notes.applied(safetensors_files.read(sources, file))
