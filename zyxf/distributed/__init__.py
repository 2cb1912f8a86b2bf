"""Runs one program in several processes, on MPI. Collectives such as `lax.pmean` then reach across them."""

from zyxf.distributed.job import initialize, is_initialized, shutdown
from zyxf.distributed.sharing import barrier, broadcast, shard

__all__ = ["barrier", "broadcast", "initialize", "is_initialized", "shard", "shutdown"]
