"""Compares zyxf with JAX. A program under test takes the framework's module as its first argument."""

import functools

import jax
import ml_dtypes
import numpy as np

import zyxf

# zyxf follows JAX 0.10. Under a later oracle, the tests leave out the few results that JAX has changed.
JAX_IS_REFERENCE = jax.__version_info__[:2] == (0, 10)
# Relative to each expected value, plus the same share of 1.
TOLERANCES = {
    "float64": 1e-12,
    "float32": 1e-5,
    "complex128": 1e-12,
    "complex64": 1e-5,
    "float16": 4e-3,
    "bfloat16": 3e-2,
}
FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
DTYPES = [np.bool_, *INTEGERS, *FLOATS]
# The scalar ops that take two operands.
BINARY_OPS = "add sub mul div rem pow atan2 max min and or xor shift_left shift_right eq ne lt le".split()  # noqa: SIM905


def sample(shape, dtype=np.float32, seed=0):
    """Seeded data: normal floats, or small integers."""
    random = np.random.default_rng(seed)
    if dtype in FLOATS:
        return np.asarray(random.standard_normal(shape)).astype(dtype)
    low = -9 if np.dtype(dtype).kind == "i" else 0
    return np.asarray(random.integers(low, 2 if np.dtype(dtype).kind == "b" else 10, shape)).astype(dtype)


def listed(arrays):
    """For results that are a list in JAX 0.10, and a tuple later."""
    return arrays if JAX_IS_REFERENCE else list(arrays)


def assert_close(actual, expected, tolerance=None, label=""):
    """Equal shapes and dtypes; equal integers; floats within the dtype's tolerance, NaN matching NaN."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), label
    if expected.dtype.name in TOLERANCES:
        tolerance = TOLERANCES[expected.dtype.name] if tolerance is None else tolerance
        wide = (x.astype(np.complex128 if x.dtype.kind == "c" else np.float64) for x in (actual, expected))
        np.testing.assert_allclose(*wide, rtol=tolerance, atol=tolerance, err_msg=label)
    elif expected.dtype.itemsize:
        np.testing.assert_array_equal(actual, expected, err_msg=label)


def assert_trees_close(actual, expected, tolerance=None, label=""):
    """`actual` is zyxf's, `expected` is JAX's. Weak types must agree too."""
    actual_leaves, actual_structure = jax.tree.flatten_with_path(actual)
    expected_leaves, expected_structure = jax.tree.flatten(expected)
    assert actual_structure == expected_structure, label
    for (path, ours), theirs in zip(actual_leaves, expected_leaves):
        where = f"{label} {jax.tree_util.keystr(path)}"
        assert_close(ours, theirs, tolerance, where)
        assert getattr(ours, "weak_type", False) == getattr(theirs, "weak_type", False), f"{where}: weak type"


def check(program, *args, tolerance=None, x64=False):
    """`program(module, *args)` gives JAX's results, both op by op and as kernels.

    Each call compiles once on each side, so put many checks into one program and return them as a dict.
    """
    with jax.enable_x64(x64), zyxf.enable_x64(x64):
        expected = jax.jit(functools.partial(program, jax))(*args)
        assert_trees_close(program(zyxf, *zyxf.device_put(args)), expected, tolerance, "un-jitted")
        assert_trees_close(zyxf.jit(functools.partial(program, zyxf))(*args), expected, tolerance, "jitted")


def check_unjitted(program, *args, tolerance=None):
    """`check` without the kernels, for wide sweeps of rules that do not depend on lowering."""
    expected = jax.jit(functools.partial(program, jax))(*args)
    assert_trees_close(program(zyxf, *zyxf.device_put(args)), expected, tolerance)
