"""Reads the shards that an index names."""

from collections.abc import Callable
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

from zyxf.io.contents import (
    MOST_HEADER_BYTES,
    Contents,
    Tensor,
    parse_json,
    prefixing_errors,
    require_modest_json,
)
from zyxf.io.sources import Source


def shard_paths(index: Source) -> list[Path]:
    return list(_paths(index, _weight_map(index)).values())


def _paths(index: Source, homes: dict[str, str]) -> dict[str, Path]:
    return {name: _shard_path(index.path.parent, name) for name in sorted(set(homes.values()))}


def read_index(file: Source, read_shard: Callable[[Path], Contents]) -> Contents:
    homes = _weight_map(file)
    paths = _paths(file, homes)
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


def _weight_map(file: Source) -> dict[str, str]:
    if len(file) > MOST_HEADER_BYTES:
        raise ValueError(f"It looks like JSON, but its {len(file):,} bytes are too many for a shard index.")
    require_modest_json(text := file.read(0, len(file)))
    try:
        document = parse_json(text, object_pairs_hook=_without_repeats)
    except ValueError as error:
        raise ValueError(
            f"It looks like a shard index, but its JSON is truncated or damaged ({error})."
        ) from None
    homes = document.get("weight_map") if isinstance(document, dict) else None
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
