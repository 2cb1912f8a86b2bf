"""A breakpoint shows the contents of traced variables, at every call."""

import io

import pytest

import zyxf
import zyxf.numpy as jnp


def stopping(commands):
    answers = io.StringIO()
    return {"stdin": io.StringIO(commands), "stdout": answers, "num_frames": 2}, answers


def test_it_shows_this_frame_and_its_callers():
    options, answers = stopping(
        "p float(y['a'])\nmissing\nu\npp float(hidden)\nl\nw\nd\nc\nlabel, float(y['a'])\n"
    )

    def inner(x):
        y, label, loop = {"a": x + 1}, "text", []
        loop.append(loop)
        return zyxf.debug.breakpoint(token=y["a"] * len(label), **options)

    @zyxf.jit
    def outer(x):
        hidden = 10 * x
        return inner(hidden)

    assert (outer(1.0), outer(2.0)) == (44, 84)
    for expected in (
        "11.0\n",
        "*** NameError",
        "10.0\n",
        "->          return inner(hidden)",
        "in outer",
        "('text', 21.0)",
    ):
        assert expected in answers.getvalue()


def test_it_stops_only_in_the_branch_that_is_taken_and_can_quit():
    options, answers = stopping("q\n")
    f = zyxf.jit(
        lambda x: zyxf.lax.cond(jnp.isnan(x), lambda: zyxf.debug.breakpoint(**options), lambda: None)
    )
    f(1.0)
    assert not answers.getvalue()
    with pytest.raises(SystemExit):
        f(jnp.nan)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="only backend"):
        zyxf.debug.breakpoint(backend="web")
    with pytest.raises(ValueError, match="at least one frame"):
        zyxf.debug.breakpoint(num_frames=0)
