"""A run: each workload in turn, printed and saved as it finishes."""

import argparse
import dataclasses
import gc
import json
import sys
import traceback
from collections.abc import Sequence
from typing import Any

import zyxf
from benchmarks import report
from benchmarks.compile_caches import compile_caches
from benchmarks.frameworks import Framework, JaxLike
from benchmarks.inputs import Setting
from benchmarks.measure import call_once, compare
from benchmarks.options import parse_options
from benchmarks.peers import start_peer
from benchmarks.warm import warm_first_calls
from benchmarks.workloads import WORKLOADS


def _result(
    subject: Framework, peer: Framework, name: str, setting: Setting, is_cold: bool
) -> dict[str, Any]:
    try:
        comparison = compare(subject, peer, name, setting, is_cold)
    except Exception as error:
        traceback.print_exc()
        return {"passed": False, "failure": f"{type(error).__name__}: {error}"}
    return {"passed": comparison.passed, **dataclasses.asdict(comparison)}


def _compiles(fw: Framework, name: str, setting: Setting) -> bool:
    try:
        call_once(fw, name, setting)
    except Exception:
        traceback.print_exc()
        print(f"{name}: FAILED for {fw.name}", flush=True)
        return False
    print(f"{name}: compiled for {fw.name}", flush=True)
    return True


def _time_all(
    subject: Framework, peer: Framework, names: Sequence[str], setting: Setting, options: argparse.Namespace
) -> bool:
    # PyTorch's first calls are of other programs, some eager and some compiled in parts.
    is_cold = options.peer == "jax" and not options.cache
    device = zyxf.devices()[0]
    results: dict[str, Any] = {}
    run = {
        "hardware": device.device_kind,
        "backend": device.backend,
        "version": subject.version,
        "peer": peer.name,
        "peer_version": peer.version,
        "odd": setting.odd,
        "scale": setting.scale,
        "portable": options.portable,
        "workloads": results,
    }

    def save() -> None:
        if options.json:
            options.json.write_text(json.dumps(run, indent=2) + "\n")

    print(report.heading(run), flush=True)
    for name in names:
        results[name] = _result(subject, peer, name, setting, is_cold)
        print(report.row(run, name), flush=True)
        # After every workload, so that a run that is cut short still leaves its results.
        save()
        gc.collect()
        device.release_memory()

    passed = [name for name, result in results.items() if result["passed"]]
    if is_cold and passed:
        for name, seconds in warm_first_calls(passed, setting).items():
            results[name]["warm_first_call_seconds"] = seconds
        save()
    print("", *report.summary(run), sep="\n")
    return len(passed) == len(results)


def _do_without_tensor_cores(device: Any) -> None:
    if device.backend == "numpy" or device.target.matrix_unit is None:
        sys.exit(f"--portable changes nothing on {device!r}, which has no tensor cores.")
    device.target = dataclasses.replace(device.target, matrix_unit=None, dynamic_local_bytes=0)
    if device.backend == "opencl":
        # Other vendors' OpenCL has neither.
        device.target = dataclasses.replace(device.target, has_ptx=False, warp_size=None)


def main(words: Sequence[str] | None = None) -> int:
    """The exit status is 1 if a workload raised, disagreed with the peer, or did not repeat its bits."""
    options = parse_options(words)
    with compile_caches(options.cache):
        setting = Setting(gpu=zyxf.default_backend() == "gpu", odd=options.odd, scale=options.scale)
        if options.portable:
            _do_without_tensor_cores(zyxf.devices()[0])
        peer, subject = start_peer(options.peer, setting.gpu), JaxLike("zyxf", zyxf)
        names = options.names or [name for name in WORKLOADS if name in peer.workloads]
        if missing := [name for name in names if name not in peer.workloads]:
            sys.exit(f"{peer.name} has no {', '.join(missing)}. Choose from: {', '.join(peer.workloads)}")
        if options.compile_only:
            outcomes = [_compiles(fw, name, setting) for name in names for fw in (subject, peer)]
            return 0 if all(outcomes) else 1
        return 0 if _time_all(subject, peer, names, setting, options) else 1
