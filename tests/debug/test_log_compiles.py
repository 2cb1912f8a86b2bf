"""`log_compiles`."""

import functools

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp

X = np.ones(2, np.float32)


def test_log_compiles_says_what_changed(caplog, host):
    scale = zyxf.jit(lambda tree, by: tree["w"] * by, static_argnums=1)
    two, three = np.ones(2, np.float32), np.ones(3, np.float32)
    with zyxf.log_compiles():
        for arguments in [({"w": two}, 2), ({"w": two}, 2), ({"w": three}, 2), ({"w": three}, 2.0)]:
            scale(*arguments)
        with zyxf.enable_x64():
            scale({"w": two}, 2)
    scale({"w": two}, 5)
    assert [message.partition(": ")[2] for message in caplog.messages[::2]] == [
        "this is its first call.",
        "argument 'tree'['w'] was float32[2], and is now float32[3].",
        "static argument 'by' was 2, and is now 2.0.",
        "enable_x64 was False, and is now True.",
    ]
    assert all(message.startswith("Finished the compilation of jit(") for message in caplog.messages[1::2])


class Alike:
    def __repr__(self):
        return "Alike()"


def call(*args, **kwargs):
    return lambda function: function(*args, **kwargs)


def reasons(caplog):
    return [m.partition(": ")[2].removesuffix(".") for m in caplog.messages if not m.startswith("Finished")]


CHANGES = [
    (call(X), call(X[:1]), "argument 'x' was float32[2], and is now float32[1]"),
    (call(X), call(X.astype(np.int32)), "argument 'x' was float32[2], and is now int32[2]"),
    (call(X[0]), call(1.0), "argument 'x' was float32[], and is now weak float32[]"),
    (call(X, y=X), call(X, y=1), "argument 'y' was float32[2], and is now weak int32[]"),
    (call(X), call(X, y=X), "argument 'y' was not given, and is now float32[2]"),
    (call(X, X), call(X, y=X), "argument 'y' was passed by position, and is now passed by keyword"),
    (call(X, mode="a"), call(X, mode="b"), "static argument 'mode' was 'a', and is now 'b'"),
    (call(X, mode="a"), call(X), "static argument 'mode' was 'a', and is now not given"),
    (call(X, X, 1), call(X, X, True), "static argument 'mode' was 1, and is now True"),
    (
        call(X, mode=Alike()),
        call(X, mode=Alike()),
        "static argument 'mode' was Alike(), and is now Alike(), which is not equal to it",
    ),
    (
        call({"a": X, "b": [X]}),
        call({"a": X, "b": [X, X]}),
        "the structure of argument 'x'['b'] was [*], and is now [*, *]",
    ),
    (
        call([X, None], X),
        call([X, X], X[:1]),
        "the structure of argument 'x'[1] was None, and is now an array; "
        "argument 'y' was float32[2], and is now float32[1]",
    ),
]


@pytest.mark.parametrize(("first", "second", "reason"), CHANGES)
def test_each_kind_of_change_is_named(first, second, reason, caplog, host):
    jitted = zyxf.jit(lambda x, y=None, mode=None: 0, static_argnames="mode")
    first(jitted)
    with zyxf.log_compiles():
        second(jitted)
        second(jitted)
    assert reasons(caplog) == [reason]


def test_a_long_static_value_is_shown_where_it_differs(caplog, host):
    jitted = zyxf.jit(lambda sizes: 0, static_argnums=0)
    jitted((*range(100), "old"))
    with zyxf.log_compiles():
        jitted((*range(100), "new"))
    (reason,) = reasons(caplog)
    assert "99, 'old'), and is now ..." in reason and reason.endswith("99, 'new')")


def test_a_function_that_is_made_in_a_loop_is_named(caplog, host):
    def double(x):
        return 2 * x

    makers = [lambda: lambda x: x, lambda: functools.partial(double), lambda: zyxf.grad(double)]
    with zyxf.log_compiles():
        for make in makers:
            for _ in range(2):
                zyxf.jit(make())(1.0)
    assert reasons(caplog)[::2] == ["this is its first call"] * 3
    assert [reason.partition(",")[0] for reason in reasons(caplog)[1::2]] == [
        "it is a new function object"
    ] * 3


def test_functions_from_one_factory_are_told_apart(caplog, host):
    with zyxf.log_compiles():
        for function in (jnp.arcsinh, jnp.arctanh):
            zyxf.jit(functools.partial(function))(0.0)
    assert reasons(caplog) == ["this is its first call"] * 2


def test_a_compile_with_no_trace_is_explained(caplog, host):
    def double(x):
        return 2 * x

    zyxf.jit(double)(X)
    with zyxf.log_compiles():
        zyxf.jit(double, donate_argnums=0)(jnp.ones(2))
    assert reasons(caplog) == ["the set of donated arrays was [], and is now [0]"]


def test_a_change_of_device_is_named(caplog):
    device, numpy = zyxf.devices()[0], zyxf.devices("numpy")[0]
    if device is numpy:
        pytest.skip("It needs a second device.")
    double = zyxf.jit(lambda x: 2 * x)
    double(zyxf.device_put(X, numpy))
    with zyxf.log_compiles():
        double(zyxf.device_put(X, device))
    assert reasons(caplog) == [f"the device was {numpy}, and is now {device}"]


def test_no_tracing_allows_only_what_has_been_traced(host):
    double = zyxf.jit(lambda x: 2 * x)
    double(1.0)
    with zyxf.no_tracing():
        assert double(2.0) == 4 and zyxf.numpy.sort(zyxf.numpy.arange(7))[0] == 0
        with pytest.raises(RuntimeError, match=r"'no_tracing' is set: argument 'x' was weak float32"):
            double(1)
