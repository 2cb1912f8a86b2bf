"""`python -m benchmarks.scaling` times a training step on one rank and on several, each on a core of its own.

Every rank has the workload's whole batch, so throughput is the ranks over the time of a step. With
`--split`, the ranks share that batch instead. The ceiling is the same ranks with no collectives, which
shows what they lose by sharing the machine.
"""

import argparse
import json
import operator
import os
import shutil
import statistics
import subprocess
import sys
import time
import types
from pathlib import Path
from typing import Any

import zyxf
from benchmarks.inputs import Setting, draw_sets
from benchmarks.workloads import WORKLOADS
from zyxf import distributed, lax
from zyxf.lower.plan.steps import StartCollective

STEPS = ("gpt_step", "convnet_step", "lstm_step", "mlp_step")
_ROUNDS = 5
_SECONDS = 1.0


def _averaging_framework() -> Any:
    """zyxf, but with gradients that are averaged over the ranks."""

    def value_and_grad(loss: Any) -> Any:
        return lambda *args: lax.pmean(zyxf.value_and_grad(loss)(*args), "ranks")

    return types.SimpleNamespace(
        **{name: getattr(zyxf, name) for name in zyxf.__all__} | {"value_and_grad": value_and_grad}
    )


def _time_step(name: str, framework: Any, is_split: bool) -> dict[str, Any]:
    program = WORKLOADS[name](framework, Setting(zyxf.default_backend() == "gpu", False))
    params, *batch = draw_sets(program.inputs, 1)[0]
    params, batch = zyxf.device_put((params, distributed.shard(batch) if is_split else batch))
    step = zyxf.jit(program.function).lower(params, *batch).compile()

    def seconds_each(count: int) -> float:
        distributed.barrier()
        start = time.perf_counter()
        for _ in range(count):
            results = step(params, *batch)
        zyxf.block_until_ready(results)
        distributed.barrier()
        return (time.perf_counter() - start) / count

    seconds_each(3)
    count = distributed.broadcast(int(_SECONDS / seconds_each(3)) + 1)
    buckets = [each.sent_bytes for each in step._executable.plan.steps if isinstance(each, StartCollective)]
    return {"seconds": seconds_each(count), "buckets": buckets}


def _run_as_rank(names: list[str], is_split: bool) -> None:
    distributed.initialize()
    results = {name: _time_step(name, _averaging_framework(), is_split) for name in names}
    for name in names if zyxf.process_count() > 1 else ():
        results[name]["apart"] = _time_step(name, zyxf, is_split)["seconds"]
    if zyxf.process_index() == 0:
        print(json.dumps(results))


def find_mpiexec() -> str | None:
    """The mpi extra puts it beside Python, which need not be on the PATH."""
    return shutil.which("mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


def _launch(ranks: int, options: argparse.Namespace) -> dict[str, Any]:
    mpiexec = find_mpiexec()
    if mpiexec is None:
        raise SystemExit("There is no mpiexec. Run `pip install '.[mpi]'`.")
    program = [sys.executable, "-m", __spec__.name, "--as-rank", *["--split"] * options.split, *options.names]
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < ranks:
        raise SystemExit(f"{ranks} ranks need as many cores, but there are {len(cores)}.")
    # A rank that drives a GPU needs a second core, for MPI's thread.
    bindings = [[] if options.unbound else ["taskset", "-c", str(core)] for core in cores[:ranks]]
    command = [word for binding in bindings for word in (":", "-n", "1", *binding, *program)][1:]
    # A rank that is alone does not join a job, which is what sets this.
    threads = (
        {} if options.unbound else dict.fromkeys(["POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT"], "1")
    )
    printed = subprocess.check_output([mpiexec, *command], text=True, env=os.environ | threads)
    return json.loads(printed.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(STEPS)}")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=_ROUNDS)
    parser.add_argument("--split", action="store_true", help="share one batch among the ranks")
    parser.add_argument("--unbound", action="store_true", help="do not bind each rank to a core, as for GPUs")
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.names = options.names or list(STEPS)
    if unknown := set(options.names) - set(STEPS):
        parser.error(f"{', '.join(sorted(unknown))} is not one of {', '.join(STEPS)}")
    if options.as_rank:
        return _run_as_rank(options.names, options.split)
    rounds = [[_launch(ranks, options) for ranks in (1, options.ranks)] for _ in range(options.rounds)]
    print(
        f"| Workload | 1 rank, ms | {options.ranks} ranks, ms | Throughput | Ceiling | MiB a step | Buckets |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in options.names:
        alone, together = ([results[name]["seconds"] for results in side] for side in zip(*rounds))
        apart = [many[name]["apart"] for _, many in rounds]
        gain, ceiling = (
            statistics.median(map(operator.truediv, alone, side)) * (1 if options.split else options.ranks)
            for side in (together, apart)
        )
        times = " | ".join(f"{statistics.median(side) * 1e3:.3g}" for side in (alone, together))
        buckets = rounds[0][1][name]["buckets"]
        sent = f"{sum(buckets) / 2**20:.1f} | {len(buckets)}"
        print(f"| {name} | {times} | **{gain:.2f}** | {ceiling:.2f} | {sent} |")


if __name__ == "__main__":
    main()
