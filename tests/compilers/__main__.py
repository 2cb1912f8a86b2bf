"""`python -m tests.compilers [names...]` compiles every GPU template for those GPUs, or for all."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

from tests.compilers.back_ends import BACK_ENDS
from tests.compilers.faults import check


def main(names):
    if unknown := [name for name in names if name not in BACK_ENDS]:
        return f"There is no compiler for {unknown[0]!r}. Name some of: {' '.join(BACK_ENDS)}."
    for name in names:
        BACK_ENDS[name].install()
    has_failed = False
    # A process can load only one NVRTC, so each GPU gets a new one.
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for name, (totals, faults) in zip(names, pool.map(check, names)):
            print(f"{'FAILED' if faults else 'ok':8}{name:9}{totals}", *faults, sep="\n    ", flush=True)
            has_failed |= bool(faults)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(BACK_ENDS)))
