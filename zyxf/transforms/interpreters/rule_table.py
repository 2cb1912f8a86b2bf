"""The table in which an interpreter looks up each primitive's rule."""

from typing import TypeVar

from zyxf.graph.nodes import Primitive

Rule = TypeVar("Rule")


class RuleTable(dict[Primitive, Rule]):
    def __init__(self, kind: str) -> None:
        """`kind` is the keyword of `define_rules` that fills it."""
        self.kind = kind

    def __missing__(self, primitive: Primitive) -> Rule:
        raise NotImplementedError(
            f"The primitive `{primitive}` has no {self.kind} rule. Define one in zyxf/transforms/rules/."
        )
