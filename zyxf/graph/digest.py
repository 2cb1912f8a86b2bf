"""Canonical descriptions: equal text means equal structure, in any process."""

import dataclasses
import enum
import hashlib
from typing import Any

import numpy as np

from zyxf.graph import dtypes
from zyxf.graph.nodes import Graph, Node, Primitive, Value, computing_params
from zyxf.graph.types import ArrayType

# Their reprs are exact, and differ from each other's.
_PLAIN = frozenset([int, bool, str, bytes, type(None)])
_DTYPE_NAMES = {dtype: str(dtype) for dtype in (*dtypes.NUMERIC, dtypes.FLOAT0, dtypes.KEY)}


class Indescribable(Exception):
    """Something has no description that is sure to tell it from all others. A Python function is one."""


def graph_digest(graph: Graph) -> str:
    """A SHA-256 of all that decides what `graph` computes. Source lines and derivative rules are left out."""
    if "digest" not in graph.derived:
        text = Describer().describe((graph.inputs, graph.nodes, graph.outputs, graph.assumptions))
        graph.derived["digest"] = hashlib.sha256(text.encode()).hexdigest()
    return graph.derived["digest"]


def loose_digest(item: Any) -> str:
    """Like `graph_digest`, but all Python functions count as one. It may key a choice, but not a result."""
    return hashlib.sha256(_LooseDescriber().describe(item).encode()).hexdigest()


class Describer:
    """Values are numbered in the order that it meets them."""

    def __init__(self) -> None:
        self._values: dict[Value, str] = {}

    def describe(self, item: Any) -> str:
        kind = type(item)
        if kind is Value:
            return self._values.get(item) or self._introduce(item)
        if kind is tuple:
            plain = _PLAIN.issuperset(map(type, item))
            return repr(item) if plain else f"({','.join(map(self.describe, item))})"
        if kind in _PLAIN:
            return repr(item)
        if kind is Node:
            return self._node(item)
        if kind is ArrayType:
            return f"{self._dtype(item.dtype)}{self.describe(item.shape)}{'~' if item.weak_type else ''}"
        return self.describe_other(item)

    def describe_other(self, item: Any) -> str:
        kind = type(item)
        if isinstance(item, Primitive):
            return f"{kind.__name__}.{item.name}"
        if isinstance(item, np.dtype | dtypes.ExtendedDType):
            return self._dtype(item)
        if kind is Graph:
            return f"graph({graph_digest(item)})"
        if kind is float or isinstance(item, np.number | np.bool_):
            return f"{kind.__name__}({np.asarray(item).tobytes().hex()})"
        # The meaning of another package's class could change while its name and fields stay.
        if kind.__module__.startswith("zyxf."):
            name = f"{kind.__module__}.{kind.__qualname__}"
            if isinstance(item, enum.Enum):
                return f"{name}.{item.name}"
            if isinstance(item, tuple):
                return name + self.describe(tuple(item))
            if dataclasses.is_dataclass(item) and kind.__eq__ is not object.__eq__:
                return name + self.describe(tuple(getattr(item, f.name) for f in dataclasses.fields(item)))
        raise Indescribable(kind.__qualname__)

    def _introduce(self, value: Value) -> str:
        name = self._values[value] = f"%{len(self._values)}"
        return f"{name}:{self.describe(value.type)}"

    def _node(self, node: Node) -> str:
        computing = computing_params(node)
        params = ",".join([f"{name}={self.describe(computing[name])}" for name in sorted(computing)])
        primitive = self.describe_other(node.primitive)
        return f"{primitive}[{params}]{self.describe(node.operands)}{self.describe(node.results)}"

    def _dtype(self, dtype: dtypes.DType) -> str:
        if dtype not in _DTYPE_NAMES:
            raise Indescribable(str(dtype))
        return _DTYPE_NAMES[dtype]


class _LooseDescriber(Describer):
    def describe_other(self, item: Any) -> str:
        try:
            return super().describe_other(item)
        except Indescribable:
            is_graph = type(item) is Graph
            return f"graph({loose_digest((item.inputs, item.nodes, item.outputs))})" if is_graph else "opaque"
