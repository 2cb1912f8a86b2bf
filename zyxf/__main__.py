"""`python -m zyxf` lists the devices, checks one, sets up CUDA, or runs a script written for JAX."""

import argparse
import os
import runpy
import sys
import warnings

from zyxf.compat.children import install_with_children
from zyxf.errors import DeviceError
from zyxf.install_cuda import InstallError, install_cuda
from zyxf.runtime.discovery import BACKENDS, default_device, survey
from zyxf.runtime.interface.device import DriverWarning
from zyxf.runtime.opencl.probe_results import doubt_faults


def list_devices() -> int:
    doubt_faults()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DriverWarning)
        status = _list_backends()
    for warning in caught:
        print(f"{'warning':10}{warning.message}", file=sys.stderr)
    return status


def _list_backends() -> int:
    default, complaint = None, None
    try:
        default = default_device()
    except DeviceError as error:
        complaint = error
    for backend in BACKENDS:
        devices, problem = survey(backend)
        for device in devices:
            print(
                f"{device!s:10}{device.platform}  {device.device_kind}{'  (default)' * (device is default)}"
            )
        if not devices:
            print(f"{backend:10}unavailable: {problem}")
    if complaint is not None:
        print(f"ZYXF_DEVICE cannot be met. {complaint}", file=sys.stderr)
    return int(complaint is not None)


def check_device(names: list[str]) -> int:
    # Late, so that `run` sets up no programs.
    from zyxf.check.report import check

    try:
        return 0 if check(names) else 1
    except DeviceError as error:
        print(error, file=sys.stderr)
        return 2


def run_script(script: str, arguments: list[str], is_module: bool) -> int:
    """As `python script` or `python -m script` would, but with `jax` meaning zyxf."""
    install_with_children()
    sys.argv = [script, *arguments]
    if is_module:
        runpy.run_module(script, run_name="__main__", alter_sys=True)
    else:
        if not sys.flags.safe_path:
            sys.path[0] = os.path.dirname(os.path.realpath(script))
        runpy.run_path(script, run_name="__main__")
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m zyxf")
    commands = parser.add_subparsers(required=True, metavar="command", dest="command")
    commands.add_parser("devices", help="list the devices, and why any back end has none")
    check = commands.add_parser("check", help="compare the default device's kernels with NumPy, and time it")
    check.add_argument("names", nargs="*", metavar="name", help="the checks to run, if not all")
    commands.add_parser("install-cuda", help="install the `cuda` extra; it needs no CUDA toolkit")
    run = commands.add_parser("run", help="run a script with `import jax` meaning zyxf")
    run.add_argument("-m", dest="is_module", action="store_true", help="the script is a module's name")
    run.add_argument("script", nargs=argparse.PARSER, help="the script, and then its own arguments")
    options = parser.parse_args()
    if options.command == "devices":
        return list_devices()
    if options.command == "check":
        return check_device(options.names)
    if options.command == "install-cuda":
        try:
            install_cuda()
        except InstallError as error:
            parser.exit(1, f"{error}\n")
        return 0
    script, *arguments = options.script
    if not options.is_module and not os.path.exists(script):
        run.error(f"there is no file {script!r}")
    return run_script(script, arguments, options.is_module)


if __name__ == "__main__":
    sys.exit(main())
