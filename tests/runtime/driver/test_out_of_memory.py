"""A device that is full raises MemoryError, and then works as before."""

import gc
import os
import re
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import zyxf
import zyxf.numpy as jnp
from zyxf.runtime.driver.pool import Block, Pool

X = np.arange(1024, dtype=np.float32)


@pytest.fixture
def device():
    if zyxf.devices()[0].backend == "numpy":
        pytest.skip("NumPy's memory is not pooled")
    return zyxf.devices()[0]


def sizes_in(error):
    return [int(number.replace(",", "")) for number in re.findall(r"\d{1,3}(?:,\d{3})+", str(error))]


def test_a_call_with_no_room_gives_the_sizes_and_spares_donated_arguments(device, monkeypatch):
    step = zyxf.jit(lambda x: (x + 1, jnp.tile(x, 300), jnp.tile(x, 500)), donate_argnums=0)
    x = step(zyxf.device_put(X))[0]
    gc.collect()
    device.release_memory()
    before, allocate, asked = device.pool.held_bytes, device.allocate, []

    def allocate_only_once(nbytes):
        asked.append(nbytes)
        if len(asked) > 1:
            raise device.out_of_memory(nbytes)
        return allocate(nbytes)

    with monkeypatch.context() as patch, pytest.raises(MemoryError) as caught:
        patch.setattr(device.pool, "_allocate", allocate_only_once)
        step(x)
    assert asked[1:] == [asked[1]] * 2
    assert sizes_in(caught.value) == [asked[1], before + asked[0], device.memory_bytes]
    # The error is still held, as a notebook holds the last one.
    device.release_memory()
    assert device.pool.held_bytes == before
    assert_array_equal(step(x)[0], X + 2)


@pytest.mark.slow
def test_filling_the_device(device):
    """The blocks are never written, so on a CPU they take only addresses."""
    if device.platform == "gpu" and "PYTEST_XDIST_WORKER" in os.environ:
        pytest.skip("it would starve the other workers")
    nbytes, buffers = min(device.memory_bytes // 16, device.target.largest_allocation), []
    with pytest.raises(MemoryError, match="has no room") as caught, device.active:
        for _ in range(device.memory_bytes // nbytes + 1):
            buffers.append(device.new_buffer(nbytes))
    asked, used, total = sizes_in(caught.value)
    assert asked >= nbytes and used >= len(buffers) * nbytes and total == device.memory_bytes
    buffers.clear()
    with device.active:
        # Of another size, so the idle blocks must go back to make room.
        buffers += [device.new_buffer(nbytes * 3 // 4) for _ in range(4)]
    buffers.clear()
    device.release_memory()
    assert_array_equal(zyxf.jit(lambda x: x + 1)(X), X + 1)


def test_a_block_that_is_lost_keeps_its_memory_until_queued_work_has_ended():
    alive_at_wait = []
    pool = Pool(lambda n: Block(n, None, np.empty(n)), lambda: alive_at_wait.append(memory() is not None), 0)
    memory = weakref.ref(pool.take(512).owner)
    pool.release()
    assert (alive_at_wait, memory(), pool.held_bytes) == ([True], None, 0)
