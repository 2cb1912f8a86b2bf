"""A signal to the whole process group, as from a terminal, neither aborts PoCL nor fails its builds."""

import shutil
import sys

import pytest

pytestmark = pytest.mark.slow

LINKER = """#!{python} -IS
import os, signal

for number in (signal.SIGINT, signal.SIGTERM, signal.SIGXCPU):
    os.killpg(0, number)
os.execv("{ld}", os.sys.argv)
"""

LINKING = """
import os, random, signal, sys
# So that only this process and its children are signalled.
os.setsid()
import zyxf

received, mask = set(), signal.pthread_sigmask(signal.SIG_BLOCK, ())
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGXCPU):
    signal.signal(number, lambda number, frame: received.add(number))
zyxf.devices()
os.environ["PATH"] = sys.argv[1]
# A small program is linked for its binary, and again at its launch.
scale = random.random()
print(zyxf.jit(lambda x: x * scale)(0.0), sorted(received))
assert signal.pthread_sigmask(signal.SIG_BLOCK, ()) == mask
"""


def test_signals_while_the_linker_runs(python, pocl_alone, tmp_path):
    (linker := tmp_path / "ld").write_text(LINKER.format(python=sys.executable, ld=shutil.which("ld")))
    linker.chmod(0o700)
    assert python("-c", LINKING, tmp_path, ZYXF_DEVICE="opencl", **pocl_alone).stdout == "0.0 [2, 15, 24]\n"


BUILDING = """
import os, signal, sys, threading, zyxf

def interrupt():
    # This waits until the compiler reads the header.
    with open(header, "w"):
        signal.raise_signal(signal.SIGINT)
        os.remove(header)
        open(header, "w").close()

signal.signal(signal.SIGINT, lambda *arguments: print("handled"))
device = zyxf.devices()[0]
os.mkfifo(header := sys.argv[1])
threading.Thread(target=interrupt, daemon=True).start()
print(device.build_program(f'#include "{header}"\\n__kernel void built() {{}}').kernel_names)
"""


def test_a_ctrl_c_that_the_program_handles_does_not_fail_a_build(python, pocl_alone, tmp_path):
    done = python("-c", BUILDING, tmp_path / "header.h", ZYXF_DEVICE="opencl", **pocl_alone)
    assert done.stdout == "handled\nbuilt\n"
