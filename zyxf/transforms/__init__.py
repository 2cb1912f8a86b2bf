"""Transforms of functions: jit, derivatives and batching."""

# Importing these fills the tables of rules.
from zyxf.transforms import (  # noqa: F401
    attention_rules,
    barrier,
    batch_rules,
    callbacks,
    checkpoint_rules,
    collective_rules,
    complex_rules,
    cond_rules,
    custom_jvp,
    custom_linear,
    jit_rules,
    jvp_rules,
    pattern_rules,
    routines,
    scan_rules,
    transpose_rules,
    user_kernel_rules,
    while_rules,
    window_rules,
)
