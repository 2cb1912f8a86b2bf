import weakref

import numpy as np
import pytest

from zyxf.runtime.driver.pool import Block, Pool, size_class


class Memory:
    """A device of `capacity` bytes. A block counts as used for as long as anything refers to it."""

    def __init__(self, capacity, idle_limit=2**30):
        self.capacity = capacity
        self.owners = []
        self.used_at_each_wait = []
        self.pool = Pool(self.allocate, lambda: self.used_at_each_wait.append(self.used), idle_limit)

    @property
    def used(self):
        return sum(owner().nbytes for owner in self.owners if owner() is not None)

    def allocate(self, nbytes):
        if self.used + nbytes > self.capacity:
            raise MemoryError(f"no room for {nbytes}")
        owner = np.empty(nbytes, np.uint8)
        self.owners.append(weakref.ref(owner))
        return Block(nbytes, None, owner)


def test_size_classes_waste_little():
    sizes = [*range(0, 20_000, 7), *(2**power + step for power in range(9, 40) for step in (-1, 0, 1))]
    for nbytes in sizes:
        rounded = size_class(nbytes)
        assert 0 <= rounded - nbytes <= min(max(nbytes // 8, 512), 2**26)
        assert rounded > 0 and rounded % 512 == 0
        assert size_class(rounded) == rounded


def test_similar_sizes_share_a_class():
    assert len({size_class(nbytes) for nbytes in range(2**20 + 1, 2**21, 1000)}) == 8


def test_a_block_is_reused_only_once_it_is_given_back_and_only_for_its_size():
    pool = Memory(2**20).pool
    first, second = pool.take(1024), pool.take(1024)
    assert first is not second
    pool.give(first)
    assert pool.idle_bytes == 1024
    assert pool.take(512) is not first
    assert pool.take(1024) is first
    assert pool.idle_bytes == 0


def test_release_waits_for_queued_work_before_it_frees():
    memory = Memory(2**20)
    kept = memory.pool.take(512)
    memory.pool.give(memory.pool.take(1024))
    memory.pool.release()
    assert memory.used_at_each_wait == [1536]
    assert (memory.used, memory.pool.idle_bytes) == (kept.nbytes, 0)


def test_a_full_device_frees_idle_blocks_and_tries_again():
    memory = Memory(4096)
    memory.pool.give(memory.pool.take(3072))
    block = memory.pool.take(2048)
    assert memory.used == block.nbytes == 2048
    with pytest.raises(MemoryError, match="no room for 2560"):
        memory.pool.take(2560)


def test_a_full_device_frees_blocks_that_only_garbage_holds():
    memory = Memory(4096)
    cycle = [memory.pool.take(3072)]
    cycle.append(cycle)
    del cycle
    assert memory.pool.take(2048).nbytes == 2048


def test_idle_memory_beyond_the_limit_is_freed_before_more_is_taken():
    memory = Memory(2**20, idle_limit=2048)
    for nbytes in (1024, 1536):
        memory.pool.give(memory.pool.take(nbytes))
    assert memory.used == 2560
    block = memory.pool.take(512)
    assert memory.used == block.nbytes
