import tempfile
from pathlib import Path

import jax
import orbax.checkpoint as ocp

from benchmarks.libraries.job import Job, Scale, normal


def prepare(scale: Scale) -> Job:
    count, side = scale((2, 8), (16, 1024), (16, 2048))
    weights = {f"layer_{index}": normal(side, side, seed=index) for index in range(count)}
    shapes = jax.tree.map(ocp.utils.to_shape_dtype_struct, weights)
    checkpointer = ocp.StandardCheckpointer()

    def run() -> dict:
        with tempfile.TemporaryDirectory() as folder:
            checkpointer.save(Path(folder, "step"), weights)
            checkpointer.wait_until_finished()
            return {"restored": checkpointer.restore(Path(folder, "step"), shapes)}

    return Job(f"Saving and restoring {count} arrays of {side}x{side}", run, tolerance=0)
