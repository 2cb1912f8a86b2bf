"""Transforms of functions: jit, derivatives and batching."""

# Importing these fills the tables of rules.
from zyxf.transforms.autodiff import custom_jvp, custom_linear  # noqa: F401
from zyxf.transforms.effects import barrier, callbacks  # noqa: F401
from zyxf.transforms.rules import (  # noqa: F401
    associative,
    attention,
    checkpoint,
    collective,
    complex,
    cond,
    convolution,
    elementwise,
    grouped,
    indexing,
    jit,
    matmul,
    mesh,
    pattern,
    reductions,
    routines,
    scan,
    shapes,
    user_kernel,
    while_loop,
    windows,
)
