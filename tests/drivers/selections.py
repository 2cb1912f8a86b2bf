"""Which tests run on another driver."""

_QUICK = [
    "tests/lower/render/compiler_bugs/test_narrow_integers.py",
    "tests/runtime/opencl/test_other_drivers.py",
    "tests/runtime/execution/test_replay.py",
    "tests/runtime/opencl/test_signal_handlers.py",
]
_KERNELS = [
    "tests/lower/analysis",
    "tests/lower/fusion",
    "tests/lower/kernels/test_templates.py",
    "tests/lower/kernels/test_windows.py",
    "tests/lower/loops",
    "tests/lower/render/test_scalar_ops.py",
]
_PROGRAMS = ["tests/lax", "tests/nn", "tests/optim", "tests/transforms"]


def selection(device, is_quick):
    """The tests of tests/lower run both a CPU's and a GPU's kernels, so only programs need a second run."""
    if is_quick:
        return _QUICK if device == "opencl" else ["tests/optim"]
    return [*_QUICK, *_KERNELS, *_PROGRAMS] if device == "opencl" else _PROGRAMS
