"""The programs and the targets whose plans are compared. Nothing here needs a device.

`python -m tests.plan_diff.corpus FOLDER [NAME...]` writes a file for each plan. Each commit runs its own.
"""

import functools
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import zyxf
from benchmarks.inputs import Setting
from benchmarks.workloads import WORKLOADS
from tests.devices import A100, CPU, H100, NVIDIA_OPENCL, VENDOR_GPUS
from tests.fuzz.programs import generate
from tests.fuzz.trials import Trial
from tests.lower.harness import graph_of
from tests.plan_diff.listing import listing
from zyxf.check.catalogue import programs_for
from zyxf.errors import DeviceError
from zyxf.lower.pipeline import lower

TARGETS = {
    "h100": H100,
    "a100": A100,
    "nvidia-opencl": NVIDIA_OPENCL,
    "mali": VENDOR_GPUS["Mali"],
    "cpu": CPU,
}
_CHECKED = programs_for(H100)
_FUZZ_SEEDS = range(120)


def _workload(name, target):
    program = WORKLOADS[name](zyxf, Setting(gpu=target.is_gpu, odd=target is A100))
    shapes = zyxf.tree.map(
        lambda x: zyxf.ShapeDtypeStruct(x.shape, getattr(x, "dtype", np.int32)), program.inputs
    )
    return lower(graph_of(program.function, *shapes), target)


def _checked(name, target):
    with _CHECKED[name].settings():
        return lower(_CHECKED[name].graph(), target)


def _random(seed, target):
    trial = Trial(generate(seed, target.has_float64), target)
    if trial.fault:
        raise RuntimeError(trial.fault.splitlines()[0])
    return trial.plan


PLANNERS = {
    **{f"benchmark-{name}": functools.partial(_workload, name) for name in WORKLOADS},
    **{f"check-{name.replace(' ', '_')}": functools.partial(_checked, name) for name in _CHECKED},
    **{f"fuzz-{seed}": functools.partial(_random, seed) for seed in _FUZZ_SEEDS},
}


def _write(folder, name):
    zyxf.config.update("device", "numpy")
    program, target = name.rsplit(".", 1)
    try:
        text = listing(PLANNERS[program](TARGETS[target]))
    except (DeviceError, ValueError, TypeError, NotImplementedError, MemoryError) as error:
        # A target may refuse a program, and that too must not change unseen.
        text = f"refused with {type(error).__name__}\n"
    (folder / name).write_text(text)


def main(folder, *parts):
    """Writes the plans whose names, such as `benchmark-softmax.cpu`, hold any of `parts`."""
    names = [f"{program}.{target}" for program in PLANNERS for target in TARGETS]
    chosen = [name for name in names if not parts or any(part in name for part in parts)]
    with ProcessPoolExecutor() as workers:
        list(workers.map(functools.partial(_write, Path(folder)), chosen))


if __name__ == "__main__":
    main(*sys.argv[1:])
