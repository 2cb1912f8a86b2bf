"""`python -m benchmarks.tuning` times each workload with `autotune=True`, beside its default kernels.

Tuning starts from an empty cache. A second process then compiles each again, and must measure nothing.
"""

import argparse
import dataclasses
import gc
import json
import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import zyxf
from benchmarks import report
from benchmarks.compile_caches import compile_caches
from benchmarks.frameworks import JaxLike, Variants
from benchmarks.inputs import Setting
from benchmarks.measure import compare
from benchmarks.peers import start_peer
from benchmarks.workloads import WORKLOADS

_SECONDS, _LONGER = 15, {"gpt_step": 60}


class _Tuned(JaxLike):
    def variants(self, workload: str, setting: Setting) -> Variants:
        zyxf.config.update("autotune_seconds", _LONGER.get(workload, _SECONDS))
        return {"tuned": zyxf.jit(WORKLOADS[workload](zyxf, setting).function, autotune=True)}


def _compiled(function: Any, name: str, setting: Setting) -> Any:
    inputs = WORKLOADS[name](zyxf, setting).inputs
    types = zyxf.tree.map(lambda x: zyxf.ShapeDtypeStruct(x.shape, getattr(x, "dtype", "int32")), inputs)
    return function.lower(*types).compile()


def _result(subject: _Tuned, peer: JaxLike, name: str, setting: Setting) -> dict[str, Any]:
    compiled = _compiled(subject.variants(name, setting)["tuned"], name, setting)
    comparison = compare(subject, peer, name, setting, is_cold=False)
    return {
        "passed": comparison.passed,
        **dataclasses.asdict(comparison),
        "tuning_seconds": compiled.tuning.seconds,
        "uses_cublas": any(kernel.library for kernel in compiled.kernels),
        "picks": str(compiled.tuning),
    }


def _measurements_in_a_second_process(names: Sequence[str], odd: bool) -> int:
    command = [sys.executable, "-m", "benchmarks.tuning", "--count-measurements", *names, *["--odd"] * odd]
    return int(subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True).split()[-1])


def _parse(words: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.tuning", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help="the workloads to run, by default all")
    add("--odd", action="store_true", help="use sizes that divide no tile")
    add(
        "--beside-jax",
        nargs="+",
        default=[],
        metavar="NAME",
        help="time these tuned workloads beside JAX too",
    )
    add("--json", type=Path, metavar="PATH", help="also write the results here")
    add("--count-measurements", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args(words)
    if unknown := [name for name in (*options.names, *options.beside_jax) if name not in WORKLOADS]:
        parser.error(f"there is no workload {', '.join(unknown)}. Choose from: {', '.join(WORKLOADS)}")
    options.names = list(dict.fromkeys(options.names or WORKLOADS))
    return options


def _time_all(options: argparse.Namespace) -> bool:
    device = zyxf.devices()[0]
    if device.backend == "numpy":
        sys.exit("The numpy device has no kernels to tune.")
    setting = Setting(gpu=device.platform == "gpu", odd=options.odd)
    subject, default = _Tuned("zyxf", zyxf), JaxLike(report.UNTUNED, zyxf)
    results: dict[str, Any] = {}
    run = {"hardware": device.device_kind, "backend": device.backend, "version": subject.version}
    run |= {"peer": default.name, "peer_version": default.version, "odd": setting.odd, "workloads": results}
    for name in options.names:
        result = results[name] = _result(subject, default, name, setting)
        times = (report.milliseconds(result[side]["ms_per_call"]) for side in ("peer", "zyxf"))
        verdict = "" if result["passed"] else " FAILED"
        print(f"{name}: {' ms to '.join(times)} ms, {result['speedup']:.3f}x{verdict}")
        print(f"In {result['tuning_seconds']:.1f} s, {result['picks']}\n", flush=True)
        if options.json:
            options.json.write_text(json.dumps(run, indent=2) + "\n")
        gc.collect()
        device.release_memory()
    print(f"Geometric mean: {statistics.geometric_mean(r['speedup'] for r in results.values()):.3f}x")
    later = _measurements_in_a_second_process(options.names, setting.odd)
    print(f"Measurements in a second process: {later}", flush=True)
    passed = later == 0 and all(result["passed"] for result in results.values())
    for name in options.beside_jax:
        comparison = compare(subject, start_peer("jax", setting.gpu), name, setting, is_cold=False)
        print(f"{name}, tuned: {comparison.speedup:.2f}x JAX{' FAILED' * (not comparison.passed)}")
        passed &= comparison.passed
    return passed


def main(words: Sequence[str] | None = None) -> int:
    options = _parse(words)
    if options.count_measurements:
        setting, subject = Setting(zyxf.default_backend() == "gpu", options.odd), _Tuned("zyxf", zyxf)
        programs = (
            _compiled(subject.variants(name, setting)["tuned"], name, setting) for name in options.names
        )
        print(sum(compiled.tuning.measurements for compiled in programs))
        return 0
    with compile_caches(None):
        return 0 if _time_all(options) else 1


if __name__ == "__main__":
    sys.exit(main())
