"""A mesh of two processes, with two devices each."""

import sys
from pathlib import Path

import numpy as np
import pytest

import zyxf
from tests.parallel import transformer
from tests.parallel.meshes import assert_close, mesh_of
from zyxf import P, lax
from zyxf.compat import multihost_utils
from zyxf.experimental import mesh_utils

zyxf.distributed.initialize()
RANK, FOLDER = zyxf.process_index(), Path(sys.argv[1])
X = np.arange(48, dtype=np.float32).reshape(8, 6)
whole = multihost_utils.process_allgather
assert [device.process_index for device in zyxf.devices()] == [0, 0, 1, 1]
assert zyxf.local_devices() == zyxf.devices()[2 * RANK : 2 * RANK + 2]
hybrid = mesh_utils.create_hybrid_device_mesh((2, 1), (1, 2))
assert [[device.process_index for device in row] for row in hybrid] == [[0, 1], [0, 1]]

mesh = mesh_of(zyxf.devices(), a=2, b=2)
# The step would take long to compile.
if zyxf.devices()[0].backend == "numpy":
    for way in ({"data": ("a", "b")}, {"data": "a", "fsdp": "a", "model": "b"}, {"data": "b", "model": "a"}):
        results = zyxf.jit(transformer.step)(*transformer.placed(mesh, **way))
        assert_close(whole(results), transformer.on_one_device())


def exchanges(x):
    ring = [(n, (n + 1) % 4) for n in range(3)]
    both = ("a", "b")
    moved = (
        lax.ppermute(x, both, ring),
        lax.all_to_all(x, "a", 1, 1, tiled=True),
        lax.all_gather(x, "a").sum(0),
    )
    return (
        *moved,
        lax.psum(x[:, :5], both),
        lax.psum_scatter(x, "a", scatter_dimension=1, tiled=True),
        lax.pmax(x, "b"),
    )


with zyxf.set_mesh(mesh):
    rows = P(("a", "b"))
    x = zyxf.make_array_from_process_local_data(rows, X[4 * RANK : 4 * RANK + 4])
    assert x.shape == X.shape and not x.is_fully_addressable and len(x.addressable_shards) == 2
    assert "shape=(8, 6)" in str(x) and float(x.sum()) == X.sum()
    assert (
        multihost_utils.global_array_to_host_local_array(x, mesh, rows).tolist() == X[4 * RANK :][:4].tolist()
    )
    with pytest.raises(RuntimeError, match="Other processes hold parts"):
        np.asarray(x)
    found = whole(zyxf.jit(zyxf.shard_map(exchanges, in_specs=rows, out_specs=rows))(x))
with zyxf.default_device("numpy"):
    expected = zyxf.vmap(zyxf.vmap(exchanges, axis_name="b"), axis_name="a")(X.reshape(2, 2, 2, 6))
    assert_close(found, tuple(y.reshape(8, -1) for y in expected))

spread = zyxf.pmap(
    lambda x, n: (x - lax.pmean(x, "i"), lax.psum(n, "i")), "i", in_axes=(0, None), out_axes=(0, None)
)
for own in (X[2 * RANK :][:2], X[2 * RANK :][:1]):
    mean = X[:4].mean(0) if len(own) == 2 else X[:4:2].mean(0)
    assert zyxf.tree.map(lambda y: y.tolist(), spread(own, 5)) == ((own - mean).tolist(), 10 * len(own))

with zyxf.set_mesh(mesh):
    values = {"columns": X.reshape(2, 4, 6) * 1j, "keys": zyxf.random.split(zyxf.random.key(0), 4), "all": X}
    state = zyxf.device_put(values, {"columns": P(None, "b", "a"), "keys": P("a"), "all": P()}) | {"step": 7}
path = FOLDER / "state.safetensors"
zyxf.io.save(path, state)
zyxf.io.save(FOLDER / f"{RANK}.safetensors", values | {"step": 7})
assert path.read_bytes() == (FOLDER / f"{RANK}.safetensors").read_bytes()
assert whole(zyxf.io.load(path, like=state)["columns"]).tolist() == values["columns"].tolist()
with pytest.raises(OSError, match="No such file" if RANK else "Another process has failed"):
    zyxf.io.save(FOLDER / ("unshared" * RANK) / path.name, {"x": x})
zyxf.distributed.barrier()
assert zyxf.io.load(path)["step"] == 7 and not list(FOLDER.glob(".*"))

with pytest.raises(zyxf.errors.CollectiveError, match="different collectives"):
    x.sum() if RANK else x.max()
print(f"Rank {RANK} is part of the mesh")
if RANK == 0:
    with pytest.raises(zyxf.errors.CollectiveError, match="A rank has ended"):
        x.sum()
