"""The end of a process, with other threads still at work."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import zyxf
from tests.marks import needs_kernels, needs_nvrtc
from zyxf.runtime.process import daemons, lifetime

BACKEND = zyxf.devices()[0].backend

EXIT = """
import atexit, itertools, threading
import numpy as np, zyxf

atexit.register(lambda: print(zyxf.jit(lambda x: x + 1)(1)))
square, x = zyxf.jit(lambda x: x @ x), np.eye(256, dtype=np.float32)
started = threading.Semaphore(0)

def forever(step):
    step(0)
    started.release()
    for number in itertools.count():
        step(number)

steps = [
    lambda number: np.asarray(square(x)),
    lambda number: square(x).block_until_ready(),
    lambda number: zyxf.jit(lambda x: x + number)(1),
]
for step in steps:
    threading.Thread(target=forever, args=(step,), daemon=True).start()
    started.acquire()
cycle = [x]
for _ in range(50):
    cycle.append(square(cycle[-1]))
cycle.append(cycle)
"""


@pytest.mark.slow
def test_exit_is_clean_with_queued_work_daemon_threads_cycles_and_a_handler(python):
    done = python("-c", EXIT, ZYXF_DEVICE=BACKEND)
    assert (done.stdout, done.stderr) == ("2\n", "")


# Its handler runs after zyxf's, and says of each thread whether Python could end it within zyxf.
WITNESS = """
import atexit, sys, threading, time, traceback

def report():
    for thread in threads:
        innermost = sys._current_frames().get(thread.ident)
        frames = [frame for frame, _ in traceback.walk_stack(innermost)] if innermost else []
        is_within = any(frame.f_globals["__name__"].startswith("zyxf") for frame in frames)
        print("busy" if is_within else "at rest")

def start(work):
    threads.append(threading.Thread(target=work, daemon=True))
    threads[-1].start()

threads = []
atexit.register(report)
import numpy as np, zyxf
from zyxf import lax
"""
FLATTENING = """
tree = [object()] * 100_000

def work():
    while True:
        zyxf.tree.leaves(tree)

start(work)
time.sleep(0.1)
"""
# Each thread but the first is past every check, and waits for the device's lock.
QUEUEING = """
device, x = zyxf.devices()[0], np.ones(3)
double, download = zyxf.jit(lambda x: 2 * x), device.download
device.download = lambda *arguments: time.sleep(0.2) or download(*arguments)
for result in [double(x) for _ in range(3)]:
    start(result.tolist)
time.sleep(0.05)
"""
# The device works for longer than zyxf waits for a thread that it is not keeping.
WAITING = """
spin = zyxf.jit(lambda count: lax.fori_loop(0, count, lambda _, x: lax.cos(x), 0.5))
count, seconds = 1000, 0
float(spin(count))
while seconds < 1.5:
    count, begun = 2 * count, time.monotonic()
    float(spin(count))
    seconds = time.monotonic() - begun
start(lambda: float(spin(2 * count)))
time.sleep(0.1)
"""
# The product keeps the loop on the host.
LOOPING = """
x = np.eye(512, dtype=np.float32)
power = zyxf.jit(lambda x, count: lax.while_loop(
    lambda state: state[0] != count, lambda state: (state[0] + 2, state[1] @ x), (0, x)
))
power.lower(x, 1).compile()
start(lambda: power(x, 1))
time.sleep(1)
"""
COUNTING = """
x = np.eye(512, dtype=np.float32)
power = zyxf.jit(lambda x: lax.fori_loop(0, 10**8, lambda _, y: y @ x, x))
power.lower(x).compile()
start(lambda: power(x))
time.sleep(1)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "count"),
    [
        pytest.param(FLATTENING, 1, id="flattening"),
        pytest.param(QUEUEING, 3, id="queueing", marks=needs_kernels),
        pytest.param(WAITING, 1, id="waiting", marks=needs_kernels),
        pytest.param(LOOPING, 1, id="looping", marks=needs_kernels),
        pytest.param(COUNTING, 1, id="counting", marks=needs_kernels),
    ],
)
def test_daemon_threads_are_at_rest_when_python_ends_them(python, script, count):
    done = python("-c", WITNESS + script, ZYXF_DEVICE=BACKEND)
    assert (done.stdout.splitlines(), done.stderr) == (["at rest"] * count, "")


STUCK = """
entered = threading.Event()
start(lambda: zyxf.jit(lambda: (entered.set(), threading.Event().wait()))())
entered.wait()
"""


@pytest.mark.slow
def test_a_thread_that_never_comes_back_does_not_prevent_the_exit(python):
    assert python("-c", WITNESS + STUCK, ZYXF_DEVICE=BACKEND).stdout == "busy\n"


