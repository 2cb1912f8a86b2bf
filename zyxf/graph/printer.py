"""A graph as text."""

import itertools
from collections import defaultdict
from typing import Any

from zyxf.graph.nodes import Graph, Value, subgraphs


def format_graph(graph: Graph) -> str:
    counter = itertools.count()
    return "\n".join(_lines(graph, defaultdict(lambda: f"v{next(counter)}")))


def _lines(graph: Graph, names: dict[Value, str]) -> list[str]:
    def declare(values: tuple[Value, ...]) -> str:
        return ", ".join(f"{names[value]}: {value.type}" for value in values)

    lines = [f"graph({declare(graph.inputs)}):"]
    for node in graph.nodes:
        arguments = [names[operand] for operand in node.operands]
        arguments += [f"{name}={param}" for name, param in node.params.items() if _is_shown(name, param)]
        assigned = f"{declare(node.results)} = " if node.results else ""
        scope = f"  # {node.source.scope}" if node.source and node.source.scope else ""
        lines.append(f"  {assigned}{node.primitive}({', '.join(arguments)}){scope}")
        lines += [f"    {line}" for body in subgraphs(node.params) for line in _lines(body, names)]
    return [*lines, f"  return {', '.join(names[output] for output in graph.outputs)}".rstrip()]


def _is_shown(name: str, param: Any) -> bool:
    """Bodies get lines of their own, and the result's type already tells its shape and dtype."""
    return (
        name not in ("shape", "dtype", "weak") and not callable(param) and not any(subgraphs({name: param}))
    )
