"""Runs trials in processes of their own, so that a crash or a hang is a find like any other."""

import contextlib
import functools
import multiprocessing
import os
import tempfile
import time
from collections import Counter, deque
from multiprocessing.connection import wait
from typing import NamedTuple
from unittest import mock

import zyxf
from tests.devices import gpu_shaped
from tests.fuzz.faults import FAULTS
from tests.fuzz.programs import generate
from tests.fuzz.shrinking import shrink
from tests.fuzz.trials import compile_together, prepare, try_alone

# Each worker has one core, and no kernel is likely to be met again.
_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "CUDA_CACHE_DISABLE": "1"}
# A driver keeps some memory for every program that it has compiled.
_GRAPHS_IN_A_LIFE = 2000
_SECONDS_TO_START = 180
# The oracle runs nested loops in Python, and can take a minute over what a device does at once.
_SECONDS_TO_EVALUATE = 600


class Setup(NamedTuple):
    device: str | None = None
    jobs: int = 1
    # How many graphs share one call of the driver's compiler.
    batch: int = 8
    shrink_seconds: float = 20
    hang_seconds: float = 90
    planted: str | None = None


class Outcome(NamedTuple):
    seed: int
    reached: Counter
    # None if all was right.
    report: str | None


def device_named(name):
    if name == "gpu-shaped":
        return gpu_shaped()
    with zyxf.config.override("device", name) if name else contextlib.nullcontext():
        device = zyxf.devices()[0]
    if device.backend == "numpy":
        raise SystemExit("The numpy device has no kernels to fuzz. Give --device opencl, cuda or gpu-shaped.")
    return device


def _serve(pipe, setup):
    """Tells what it is about to do, so that the parent knows which graph to blame if it hears no more."""
    device = device_named(setup.device)
    pipe.send(("ready", (repr(device), device.target)))
    with FAULTS[setup.planted]() if setup.planted else contextlib.nullcontext():
        while True:
            seeds, shrink_seconds = pipe.recv()
            trials = []
            for seed in seeds:
                pipe.send(("at", seed))
                trials.append(prepare(generate(seed, device.target.has_float64), device))
            pipe.send(("at", seeds[0] if len(seeds) == 1 else None))
            launchers = compile_together(trials, device)
            for trial in trials:
                pipe.send(("at", trial.program.seed))
                trial.run(device, launchers, functools.partial(_evaluating, pipe, trial.program.seed))
                _conclude(pipe, trial, device, shrink_seconds)


@contextlib.contextmanager
def _evaluating(pipe, seed):
    pipe.send(("evaluating", None))
    yield
    pipe.send(("at", seed))


def _conclude(pipe, trial, device, shrink_seconds):
    seed, reached = trial.program.seed, trial.reached
    # After a driver's error, its context may fail every later call.
    is_spoilt = trial.fault is not None and trial.fault.startswith("running")
    if trial.fault is not None and not is_spoilt:
        pipe.send(("shrinking", trial.report()))
        trial = shrink(trial, functools.partial(try_alone, device=device), shrink_seconds)
    pipe.send(("spoilt" if is_spoilt else "done", Outcome(seed, reached, trial.fault and trial.report())))


class _Worker:
    def __init__(self, setup):
        context = multiprocessing.get_context("spawn")
        self.pipe, other_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(other_end, setup), daemon=True)
        self.process.start()
        other_end.close()
        self.pending, self.current, self.unshrunk = [], None, None
        self.is_ready, self.count, self.deadline = False, 0, time.monotonic() + _SECONDS_TO_START
        self.is_evaluating = False

    def stop(self):
        self.process.kill()
        self.process.join()
        self.pipe.close()


class Campaign:
    """Iterating gives an outcome for each seed, in the order that they finish."""

    # Later finds are most often the first ones again, so they are not worth the time.
    MOST_SHRUNK = 12

    def __init__(self, setup, seeds, seconds=float("inf")):
        self.setup, self.seeds, self.end = setup, iter(seeds), time.monotonic() + seconds
        self.device = self.target = None
        self._again, self._workers, self._finds = deque(), [], 0

    def __iter__(self):
        with (
            tempfile.TemporaryDirectory(prefix="zyxf-fuzz-", ignore_cleanup_errors=True) as folder,
            mock.patch.dict(os.environ, _ENVIRONMENT, ZYXF_CACHE_DIR=folder),
        ):
            self._workers = [_Worker(self.setup) for _ in range(self.setup.jobs)]
            try:
                while self._workers and time.monotonic() < self.end:
                    heard = wait([worker.pipe for worker in self._workers], 0.5)
                    for worker in list(self._workers):
                        if worker.pipe in heard:
                            yield from self._listen(worker)
                        elif time.monotonic() > worker.deadline:
                            where = " in the oracle" if worker.is_evaluating else ""
                            yield from self._bury(worker, f"hung for {self._patience(worker)} s{where}")
                yield from (Outcome(w.current, Counter(), w.unshrunk) for w in self._workers if w.unshrunk)
            finally:
                for worker in self._workers:
                    worker.stop()

    def _patience(self, worker):
        return max(self.setup.hang_seconds, _SECONDS_TO_EVALUATE if worker.is_evaluating else 0)

    def _listen(self, worker):
        try:
            kind, content = worker.pipe.recv()
        except (EOFError, ConnectionError):
            worker.process.join()
            yield from self._bury(worker, f"crashed with status {worker.process.exitcode}")
            return
        worker.is_evaluating = kind == "evaluating"
        worker.deadline = time.monotonic() + self._patience(worker)
        if worker.is_evaluating:
            return
        if kind == "ready":
            worker.is_ready, (self.device, self.target) = True, content
        elif kind == "at":
            worker.current = content
        elif kind == "shrinking":
            worker.unshrunk, worker.deadline = content, worker.deadline + self.setup.shrink_seconds
        else:
            worker.pending.remove(content.seed)
            worker.unshrunk, worker.current, worker.count = None, None, worker.count + 1
            self._finds += content.report is not None
            yield content
        if kind == "spoilt" or (not worker.pending and worker.count >= _GRAPHS_IN_A_LIFE):
            self._replace(worker, [worker.pending])
        elif not worker.pending:
            self._assign(worker)

    def _assign(self, worker):
        worker.pending = (
            self._again.popleft() if self._again else [s for _, s in zip(range(self.setup.batch), self.seeds)]
        )
        if worker.pending:
            worker.current, worker.deadline = worker.pending[0], time.monotonic() + self.setup.hang_seconds
            # If it has died, the next read says so.
            with contextlib.suppress(ConnectionError):
                worker.pipe.send(
                    (worker.pending, self.setup.shrink_seconds * (self._finds < self.MOST_SHRUNK))
                )
        else:
            worker.stop()
            self._workers.remove(worker)

    def _bury(self, worker, how):
        if not worker.is_ready:
            raise SystemExit(f"A worker {how} before it had opened its device.")
        if worker.current is None:
            # It was compiling them all, so each is tried alone.
            self._replace(worker, [[seed] for seed in worker.pending])
            return
        self._replace(worker, [[seed for seed in worker.pending if seed != worker.current]])
        program = generate(worker.current, self.target.has_float64)
        yield Outcome(worker.current, Counter(), worker.unshrunk or f"{how}\n{program}")

    def _replace(self, worker, batches):
        worker.stop()
        self._again.extend(filter(None, batches))
        self._workers[self._workers.index(worker)] = _Worker(self.setup)