# This handler runs after zyxf's. It needs the thread's end, and the device that the thread was holding.
JOINING = """
import atexit, threading, time

atexit.register(lambda: print(thread.join(), np.asarray(loss)))
import numpy as np, zyxf

loss, x = zyxf.jit(lambda x: x + 1)(np.arange(2)), np.eye(512, dtype=np.float32)
power = zyxf.jit(lambda x: zyxf.lax.while_loop(lambda y: y[0, 0] > 0, lambda y: y @ x, x))
power.lower(x).compile()
thread = threading.Thread(target=power, args=(x,), daemon=True)
thread.start()
time.sleep(1)
"""


@needs_kernels
@pytest.mark.slow
def test_a_stopped_thread_can_be_joined_and_gives_up_the_device(python):
    done = python("-c", JOINING, ZYXF_DEVICE=BACKEND)
    assert (done.stdout, done.stderr) == ("None [1 2]\n", "")


SENDING = """
import multiprocessing.queues, time
import numpy as np, zyxf

class Slow:
    def __reduce__(self):
        time.sleep(0.5)
        return int, ()

def receive(queue):
    print([int(queue.get(timeout=60)) for _ in range(3)])

context = multiprocessing.get_context("fork")
queue, increment = context.Queue(), zyxf.jit(lambda x: x + 1)
context.Process(target=receive, args=(queue,)).start()
for item in [Slow(), increment(0), increment(1)]:
    queue.put(item)
"""


@pytest.mark.slow
def test_arrays_on_a_multiprocessing_queue_are_still_sent(python):
    done = python("-W", "ignore::DeprecationWarning", "-c", SENDING, ZYXF_DEVICE=BACKEND)
    assert (done.stdout, done.stderr) == ("[0, 1, 2]\n", "")


OWN_THREAD = """
threading.Thread(target=zyxf.tree.map, args=(time.sleep, 600), name="zyxf-mpi", daemon=True).start()
time.sleep(0.1)
zyxf.runtime.process.daemons.stop_all(lambda: print("waited"))
"""


@pytest.mark.slow
@pytest.mark.parametrize(("name", "printed"), [("zyxf-mpi", ""), ("loader", "waited\n")])
def test_exit_waits_for_a_users_thread_but_not_for_zyxfs_own(python, name, printed):
    assert python("-c", WITNESS + OWN_THREAD.replace("zyxf-mpi", name)).stdout == printed


def test_only_the_exiting_thread_may_enter_optree_or_a_compiler(monkeypatch):
    pair = zyxf.tree.structure((1, 2))
    entries = [lambda: zyxf.tree.leaves((1, 2)), lambda: pair.unflatten([1, 2]), lifetime.compiling]
    for enter in [*entries, lambda: pair.flatten_up_to((1, 2))]:
        monkeypatch.setattr(daemons, "_exiting_thread", threading.get_ident())
        assert enter()
        monkeypatch.setattr(daemons, "_exiting_thread", -1)
        with pytest.raises(SystemExit, match="Python is exiting"):
            enter()


LATE_COMPILE = """
import atexit, zyxf

@atexit.register
def compile_late():
    from zyxf.runtime.cuda.nvrtc import compile_cubins

    sources = [f'extern "C" __global__ void late_{n}() {{}}' for n in range(2)]
    print([b"late_%d" % n in cubin for n, cubin in enumerate(compile_cubins(sources, "sm_90"))])
"""


@needs_nvrtc
@pytest.mark.slow
@pytest.mark.parametrize("first", ["", "from concurrent.futures import ThreadPoolExecutor"])
def test_units_compile_after_the_main_thread_has_ended(python, first):
    done = python("-c", first + LATE_COMPILE)
    assert (done.stdout, done.stderr) == ("[True, True]\n", "")


def test_a_compile_on_a_terminal_needs_no_new_thread(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    monkeypatch.setattr("zyxf.runtime.reporting.progress.has_terminal", lambda: True)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert_array_equal(zyxf.jit(lambda x: x + 1)(np.arange(3)), [1, 2, 3])


# This handler runs after zyxf's, and the loop is still running when the script ends.
LATE_READER = """
import atexit

atexit.register(lambda: print(f"{float(x):.3f}"))
import zyxf

x = zyxf.jit(lambda count: zyxf.lax.fori_loop(0, count, lambda _, x: zyxf.lax.cos(x), 0.5))(2 * 10**7)
"""


@pytest.mark.slow
@needs_kernels
def test_the_main_threads_loop_is_not_stopped_at_exit(python):
    assert python("-c", LATE_READER, ZYXF_DEVICE=BACKEND).stdout == "0.739\n"
