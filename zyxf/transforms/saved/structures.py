"""Pytree structures as plain data, which a process can use without the classes that they came from.

A class is known by its name, its children's names and a text for its static data. Those are only ever
compared: nothing is imported or called because a file names it.
"""

import dataclasses
import functools
import re
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from zyxf.core import pytree
from zyxf.core.pytree import GetAttrKey, PyTreeDef
from zyxf.io.names import key_word

_LEAF = pytree.flatten(0)[1]
_SEQUENCES: dict[str, type] = {"list": list, "tuple": tuple}
_MAPPINGS: dict[str, type] = {"dict": dict, "OrderedDict": OrderedDict}


class Level(NamedTuple):
    """One container or leaf, without its children. A structure is a list of these, parents first."""

    # "leaf", "None", "class", or the name of a built-in container.
    kind: str
    keys: tuple[str | int, ...] = ()
    name: str = ""
    static: str = ""

    def __str__(self) -> str:
        if self.kind in ("leaf", "None"):
            return "an array" if self.kind == "leaf" else "None"
        if self.kind in _SEQUENCES:
            return f"a {self.kind} of {len(self.keys)}"
        static = f" and the static data {self.static}" if self.static else ""
        return f"{self.name or self.kind} with the keys {list(self.keys)}{static}"


class Record:
    """Stands for a named tuple or another container, in a process that may lack its class.

    It is a pytree. Its children are attributes, and can be indexed by name or position, or unpacked.
    """

    __slots__ = ("_children", "_level")

    def __init__(self, level: Level, children: Sequence[Any]) -> None:
        self._level = level
        self._children = tuple(children)

    @property
    def _fields(self) -> tuple[Any, ...]:
        return self._level.keys

    def _asdict(self) -> dict[Any, Any]:
        return dict(zip(self._fields, self._children))

    def _replace(self, **changes: Any) -> "Record":
        if unknown := changes.keys() - set(self._fields):
            raise ValueError(f"{self._level.name} has the fields {self._fields}, but not {sorted(unknown)}.")
        return Record(self._level, [changes.get(*pair) for pair in zip(self._fields, self._children)])

    def __getattr__(self, name: str) -> Any:
        if name in self.__slots__ or name not in self._fields:
            raise AttributeError(f"A Record has only its class's children, and no {name!r}.")
        return self[name]

    def __getitem__(self, key: Any) -> Any:
        return self._asdict()[key] if isinstance(key, str) else self._children[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._children)

    def __len__(self) -> int:
        return len(self._children)

    def __repr__(self) -> str:
        fields = ", ".join(f"{key}={child!r}" for key, child in zip(self._fields, self._children))
        return f"Record[{self._level.name}]({fields})"


pytree.register(
    Record, lambda node: (node._children, node._level, list(map(GetAttrKey, node._fields))), Record
)


class Serialisation(NamedTuple):
    """How a registered class is stored, so that a process which registers it too gets the class itself."""

    name: str
    # From its static data.
    to_bytes: Callable[[Any], bytes]
    # From those bytes and its children.
    rebuild: Callable[[bytes, Sequence[Any]], Any]


SERIALISATIONS: dict[type, Serialisation] = {}
_AS_BYTES = "bytes "


def nodes(structure: PyTreeDef, root: str = "") -> Iterator[tuple[str, PyTreeDef]]:
    """Each node's place, and its structure with leaves for children."""
    pending = [(root, structure)]
    while pending:
        place, subtree = pending.pop()
        spec = subtree.spec.one_level()
        yield place, (node := subtree if spec is None else PyTreeDef(spec))
        pending += reversed([*zip(pytree.leaf_names(node, place), subtree.children())])


def level_of(node: PyTreeDef) -> Level:
    if (data := node.node_data()) is None:
        return Level("leaf")
    cls, static = data
    if cls is Record:
        return static
    if cls is type(None):
        return Level("None")
    if cls in _SEQUENCES.values():
        return Level(cls.__name__, tuple(range(node.num_leaves)))
    if cls in _MAPPINGS.values() and all(type(key) in (str, int) for key in static):
        return Level(cls.__name__, tuple(static))
    keys = tuple(key_word(key) for (key,) in pytree.leaf_paths(node))
    if own := SERIALISATIONS.get(cls):
        return Level("class", keys, own.name, _AS_BYTES + own.to_bytes(static).hex())
    # Not its module, which is `__main__` in one process and a file's name in the next.
    return Level("class", keys, cls.__name__, "" if static is None else _text(static))


def _text(static: Any, is_attribute: bool = False) -> str:
    """A description that is the same in every process: no address, and no order that depends on a hash."""
    inner = functools.partial(_text, is_attribute=is_attribute)
    if isinstance(static, tuple | list):
        return f"({', '.join(map(inner, static))})"
    if isinstance(static, set | frozenset | dict):
        items = static.items() if isinstance(static, dict) else static
        return f"{{{', '.join(sorted(map(inner, items)))}}}"
    if isinstance(static, functools.partial):
        return f"partial{inner((static.func, static.args, static.keywords))}"
    if callable(static) and hasattr(static, "__name__"):
        return static.__name__
    if dataclasses.is_dataclass(static):
        compared = [getattr(static, field.name) for field in dataclasses.fields(static) if field.compare]
        return type(static).__name__ + inner(compared)
    if type(static).__repr__ is object.__repr__:
        # Only one object deep, since attributes may lead anywhere, or back here.
        return type(static).__name__ + ("" if is_attribute else _text(getattr(static, "__dict__", {}), True))
    return repr(static) if isinstance(static, str) else re.sub(r" at 0x[0-9a-fA-F]+", "", repr(static))


def twins(results: PyTreeDef, arguments: PyTreeDef) -> list[int | None]:
    """For each node of the results, the number of an equal node of the arguments, if there is one."""
    numbers = {node: number for number, (_, node) in enumerate(nodes(arguments))}
    return [numbers.get(node) for _, node in nodes(results)]


def stand_in(level: Level) -> PyTreeDef:
    blanks = [0] * len(level.keys)
    if level.kind in _SEQUENCES:
        return pytree.flatten(_SEQUENCES[level.kind](blanks))[1]
    if level.kind in _MAPPINGS:
        return pytree.flatten(_MAPPINGS[level.kind](zip(level.keys, blanks)))[1]
    for own in SERIALISATIONS.values() if level.static.startswith(_AS_BYTES) else ():
        if own.name == level.name:
            return pytree.flatten(own.rebuild(bytes.fromhex(level.static.removeprefix(_AS_BYTES)), blanks))[1]
    return pytree.flatten({"leaf": 0, "None": None, "class": Record(level, blanks)}[level.kind])[1]


def assembled(parts: Sequence[PyTreeDef]) -> PyTreeDef:
    """The reverse of `nodes`."""
    finished: list[PyTreeDef] = []
    for node in reversed(parts):
        finished.append(
            node if node == _LEAF else node.graft([finished.pop() for _ in range(node.num_leaves)])
        )
    (whole,) = finished
    return whole
