"""Times zyxf's first calls in a new process, which has nothing but the disk cache to start from."""

import gc
import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import zyxf
from benchmarks.frameworks import JaxLike
from benchmarks.inputs import Setting
from benchmarks.measure import call_once
from benchmarks.options import parse_options


def warm_first_calls(names: Sequence[str], setting: Setting) -> dict[str, float]:
    """Seconds by workload. The new process finds the cache through this one's environment."""
    sizes = [f"--scale={setting.scale}", *["--odd"] * setting.odd]
    command = [sys.executable, "-m", "benchmarks.warm", *names, *sizes]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)
    return json.loads(printed.splitlines()[-1])


def _main() -> None:
    options = parse_options()
    setting = Setting(gpu=zyxf.default_backend() == "gpu", odd=options.odd, scale=options.scale)
    subject, seconds = JaxLike("zyxf", zyxf), {}
    for name in options.names:
        seconds[name] = call_once(subject, name, setting)
        gc.collect()
        zyxf.devices()[0].release_memory()
    print(json.dumps(seconds))


if __name__ == "__main__":
    _main()
