"""The one call that gives a primitive its rules, for all the interpreters."""

from zyxf.graph.nodes import Primitive
from zyxf.transforms.interpreters.batching import BATCH_RULES, BatchRule
from zyxf.transforms.interpreters.jvp import JVP_RULES, JvpRule
from zyxf.transforms.interpreters.partial_eval import PARTIAL_EVAL_RULES, PartialEvalRule
from zyxf.transforms.interpreters.transpose import TRANSPOSE_RULES, TransposeRule


def define_rules(
    *primitives: Primitive,
    jvp: JvpRule | None = None,
    partial_eval: PartialEvalRule | None = None,
    transpose: TransposeRule | None = None,
    batch: BatchRule | None = None,
) -> None:
    """Give each of the primitives these rules.

    Reverse mode is `jvp`, then `partial_eval`, then `transpose`. Without `partial_eval` a node that uses a
    tangent goes whole into the linear part, which is right unless it also computes primals.
    """
    for primitive in primitives:
        if jvp is not None:
            JVP_RULES[primitive] = jvp
        if partial_eval is not None:
            PARTIAL_EVAL_RULES[primitive] = partial_eval
        if transpose is not None:
            TRANSPOSE_RULES[primitive] = transpose
        if batch is not None:
            BATCH_RULES[primitive] = batch
