import dataclasses
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import zyxf
from tests.devices import H100, gpu_shaped
from tests.lower.harness import graph_of
from zyxf.lower import pipeline
from zyxf.runtime.cache import store
from zyxf.runtime.cache.plans import cached_plan, plan_key

X = np.arange(6, dtype=np.float32)
KEPT = frozenset()


@pytest.fixture
def lowerings(tmp_path):
    """An empty cache, and a record of the calls to `lower`."""
    with (
        zyxf.config.override("cache_dir", tmp_path),
        mock.patch.object(pipeline, "lower", wraps=pipeline.lower) as lower,
    ):
        yield lower


def test_a_function_that_is_traced_again_is_not_lowered_again(lowerings):
    for factor in (2, 3, 2, 3):
        scaled = zyxf.jit(lambda x, factor=factor: x.cumsum() * factor, device=gpu_shaped())
        np.testing.assert_array_equal(scaled(X), X.cumsum() * factor)
    assert lowerings.call_count == 2


def test_targets_and_donations_have_their_own_plans(lowerings):
    graph = graph_of(lambda x: x + 1, X)
    settings = [(H100, KEPT), (H100, frozenset([0])), (dataclasses.replace(H100, max_group_size=64), KEPT)]
    plans = [cached_plan(graph, *setting) for setting in settings * 2]
    assert plans[:3] == plans[3:] and len(set(plans)) == lowerings.call_count == 3


def test_each_callback_is_its_own(lowerings, tmp_path):
    for host in (np.negative, np.square):
        calling = zyxf.jit(lambda x, host=host: zyxf.pure_callback(host, x, x), device=gpu_shaped())
        np.testing.assert_array_equal(calling(X), host(X))
    assert not list(tmp_path.glob("*.plan"))


@pytest.mark.parametrize("damage", ["cut", "another version", "not JSON"])
def test_a_damaged_plan_is_replaced(lowerings, tmp_path, damage):
    graph = graph_of(lambda x: x + 1, X)
    plan, key = cached_plan(graph, H100, KEPT), plan_key(graph, H100, KEPT)
    (path,) = tmp_path.iterdir()
    if damage == "cut":
        path.write_bytes(path.read_bytes()[:-1])
    else:
        other = store.load(key, store.PLAN).replace(b'"version":1', b'"version":0')
        store.save(key, other if damage == "another version" else b"\xff", store.PLAN)
    assert [cached_plan(graph, H100, KEPT) for _ in range(2)] == [plan, plan]
    assert lowerings.call_count == 2


def test_version_1_still_decodes():
    entry = Path(__file__).with_name("plan_entry_version_1.plan").read_bytes()
    sample = Path(__file__).parents[2] / "lower" / "plan" / "plan_version_1.json"
    assert store.decode(entry, store.PLAN) == sample.read_bytes()
    assert store.decode(entry, store.PROGRAM) is None


LOWER = """
import hashlib, sys, zyxf
from zyxf.lower.target import Target
from zyxf.runtime.cache.plans import cached_plan

for path in sys.argv[1:]:
    with open(path, "a") as file:
        file.write("\\n")
loss = lambda w, x: zyxf.nn.softmax(zyxf.nn.relu(x @ w)).sort()[:, 0].sum()
graph = zyxf.jit(zyxf.grad(loss)).trace(*[zyxf.ShapeDtypeStruct((64, 64), "float32")] * 2).closed.graph
plan = cached_plan(graph, Target("cuda", True, 8, 1024, 49152, 4096, 2**32), frozenset())
print("lowered" if "jinja2" in sys.modules else "loaded", hashlib.sha256(repr(plan).encode()).hexdigest())
"""


@pytest.mark.slow
def test_processes_agree_on_plans_and_share_them(python, tmp_path):
    runs = [
        python("-c", LOWER, ZYXF_CACHE_DIR=tmp_path / folder, PYTHONHASHSEED=seed).stdout.split()
        for seed, folder in enumerate("aab")
    ]
    assert [how for how, _ in runs] == ["lowered", "loaded", "lowered"]
    assert len({digest for _, digest in runs}) == 1


@pytest.mark.slow
def test_an_edit_to_the_compiler_is_never_served_an_old_plan(python, tmp_path):
    root, copy = Path(zyxf.__file__).parents[1], tmp_path / "copy"
    for folder in ("zyxf", "templates"):
        if (root / folder).is_dir():
            shutil.copytree(root / folder, copy / folder)
    script, template = copy / "script.py", next(copy.rglob("elementwise.j2"))
    script.write_text(LOWER)

    def run(*edited_while_running):
        done = python(script, *edited_while_running, ZYXF_CACHE_DIR=tmp_path / "cache")
        return done.stdout.split()[0], len(list(tmp_path.glob("cache/*.plan")))

    assert run() == ("lowered", 1)
    assert run(copy / "zyxf" / "graph" / "dims.py") == ("lowered", 1)
    assert run() == ("lowered", 2)
    template.write_text(template.read_text() + "\n")
    assert run() == ("lowered", 3)
    assert run() == ("loaded", 3)
