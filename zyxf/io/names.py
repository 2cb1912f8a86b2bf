"""The name that each leaf of a pytree has in a file."""

from collections import Counter
from typing import Any

from zyxf.core import pytree
from zyxf.core.pytree import DictKey, FlattenedIndexKey, GetAttrKey, PyTreeDef, SequenceKey
from zyxf.io.safetensors_files import METADATA


def key_word(key: Any) -> str:
    match key:
        case DictKey(word) | FlattenedIndexKey(word) | SequenceKey(word) | GetAttrKey(word):
            return str(word)
    return str(key)


def tensor_names(structure: PyTreeDef) -> list[str]:
    """Distinct names, such as `layers.0.weight`. Those that would collide are spelt out: `['a']['b']`."""
    paths = pytree.leaf_paths(structure)
    names = [".".join(map(key_word, path)) if path else "array" for path in paths]
    uses = Counter([*names, METADATA])
    taken = set(uses)
    for position, path in enumerate(paths):
        if uses[names[position]] > 1:
            name = "".join(map(str, path))
            while name in taken:
                name += "'"
            taken.add(name)
            names[position] = name
    return names
