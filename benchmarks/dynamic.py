"""Times the workloads with a symbolic batch or length, beside the same ones at a fixed shape."""

import argparse
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

import zyxf
from benchmarks.frameworks import JaxLike
from benchmarks.inputs import Setting, draw_sets
from benchmarks.measure import ROUNDS, Runner
from benchmarks.workloads import WORKLOADS

_ROWS = {0: "n"}
_BATCH_AND_LENGTH = {0: "batch", 2: "length"}
# The name of each case's workload comes first.
CASES: dict[str, tuple[Any, ...]] = {
    "gelu_chain": (_ROWS, _ROWS),
    "softmax": (_ROWS,),
    "softmax:length": ({1: "length"},),
    "layernorm_grad": (_ROWS, None, None, _ROWS),
    "transpose_add": (_ROWS, {1: "n"}),
    "column_sum": (_ROWS,),
    "matmul_f32": (_ROWS, None),
    "dense_gelu": (_ROWS, None, None),
    "attention_grad": (_BATCH_AND_LENGTH,) * 4,
    "mlp_step": (None, _ROWS, _ROWS),
    "per_example_clip": (None, _ROWS, _ROWS),
    "ode_scan": (_ROWS, None),
    "ode_scan_grad": (_ROWS, None),
    "newton_while": (_ROWS,),
    "lstm_step": (None, {0: "length"}, {0: "length"}),
    "convnet_step": (None, _ROWS, _ROWS),
    "gpt_step": (None, _ROWS, _ROWS),
    "dispatch": (_ROWS, _ROWS),
}
_FIRST_SIZE = 2


def _shrunk(argument: Any, axes: dict[int, str] | None) -> Any:
    for axis in axes or ():
        argument = argument.take(range(_FIRST_SIZE), axis, mode="wrap")
    return argument


def _difference(ours: Any, theirs: Any) -> float:
    """The largest among the results, as a share of that result's norm."""
    pairs = (
        [np.asarray(x, np.float64) for x in pair] for pair in zip(*map(zyxf.tree.leaves, (ours, theirs)))
    )
    return max(float(np.linalg.norm(x - y) / max(np.linalg.norm(y), 1e-30)) for x, y in pairs)


def compare(case: str, setting: Setting) -> tuple[float, float, float, float]:
    """The seconds of a fixed call and of a symbolic one, the median ratio, and how far the results differ."""
    framework, axes = JaxLike("zyxf", zyxf), CASES[case]
    program = WORKLOADS[case.partition(":")[0]](zyxf, setting)
    arguments = draw_sets(program.inputs)
    fixed, symbolic = zyxf.jit(program.function), zyxf.jit(program.function, dynamic_axes=axes)
    symbolic(*map(_shrunk, arguments[0], axes))
    on_device = zyxf.device_put(arguments)
    runners = [Runner(framework, "jit", function, on_device) for function in (fixed, symbolic)]
    difference = _difference(runners[1].result, runners[0].result)
    counts = [runner.calls_per_round() for runner in runners]
    rounds = [
        [runner.seconds_per_call(count) for runner, count in zip(runners, counts)] for _ in range(ROUNDS)
    ]
    before, after = map(statistics.median, zip(*rounds))
    return before, after, statistics.median(b / a for a, b in rounds), difference


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.dynamic", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"the cases to run, by default all: {', '.join(CASES)}")
    parser.add_argument("--odd", action="store_true", help="use sizes that divide no tile")
    options = parser.parse_args(words)
    if unknown := [name for name in options.names if name not in CASES]:
        parser.error(f"there is no case {', '.join(unknown)}. Choose from: {', '.join(CASES)}")
    device = zyxf.devices()[0]
    print(f"{device!r}\n{'case':18}{'fixed ms':>10}{'symbolic ms':>13}{'ratio':>7}{'difference':>12}")
    for case in options.names or CASES:
        fixed, symbolic, ratio, difference = compare(case, Setting(device.platform == "gpu", options.odd))
        print(f"{case:18}{fixed * 1e3:10.3f}{symbolic * 1e3:13.3f}{ratio:7.2f}{difference:12.1e}", flush=True)
        zyxf.clear_caches()


if __name__ == "__main__":
    main()
