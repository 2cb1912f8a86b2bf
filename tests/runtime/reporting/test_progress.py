import io
import sys
import threading

import numpy as np
import pytest

import zyxf
from tests.devices import gpu_shaped
from zyxf.runtime.reporting import progress


class Screen(io.StringIO):
    def __init__(self, is_terminal=True):
        super().__init__()
        self.isatty = lambda: is_terminal

    @property
    def last_line(self):
        """What a terminal would be left showing."""
        line = ""
        for text in self.getvalue().split("\r"):
            line = text + line[len(text) :]
        return line.strip(" ")


@pytest.fixture
def show(monkeypatch):
    def on(screen, quiet_seconds=0):
        monkeypatch.setattr(sys, "stderr", screen)
        monkeypatch.setattr(progress, "QUIET_SECONDS", quiet_seconds)
        return screen

    return on


def compile_and_run():
    function = zyxf.jit(lambda x: (x.T + 1).sum(0), device=gpu_shaped())
    for _ in range(2):
        np.testing.assert_array_equal(function(np.ones((3, 5), np.float32)), [10] * 3)


def test_a_long_compile_shows_its_stages_and_clears_them(show):
    screen = show(Screen())
    compile_and_run()
    assert "zyxf: writing kernels" in screen.getvalue() and "zyxf: compiling kernels" in screen.getvalue()
    assert ("| 0/1" in screen.getvalue()) == gpu_shaped().compiles_at_first_launch
    assert screen.last_line == ""


@pytest.mark.parametrize("is_terminal, quiet_seconds", [(False, 0), (True, 1000)])
def test_nothing_is_shown_off_a_terminal_or_for_a_short_compile(show, is_terminal, quiet_seconds):
    screen = show(Screen(is_terminal), quiet_seconds)
    compile_and_run()
    assert screen.getvalue() == ""


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_interrupted_stage_is_cleared(show, error):
    screen = show(Screen())
    with pytest.raises(error), progress.CompileProgress().phase("working"):
        raise error
    assert "working" in screen.getvalue() and screen.last_line == ""
    assert not any("_paint" in thread.name for thread in threading.enumerate())
