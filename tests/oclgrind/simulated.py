"""What runs inside oclgrind: every GPU program for one vendor's limits, or one with a planted fault."""

import os
import re
import sys
import time

import numpy as np

from tests.devices import VENDOR_GPUS
from tests.kernel import programs as users
from tests.lower.kernels import wild_indices
from zyxf.check.catalogue import SMALL
from zyxf.check.program import CheckProgram, compare
from zyxf.lower.plan import arenas
from zyxf.runtime.discovery import survey
from zyxf.runtime.opencl.device import OpenCLDevice

PROGRAMS = {
    **SMALL,
    "users' barriers": CheckProgram(users.cooperating, users.COOPERATING, 1e-5),
    "users' products": CheckProgram(users.products, users.PRODUCTS),
    "users' indices": CheckProgram(users.indexing, users.INDEXING),
    "wild indices": CheckProgram(wild_indices.everything, wild_indices.arguments(np.int32)),
    "wild 64-bit indices": CheckProgram(wild_indices.reads, wild_indices.arguments(np.int64)),
}
# The program, a pattern in its source, and what replaces that.
FAULTS = {
    "race": ("transpose", r"barrier\(CLK_LOCAL_MEM_FENCE\);", ""),
    "overrun": ("map", r"(out0\[)", r"\g<1>1 + "),
}


class ExactDevice(OpenCLDevice):
    fault = None

    def block_size(self, nbytes, purpose=""):
        """A block that was rounded up would hide an access just past its array."""
        return max(nbytes, 1)

    def build_program(self, source):
        return super().build_program(re.sub(*self.fault, source) if self.fault else source)


def main(vendor, fault):
    arenas.ALIGNMENT = 1
    handle = survey("opencl").devices[0].handle
    assert "Oclgrind" in handle.name, f"{handle.name} is not the simulator"
    device, names = ExactDevice(handle, 0, VENDOR_GPUS[vendor]), list(PROGRAMS)
    if fault != "none":
        names, device.fault = FAULTS[fault][:1], FAULTS[fault][1:]
    for name in names:
        start = time.perf_counter()
        # Its optimiser turns a signed division's choices into `llvm.abs`, which its simulator lacks.
        os.environ["OCLGRIND_BUILD_OPTIONS"] = "-cl-opt-disable" if name == "integers" else ""
        kernels = compare(PROGRAMS[name], device)
        print(f"{vendor}, {name}: {len(kernels)} kernels, {time.perf_counter() - start:.1f} s", flush=True)
    if fault == "none":
        wild_indices.check_embeddings(device, np.int32)


if __name__ == "__main__":
    main(*sys.argv[1:])
