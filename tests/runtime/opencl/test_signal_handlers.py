"""An OpenCL driver neither keeps nor resets the program's signal handlers."""

import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

START = """
import os, random, re, signal, threading, zyxf

def note(number, frame):
    print(signal.Signals(number).name)

def compile_and_run():
    scale = random.random()
    assert zyxf.jit(lambda x: x * scale)(0.0) == 0

def caught():
    # The C library has two signals of its own, above these.
    return int(re.search(r"SigCgt:\\s*(\\w+)", open("/proc/self/status").read())[1], 16) % 2**31

signal.signal(signal.SIGINT, signal.default_int_handler)
"""

PREEMPTED = """
for number in (signal.SIGUSR1, signal.SIGXCPU):
    signal.signal(number, note)
before = caught()
{first_use}
assert caught() == before
signal.signal(signal.SIGTERM, note)
try:
    signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    print("Ctrl-C")
for _ in range(2):
    for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGXCPU):
        signal.raise_signal(number)
    compile_and_run()
"""
IN_A_THREAD = "(thread := threading.Thread(target=compile_and_run)).start(); thread.join()"


@pytest.mark.slow
@pytest.mark.parametrize(
    "first_use",
    ["compile_and_run()", pytest.param(IN_A_THREAD, marks=pytest.mark.slow)],
    ids=["main", "thread"],
)
def test_handlers_set_before_and_after_the_first_call_run_every_time(python, first_use):
    done = python("-c", START + PREEMPTED.format(first_use=first_use), ZYXF_DEVICE="opencl")
    assert done.stdout.split() == ["Ctrl-C", *["SIGTERM", "SIGUSR1", "SIGXCPU"] * 2]


MEANWHILE = """
import ctypes
from zyxf.runtime.opencl.signals import keeping_handlers

def driver():
    libc = ctypes.CDLL(None)
    # The program sets one handler just before the driver takes it, and one just after.
    signal.signal(signal.SIGUSR1, note)
    for number in (signal.SIGUSR1, signal.SIGUSR2):
        libc.signal(number, libc.getpid)
    signal.signal(signal.SIGUSR2, note)

keeping_handlers(driver)
signal.raise_signal(signal.SIGUSR1)
signal.raise_signal(signal.SIGUSR2)
"""


@pytest.mark.slow
def test_handlers_that_are_set_while_a_driver_starts_are_kept(python):
    assert python("-c", START + MEANWHILE).stdout.split() == ["SIGUSR1", "SIGUSR2"]


DIVIDING = """
import numpy as np, zyxf
from zyxf.lower.plan.steps import Kernel

device = zyxf.devices()[0]
source = "__kernel void user_divide(__global int* x) { x[0] = x[1] / x[0]; x[1] = 7; }"
(launch,) = device.load([Kernel("user_divide", (), source, 1, 1, 0)])
buffer = device.upload(np.array([0, 5], np.int32))
launch(1, [buffer.block.handle], [])
print(device.download(buffer, 8).view(np.int32)[1])
"""


@pytest.mark.slow
def test_a_users_kernel_may_still_divide_by_zero_on_pocl(python, pocl_alone):
    assert python("-c", DIVIDING, ZYXF_DEVICE="opencl", **pocl_alone).stdout == "7\n"
