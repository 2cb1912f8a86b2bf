"""The records that declare each primitive's parameters."""

import inspect
import typing

import numpy as np
import pytest

import zyxf
from zyxf.graph.array_ops import REDUCE, SCATTER, combiner_of
from zyxf.graph.nodes import PRIMITIVES
from zyxf.graph.scalar_ops import MAX
from zyxf.lower.analysis import primitives as lowered


def record_of(primitive):
    arguments = (argument for base in type(primitive).__orig_bases__ for argument in typing.get_args(base))
    return next(filter(typing.is_typeddict, arguments), None)


def test_a_type_rule_takes_only_what_its_record_declares():
    internal = [each for each in vars(lowered).values() if isinstance(each, lowered.Primitive)]
    for primitive in (*PRIMITIVES.values(), *internal):
        parameters = inspect.signature(primitive.infer).parameters.values()
        keywords = {p.name for p in parameters if p.kind is p.KEYWORD_ONLY}
        record = record_of(primitive)
        declared = set(record.__annotations__) if record else {"body"} if primitive.is_call else set()
        takes_others = any(p.kind is p.VAR_KEYWORD for p in parameters)
        assert keywords <= declared if takes_others else keywords == declared, primitive


def test_parameters_are_read_only_through_their_own_primitive():
    (node,) = zyxf.jit(lambda x: x.max(0)).trace(np.ones((2, 3), np.float32)).closed.graph.nodes
    assert REDUCE.params(node) == {"op": MAX, "axes": (0,)} and combiner_of(node) is MAX
    with pytest.raises(AssertionError, match="A reduce node is not a Scatter"):
        SCATTER.params(node)
