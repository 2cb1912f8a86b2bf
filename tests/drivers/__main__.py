"""`python -m tests.drivers [--quick] [--driver NAME] [pytest options]` runs tests on other drivers."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.drivers import installing
from tests.drivers.selections import selection

ROOT = Path(__file__).parents[2]
# How each is installed, and how its platform's name begins.
DRIVERS = {"intel": (installing.intel, "Intel"), "rusticl": (installing.rusticl, "rusticl")}
_PLATFORM = "import zyxf; print(zyxf.devices()[0].handle.platform.name)"


def failures_on(driver, is_quick, options):
    install, platform = DRIVERS[driver]
    # rusticl needs a short path.
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        variables = install(Path(scratch))
        environment = {**os.environ, **variables, "ZYXF_DEVICE": "opencl"}
        environment.pop("OCL_ICD_FILENAMES", None)

        def python(*arguments, **more):
            return subprocess.run([sys.executable, *arguments], env=environment, cwd=ROOT, text=True, **more)

        # zyxf passes over a driver that does not load, and the tests would then pass on PoCL.
        if not python("-c", _PLATFORM, stdout=subprocess.PIPE).stdout.startswith(platform):
            return [f"{driver} is not the default device"]
        failures = []
        for device in ("opencl", "gpu-shaped"):
            print(f"\n{driver}, with --device {device}", flush=True)
            tests = ["-m", "not slow", *selection(device, is_quick)]
            if python("-m", "pytest", "-q", "--device", device, *tests, *options).returncode:
                failures.append(f"{driver} with --device {device}")
        return failures


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.drivers", allow_abbrev=False)
    parser.add_argument("--quick", action="store_true", help="run a small part")
    parser.add_argument("--driver", choices=DRIVERS, action="append", help="run only on this one")
    chosen, options = parser.parse_known_args()
    failures = [
        line for name in chosen.driver or DRIVERS for line in failures_on(name, chosen.quick, options)
    ]
    return f"Failed: {'; '.join(failures)}." if failures else 0


if __name__ == "__main__":
    sys.exit(main())
