"""Two ranks send more bytes than a 32-bit count can say. Each needs about 7 GB."""

import numpy as np

import zyxf
from zyxf import distributed, lax

distributed.initialize(axis_name="r")
RANK, COUNT = zyxf.process_index(), 2**29 + 6
MARKS = [0, 2**28 - 1, 2**28, 2**28 + 3, 2**29, COUNT - 1]


def own():
    x = np.zeros(COUNT, np.int32)
    x[MARKS] = RANK + 1
    return x


def marked(array):
    flat = np.asarray(array).reshape(-1)
    return {int(at): int(flat[at]) for at in np.flatnonzero(flat)}


assert marked(distributed.broadcast(own(), root=1)) == dict.fromkeys(MARKS, 2)
assert marked(lax.psum(zyxf.numpy.asarray(own()), "r")) == dict.fromkeys(MARKS, 3)
half = COUNT // 2
share = {mark - RANK * half: 3 for mark in MARKS if mark // half == RANK}
assert marked(lax.psum_scatter(zyxf.numpy.asarray(own()), "r", tiled=True)) == share
gathered = {rank * COUNT + mark: rank + 1 for rank in range(2) for mark in MARKS}
assert marked(lax.all_gather(zyxf.numpy.asarray(own()), "r")) == gathered
print(f"rank {RANK} has them all", flush=True)
