"""A distributed program with no launcher, and what is refused."""

import os
import sys
import types

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.support import assert_close, sample
from zyxf import distributed, lax
from zyxf.errors import DeviceError
from zyxf.runtime.mpi import joining
from zyxf.runtime.process import world

X = sample((6, 4))


@pytest.fixture
def joined():
    distributed.initialize("r")
    yield
    distributed.shutdown()


def step(w, batch):
    gradient = zyxf.grad(lambda w: jnp.tanh(distributed.shard(batch) @ w).mean())(w)
    return w - lax.pmean(gradient, "r")


def test_a_step_runs_alone_and_can_be_tried_on_several_lanes(joined):
    assert distributed.is_initialized() and (zyxf.process_index(), zyxf.process_count()) == (0, 1)
    distributed.barrier()
    w = distributed.broadcast(X[0])
    expected = w - zyxf.grad(lambda w: jnp.tanh(X @ w).mean())(w)
    assert_close(step(w, X), expected)
    assert_close(zyxf.jit(step)(w, X), expected)
    assert_close(zyxf.vmap(step, None, None, "r", axis_size=3)(w, X), expected)


def test_each_collective_of_one_rank_gives_its_own_array(joined):
    def program(x):
        gathered = lax.all_gather(x, "r")
        return lax.pmax(x, "r"), gathered[0], lax.psum_scatter(gathered, "r"), x + lax.axis_index("r")

    for result in (*program(X), *zyxf.jit(program)(X)):
        assert_close(result, X, 0)


def test_shutdown_unbinds_the_axis(joined, host):
    total = zyxf.jit(lambda x: lax.psum(x, "r"))
    total(X)
    distributed.shutdown()
    with pytest.raises(NameError, match=r"unbound axis name: r.*distributed\.initialize"):
        total(X)
    with pytest.raises(RuntimeError, match=r"Call zyxf\.distributed\.initialize before shard"):
        distributed.shard(X)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (distributed.initialize, RuntimeError, "called already, for the axis 'r'"),
        (lambda: distributed.broadcast(X, root=1), ValueError, "from 0 to 0"),
        (lambda: distributed.broadcast({"name": "text"}), TypeError, r"tree\['name'\] is 'text'"),
        (lambda: zyxf.jit(distributed.broadcast)(X), TypeError, "traced"),
        (lambda: distributed.shard([X, 3]), ValueError, r"batch\[1\] is int"),
        (lambda: distributed.shard(X, axis=2), ValueError, r"has shape \(6, 4\)"),
        (
            lambda: zyxf.vmap(distributed.shard, None, 0, "r", 4)(X),
            ValueError,
            "4 ranks cannot share equally",
        ),
    ],
)
def test_bad_calls(call, error, message, joined):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"axis_name": "10.0.0.1:1234"}, NotImplementedError, "no coordinator_address.*mpiexec"),
        ({"coordinator_address": "head"}, NotImplementedError, "no coordinator_address"),
        ({"local_device_ids": [0]}, NotImplementedError, "ZYXF_DEVICE"),
        ({"num_processes": 2}, ValueError, "num_processes is 2, but the launcher made it 1"),
        ({"axis_name": ("a", "b")}, TypeError, "one hashable name"),
    ],
)
def test_bad_ways_to_join(arguments, error, message):
    with pytest.raises(error, match=message):
        distributed.initialize(**arguments)
    assert not distributed.is_initialized()


def test_a_launched_process_never_runs_alone_by_mistake(monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "4")
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    with pytest.raises(DeviceError, match=r"mpi4py cannot be loaded.*\[mpi\]"):
        distributed.initialize()
    alone = types.SimpleNamespace(COMM_WORLD=types.SimpleNamespace(size=1), get_vendor=lambda: ("MPICH", 5))
    monkeypatch.setitem(sys.modules, "mpi4py", types.SimpleNamespace(MPI=alone))
    with pytest.raises(DeviceError, match=r"started 4 processes, but MPI sees only this one.*MPICH"):
        distributed.initialize()


@pytest.mark.parametrize(
    ("named", "local_rank", "chosen"), [(None, 1, "cuda:1"), ("cuda", 2, "cuda:0"), ("cuda:0", 1, "cuda:0")]
)
def test_a_rank_gets_a_gpu_by_its_rank_on_the_host(named, local_rank, chosen, monkeypatch):
    class Gpu(str):
        platform, backend = "gpu", "cuda"

    gpus, options = [Gpu("cuda:0"), Gpu("cuda:1")], {"device": named}
    monkeypatch.setattr(
        joining, "discovery", types.SimpleNamespace(default_device=lambda: gpus[0], devices=lambda _: gpus)
    )
    monkeypatch.setattr(
        joining, "config", types.SimpleNamespace(read=options.get, update=options.__setitem__)
    )
    joining._choose_device(local_rank)
    assert options["device"] == chosen


@pytest.mark.parametrize(("others", "threads"), [([{0, 1, 2, 3}], "2"), ([{4, 5}], "4"), ([{0}] * 7, "1")])
def test_ranks_that_share_cores_share_their_threads(others, threads, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1, 2, 3}, raising=False)
    joining._share_cores(types.SimpleNamespace(allgather=lambda own: [own, *others]))
    assert os.environ["POCL_MAX_PTHREAD_COUNT"] == threads


def test_a_program_with_collectives_is_not_saved(monkeypatch, tmp_path):
    if zyxf.devices()[0].backend == "numpy":
        pytest.skip("NumPy has no kernels")
    monkeypatch.setattr(world, "current", world.World("r", 0, 2, None))
    with pytest.raises(ValueError, match="collectives across processes"):
        zyxf.jit(lambda x: lax.psum(x, "r")).lower(np.float32(1)).compile().save(tmp_path / "sum.zyxf")
