"""`python -m zyxf devices` lists the devices, and says what each missing back end needs."""

import argparse
import sys
import warnings

from zyxf.errors import DeviceError
from zyxf.runtime.device import DriverWarning
from zyxf.runtime.discovery import BACKENDS, default_device, survey
from zyxf.runtime.opencl_verdicts import doubt_faults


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


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m zyxf")
    commands = parser.add_subparsers(required=True, metavar="command")
    commands.add_parser("devices", help="list the devices, and why any back end has none").set_defaults(
        run=list_devices
    )
    return parser.parse_args().run()


if __name__ == "__main__":
    sys.exit(main())
