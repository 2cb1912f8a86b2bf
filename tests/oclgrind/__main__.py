"""`python -m tests.oclgrind [vendors...]` runs a GPU's kernels under oclgrind, and fails on any report."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

from tests.devices import VENDOR_GPUS

# What oclgrind must say of each fault that `simulated.py` can plant.
PLANTED = {"race": "data race", "overrun": "Invalid write"}


def reports(vendor, fault="none"):
    """Oclgrind reports on stderr, and exits with 0 all the same."""
    target = VENDOR_GPUS[vendor]
    limits = ["--local-mem-size", str(target.local_memory_bytes), "--max-wgsize", str(target.max_group_size)]
    checks = ["--data-races", "--uniform-writes", "--max-errors", "10", "--num-threads", "1"]
    command = ["oclgrind", *checks, *limits, sys.executable, "-m", "tests.oclgrind.simulated", vendor, fault]
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "ZYXF_CACHE_DIR": cache, "ZYXF_DEVICE": "opencl"}
        done = subprocess.run(command, env=environment, stderr=subprocess.PIPE, text=True)
    # Its compiler counts warnings of style even when it is asked for none.
    text = re.sub(r"(?m)^\d+ warnings? generated\.\n", "", done.stderr)
    return text + f"The run ended with status {done.returncode}.\n" * (done.returncode != 0)


def main(vendors):
    if shutil.which("oclgrind") is None:
        return "oclgrind is not on the PATH. Debian's package has the same name."
    for fault, words in PLANTED.items():
        if words not in (text := reports("Mali", fault)):
            return f"{text}oclgrind did not report the planted {fault}, so its silence would mean nothing."
        print(f"The planted {fault} was reported.", flush=True)
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        found = [f"{vendor}:\n{text}" for vendor, text in zip(vendors, threads.map(reports, vendors)) if text]
    return "\n".join(found) or print("oclgrind reported nothing.")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(VENDOR_GPUS)))
