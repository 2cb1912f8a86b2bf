"""Lets a deserialised function give its results in the user's own containers, and not in records."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from zyxf.core import pytree
from zyxf.transforms.saved.structures import SERIALISATIONS, Serialisation

T = TypeVar("T", bound=type)


def register_pytree_node_serialization(
    nodetype: T,
    *,
    serialized_name: str,
    serialize_auxdata: Callable[[Any], bytes],
    deserialize_auxdata: Callable[[bytes], Any],
    from_children: Callable[[Any, Sequence[Any]], Any] | None = None,
) -> T:
    """Say how a pytree class is stored, and return it. Call this where it is saved, and where loaded.

    Its static data go to bytes and back by the two functions. `from_children` builds it from those data and
    its children, by default as `register_pytree_node` was told to.
    """
    if nodetype in SERIALISATIONS or any(own.name == serialized_name for own in SERIALISATIONS.values()):
        raise ValueError(f"Duplicate serialization registration for {nodetype} or {serialized_name!r}.")
    if (build := from_children or pytree.node_types.get(nodetype)) is None:
        raise ValueError(f"{nodetype} needs from_children, or else a call of register_pytree_node first.")
    SERIALISATIONS[nodetype] = Serialisation(
        serialized_name, serialize_auxdata, lambda raw, children: build(deserialize_auxdata(raw), children)
    )
    return nodetype


def register_namedtuple_serialization(nodetype: T, *, serialized_name: str) -> T:
    """As `register_pytree_node_serialization`, for a named tuple."""
    if (fields := getattr(nodetype, "_fields", None)) is None:
        raise ValueError(f"{nodetype} is not a named tuple. Use register_pytree_node_serialization.")

    def build(saved: bytes, children: Sequence[Any]) -> Any:
        if saved != " ".join(fields).encode():
            raise ValueError(f"{serialized_name} was saved with the fields {saved!r:.200}, but has {fields}.")
        return nodetype(*children)

    return register_pytree_node_serialization(
        nodetype,
        serialized_name=serialized_name,
        serialize_auxdata=lambda _: " ".join(fields).encode(),
        deserialize_auxdata=bytes,
        from_children=build,
    )
