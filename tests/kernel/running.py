import zyxf
from tests.devices import kernel_devices
from tests.lower.harness import compile_cuda, graph_of
from tests.support import assert_close


def check(function, arguments, expected, tolerance=None, devices=None):
    """`function` gives `expected` on the default device and on numpy, and compiles as CUDA."""
    for device in devices or dict.fromkeys([zyxf.devices()[0], zyxf.devices("numpy")[0]]):
        results = zyxf.tree.leaves(zyxf.jit(function, device=device)(*arguments))
        for number, (actual, wanted) in enumerate(zip(results, zyxf.tree.leaves(expected), strict=True)):
            assert_close(actual, wanted, tolerance, f"result {number} on {device}")
    compile_cuda(graph_of(function, *arguments))


def every_device():
    return [*kernel_devices(), zyxf.devices("numpy")[0]]
