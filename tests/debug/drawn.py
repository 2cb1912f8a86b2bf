"""Programs to draw, and text that a careless page or DOT file would take for markup."""

import json
import linecache
import os
import re
import shutil

import numpy as np
import pytest

import zyxf.numpy as jnp
from zyxf import kernel, lax, nn

MARKUP = (
    "</script><script>window.ran=1</script>",
    "<!--<script>",
    "<img src=x onerror=window.ran=1>",
    "\"'`${x}$name",
    "\\N\\l\\G\\",
    "<b>{a|b}&amp;&#65;",
    "two\nlines\r\0",
    "\u2028\ud800é\U0001f600",
)


def installed(program):
    path = shutil.which(program)
    if path is None:
        (pytest.fail if os.environ.get("CI_CHECKS") == "1" else pytest.skip)(f"{program} is not on the PATH")
    return path


def contents(page):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page.html)[1])


def ones(*shape):
    return np.ones(shape, np.float32)


def marked_up(text):
    """A function and its arguments, with `text` in its name, file, source, a keyword and a key."""

    def named(table, **keywords):
        return {text: jnp.tanh(table[text]) + keywords[text]}

    file = f"<{text}>.py".replace("\0", "").replace("\ud800", "\udc80")
    named.__code__ = named.__code__.replace(co_filename=file, co_firstlineno=1)
    named.__name__ = text
    # With no time of change, linecache keeps these lines.
    linecache.cache[file] = 0, None, ["\n", f"source({text})\n"], file
    return named, ({text: ones(3)},), {text: ones(3)}


def layer(params, x):
    hidden = nn.relu(x @ params["w"] + params["b"])
    return nn.softmax(hidden * 0.5)


LAYER_ARGUMENTS = {"w": ones(256, 512), "b": ones(512)}, ones(512, 256)


def loops(w, xs):
    def step(h, x):
        # Its rows mix, so that no core can run them on its own, and each step is launched.
        h = jnp.tanh(h @ w + x) - h.mean(0)
        return h, h.sum()

    h, sums = lax.scan(step, jnp.zeros(xs.shape[1:]), xs)

    def grown(h):
        return lax.while_loop(lambda v: v.sum() < 1e6, lambda v: v * 2 + 1, abs(h))

    return lax.cond(sums[0] > 0, grown, lambda h: h @ w, h), jnp.sort(sums)


LOOP_ARGUMENTS = ones(256, 256) / 256, ones(4, 128, 256)


@kernel.define(results=lambda x: x, groups=1)
def doubled(k, x, y):
    for i in k.spread(x.shape[0]):
        y[i] = 2 * x[i]
