import dataclasses
import functools
import sys
from pathlib import Path

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import CPU, H100
from tests.lower.harness import plan_of
from zyxf import lax
from zyxf.graph import dims
from zyxf.lower.plan import serialise
from zyxf.lower.plan.serialise import plan_from_json, plan_to_json
from zyxf.lower.plan.steps import (
    Branch,
    CallHost,
    Copy,
    HostArray,
    Kernel,
    Launch,
    Nested,
    Plan,
    Region,
    Repeat,
    RepeatWhile,
    Slot,
    walk_steps,
)

SAMPLE = Path(__file__).with_name("plan_version_1.json")


def sample_plan():
    n = dims.named("n", 48)
    kernel = Kernel("twice", ("// prelude\n",), 'extern "C" void twice() {}\n', 128, 2, 2, 1024)
    launch = Launch(kernel, (0, 1), ("n", 7), dims.ceil_div(n, 128), "an output")
    copy = Copy(Region(1, 4 * dims.named("step"), 4), Region(2, 0, dims.maximum(n, 9)))
    steps = (
        launch,
        Repeat((1, 2), ((copy, launch),), "step", n - 1),
        RepeatWhile((1, 2), ((launch,), (copy,)), Region(2, 0, 1)),
        Branch((1, 2), ((), (copy,)), Region(2, 4, 4)),
    )
    slots = Slot("input", 0, 0, 4 * n), Slot("result", 0, 0, 4 * n), Slot("arena", 0, 512, 2**40 + 1)
    return Plan(steps, slots, (4 * n,), (4 * n,), (2**41,), (1,))


def test_version_1_still_decodes():
    read = plan_from_json(SAMPLE.read_text())
    # Named tuples equal plain ones, and sizes compare without what is typical of them.
    assert read == sample_plan() and repr(read) == repr(sample_plan())
    assert dims.estimate(read.inputs[0]) == 4 * 48


def looping(x):
    x = lax.scan(lambda carry, _: (carry @ carry.T @ carry, None), x, length=3)[0]
    grow = functools.partial(lax.while_loop, lambda x: x.sum() < 9, lambda x: x @ x.T @ x)
    return lax.cond(x.sum() > 0, lambda: jnp.sort(x, axis=0), lambda: grow(x))


@pytest.mark.parametrize("target", [H100, CPU], ids=["cuda", "cpu"])
@pytest.mark.parametrize("rows", [200, dims.named("n")], ids=str)
def test_a_plan_comes_back_equal(target, rows):
    written = plan_of(looping, zyxf.ShapeDtypeStruct((rows, 64), np.float32), target=target, donated=[0])
    assert {Repeat, RepeatWhile, Branch} <= set(map(type, walk_steps(written.steps)))
    assert plan_from_json(plan_to_json(written)) == written


def test_every_record_of_a_plan_is_written_unless_it_serves_python():
    classes = [item for item in vars(sys.modules[Plan.__module__]).values() if isinstance(item, type)]
    records = {item for item in classes if dataclasses.is_dataclass(item) or issubclass(item, tuple)}
    assert records - set(serialise._RECORDS) == {CallHost, HostArray, Nested}


def test_a_plan_that_calls_python_is_refused():
    with pytest.raises(TypeError, match="CallHost"):
        plan_to_json(plan_of(lambda x: zyxf.pure_callback(np.sin, x, x), np.ones(3, np.float32)))


DAMAGE = {
    "cut": lambda text: text[:-9],
    "an array": lambda text: "[]",
    "no plan": lambda text: '{"version":1,"kernels":[],"plan":3}',
    "another version": lambda text: text.replace('"version":1', '"version":2'),
    "an unknown class": lambda text: text.replace('"Region"', '"Popen"'),
    "an unknown field": lambda text: text.replace('"reason"', '"cause"'),
    "a missing kernel": lambda text: text.replace('"kernel":0', '"kernel":-1'),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_other_text_is_refused(damage):
    with pytest.raises(ValueError):
        plan_from_json(damage(plan_to_json(sample_plan())))
