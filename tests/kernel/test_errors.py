"""A kernel that cannot be right is refused as it is built, with its name and the line."""

import numpy as np
import pytest

import zyxf
from tests.devices import H100, SMALL_GPU
from tests.kernel.programs import Like, first, rms_norm
from tests.lower.harness import plan_of
from zyxf import kernel

X = Like((4, 32), np.float32)


def build(body, x=X, **options):
    @kernel.define(**{"results": first, "groups": 4, "group_size": 32, **options})
    def faulty(k, x, y):
        body(k, x, y)
        y.store((k.group, k.item), 0)

    return zyxf.eval_shape(faulty, x)


def under(condition, action):
    def body(k, x, y):
        with k.when(condition(k, x)):
            action(k, x)

    return body


def in_loop(bounds, action):
    def body(k, x, y):
        for i in k.range(*bounds(k, x)):
            action(k, x, i)

    return body


def escapes(k, x, y):
    for i in k.range(4):
        last = x[i, 0]
    y[0, 0] = last


def carries_a_name(k, x, y):
    previous = 0
    for i in k.range(4):
        y[i, 0] = previous
        previous = x[i, 0]


def chooses_in_python(k, x, y):
    scale = 1
    with k.when(k.item > 3):
        scale = 2
    y[0, k.item] = scale


def reuses_names(k, x, y):
    for row in range(2):
        with k.when(k.item == row):
            for j in range(2):
                value = x[row, j]
                y[row, j] = value
    for i in k.range(2):
        value = sum(x[i, j] for j in range(3))
        for j in range(4):
            y[i, j] = value


def counts_in_python(k, x, y):
    n, column = k.variable(4), 0
    with k.loop_while(lambda: n > 0):
        n -= 1
        column += 1


def returns_early(k, x, y):
    with k.when(k.item > 3):
        y[0, k.item] = 1
        return


def breaks(k, x, y):
    steps = k.range(4)
    next(steps)


def diverges_later(k, x, y):
    limit, step = k.variable(4), k.variable(0)
    with k.loop_while(lambda: step < limit):
        k.barrier()
        step += 1
        with k.when(k.item == 0):
            limit -= 1


def product(left, right, shape=(16, 8), **options):
    def body(k, x, y):
        tile = k.local((32, 32), np.float16)
        k.mma(k.accumulator(shape), left(k, tile), right(k, tile), **options)

    return body


def corner(k, tile):
    return tile[:16, :16]


def column(k, tile):
    return tile[:16, :8]


