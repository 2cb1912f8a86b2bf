"""Which tests run on another driver."""

_QUICK = [
    "tests/lower/test_narrow_integers.py",
    "tests/runtime/test_other_drivers.py",
    "tests/runtime/test_replay.py",
    "tests/runtime/test_signal_handlers.py",
]
_KERNELS = [
    f"tests/lower/test_{subject}.py"
    for subject in ("bundles", "folding", "loops", "rounding", "scalar_ops", "templates", "windows")
]
_PROGRAMS = ["tests/lax", "tests/nn", "tests/optim", "tests/transforms"]


def selection(device, is_quick):
    """The tests of tests/lower run both a CPU's and a GPU's kernels, so only programs need a second run."""
    if is_quick:
        return _QUICK if device == "opencl" else ["tests/optim"]
    return [*_QUICK, *_KERNELS, *_PROGRAMS] if device == "opencl" else _PROGRAMS
