"""Finds the one model in a folder."""

import re
from pathlib import Path

from zyxf.io import gguf_files, shards
from zyxf.io.contents import prefixing_errors
from zyxf.io.sources import reading

_INDEX = r".*\.safetensors\.index\.json"
# Only the first of these that a folder has counts. Beside an index or a model with the standard name, other
# files are its optimiser's state or its conversions. Pickles are found only to be explained.
_RANKS = (
    rf"{_INDEX}|model(-\d+-of-\d+)?\.safetensors",
    r".*\.(safetensors|gguf|npz)",
    r"pytorch_model.*\.bin",
)


def _matching(pattern: str, names: list[str]) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, name, re.IGNORECASE | re.DOTALL)]


def weights_in(folder: Path) -> Path:
    # Hidden files, such as the "._" ones that macOS adds, are not weights.
    names = sorted(path.name for path in folder.iterdir() if path.name[0] != "." and not path.is_dir())
    found = next(filter(None, (_matching(pattern, names) for pattern in _RANKS)), None)
    if found is None:
        raise FileNotFoundError(
            f"Cannot load {folder}: It has no .safetensors, .gguf or .npz file, and no index."
        )
    first = folder / (_matching(_INDEX, found) or found)[0]
    if _matching(_INDEX, found):
        # A later save under the index's own name may have left it stale.
        stem = re.escape(first.name[: -len(".safetensors.index.json")])
        found = sorted({*found, *_matching(rf"{stem}(-\d+-of-\d+)?\.safetensors", names)})
    with prefixing_errors(f"Cannot load {first}"):
        parts = _parts(first)
    others = [name for name in found if folder / name not in (first, *parts)]
    numbered = r"\d{5}-of-\d{5}" if others else r"\d+-of-\d+"
    if not parts and _matching(rf".*-{numbered}\.safetensors", found) == found:
        raise FileNotFoundError(
            f"Cannot load {folder}: It has shards, but their index is missing. "
            f"If {first.name} is a whole model, name it."
        )
    if others:
        listed = ", ".join([first.name, *others])
        raise ValueError(f"Cannot load {folder}: It has several models. Name one of {listed:.2000}.")
    return first


def _parts(path: Path) -> list[Path]:
    """The files that this one stands for. Names cannot tell: `epoch-1-of-9` is no part of `epoch-2-of-9`."""
    with reading() as sources:
        if _matching(_INDEX, [path.name]):
            return shards.shard_paths(sources.open(path))
        if gguf_files.PART_NAME.fullmatch(path.name):
            return gguf_files.part_paths(sources.open(path))
    return []