REFUSED = {
    "axis 1 of x has size 32, but its index is 32 when k.item is 31": lambda k, x, y: x[0, k.item + 1],
    "axis 0 of x has size 4, but its index is -1\\.": lambda k, x, y: x[-1, 0],
    "axis 0 of y .* is 4 when k.group is 2": lambda k, x, y: y.__setitem__((k.group * 2, 0), 1),
    "is 32 when k.item is 29": lambda k, x, y: x[0, k.item : k.item + 4],
    "is 4 when k.item is 4": under(lambda k, x: k.item <= 4, lambda k, x: x[k.item, 0]),
    "is 4 when step is 4": in_loop(lambda k, x: [5], lambda k, x, i: x[i % 7, 0]),
    "is from 32 to 63": under(lambda k, x: x[0, 0] > 0, lambda k, x: x[0, k.item + 32]),
    "axis 0 of a local array has size 16": lambda k, x, y: k.local(16)[k.item],
    "k.barrier must be reached by every": under(lambda k, x: k.item < 16, lambda k, x: k.barrier()),
    "k.group_sum must be": under(lambda k, x: x[0, k.item] > 0, lambda k, x: k.group_sum(1)),
    "k.group_max must be": in_loop(lambda k, x: [k.item, 40, 32], lambda k, x, i: k.group_max(i)),
    "k.barrier must be": diverges_later,
    "outside the loop.*k.variable": escapes,
    "assigns to scale": chooses_in_python,
    "assigns to previous": carries_a_name,
    "assigns to column": counts_in_python,
    "the return at line": returns_early,
    "left by break or return": breaks,
    "truth of a value.*k.when": lambda k, x, y: max(x[0, 0], 0),
    "Use k.range for range": lambda k, x, y: range(k.item),
    "x is an argument, which is read-only": lambda k, x, y: x.store((0, 0), 1),
    "has shape \\(4, 32\\), but got 1 indices": lambda k, x, y: x[0],
    "an index must be an integer, but is float32": lambda k, x, y: x[0, k.item / 2],
    "a condition must be a bool": lambda k, x, y: k.when(k.item),
    "a float is put in a variable, which is int32": lambda k, x, y: k.variable(0).set(x[0, 0]),
    "vectors of 2 and 4 lanes": lambda k, x, y: x[0, :2] + x[0, :4],
    "a vector of 2 is put in shape \\(\\)": lambda k, x, y: y.__setitem__((0, 0), x[0, :2]),
    "a slice needs a fixed length": lambda k, x, y: x[0, : k.item],
    "a slice takes no step": lambda k, x, y: x[0, ::2],
    "but got ndarray. Pass an array": lambda k, x, y: x[0, 0] * np.ones(3),
    "300 does not fit in uint8": lambda k, x, y: k.item.astype(np.uint8) + 300,
    "and is not defined on float32": lambda k, x, y: x[0, 0] & 1,
    "step must be a positive": lambda k, x, y: k.range(4, 0, -1),
    "never changes": lambda k, x, y: k.loop_while(lambda: k.item < 4).__enter__(),
    "8,192 bytes of registers": lambda k, x, y: k.registers(2048),
    "cannot hold an accumulator of shape \\(8, 8\\)": product(corner, column, (8, 8)),
    "cannot add float16\\(16, 16\\) @ float16\\(16, 16\\)": product(corner, corner),
    "that 16 divides, but got 8": product(column, lambda k, tile: tile[:8, :8]),
    "depends on k.item": product(corner, lambda k, tile: tile[:16, k.item % 2 : k.item % 2 + 8]),
    "tf32=True is for float32": product(corner, column, tf32=True),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_faulty_kernel_is_refused(message):
    with pytest.raises(
        kernel.InvalidKernel, match=f"In the kernel 'faulty' at .*test_errors.py:\\d+: .*{message}"
    ):
        build(REFUSED[message])


def test_what_may_be_right_is_accepted():
    for body in (
        reuses_names,
        under(lambda k, x: k.item < 4, lambda k, x: x[k.item, 0]),
        under(lambda k, x: k.item * k.item < 16, lambda k, x: x[k.item, 0]),
        under(lambda k, x: False, lambda k, x: x[9, 0]),
        under(lambda k, x: (k.group_sum(x[0, k.item]) > 0) & (k.group > 1), lambda k, x: k.barrier()),
        in_loop(lambda k, x: [k.item, 64, 32], lambda k, x, i: k.barrier()),
        lambda k, x, y: x[k.item % 2 * 2 + k.item // 16, k.item - k.item % 4 + 3],
    ):
        assert build(body).shape == (4, 32)


def test_an_overrun_is_proved_at_symbolic_sizes():
    @kernel.define(results=first, groups=lambda x: x.size, group_size=1)
    def shifted(k, x, y):
        y[k.group] = x[k.group + 1]

    with pytest.raises(kernel.InvalidKernel, match="has size n, but its index is n when"):
        zyxf.jit(shifted, dynamic_axes=({0: "n"},))(np.ones(3, np.float32))


def test_bad_declarations_and_calls():
    x, nothing = np.ones((4, 32), np.float32), lambda k, x, y: None
    for error, message, call in (
        (TypeError, "no static parameter 'epsilon'", lambda: rms_norm(x, x[0], epsilon=1)),
        (TypeError, "'eps' .* must be hashable", lambda: rms_norm(x, x[0], eps=x)),
        (TypeError, "got 1 arguments, but its group_size", lambda: rms_norm(x)),
        (TypeError, "Argument 1 .* is list", lambda: rms_norm(x, [1])),
        (TypeError, "Argument 0 .* is complex64", lambda: rms_norm(x * 1j, x[0])),
        (TypeError, "1 arguments and 2 results", lambda: build(nothing, results=(X, X))),
        (TypeError, "needs a shape and a dtype", lambda: build(nothing, results={"y": X})),
        (ValueError, "needs enable_x64", lambda: build(nothing, results=np.ones((4, 32)))),
        (ValueError, "groups of 'faulty'", lambda: build(nothing, groups=1.5)),
        (ValueError, "group_size of 'faulty'", lambda: build(nothing, group_size=0)),
        (
            TypeError,
            "must take a builder",
            lambda: kernel.define(results=X, groups=1)(lambda k, *arrays: None),
        ),
        (kernel.InvalidKernel, "nothing is stored", lambda: kernel.define(results=X, groups=1)(nothing)(x)),
    ):
        with pytest.raises(error, match=message):
            call()


def test_a_devices_limits_are_named():
    @kernel.define(results=first, groups=1)
    def greedy(k, x, y):
        y[0] = k.local(2**14)[0]

    x = np.ones((4, 32), np.float32)
    with pytest.raises(zyxf.errors.DeviceError, match="'greedy' has 65,536 bytes of local memory, but"):
        plan_of(greedy, x[0], target=H100)
    with pytest.raises(zyxf.errors.DeviceError, match="'rms_norm' has 512 work-items in a group, but"):
        plan_of(lambda x: rms_norm(x, x[0], items=512), x, target=SMALL_GPU)
