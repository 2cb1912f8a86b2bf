"""Each rank has a cache of its own, as on its own host, and yet all get rank 0's picks."""

import sys

import numpy as np

import zyxf
from zyxf.tuning import tuner
from zyxf.tuning.records import Tuning

zyxf.distributed.initialize()
rank = zyxf.process_index()
zyxf.config.update("cache_dir", f"{sys.argv[1]}/{rank}")
real = tuner.tune
tuner.tune = lambda *arguments: Tuning(real(*arguments).picks, candidates=100 + rank)
zyxf.config.update("autotune_seconds", 1)
x = np.ones((300, 256), np.float32)
compiled = zyxf.jit(lambda x: zyxf.lax.psum(zyxf.numpy.tanh(x), "ranks"), autotune=True).lower(x).compile()
np.testing.assert_allclose(compiled(x), 2 * np.tanh(x), 1e-6)
print(f"candidates: {compiled.tuning.candidates}", flush=True)
