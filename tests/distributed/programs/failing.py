"""Rank 1 fails in the way that the argument names, while rank 0 waits for it or has other work."""

import os
import signal
import sys
import time

import zyxf

way = sys.argv[1]
if way == "raises before it joins" and os.environ.get("PMI_RANK", os.environ.get("PMIX_RANK")) == "1":
    raise KeyError("a fault of rank 1")
zyxf.distributed.initialize()
if zyxf.process_index() == 1:
    if way == "is killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if way == "exits":
        sys.exit("rank 1 found no data")
    try:
        raise KeyError("a fault of rank 1")
    finally:
        zyxf.distributed.shutdown()
if way == "raises while others work":
    time.sleep(3600)
zyxf.lax.psum(zyxf.numpy.ones(3), "ranks")
print("the collective ended")
