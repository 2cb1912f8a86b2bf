"""Finds the weights in a folder, and the shards that an index names."""

import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

from zyxf.io.contents import (
    MOST_HEADER_BYTES,
    Contents,
    MappedFile,
    Tensor,
    prefixing_errors,
    require_modest_json,
)

# The first of these that a folder has is taken. Pickles are last, and are found only to be explained.
_PATTERNS = (
    "model.safetensors.index.json",
    "model.safetensors",
    "*.safetensors.index.json",
    "*.safetensors",
    "*.gguf",
    "*.npz",
    "pytorch_model*.bin",
)


def weights_in(folder: Path) -> Path:
    # Hidden files, such as the "._" ones that macOS adds, are not weights.
    names = sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))
    for pattern in _PATTERNS:
        found = [name for name in names if Path(name).match(pattern)]
        if pattern == "*.safetensors" and any(re.search(r"-\d+-of-\d+\.", name) for name in found):
            raise FileNotFoundError(f"Cannot load {folder}: It has shards, but their index is missing.")
        # The parts of a split file count as one.
        if len({re.sub(r"-\d+-of-", "", name) for name in found}) > 1:
            raise ValueError(f"Cannot load {folder}: It has several models. Name one of {', '.join(found)}.")
        if found:
            return folder / found[0]
    raise FileNotFoundError(
        f"Cannot load {folder}: It has no .safetensors, .gguf or .npz file, and no index."
    )


def read_index(file: MappedFile, read_shard: Callable[[Path], Contents]) -> Contents:
    homes = _weight_map(file)
    paths = {name: _shard_path(file.path.parent, name) for name in sorted(set(homes.values()))}
    if missing := [name for name, path in paths.items() if not path.exists()]:
        raise FileNotFoundError(
            f"Cannot load {file.path}: {len(missing)} of its {len(paths)} shards "
            f"{'is' if len(missing) == 1 else 'are'} missing: {', '.join(missing):.2000}."
        )
    shards, metadata = {}, dict[str, Any]()
    for name, path in paths.items():
        with prefixing_errors(f"Its shard {name}"):
            shards[name] = read_shard(path)
        metadata = shards[name].metadata | metadata
    return Contents(metadata, partial(_joined, shards, homes))


def _weight_map(file: MappedFile) -> dict[str, str]:
    if len(file) > MOST_HEADER_BYTES:
        raise ValueError(f"It looks like JSON, but its {len(file):,} bytes are too many for a shard index.")
    require_modest_json(text := file.bytes[:])
    try:
        homes = json.loads(text, object_pairs_hook=_without_repeats).get("weight_map")
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"It looks like a shard index, but its JSON is truncated or damaged ({error})."
        ) from None
    if not isinstance(homes, dict) or not homes or not all(isinstance(name, str) for name in homes.values()):
        raise ValueError(
            'It is JSON, but has no "weight_map" from tensors to files, so it is no shard index.'
        )
    return homes


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for key, value in pairs:
        if key in merged and merged[key] != value:
            raise ValueError(f"the key {key!r:.200} has two values")
        merged[key] = value
    return merged


def _shard_path(folder: Path, name: str) -> Path:
    """Only the name is judged. In the Hugging Face cache, every file is a link to outside its folder."""
    # Windows's rules take in both separators, and drives.
    parsed = PureWindowsPath(name)
    if parsed.anchor or ".." in parsed.parts or not parsed.parts or "\0" in name:
        raise ValueError(
            f"It names the shard {name!r:.200}, but an index may only name files inside its folder."
        )
    return folder.joinpath(*parsed.parts)


def _joined(shards: dict[str, Contents], homes: dict[str, str]) -> dict[str, Tensor]:
    """A tensor that the index leaves out is kept too, if only one shard has it."""
    found: dict[str, Tensor] = {}
    for shard, contents in shards.items():
        with prefixing_errors(f"Its shard {shard}"):
            for name, tensor in contents.tensors().items():
                if homes.get(name, shard) == shard and found.setdefault(name, tensor) is not tensor:
                    raise ValueError(f"Another shard has {name!r} too, and the index does not choose.")
    if absent := homes.keys() - found.keys():
        name = min(absent)
        raise ValueError(f"It places {name!r:.200} in the shard {homes[name]}, which has no such tensor.")
    return dict(sorted(found.items()))
